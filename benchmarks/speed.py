"""Time, as ratios. Inputs are random numbers of the right shape, since their values do not affect the time."""

import copy
from collections.abc import Callable
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

import vduq
from benchmarks.stock import StockVDUQ
from benchmarks.timing import alternate, count_operations, ratio, stepper
from vduq import baselines
from vduq._utils.types import Fields
from vduq.networks import MLP, ResidualMLP, WideResNet
from vduq.optim import Vadam
from vduq.optim.noise import pooled_normal_like, standard_normal_like
from vduq.predictions import RegressionPrediction
from vduq.predictor import Predictor

BATCH_SIZE = 128
# Inputs, width, depth, inducing points and outputs.
SMALL_MODELS = {"toy": (1, 128, 4, 20, 1), "classes": (64, 128, 4, 10, 10), "ihdp": (26, 200, 3, 200, 1)}


def _read(model: Predictor, x: Tensor) -> tuple[Tensor, Tensor]:
    prediction = model.predict(x)
    return (
        (prediction.mean, prediction.std)
        if isinstance(prediction, RegressionPrediction)
        else (prediction.probs, prediction.entropy)
    )


def _adam(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.Adam(model.parameters(), lr=1e-4, fused=True)


def small_models(device: str) -> dict[str, float]:
    """Compare three small models with stock GPyTorch, and with the plain network."""
    results: dict[str, float] = {}
    for name, (inputs, width, depth, num_inducing, outputs) in SMALL_MODELS.items():
        x = torch.randn(1024, inputs, device=device)
        y = torch.arange(1024, device=device) % outputs if outputs > 1 else x[:, 0].sin()
        task = "classification" if outputs > 1 else "regression"
        features = ResidualMLP(inputs, width, depth).to(device)
        ours = vduq.VDUQ.from_data(features, x, y, task=task, num_inducing=num_inducing, kernel="matern12")
        # Stock has no landmarks, so they are timed on their own.
        default = ours.frozen()
        ours.gp.landmarks = None
        stock = StockVDUQ(x, width, depth, num_inducing, outputs)
        plain = nn.Sequential(ResidualMLP(inputs, width, depth, spectral_bound=None), nn.Linear(width, outputs))
        plain.to(device).eval()
        batch = x[:BATCH_SIZE], y[:BATCH_SIZE]
        steps = {"stock": stepper(stock, _adam(stock), *batch), "ours": stepper(ours, _adam(ours), *batch)}
        results |= ratio(f"{name}.step", alternate(steps, 61, device), "stock", "ours")
        results |= {f"{name}_operations_{side}": count_operations(step) for side, step in steps.items()}
        frozen = ours.frozen()
        one_row = {"stock": partial(stock.eval().predict, x[:1]), "ours": partial(_read, frozen, x[:1])}
        results |= ratio(f"{name}.row", alternate(one_row, 61, device), "stock", "ours")
        many_rows = {"ours": partial(_read, frozen, x), "plain": partial(torch.no_grad()(plain), x)}
        results |= ratio(f"{name}.batch", alternate(many_rows, 61, device), "ours", "plain")
        for rows in (1, 1024) if default.landmarks is not None else ():
            sides = {"with": partial(_read, default, x[:rows]), "without": partial(_read, frozen, x[:rows])}
            results |= ratio(f"{name}_landmarks_{rows}", alternate(sides, 21, device), "with", "without")
    return results


def wide_resnet(device: str) -> Fields:
    """Compare vDUQ with softmax on WRN-16-4, or on WRN-28-10 with an accelerator."""
    size, rounds = ((16, 4), 9) if device == "cpu" else ((28, 10), 41)
    x = torch.randn(BATCH_SIZE, 3, 32, 32, device=device).contiguous(memory_format=torch.channels_last)
    y = torch.arange(BATCH_SIZE, device=device) % 10

    def network(bound: float | None) -> nn.Module:
        return WideResNet(*size, spectral_bound=bound).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    models: dict[str, Predictor] = {"softmax": baselines.SoftmaxNetwork.from_data(network(None), x, y)}
    for name, bound in (("head", None), ("full", 3.0)):
        models[name] = vduq.VDUQ.from_data(network(bound), x, y, task="classification", num_inducing=10)
    sgd = partial(torch.optim.SGD, lr=1e-3, momentum=0.9, weight_decay=5e-4)
    timings = alternate(
        {name: stepper(each, sgd(each.parameters()), x, y) for name, each in models.items()}, rounds, device
    )
    results: Fields = ratio("head.step", timings, "head", "softmax") | ratio("full.step", timings, "full", "softmax")
    # The scorecard judges the paper's claim by the rounds.
    results |= {f"{name}.seconds": timings[name] for name in ("full", "softmax")}
    predictors = {
        "softmax": models["softmax"],
        "ours": cast(vduq.VDUQ, models["full"]).frozen(),
        "ensemble": baselines.DeepEnsemble(copy.deepcopy(models["softmax"]) for _ in range(5)),
    }
    timings = alternate({name: partial(_read, each, x) for name, each in predictors.items()}, rounds, device)
    return results | ratio("predict", timings, "ours", "softmax") | ratio("ensemble", timings, "ensemble", "ours")


def optimisers(device: str) -> dict[str, float]:
    """Compare a Vadam step with fused Adam's and with Bayes by Backprop's, on the 784-400-400-10 network."""
    x, y = torch.randn(BATCH_SIZE, 784, device=device), torch.arange(BATCH_SIZE, device=device) % 10
    adam, means, *networks = (baselines.SoftmaxNetwork.from_data(MLP(784, 400, 2).to(device), x, y) for _ in range(5))
    backprop = baselines.BayesByBackprop(means, 60_000, initial_precision=1e3)
    steps = {
        "adam": stepper(adam, _adam(adam), x, y),
        "backprop": stepper(backprop, _adam(backprop), x, y),
    }
    for name, network in zip(("vadam", "consolidated", "published"), networks, strict=True):
        options: Fields = {"published": True, "initial_precision": 1e3} if name == "published" else {}
        optimizer = Vadam(network.parameters(), 60_000, lr=1e-4, batch_size=BATCH_SIZE, **options)
        steps[name] = stepper(network, optimizer, x, y)
        if name == "consolidated":
            steps[name]()
            optimizer.consolidate(num_data=60_000)
    noises: Fields = {"randn": torch.randn_like, "fresh": standard_normal_like, "pooled": pooled_normal_like}
    for name, noise in noises.items():
        steps[name] = partial(_noise_for, adam, noise)
    timings = alternate(steps, 61, device)
    results = ratio("adam", timings, "vadam", "adam") | ratio("backprop", timings, "backprop", "vadam")
    results |= ratio("consolidated", timings, "consolidated", "vadam") | ratio(
        "published", timings, "published", "adam"
    )
    return results | ratio("fresh_noise", timings, "randn", "fresh") | ratio("pooled_noise", timings, "randn", "pooled")


def _noise_for(network: nn.Module, noise: Callable[..., Tensor]) -> list[Tensor]:
    return [noise(parameter) for parameter in network.parameters()]
