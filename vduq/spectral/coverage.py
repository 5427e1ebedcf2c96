"""Which layers can be capped, and why the others cannot."""

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import parametrize

from vduq.spectral.attention import SpectralAttention
from vduq.spectral.layer import SpectralLayer

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)
_CAPPABLE = (nn.Linear, *CONVOLUTIONS, *BATCH_NORMS, nn.MultiheadAttention)
# A subclass that defines anything else may compute something else with its weight.
_HARMLESS = {"reset_parameters", "extra_repr", "__init__", "__repr__"}
_NORMALISATIONS = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.modules.instancenorm._InstanceNorm)
_ATTENTION = "attention has no global bound, even with capped projections: query-key products grow with the input"
_DIVIDES = "it divides by each input's own spread, which can be as small as its epsilon, so it has no useful bound"


def plain_type(layer: nn.Module) -> type[nn.Module] | None:
    """Return the torch layer that ``layer`` is, or adds nothing to, if that can be capped."""
    kind = next((kind for kind in _CAPPABLE if isinstance(layer, kind)), None)
    return kind if kind is not None and _obstacle(layer, kind) is None else None


def unbounded(module: nn.Module) -> dict[str, str]:
    """Name each layer of a network that has no cap, and say why.

    The network has an overall Lipschitz bound only if this is empty, and its own ``forward`` methods add nothing
    unbounded, such as a product of two activations. Attention and layer normalisation never have one.

    Args:
        module: Any network, constrained or not.

    Returns:
        The reason by the layer's name. The network itself has the name ``""``.

    Example:
        >>> import torch
        >>> from vduq.spectral import constrain, unbounded
        >>> network = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LayerNorm(4))
        >>> list(unbounded(constrain(network, 1.0, torch.zeros(1, 4))))
        ['1']
    """
    reasons = {name: _reason(part) for name, part in module.named_modules()}
    return {name: reason for name, reason in reasons.items() if reason is not None}


def capped_share(module: nn.Module) -> float:
    """Return the share of a network's parameters, outside its embeddings, that belong to capped layers."""

    def owned(kinds: tuple[type[nn.Module], ...]) -> set[nn.Parameter]:
        return {each for part in module.modules() if isinstance(part, kinds) for each in part.parameters(recurse=False)}

    counted = set(module.parameters()) - owned(EMBEDDINGS)
    total = sum(each.numel() for each in counted)
    return sum(each.numel() for each in counted & owned((SpectralLayer,))) / total if total else 1.0


def _obstacle(layer: nn.Module, kind: type[nn.Module]) -> str | None:
    if parametrize.is_parametrized(layer) or ("weight" in vars(layer) and layer.weight is not None):
        return "its weight is computed from other tensors, as weight_norm does"
    ancestors = [each for each in type(layer).__mro__ if each not in kind.__mro__]
    added = {name for each in ancestors for name, value in vars(each).items() if hasattr(value, "__get__")}
    if own := sorted(added - _HARMLESS - {"__dict__", "__weakref__"}):
        return f"this subclass of {kind.__name__} has its own {own[0]}, which may compute anything"
    if kind is not nn.MultiheadAttention and (layer._modules or set(layer._parameters) - {"weight", "bias"}):
        return f"this subclass of {kind.__name__} has parts of its own"
    if isinstance(layer, _BatchNorm) and layer.running_var is None:
        return "without running statistics, batch normalisation has no Lipschitz constant"
    return None


def _reason(part: nn.Module) -> str | None:
    name, weighted = type(part).__name__, next(part.parameters(recurse=False), None) is not None
    if isinstance(part, SpectralLayer):
        return None
    # Other libraries write attention and normalisation as plain modules, which only their names reveal.
    innermost = not any("Attention" in type(inner).__name__ for inner in list(part.modules())[1:])
    if isinstance(part, SpectralAttention | nn.MultiheadAttention) or ("Attention" in name and innermost):
        return _ATTENTION
    if isinstance(part, _NORMALISATIONS) or any(word in name for word in ("LayerNorm", "RMSNorm", "RmsNorm")):
        return _DIVIDES
    if kind := next((kind for kind in _CAPPABLE if isinstance(part, kind)), None):
        return _obstacle(part, kind) or "it has not been constrained, or was skipped"
    if isinstance(part, EMBEDDINGS):
        return "it looks up indices, between which there is no distance to keep"
    if isinstance(part, nn.RNNBase | nn.RNNCellBase):
        return "a recurrent layer applies its weights at every step, so any bound would grow with the sequence"
    names = ", ".join(dict(part.named_parameters(recurse=False)))
    return f"vduq does not know how {name} uses its parameters ({names})" if weighted else None
