"""The paper's toy problems over many seeds: Figures 1, 3, 4 and 6, and Section 4's random features.

The ``paper`` scale follows the authors' released settings for the sinusoid and Appendix A.1 for the moons. The
``book`` scale replaces their constant learning rate with a one-cycle schedule, chosen on validation draws.
"""

from typing import Any

import torch
from torch import Tensor

import vduq
from vduq import baselines, datasets, metrics
from vduq._utils import seeding
from vduq._utils.types import Fields
from vduq.experiments.records import Configuration, Outcome, with_seeds
from vduq.experiments.runner import Context
from vduq.gp import InducingPointGP, conjugate
from vduq.model.initialisation import initial_inducing_points
from vduq.networks import MLP, ResidualMLP
from vduq.predictor import Predictor

VERSION = 1
SCALES = ("book", "paper")
# Between the clusters, the ensemble varies too much for ten seeds.
SEEDS, FIGURE_1_SEEDS = 10, 28
TEST_SEED_OFFSET = 1000
MOONS_BOX = ((-2.5, 3.5), (-3.0, 3.0))
FAR_FROM_MOONS = 1.0
GROWING_SIZES = (30, 100, 300, 1000, 3000)
FEATURE_COUNTS = (20, 100, 1024)
# The sinusoid's own covariance: 30 cosines of variance one half, with standard normal frequencies.
_SIGNAL_VARIANCE, _NOISE_VARIANCE = 15.0, 0.05**2


def configurations(scale: str) -> list[Configuration]:
    """Return every run of the study at this scale."""
    curve: Fields = {"batch_size": 64, "weight_decay": 5e-4, "epochs": 500, "lr": 1e-3}
    member = curve
    as_published: Fields = {"batch_size": 64, "epochs": 30, "lr": 0.01}
    moons = as_published
    if scale == "book":
        curve = curve | {"epochs": 200, "lr": 0.02, "scheduler": "one_cycle"}
        member = curve | {"epochs": 100, "lr": 0.01}
        moons = moons | {"epochs": 100, "scheduler": "one_cycle"}
    runs: list[Configuration] = [
        {"problem": "sinusoid", "method": "vduq", "noise": 0.05, "training": curve},
        {"problem": "noisy_sinusoid", "method": "vduq", "noise": 0.5, "training": curve},
        {"problem": "sinusoid", "method": "ensemble", "noise": 0.05, "members": 10, "training": member},
        {"problem": "sinusoid", "method": "gaussian_ensemble", "noise": 0.05, "members": 5, "training": member},
        *({"problem": "moons", "method": name, "training": moons} for name in ("softmax", "dkl", "vduq", "uncapped")),
        {"problem": "moons", "method": "vduq_constant_rate", "training": as_published},
        {"problem": "moons", "method": "vduq_sgd", "training": as_published, "momentum": 0.9},
        {"problem": "growing_data", "method": "closed_forms"},
    ]
    compared = [run for run in runs if run["problem"] == "sinusoid" and run["method"] in ("vduq", "ensemble")]
    return with_seeds(runs, range(SEEDS)) + with_seeds(compared, range(SEEDS, FIGURE_1_SEEDS))


def run(configuration: Configuration, context: Context) -> Outcome:
    """Train and score one model."""
    seed, method = configuration["seed"], configuration["method"]
    if configuration["problem"] == "growing_data":
        return Outcome(score_growing_data(seed), {"train": GROWING_SIZES[-1]})
    options = configuration["training"] | {"seed": seed, "progress": False}
    if configuration["problem"] == "moons":
        x, y = datasets.two_moons(seed=seed)
        model = _classifier(method, x, y).to(context.device)
        if "momentum" in configuration:
            options["optimizer"] = torch.optim.SGD(model.parameters(), options.pop("lr"), configuration["momentum"])
        vduq.fit(model, x, y, **options)
        return Outcome(score_moons(model, x, seed), {"train": len(x), "test": 200})
    x, y = datasets.sinusoid(noise=configuration["noise"])
    if method == "vduq":
        model = vduq.VDUQ.from_data(ResidualMLP(1), x, y, task="regression", num_inducing=20, init="paper").to(
            context.device
        )
        vduq.fit(model, x, y, **options)
    else:
        kind = baselines.SquaredErrorNetwork if method == "ensemble" else baselines.GaussianNetwork
        # As in the paper, no model standardises the targets, which from_data would.
        members = (kind(ResidualMLP(1, spectral_bound=None), 128, 1) for _ in range(configuration["members"]))
        model = baselines.DeepEnsemble(members).to(context.device)
        model.fit(x, y, **options)
    return Outcome(score_sinusoid(model, configuration["noise"], seed), {"train": len(x), "test": 1000})


def score_sinusoid(model: Any, noise: float, seed: int) -> dict[str, float]:
    """Score a model on fresh points of the curve, and measure its uncertainty between and beyond the clusters."""
    x, y = datasets.sinusoid(noise=noise, seed=TEST_SEED_OFFSET + seed)
    on_data = model.predict(x)
    scores = {
        "rmse": metrics.rmse(on_data, y),
        "coverage": metrics.coverage(on_data, y),
        "noise_std": on_data.noise_variance.sqrt().mean(),
        "std_on_data": on_data.epistemic_variance.sqrt().mean(),
    }
    line = torch.linspace(-15, 15, 601)[:, None]
    distance = line[:, 0].abs()
    prediction = model.predict(line)
    std, error = prediction.epistemic_variance.sqrt().cpu(), prediction.mean.cpu() - datasets.sinusoid_function(line)
    regions = {"between": distance <= 1, "edge": (distance - 8).abs() <= 0.1, "far": distance >= 12}
    scores |= {f"std_{name}": std[rows].mean() for name, rows in regions.items()}
    away = (distance - 5).abs() >= 3
    scores |= {
        "error_at_left_end": error[0].abs(),
        "std_at_left_end": std[0],
        "truth_covered_away": (error.abs() <= 2 * prediction.std.cpu())[away].float().mean(),
        "truth_covered_away_by_noise": (error.square() <= 4 * prediction.noise_variance.cpu())[away].float().mean(),
    }
    if isinstance(model, vduq.VDUQ):
        draws = model.sample_latent(line, 50, generator=torch.Generator().manual_seed(seed))
        steps = (draws - prediction.mean).diff().std(0).cpu()
        scores |= {
            "prior_std": model.gp.covar_module.outputscale.detach().sqrt(),
            "roughness_on_data": steps[(distance[1:] - 5).abs() <= 1].mean(),
            "roughness_far": steps[regions["far"][1:]].mean(),
        }
    return {name: float(value) for name, value in scores.items()}


def score_moons(model: Any, x_train: Tensor, seed: int) -> dict[str, float]:
    """Score a model on 200 fresh points, and measure its confidence on the plotted grid far from all data."""
    x, y = datasets.two_moons(200, seed=TEST_SEED_OFFSET + seed)
    points = datasets.grid(*MOONS_BOX)
    near, far = model.predict(x), model.predict(points[torch.cdist(points, x_train).amin(1) > FAR_FROM_MOONS])
    return {
        "accuracy": metrics.accuracy(near, y),
        "confidence_on_data": near.probs.amax(1).mean().item(),
        "confidence_far": far.probs.amax(1).mean().item(),
        "auroc": metrics.auroc(near.entropy, far.entropy),
    }


def fixed_kernel_stds(rows: int, points: Tensor, seed: int) -> dict[str, Tensor]:
    """Return the posterior standard deviation at ``points`` of three kinds of model with the same RBF kernel.

    They are the exact GP, 20 inducing points, and random features of each size in ``FEATURE_COUNTS``, all fitted
    in closed form to ``rows`` points of the sinusoid.
    """
    x, y = (tensor.double() for tensor in datasets.sinusoid(rows, seed=seed))
    points, noise = points.double(), torch.tensor(_NOISE_VARIANCE)
    with torch.no_grad(), seeding.seeded(seed):
        gp = InducingPointGP(initial_inducing_points(x, 20, seed), kernel="rbf", lengthscale=1.0)
        gp.covar_module.outputscale = _SIGNAL_VARIANCE
        train, cross = gp.prior_covariance(torch.cat([x, points]), rows)[0].split([rows, len(points)], 1)
        conjugate.condition(gp, x, y[None], noise)
        variances = {
            "exact": conjugate.exact_posterior(train + noise * torch.eye(rows), y, cross, _SIGNAL_VARIANCE)[1],
            "inducing_20": gp.marginals(points)[1][0],
        }
        for count in FEATURE_COUNTS:
            phi = baselines.RandomFourierFeatures(1, count).double()
            precision = torch.eye(count) / _SIGNAL_VARIANCE + phi(x).T @ phi(x) / noise
            variances[f"random_{count}"] = (phi(points).T * torch.linalg.solve(precision, phi(points).T)).sum(0)
    return {name: variance.sqrt() for name, variance in variances.items()}


def score_growing_data(seed: int) -> dict[str, float]:
    """Return each approximation's standard deviation over the exact GP's, between and beyond the clusters."""
    points, scores = torch.tensor([[0.0], [-10.0], [10.0]]), {}
    for rows in GROWING_SIZES:
        stds = fixed_kernel_stds(rows, points, seed)
        exact = stds.pop("exact")
        for name, std in stds.items():
            scores[f"{name}_between_{rows}"] = float(std[0] / exact[0])
            scores[f"{name}_beyond_{rows}"] = float((std / exact)[1:].mean())
    return scores


def _classifier(method: str, x: Tensor, y: Tensor) -> Predictor:
    if method == "softmax":
        return baselines.SoftmaxNetwork.from_data(ResidualMLP(2, spectral_bound=None), x, y)
    if method == "dkl":
        return baselines.deep_kernel_learning(MLP(2), x, y, task="classification", num_inducing=4, init="paper")
    features = ResidualMLP(2, spectral_bound=None if method == "uncapped" else 0.65, power_iterations=5)
    return vduq.VDUQ.from_data(features, x, y, task="classification", num_inducing=4, init="paper")
