"""Export for serving without vduq."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vduq import checks, state
from vduq.files import PathLike, atomic_path
from vduq.frozen import FrozenVDUQ
from vduq.model import VDUQ

OUTPUTS = {
    "regression": ("mean", "epistemic_variance", "noise_variance", "variance", "std"),
    "classification": ("probs", "entropy", "mutual_information", "latent_variance"),
}


class _NamedOutputs(nn.Module):
    def __init__(self, model: FrozenVDUQ) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        prediction = self.model.predict_batch(x)
        return {name: getattr(prediction, name).contiguous() for name in OUTPUTS[self.model.task]}


def export(model: VDUQ | FrozenVDUQ, path: PathLike, example_input: Any) -> None:
    """Write the model's prediction as a graph that takes any number of rows, atomically.

    The input is named ``x``, and the outputs as the prediction's fields. The graph checks nothing. A ``.pt2`` file
    is run with ``torch.export.load(path).module()(x)``, which returns a dictionary.

    Args:
        model: A model with a named kernel, or its frozen copy.
        path: A name that ends in ``.onnx`` or ``.pt2``. ONNX needs the ``export`` extra.
        example_input: A batch of inputs, which fixes every size but the first.
    """
    if not isinstance(model, VDUQ | FrozenVDUQ):
        raise TypeError(f"model must be a VDUQ model; got {type(model).__name__}. Ship an estimator with vduq.save")
    suffix = Path(path).suffix.lower()
    checks.one_of("the suffix of path", suffix, (".onnx", ".pt2"))
    frozen = model.frozen() if isinstance(model, VDUQ) else model
    if frozen.gp.kernel is not None or frozen.likelihood.other is not None:
        raise ValueError("model must have a named kernel, and a Gaussian, softmax or Bernoulli likelihood")
    example = frozen.check_inputs(example_input, "example_input")
    checks.same_length(example_input=example)
    # Tracing a lone row would fix the batch size at one.
    batch = state.to_inputs(torch.cat([example[:1].detach()] * 3), frozen)
    graph, rows = _NamedOutputs(frozen).eval(), ({0: torch.export.Dim("rows", min=1)},)
    with atomic_path(path) as partial, _quiet_exporter():
        if suffix == ".onnx":
            names: dict[str, Any] = {"input_names": ["x"], "output_names": list(OUTPUTS[frozen.task])}
            onnx: Any = torch.onnx.export(graph, (batch,), dynamic_shapes=rows, dynamo=True, verbose=False, **names)
            partial.write_bytes(onnx.model_proto.SerializeToString())
        else:
            with partial.open("wb") as file:
                torch.export.save(torch.export.export(graph, (batch,), dynamic_shapes=rows), file)


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Hide torch's notes about its own internals. Failures are still raised."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            yield
    finally:
        logger.setLevel(level)
