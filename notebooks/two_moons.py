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
# # Two moons: confident only where the data are
#
# A classifier that has seen two half circles should have no opinion about a point far
# from both. Does it? This chapter trains the three models of the paper's Figure 3
# {cite:p}`vduq`.
#
# In this chapter you will learn:
#
# - how to train vDUQ for classification;
# - why softmax, and even a Gaussian process on a plain network, stay sure far from the
#   data;
# - how to measure the cap on a trained network;
# - how training can fail, and what prevents it.
#
# To [rerun it](../book/rerunning.md) with other parameters:
#
# ```bash
# papermill two_moons.ipynb out.ipynb -p seed 7 -p kernel matern32
# ```

# %% tags=["parameters"]
seed: int = 0  # Fixes the data, the initial weights and the batch order
device: str = "cpu"  # Where to train, such as cpu or cuda
n_points: int = 1500  # Training points
epochs: int = 100  # Passes over them, for every model
spectral: bool = True  # Whether vDUQ's layers are capped
spectral_bound: float = 0.65  # The cap on each layer's largest singular value
num_inducing: int = 4  # Inducing points of both Gaussian processes
kernel: str = "rbf"  # rbf, matern12, matern32, matern52 or rq
scale: str = "book"  # The scale of the stored study to show, book or paper
results_dir: str = ""  # A folder of your own records, in place of the stored ones
recompute: bool = False  # Do the runs of the study that results_dir lacks

# %% tags=["hide-cell"]
from vduq.notebook import check_parameters, record, record_figures, rules

check_parameters(
    globals(),
    seed=rules.seed,
    device=rules.device,
    n_points=rules.at_least(10),
    epochs=rules.at_least(1),
    spectral=rules.flag,
    spectral_bound=rules.positive,
    num_inducing=rules.at_least(1),
    kernel=rules.kernel,
    scale=rules.scale,
    results_dir=rules.text,
    recompute=rules.flag,
)

# %% [markdown]
# ## Three models
#
# A **softmax** network grows more confident with distance from its decision boundary,
# wherever the data are.
#
# A Gaussian process does the opposite: far from its inducing points it returns to its
# prior, where both classes are equally likely. **Deep kernel learning** (DKL) puts one
# on a network's features. But "far" now means far in feature space, and nothing stops a
# plain network from mapping a distant input onto the training data.
#
# **vDUQ** builds the features from residual blocks $h + g(h)$, and caps each $g$'s
# *Lipschitz constant*, the most by which it can stretch a distance, at $\kappa < 1$.
# This is called *spectral normalisation*. Every block then keeps distances within known
# limits:
#
# $$
# (1 - \kappa)\,\lVert h - h' \rVert \;\le\; \lVert h + g(h) - h' - g(h') \rVert \;\le\; (1 + \kappa)\,\lVert h - h' \rVert .
# $$

# %%
import pandas as pd
import torch

import vduq
from vduq import baselines, datasets, experiments, plots
from vduq.experiments.studies import toy
from vduq.networks import MLP, ResidualMLP
from vduq.spectral import lipschitz_constants

plots.use_style()
torch.manual_seed(seed)
x, y = datasets.two_moons(n_points, noise=0.1, seed=seed)

# %% [markdown]
# The two Gaussian processes have the same head. They differ only in the network below
# it.

# %%
head = {"task": "classification", "num_inducing": num_inducing, "kernel": kernel}
bound = spectral_bound if spectral else None
capped = ResidualMLP(2, spectral_bound=bound, power_iterations=5)
uncapped = ResidualMLP(2, spectral_bound=None)
models = {
    "Softmax": baselines.SoftmaxNetwork.from_data(uncapped, x, y),
    "DKL": baselines.deep_kernel_learning(MLP(2), x, y, init="paper", **head),
    "vDUQ": vduq.VDUQ.from_data(capped, x, y, init="paper", **head),
}

# %% [markdown]
# One call trains any of them. We then draw each model's *entropy*, which measures how
# spread out its class probabilities are: 0 when it is sure, and $\log 2 = 0.69$ for a
# coin toss.

# %%
training = {"epochs": epochs, "batch_size": 64, "lr": 0.01, "scheduler": "one_cycle"}
for model in models.values():
    vduq.fit(model.to(device), x, y, progress=False, **training)

# %% mystnb={"figure": {"caption": "The paper's Figure 3: the entropy of each model's prediction. Yellow is sure, dark blue is a coin toss.", "name": "moons-entropy"}, "image": {"alt": "Three maps of the plane around two half circles, coloured by predictive entropy, for softmax, deep kernel learning and vDUQ."}} tags=["hide-input"]
grid = datasets.grid((-2.5, 3.5), (-3, 3))
maps, axes = plots.panels(3, height=2.9, sharey=True)
for panel, (name, model) in zip(axes, models.items(), strict=True):
    image = plots.entropy_map(panel, grid, model.predict(grid), data=(x, y), title=name)
    panel.label_outer()
colour_bar = maps.colorbar(image, ax=axes, label="entropy (nats)", shrink=0.9)

# %% [markdown]
# ## How confident, far from the data?
#
# *Confidence* is the probability of the likelier class, so 0.5 means no opinion. *Far*
# means every point of the pictured grid that is more than one unit from all training
# points. AUROC is the chance that such a point has higher entropy than a fresh point on
# the moons.

# %% tags=["hide-input"]
scores = {name: toy.score_moons(model, x, seed) for name, model in models.items()}
headings = {
    "accuracy": "accuracy",
    "confidence_on_data": "confidence on data",
    "confidence_far": "confidence far away",
    "auroc": "AUROC",
}
pd.DataFrame(scores).T.rename(columns=headings).round(3)

# %% [markdown]
# Far from the data, the softmax network's mean confidence is
# {glue:text}`softmax_confidence_far:.2f`, DKL's is {glue:text}`dkl_confidence_far:.2f`
# and vDUQ's is {glue:text}`vduq_confidence_far:.2f`. On the data vDUQ's is
# {glue:text}`vduq_confidence_on_data:.2f`. AUROC only ranks points, so a model can
# score well on it and still be far too sure.
#
# The cap is enforced through a running estimate of each layer's norm, so it is worth
# measuring the real thing. The largest Lipschitz constant among vDUQ's layers is
# {glue:text}`largest_constant:.3f`:

# %%
constants = pd.Series(lipschitz_constants(models["vDUQ"].features))
constants.to_frame("Lipschitz constant").T.round(3)

# %% [markdown]
# (moons-seeds)=
# ## Ten seeds, beside the paper
#
# The paper shows one picture of each model and one number, softmax's accuracy. The
# stored study
# repeats this chapter's default settings over ten seeds (mean ± standard deviation). It
# adds vDUQ's residual network with no cap, and vDUQ trained as the paper's Appendix A.1
# says, with Adam at a constant 0.01. The paper names no kernel or number of epochs for
# this problem; that row takes the 30 epochs of its predecessor {cite:p}`duq`. The last
# row is the same with SGD, which the appendix names for the regression instead. All
# rows use PyTorch's default initialisation, as the authors' released code does.

# %% tags=["hide-input"]
get_records = experiments.run_study if recompute else experiments.load_records
records = get_records("toy", scale, results_dir=results_dir, only=["moons"])
print(experiments.provenance(records))
experiments.summarise(records, headings).loc["moons"]

# %% [markdown]
# At book scale, the first three rows agree with the paper. The `uncapped` row is not in
# the paper, and it shows that on this problem the residual connections do most of the
# work: without any cap, the model is still unsure far from the data. The cap adds a
# guarantee, for the blocks alone. With the appendix's Adam, accuracy is
# {glue:text}`study_accuracy_vduq_constant_rate:.0%`, which is a coin toss.
# With SGD it is {glue:text}`study_accuracy_vduq_sgd:.0%`: the model learns, though 30
# epochs do not finish the job.
#
# ## A failure: features that run away
#
# Adam's first steps move every weight by the full learning rate, and 128 units add
# those moves up. If the features travel several length scales before the inducing
# points can follow, the kernel between them is zero, and so is its gradient. The model
# is then stuck at its prior, which is what drags down the `vduq_constant_rate` row
# above.
#
# To see it without waiting for an unlucky seed, this cell moves the features itself.
# `fit` notices, and warns.

# %%
import copy
import textwrap
import warnings

stranded = copy.deepcopy(models["vDUQ"])
with torch.no_grad():
    stranded.features.first.bias += 1e4
with warnings.catch_warnings(record=True) as caught:
    vduq.fit(stranded, x, y, epochs=3, batch_size=64, progress=False)
stranded_scores = toy.score_moons(stranded, x, seed)
print(f"Accuracy: {stranded_scores['accuracy']:.2f}")
for warning in caught:
    print(textwrap.fill(f"Warning: {warning.message}", 88))

# %% [markdown]
# The remedy is the warm-up that `scheduler="one_cycle"` gives, or a lower learning
# rate.
#
# ## Verdicts
#
# ```{evidence} two_moons
# ```
#
# ## Exercises
#
# **1. On paper.** vDUQ's network has four blocks, with $\kappa = 0.65$. Between what
# factors do they stretch a distance? What is guaranteed with $\kappa = 1$?
#
# :::{admonition} Solution
# :class: dropdown
#
# The limits multiply, so from $0.35^4 = 0.015$ to $1.65^4 = 7.4$. With $\kappa = 1$ the
# lower limit is zero: a block could learn $g(h) = -h$, and send every input to one
# point. Even 0.015 is a weak promise, and trained networks usually do far better than
# it.
# :::
#
# **2. In code.** Does each model grow more or less sure with distance? Measure its mean
# confidence on circles of radius 3, 10 and 100.

# %% mystnb={"code_prompt_show": "Show the solution's code", "code_prompt_hide": "Hide the solution's code"} tags=["hide-cell"]
angles = torch.arange(200) * 2 * torch.pi / 200
circle = torch.stack([angles.cos(), angles.sin()], 1)
on_circles = {
    name: {
        r: model.predict(r * circle).probs.amax(1).mean().item() for r in (3, 10, 100)
    }
    for name, model in models.items()
}
solution = {name.lower(): by_radius[100] for name, by_radius in on_circles.items()}
pd.DataFrame(on_circles).rename_axis("radius").round(2)

# %% [markdown]
# :::{admonition} Solution
# :class: dropdown
#
# At radius 100, softmax has {glue:text}`solution_softmax:.2f`: far out, a ReLU network
# is linear along each ray, so the gap between its logits grows without limit. vDUQ has
# {glue:text}`solution_vduq:.2f`, its prior. DKL has {glue:text}`solution_dkl:.2f`. Its
# features grow too, and in the end leave the inducing points, but nothing says how
# soon.
# :::

# %% tags=["remove-cell"]
record(
    **{name.lower(): values for name, values in scores.items()},
    largest_entropy=models["vDUQ"].predict(grid).entropy.max(),
    largest_constant=constants.max(),
    data_mean=x.mean(),
    stranded_accuracy=stranded_scores["accuracy"],
    stranded_warnings=len(caught),
    study=experiments.to_frame(records)
    .groupby("method")
    .confidence_far.mean()
    .to_dict(),
    study_accuracy=experiments.to_frame(records)
    .groupby("method")
    .accuracy.mean()
    .to_dict(),
    solution=solution,
)
record_figures(maps=maps)

# %% [markdown]
# ## Take it away
#
# vDUQ for classification, and its doubt near the data and far from them.

# %% tags=["take-away"]
import torch

import vduq
from vduq.networks import ResidualMLP

torch.manual_seed(0)
x, y = vduq.datasets.two_moons()
model = vduq.VDUQ.from_data(ResidualMLP(2), x, y, task="classification")
vduq.fit(model, x, y, epochs=30, lr=0.01, scheduler="one_cycle", progress=False)
print("Entropy:", model.predict([[0.0, 1.0], [9.0, 9.0]]).entropy.numpy().round(2))
