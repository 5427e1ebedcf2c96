# ---
# jupyter:
#   jupytext:
#     formats: ipynb,py:percent
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Spectral batch normalisation
#
# You have capped how far every convolution of a network can stretch a distance. Is the
# network capped? Not if it has batch normalisation, which can undo the cap entirely.
# This chapter checks Section 3.1 of the paper {cite:p}`vduq`.
#
# In this chapter you will learn:
#
# - how far a batch-norm layer stretches distances, which is its *Lipschitz constant*;
# - how it undoes a cap, and how to cap it too;
# - why PyTorch's `spectral_norm` understates a convolution's stretch;
# - whether any of this matters in trained networks.
#
# To [rerun it](../book/rerunning.md) with other parameters:
#
# ```bash
# papermill spectral_batch_norm.ipynb out.ipynb -p kernel_size 7
# ```

# %% tags=["parameters"]
seed: int = 0  # Fixes the random layers and inputs
device: str = "cpu"  # Where a recomputed study trains, such as cpu or cuda
channels: int = 4  # Channels of the demonstration layers
kernel_size: int = 3  # Pixels on a side of the convolution's kernel
spectral_bound: float = 3.0  # The cap on each layer
scale: str = "book"  # The scale of the stored study to show, book, gpu or paper
results_dir: str = ""  # A folder of your own records, in place of the stored ones
recompute: bool = False  # Do the runs of the study that results_dir lacks

# %% tags=["hide-cell"]
from vduq.notebook import check_parameters, record, record_figures, rules

check_parameters(
    globals(),
    seed=rules.seed,
    device=rules.device,
    channels=rules.at_least(1, 8),
    kernel_size=rules.one_of(1, 3, 5, 7),
    spectral_bound=rules.positive,
    scale=rules.one_of("book", "gpu", "paper"),
    results_dir=rules.text,
    recompute=rules.flag,
)

# %% [markdown]
# ## Equation 1
#
# In evaluation mode, batch normalisation multiplies channel $i$ by
# $\gamma_i / \sqrt{v_i + \epsilon}$ and adds a constant, where $v_i$ is the running
# variance. That is a diagonal map, so its Lipschitz constant is its largest entry:
#
# $$\Lambda = \max_i \frac{|\gamma_i|}{\sqrt{v_i + \epsilon}}.$$
#
# To check it, we need the true stretch of a layer, its *operator norm*. For an affine
# layer that is the largest singular value of its Jacobian, the matrix of all its
# derivatives.

# %%
import numpy as np
import torch
from torch import nn

from vduq import experiments, plots
from vduq.experiments.scorecard.claim import interval
from vduq.experiments.studies import cifar10
from vduq.spectral import constrain, lipschitz_constants, refresh_batch_norm

plots.use_style()
torch.manual_seed(seed)


def operator_norm(layer, size):
    """The largest singular value of an affine layer on images of this size."""
    image = torch.zeros(1, channels, size, size)
    jacobian = torch.func.jacrev(layer.eval())(image).reshape(-1, image.numel())
    return torch.linalg.matrix_norm(jacobian.detach(), 2).item()


# %% [markdown]
# On a layer with random scales and variances, the formula, the measurement and the
# package agree.

# %%
norm = nn.BatchNorm2d(channels)
norm.weight.data.normal_()
norm.running_var.uniform_(0.01, 0.1)
formula = (norm.weight.abs() / (norm.running_var + norm.eps).sqrt()).max().item()
measured = operator_norm(norm, 6)
(packaged,) = lipschitz_constants(nn.Sequential(norm)).values()
print(f"Equation 1: {formula:.4f}. Measured: {measured:.4f}. vduq: {packaged:.4f}.")

# %% [markdown]
# ## How batch normalisation undoes a cap
#
# Shrink a convolution, and the variance of its output shrinks too. The next batch-norm
# layer divides by the root of that variance, and so restores whatever was taken away.
# The remedy is to divide every $\gamma_i$ by $\max(1, \Lambda/\kappa)$, which caps that
# layer at $\kappa$ as well.

# %%
images = 0.1 * torch.randn(256, channels, 6, 6)
convolution = nn.Conv2d(channels, channels, kernel_size, padding="same", bias=False)
convolution.weight.data.normal_()
pair = nn.Sequential(convolution, nn.BatchNorm2d(channels))


def capped_pair(bound, batch_norm):
    capped = constrain(pair, bound, images, batch_norm=batch_norm)
    refresh_batch_norm(capped, images)  # The cap has changed the variances.
    return capped


bounds = spectral_bound * np.logspace(-1, 0.5, 7)
only_convolution = [operator_norm(capped_pair(each, False), 6) for each in bounds]
both = [operator_norm(capped_pair(each, True), 6) for each in bounds]

# %% mystnb={"figure": {"caption": "The norm of a convolution followed by batch normalisation, as the cap is tightened. The dot marks the chapter's `spectral_bound`.", "name": "batch-norm-undoes"}, "image": {"alt": "With only the convolution capped, the pair's norm is flat. With both layers capped it falls with the cap."}} tags=["hide-input"]
undoing, panel = plots.panels()
panel.loglog(
    bounds,
    only_convolution,
    "--o",
    markevery=[4],
    color=plots.ORANGE,
    label="convolution capped",
)
panel.loglog(
    bounds, both, "-o", markevery=[4], color=plots.BLUE, label="both layers capped"
)
panel.set(xlabel="cap on each layer", ylabel="norm of the pair")
legend = panel.legend()

# %% [markdown]
# With the convolution alone capped at $\kappa$ = {glue:text}`bound:g`, the pair
# stretches by {glue:text}`pair_convolution:.1f`. With both capped it stretches by
# {glue:text}`pair_both:.1f`, and can never exceed $\kappa^2$.
#
# ## Why a reshaped kernel gives the wrong norm
#
# PyTorch's `spectral_norm` flattens a kernel into a matrix with one row per output
# channel. That matrix maps *one* patch to *one* output pixel. But patches overlap, so a
# convolution uses each input pixel up to $k^2$ times, and its norm can be up to $k$
# times the matrix's {cite:p}`gouk`. vduq iterates on the convolution itself, at the
# image's size.

# %% mystnb={"figure": {"caption": "The true norm of a convolution after each method has been asked to normalise it to 1.", "name": "batch-norm-reshaped"}, "image": {"alt": "The true norm against the image size. It stays at 1 with vduq and grows beyond 1 when the reshaped kernel is normalised."}} tags=["hide-input"]
sizes, true_norms = [1, 2, 4, 8, 12], {}
for name, weights in {
    "random kernel": convolution.weight.data,
    "blur": torch.ones_like(convolution.weight),
}.items():
    layer = nn.Conv2d(channels, channels, kernel_size, padding="same", bias=False)
    layer.weight.data = 10 * weights
    ours = [
        operator_norm(constrain(layer, 1.0, torch.zeros(1, channels, size, size)), size)
        for size in sizes
    ]
    layer.weight.data = weights / torch.linalg.matrix_norm(weights.flatten(1), 2)
    true_norms[name] = {
        "reshaped kernel": [operator_norm(layer, size) for size in sizes],
        "vduq": ours,
    }

reshaping, axes = plots.panels(2, sharey=True)
for panel, (name, curves) in zip(axes, true_norms.items(), strict=True):
    panel.plot(
        sizes,
        curves["reshaped kernel"],
        "--o",
        color=plots.ORANGE,
        label="reshaped kernel",
    )
    panel.plot(sizes, curves["vduq"], "-o", color=plots.BLUE, label="vduq")
    panel.set(
        xlabel="pixels on the image's side", ylabel="true norm", title=name.capitalize()
    )
    panel.label_outer()
legend = axes[0].legend()

# %% [markdown]
# On the largest image, a layer that was meant to have norm 1 has norm
# {glue:text}`reshaped_random:.2f` with a random kernel and
# {glue:text}`reshaped_blur:.2f` with a blur. Such factors multiply from layer to layer.
#
# ## Inside trained networks
#
# The paper's Figure 5 pools $\Lambda$ over the batch-norm layers of unconstrained
# softmax networks. It reports that 95% exceed 1, and that they reach about 12. Here is
# the same picture from the [CIFAR-10](cifar10.ipynb) study. Its `book` networks are far
# smaller than the paper's, and train for a few epochs with another optimiser. The last
# two rows are its deeper `medium` networks, which follow the paper's recipe.

# %% mystnb={"figure": {"caption": "The paper's Figure 5 from our networks (left), and the norms of their convolutions (right). Each dot is a layer of one network. The dotted lines are 1 and the cap of 3.", "name": "batch-norm-constants"}, "image": {"alt": "Strip plots of the Lipschitz constants of batch-norm layers and convolutions, for softmax and four versions of vDUQ, and for softmax and vDUQ at medium scale."}} tags=["hide-input"]
methods = ["softmax", "vduq_free", "vduq_convolutions", "vduq_momentum", "vduq"]
options = {"results_dir": results_dir, "only": ["table1", *methods]}
records = (
    experiments.run_study("cifar10", scale, device=device, **options)
    if recompute
    else experiments.load_records("cifar10", scale, **options)
)
medium = experiments.load_records("cifar10", "medium")
print(experiments.provenance(records), experiments.provenance(medium), sep="\n")
rows = {cifar10.NAMES[method]: (records, method) for method in methods}
rows |= {
    f"{cifar10.NAMES[method]}, medium": (medium, method)
    for method in ("softmax", "vduq")
}

constants, axes = plots.panels(2, sharex=True, sharey=True)
for panel, kind in zip(axes, ("batch_norm", "convolution"), strict=True):
    values = {
        name: experiments.stacked(runs, f"{kind}_constants", "table1", method)
        for name, (runs, method) in rows.items()
    }
    plots.named_dots(panel, values, name="", log_scale=True, size=4)
    panel.vlines([1, 3], -0.5, len(rows) - 0.5, color=plots.GREY, linestyle=":")
    panel.set(xlabel=f"constant of a {kind.replace('_', '-')} layer", ylabel="network")
    panel.set_xticks([0.3, 1, 3, 10], ["0.3", "1", "3", "10"])
    panel.minorticks_off()
    panel.label_outer()

# %% [markdown]
# **With the paper's recipe, its picture appears.** In the `medium` softmax networks
# {glue:text}`study_medium_share:.0%` of the batch-norm layers exceed 1, and the largest
# reaches {glue:text}`study_medium_largest:.1f`.
#
# At `book` scale only {glue:text}`study_share_softmax:.0%` do. There the convolutions
# have grown large, and batch normalisation shrinks the result. The mechanism still
# shows: once the convolutions are capped, batch normalisation makes up the difference,
# and the share rises to {glue:text}`study_share_vduq_convolutions:.0%`.
#
# (batch-norm-ablation)=
# ## Does it matter for uncertainty?
#
# The paper caps the convolutions only, and finds that the gain in detecting SVHN's
# house numbers is gone. The table repeats that experiment (mean ± standard deviation
# over seeds). *AUROC* is the chance that an unfamiliar image gets a higher entropy than
# a familiar one.
#
# A free batch-norm layer averages its statistics with a momentum of 0.1, and the
# paper's capped one with 0.01. So that only the cap differs, one more row gives the
# capped layers 0.1 too. The paper has no such row.

# %% tags=["hide-input"]
headings = {
    "accuracy": "accuracy",
    "auroc_svhn_entropy": "AUROC, SVHN",
    "auroc_cifar100_entropy": "AUROC, CIFAR-100",
}
ablation = experiments.summarise(records, headings).loc["table1"].loc[methods]
# The interval is the book scale's. The gpu scale has one seed, which gives none.
pairs = experiments.load_records("cifar10", only=["vduq_momentum", "vduq_free"])
svhn = (
    experiments.to_frame(pairs).pivot(index="seed", columns="method").auroc_svhn_entropy
)
gain_low, gain_high = interval(svhn.vduq_momentum - svhn.vduq_free)
ablation["seeds"] = experiments.to_frame(records).method.value_counts()
ablation["published AUROC, SVHN"] = cifar10.published(methods).auroc
ablation.rename(cifar10.NAMES)

# %% [markdown]
# At `book` scale it matters little, if at all. At the same momentum, a 90% interval for
# the gain from capping every layer goes from {glue:text}`study_gain_low:.3f` to
# {glue:text}`study_gain_high:.3f`. That leaves its sign open, but falls short of the
# paper's 0.021. Three seeds cannot place the row with only the convolutions capped.
#
# The figure above suggests why the rows are so alike. A convolution's scale is cancelled by the
# normalisation that follows it, and with the convolutions capped only
# {glue:text}`study_over_cap:.0%` of the batch-norm layers exceed 3, by a factor of at
# most {glue:text}`study_excess:.1f`. So the cap hardly changes what this shallow
# network can compute. The experiment has not been run at `medium` scale.
#
# ## A failure: the cap holds only in evaluation mode
#
# In training, the layer divides by the *batch's* standard deviation, while the cap was
# computed from the running one. A batch with little variance is stretched far beyond
# the cap.

# %%
layer = capped_pair(spectral_bound, batch_norm=True)[1]
quiet = 0.01 * layer.running_var.sqrt()[:, None, None] * torch.randn(64, channels, 6, 6)
gains = {}
for mode in ("eval", "train"):
    output = layer.train(mode == "train")(quiet)
    gains[mode] = ((output[0] - output[1]).norm() / (quiet[0] - quiet[1]).norm()).item()
print({mode: round(gain, 1) for mode, gain in gains.items()})

# %% [markdown]
# `predict` always runs in evaluation mode, so predictions keep the bound. After capping
# a network that is already trained, call `refresh_batch_norm`, or the running variances
# are those of the old weights.
#
# ## Verdicts
#
# ```{evidence} spectral_batch_norm
# ```
#
# ## Exercises
#
# **1. On paper.** A layer has $\gamma = (1, -2)$ and running variances $(0.25, 0.04)$.
# Ignore $\epsilon$. What is its Lipschitz constant, and what does a cap of 3 do to each
# channel?
#
# :::{admonition} Solution
# :class: dropdown
#
# The channels' gains are $1/0.5 = 2$ and $2/0.2 = 10$, so $\Lambda = 10$. The cap
# divides both by $10/3$, which leaves 0.6 and 3. The first channel shrinks though it
# was under the cap: one nearly constant channel can silence a whole layer.
# :::
#
# **2. In code.** Normalise a blur by its reshaped kernel, for kernels of side 1, 3, 5
# and 7. How close does its true norm come to the limit of $k$?

# %% mystnb={"code_prompt_show": "Show the solution's code", "code_prompt_hide": "Hide the solution's code"} tags=["hide-cell"]
solution = {}
for k in (1, 3, 5, 7):
    blur = nn.Conv2d(channels, channels, k, padding="same", bias=False)
    ones = torch.ones_like(blur.weight)
    blur.weight.data = ones / torch.linalg.matrix_norm(ones.flatten(1), 2)
    solution[k] = operator_norm(blur, 12)
print({k: round(value, 2) for k, value in solution.items()})

# %% [markdown]
# :::{admonition} Solution
# :class: dropdown
#
# With $k = 1$ no patches overlap, and the norm is {glue:text}`solution_1:.2f`. The
# others are {glue:text}`solution_3:.2f`, {glue:text}`solution_5:.2f` and
# {glue:text}`solution_7:.2f`. A blur stretches a constant image by exactly $k$, except
# at the border, where the padding is zero. So a large image comes nearer to the limit.
# :::

# %% tags=["remove-cell"]
study = {
    method: experiments.stacked(records, "batch_norm_constants", "table1", method)
    for method in methods
}
medium_softmax = experiments.stacked(
    medium, "batch_norm_constants", "table1", "softmax"
)
record(
    bound=spectral_bound,
    formula_error=max(abs(each / measured - 1) for each in (formula, packaged)),
    pair={"convolution": only_convolution[4], "both": both[4]},
    reshaped={
        "random": true_norms["random kernel"]["reshaped kernel"][-1],
        "blur": true_norms["blur"]["reshaped kernel"][-1],
    },
    ours_error=max(
        abs(value - 1) for curves in true_norms.values() for value in curves["vduq"]
    ),
    gain=gains,
    study_share={method: (values > 1).mean() for method, values in study.items()},
    study_medium={
        "share": (medium_softmax > 1).mean(),
        "largest": medium_softmax.max(),
    },
    study_over_cap=(study["vduq_convolutions"] > 3).mean(),
    study_excess=study["vduq_convolutions"].max() / 3,
    study_auroc={
        method: experiments.stacked(
            records, "auroc_svhn_entropy", "table1", method
        ).mean()
        for method in methods
    },
    study_gain={"low": gain_low, "high": gain_high},
    solution=solution,
)
record_figures(undoing=undoing, reshaping=reshaping, constants=constants)

# %% [markdown]
# ## Take it away
#
# Cap any network, and measure each layer.

# %% tags=["take-away"]
import torch
from torch import nn

from vduq.spectral import constrain, lipschitz_constants, refresh_batch_norm

first = [nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()]
network = nn.Sequential(*first, nn.Conv2d(16, 16, 3, stride=2))
images = torch.rand(64, 3, 32, 32)
capped = constrain(network, 1.0, images)
refresh_batch_norm(capped, images)
print({name: round(value, 2) for name, value in lipschitz_constants(capped).items()})
