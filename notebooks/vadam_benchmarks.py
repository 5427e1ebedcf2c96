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
# # Vadam's benchmarks
#
# The talk {cite:p}`vadam` calls Vadam faster, simpler and more robust than Bayes by
# Backprop {cite:p}`bbb`, and says that it does not overfit where Adam does. This
# chapter repeats each of its supervised experiments. Read [Vadam](vadam_vs_adam.ipynb)
# first for the method.
#
# In this chapter you will learn:
#
# - how Vadam compares with Bayes by Backprop, and with Adam;
# - whether it pays when you fine-tune a language model;
# - how to split a prediction's uncertainty into noise and ignorance.
#
# To [rerun it](../book/rerunning.md) with other parameters:
#
# ```bash
# vduq data australian_split mnist
# papermill vadam_benchmarks.ipynb out.ipynb -p batch_size 128
# ```

# %% tags=["parameters"]
seed: int = 0  # Fixes the weights, the draws and the batch order
device: str = "cpu"  # Where to train, such as cpu or cuda
batch_size: int = 16  # Rows per step on Australian
prior_precision: float = 1.0  # The inverse variance of the weights' prior on Australian
epochs: int = 50  # Passes over Australian
segmentation_steps: int = 1500  # Training steps of the segmentation network
scale: str = "book"  # The scale of the stored study to show, book or paper
results_dir: str = ""  # A folder of your own records, in place of the stored ones
recompute: bool = False  # Do the runs of the study that results_dir lacks

# %% tags=["hide-cell"]
from vduq.notebook import check_parameters, record, record_figures, rules

check_parameters(
    globals(),
    seed=rules.seed,
    device=rules.device,
    batch_size=rules.at_least(1),
    prior_precision=rules.positive,
    epochs=rules.at_least(1),
    segmentation_steps=rules.at_least(1),
    scale=rules.scale,
    results_dir=rules.text,
    recompute=rules.flag,
)

# %% [markdown]
# ## One comparison, live
#
# Australian has 345 credit applications to train on and 345 to test. Both methods fit a
# Gaussian over the weights of the same network, from the same prior, with one draw a
# step. Bayes by Backprop (BBB) keeps a second parameter for each weight and trains it
# with Adam. Vadam reads that variance from Adam's own scale.
#
# There are two ways to score the draws $s$. The usual loss averages the likelihood of
# each row $i$. The talk's paper {cite:p}`vadam_paper` reports a *joint* loss, which
# averages the likelihood of the whole test set:
#
# $$\text{usual} = -\frac1n \sum_i \log \operatorname{mean}_s p_{is}, \qquad \text{joint} = -\frac1n \log \operatorname{mean}_s \prod_i p_{is}.$$
#
# The joint loss is close to that of the best single draw, so it punishes a wide
# posterior even when the average predicts well. We give both, in nats.

# %%
import numpy as np
import pandas as pd
import torch
from torch import nn

import vduq
from vduq import baselines, datasets, experiments, plots
from vduq.experiments.studies import fine_tuning, vadam_benchmarks
from vduq.experiments.studies.weight_space import log_losses
from vduq.networks import MLP
from vduq.optim import Vadam, WeightPosterior
from vduq.predictions import ClassificationPrediction

plots.use_style()
torch.manual_seed(seed)
parts = datasets.australian_split()
x, y, x_test, y_test = (torch.as_tensor(part, device=device) for part in parts)
networks = (MLP(14, 64, 1).to(device) for _ in range(2))
first, second = (baselines.SoftmaxNetwork.from_data(each, x, y) for each in networks)

# %% [markdown]
# Vadam is an optimiser, so it goes to `fit`. BBB is a model that wraps the network, and
# trains with plain Adam.

# %%
training = {"epochs": epochs, "batch_size": batch_size, "progress": False}
prior = {"num_data": len(x), "prior_precision": prior_precision}

optimizer = Vadam(first.parameters(), published=True, **prior)
vadam = WeightPosterior(first, optimizer, passes=10)
vduq.fit(vadam, x, y, optimizer=optimizer, **training)

backprop = baselines.BayesByBackprop(second, passes=10, **prior)
vduq.fit(backprop, x, y, **training)

models = {"Vadam": vadam, "BBB": backprop}
live = {name: log_losses(model, x_test, y_test) for name, model in models.items()}
pd.DataFrame(live, index=["usual loss", "joint loss"]).T.round(2)

# %% [markdown]
# A coin toss scores 0.69. Both posteriors start as wide as the prior. Vadam's narrows
# as soon as it has seen some gradients, while BBB's can move by only about one learning
# rate a step.
#
# ## Australian: the batch size
#
# The stored study follows the authors' code: the network has one logit, and trains for
# 16 × batch size epochs, which is about 5,600 steps. Every method is scored on ten
# draws. In every figure below, a line is the mean over seeds, and its band reaches from
# the worst seed to the best. At `book` scale Vadam and VOGN take one draw a step, where
# the published runs take 16. There are three seeds, and ten for Vadam's smallest and
# largest batches.

# %% mystnb={"figure": {"caption": "The joint test loss on Australian, at four batch sizes.", "name": "vadam-australian"}, "image": {"alt": "Four panels of falling loss curves for BBB with one and sixteen draws, Vadam and VOGN."}} tags=["hide-input"]
get_records = experiments.run_study if recompute else experiments.load_records
records = get_records("vadam_benchmarks", scale, results_dir=results_dir)
print(experiments.provenance(records))
frame = (
    experiments.to_frame(records).set_index(["problem", "method", "seed"]).sort_index()
)
means = frame.groupby(["problem", "method"]).mean()
names = {"vadam": "Vadam", "bbb": "BBB", "vogn": "VOGN", "bbb_16": "BBB, 16 draws"}

australian, axes = plots.panels(4, sharey=True)
for panel, size in zip(axes, vadam_benchmarks.BATCH_SIZES, strict=True):
    for method, name in names.items():
        curves = experiments.stacked(
            records, "joint_loss", f"australian_{size}", method
        )
        plots.over_seeds(panel, size * np.arange(1, curves.shape[1] + 1), curves, name)
    panel.set(
        xlabel="epochs",
        ylabel="joint test loss",
        title=f"Batches of {size}",
        yscale="log",
    )
    panel.set_yticks([0.4, 0.6, 1, 2, 4], ["0.4", "0.6", "1", "2", "4"])
    panel.minorticks_off()
    panel.label_outer()
legend = australian.legend(
    *panel.get_legend_handles_labels(), loc="outside lower center", ncols=4
)

# %% tags=["hide-input"]
published_bits = {
    "vadam": [0.57, 0.61, 0.67, 0.71],
    "bbb": [1.91, 1.32, 1.06, 0.97],
    "vogn": [0.56, 0.56, 0.55, 0.56],
    "bbb_16": [0.79, 0.70, 0.67, 0.65],
}
rows = {}
for method, name in names.items():
    ours = means.loc[
        [(f"australian_{size}", method) for size in vadam_benchmarks.BATCH_SIZES]
    ]
    rows[name, "joint, published"] = np.log(2) * np.array(published_bits[method])
    rows[name, "joint"], rows[name, "usual"] = (
        ours.joint_loss.to_numpy(),
        ours.test_loss.to_numpy(),
    )
pd.DataFrame(
    rows, index=[f"batch {size}" for size in vadam_benchmarks.BATCH_SIZES]
).T.round(2)


# %% [markdown]
# Our runs follow the published ones. With one draw a step, Vadam is ahead of BBB at
# every batch size: at 16, its joint loss is {glue:text}`study_vadam_16:.2f` against
# {glue:text}`study_bbb_16:.2f`. BBB is still improving when the run ends, so this is a
# lead in speed. Given 16 draws a step, BBB catches up, and passes Vadam in large
# batches.
#
# On average, Vadam's joint loss rises with the batch size, from
# {glue:text}`study_vadam_1:.2f` to {glue:text}`study_vadam_128:.2f`, while its usual
# loss hardly moves. It squares the batch's mean gradient, which understates the
# curvature and so widens the posterior. VOGN squares each row's own gradient, and stays
# level.
#
# ## MNIST: the prior's precision
#
# Here the network has 400 hidden units, and the prior's precision $\lambda$ is also the
# posterior's at the start. The `book` scale takes 1,200 steps of 100 images, where the
# paper takes up to 120,000.
#
# ## Adult: overfitting
#
# The talk's nine data sets, a1a to a9a, are samples of the Adult census data. We draw
# seeded samples of the same sizes, and test all on a9a's test rows. It gives no
# settings, so ours are a choice: 64 hidden units, and the same prior for every method.
# We add Adam with early stopping on 15% of the training rows, which is what a
# practitioner would do.


# %% mystnb={"figure": {"caption": "Left: the usual test loss on MNIST against the prior's precision, from a start at the prior and from a narrow one. Right: the loss on Adult against the number of training rows; thin lines are the training loss.", "name": "vadam-mnist-adult"}, "image": {"alt": "Left, BBB's loss is far above Vadam's except at the highest precision, but lowest of all from a narrow start. Right, Adam's test loss rises and its training loss falls as the data shrink, while Vadam's and early-stopped Adam's stay level."}} tags=["hide-input"]
def across(family, values, method, metric):
    return np.transpose(
        [frame.loc[f"{family}_{value}", method][metric] for value in values]
    )


precisions, sizes = vadam_benchmarks.PRECISIONS[scale], vadam_benchmarks.ADULT_SIZES
robustness, (left, right) = plots.panels(2, height=3.6)
for method in ("vadam", "bbb"):
    plots.over_seeds(
        left,
        precisions,
        across("mnist", precisions, method, "test_loss"),
        names[method],
        marker=".",
    )
# Only the book scale has runs that start narrow.
for method, line in zip(("vadam", "bbb"), list(left.lines), strict=True):
    if scale == "book":
        runs = [
            (f"mnist_{each}", vadam_benchmarks.started_narrow(method, each))
            for each in precisions
        ]
        style = {"color": line.get_color(), "linestyle": ":", "marker": "x"}
        losses = np.transpose([frame.test_loss[run] for run in runs])
        plots.over_seeds(left, precisions, losses, f"{names[method]}, narrow", **style)
left.axhline(np.log(10), color=plots.GREY, linewidth=0.8, label="chance")
left.set(
    xlabel="prior precision",
    ylabel="test loss",
    xscale="log",
    yscale="log",
    title="MNIST",
)
styles = {
    "vadam": ("Vadam", plots.BLUE, "-"),
    "adam": ("Adam", plots.RED, "--"),
    "adam_stopped": ("Adam, stopped early", plots.GREEN, "-."),
}
for method, (name, colour, dashes) in styles.items():
    plots.over_seeds(
        right,
        sizes,
        across("adult", sizes, method, "test_loss"),
        name,
        color=colour,
        linestyle=dashes,
    )
    right.plot(
        sizes,
        across("adult", sizes, method, "train_loss").mean(0),
        dashes,
        color=colour,
        linewidth=0.7,
    )
right.set(xlabel="training rows", ylabel="loss", xscale="log", title="Adult")
right.set_xticks([2000, 5000, 10_000, 30_000], ["2,000", "5,000", "10,000", "30,000"])
right.minorticks_off()
legends = left.legend(), right.legend()

# %% [markdown]
# On MNIST, BBB does no better than chance unless the prior is tight, and Vadam learns
# at every precision. But that is a fact about the *start*: with $\lambda = 0.01$ every
# weight begins with a standard deviation of 10. The narrow runs keep each prior, and
# begin at 0.1. **Then BBB is the more robust.** With $\lambda = 0.01$ its loss is
# {glue:text}`study_weak_bbb_narrow:.2f`, and Vadam's
# {glue:text}`study_weak_vadam_narrow:.2f`. With $\lambda = 100$ they are
# {glue:text}`study_mnist_bbb:.2f` and {glue:text}`study_mnist_vadam:.2f`. Vadam gains
# little from a narrow start, and can lose: it keeps that start in the scale that also
# divides its steps. A longer run might end otherwise, since BBB's variances move
# slowly.
#
# On Adult's smallest set, Adam's test loss is {glue:text}`study_adult_adam:.2f` and
# Vadam's {glue:text}`study_adult_vadam:.2f`, as the talk says. Early stopping gives
# {glue:text}`study_adult_adam_stopped:.2f`. Vadam spares you the validation rows and
# the stopping rule; it does not beat them.
#
# ## UCI regression
#
# Each method's prior and noise precisions are tuned on training rows alone. The `book`
# scale has three splits, five evaluations on one validation fold, and a tenth or a
# fifth of the draws; the paper has twenty splits and thirty evaluations on five folds.
# The published losses are of the joint kind, and we could check them only against the
# authors' plots. Ours are the mean ± standard error over splits.

# %% tags=["hide-input"]
regression = [
    each for each in records if each.configuration["problem"] in datasets.UCI_SETS
]
uci = experiments.summarise(
    regression,
    {"rmse": "RMSE", "test_loss": "usual loss", "joint_loss": "joint loss"},
    spread="sem",
    digits=2,
)
# For each set, BBB's and then Vadam's.
published = {
    "boston": ((3.58, 2.73), (3.93, 2.85)),
    "concrete": ((6.14, 3.24), (6.85, 3.39)),
    "energy": ((2.79, 2.47), (1.55, 2.15)),
    "kin8nm": ((0.09, -0.95), (0.10, -0.76)),
    "naval": ((0.00, -4.46), (0.00, -4.72)),
    "power": ((4.31, 2.88), (4.28, 2.88)),
    "wine": ((0.65, 1.00), (0.66, 1.01)),
    "yacht": ((2.05, 2.41), (1.32, 1.70)),
}
uci[["published RMSE", "published loss"]] = [
    published[name][method == "vadam"] for name, method in uci.index
]
uci.rename(names, level="method")

# %% [markdown]
# Vadam has the lower usual loss on {glue:text}`study_uci_wins:d` of the eight sets. The
# [quickstart](quickstart.ipynb) scores vDUQ's regressor on the same ones.
#
# ## Fine-tuning a language model
#
# Do these optimisers pay on a modern task? A stored study fine-tunes MiniLM
# {cite:p}`minilm` on ten examples each of 50 of CLINC150's intents {cite:p}`clinc`,
# with AdamW, Vadam and IVON {cite:p}`ivon`. Each tries six settings on validation
# requests, and then runs with three seeds. The posteriors average eight draws, and
# their `num_data` is tuned, since the true count would drown the pretrained weights in
# noise. The AUROC is that of the entropy, on requests that fit no intent.

# %% tags=["hide-input"]
# results_dir and recompute are for the study above.
tuned = experiments.load_records("fine_tuning")
print(experiments.provenance(tuned))
tuned = [each for each in tuned if each.configuration["problem"] == "clinc150"]
headings = {
    "accuracy": "accuracy",
    "nll": "NLL",
    "calibration_error": "calibration error",
    "auroc": "AUROC",
}
times = {"fit_seconds": "s to train", "predict_seconds": "s to predict"}
table = experiments.summarise(tuned, headings).join(
    experiments.summarise(tuned, times, digits=0)
)
table.loc["clinc150"].rename(fine_tuning.NAMES).rename_axis(None)


# %% [markdown]
# The three tie in accuracy, calibration and AUROC. The NLL is
# {glue:text}`study_tuned_adamw:.3f` for AdamW, {glue:text}`study_tuned_vadam:.3f` for
# Vadam and {glue:text}`study_tuned_ivon:.3f` for IVON, which is ahead of AdamW by a
# little in every seed. The mean weights alone score about the same as the eight draws,
# at an eighth of the cost.
#
# **For fine-tuning, AdamW is enough.** If the probabilities matter and you can train
# half as long again, use IVON, and predict with its mean weights. Vadam adds nothing
# here: it did best with almost no noise at all. To flag strange inputs, add the
# [guard](unfamiliar_inputs.ipynb).
#
# ## Noise against ignorance
#
# The talk opens on a street scene with two maps of uncertainty {cite:p}`kendall`.
# *Noise* (aleatoric uncertainty) would remain with unlimited data. *Ignorance*
# (epistemic uncertainty) is the drawn networks' disagreement. Entropy splits into the
# two: the mean entropy of the draws, plus the mutual information.
#
# In this small version a network labels each pixel of a noisy MNIST image as
# background, part of a zero, or part of a one. The pixel labels come from thresholding
# the clean image. It then meets digits that it has never seen.


# %%
def segmentation_task(split, digits):
    images, labels = datasets.mnist(split)
    rows = torch.isin(labels, torch.tensor(digits)).nonzero()[:500, 0]
    clean = images[rows] / 255
    classes = (clean[:, 0] > 0.5) * (1 + labels[rows, None, None].clamp(max=1))
    return (clean + 0.3 * torch.randn_like(clean)).to(device), classes.to(device)


# %% [markdown]
# The network is a few dilated convolutions, so that each pixel sees the whole digit.

# %%
segmenter = nn.Sequential()
for inputs, dilation in ((1, 1), (12, 2), (12, 4), (12, 8)):
    segmenter.append(nn.Conv2d(inputs, 12, 3, padding="same", dilation=dilation))
    segmenter.append(nn.ReLU())
segmenter.append(nn.Conv2d(12, 3, 1)).to(device)

noisy, classes = segmentation_task("train", [0, 1])
settings = {"prior_precision": 100, "initial_precision": 1000, "published": True}
optimizer = Vadam(segmenter.parameters(), len(noisy), lr=0.005, **settings)
summed_loss = nn.CrossEntropyLoss(reduction="sum")
for rows in torch.randint(len(noisy), (segmentation_steps, 4)):
    optimizer.zero_grad()
    with optimizer.sample_weights():
        # An image is one row of the data, so its pixels' losses add up.
        (summed_loss(segmenter(noisy[rows]), classes[rows]) / len(rows)).backward()
    optimizer.step()


# %% [markdown]
# Thirty drawn networks give each pixel a label, its noise and its ignorance.


# %%
@torch.no_grad()
def doubt_maps(images):
    draws = []
    for _ in range(30):
        with optimizer.sample_weights():
            draws.append(segmenter(images).softmax(1).movedim(1, -1).flatten(0, 2))
    found = ClassificationPrediction.from_draws(torch.stack(draws), torch.zeros(()))
    ignorance = found.mutual_information
    maps = found.probs.argmax(1), found.entropy - ignorance, ignorance
    return [each.view_as(images) for each in maps]


# %% mystnb={"figure": {"caption": "Four familiar test digits, then four unfamiliar ones. Predicted zeros are blue and ones orange. In the two maps, brighter is more doubt; each has its own scale.", "name": "vadam-segmentation"}, "image": {"alt": "Four strips: noisy digits, their segmentation, noise along the strokes' edges, and ignorance over the strokes of the unfamiliar digits."}} tags=["hide-input"]
from matplotlib.colors import ListedColormap

tests = {
    "familiar": segmentation_task("test", [0, 1]),
    "unfamiliar": segmentation_task("test", [3, 4, 5, 7]),
}
shown = torch.cat([images[:4] for images, _ in tests.values()])
strips = dict(
    zip(
        ("input", "prediction", "noise", "ignorance"),
        (shown, *doubt_maps(shown)),
        strict=True,
    )
)
colours = {
    "cmap": ListedColormap(["white", plots.BLUE, plots.ORANGE]),
    "clim": (0, 2),
    "interpolation": "nearest",
}
segmentation = plots.image_rows(
    strips,
    "zeros and ones, then other digits",
    {"input": {"cmap": "gray"}, "prediction": colours},
)

# %% tags=["hide-input"]
on_strokes, noise_on_edges = {}, {}
for name, (images, truth) in tests.items():
    _, noise, ignorance = doubt_maps(images[:100])
    strokes = truth[:100, None] > 0
    on_strokes[name] = {
        "noise": noise[strokes].mean().item(),
        "ignorance": ignorance[strokes].mean().item(),
    }
    nearby = nn.functional.avg_pool2d(strokes.float(), 3, stride=1, padding=1)
    edges = (nearby > 0) & (nearby < 1)
    noise_on_edges[name] = (noise[edges].mean() / noise[~edges].mean()).item()
pd.DataFrame(on_strokes).T.round(3)

# %% [markdown]
# The table averages over the strokes of 100 test images of each kind, in nats.
# Ignorance is {glue:text}`ignorance_ratio:.1f` times as high on the unfamiliar digits.
# On the familiar ones, noise is {glue:text}`edge_ratio:.0f` times as high within a
# pixel of a stroke's edge as elsewhere.
#
# ## A failure: ignorance is the smaller part
#
# The two maps are more alike than the talk's, and noise rises on unfamiliar digits too.
# Even there, the network books only {glue:text}`ignorance_share:.0%` of its doubt as
# ignorance. The rest counts as noise, which claims that more data would not help. A
# Gaussian around one set of weights holds networks that are much alike, so they tend to
# be unsure together. Compare ignorance between inputs; do not read its size as the
# value of more data.
#
# ## Verdicts
#
# ```{evidence} vadam_benchmarks
# ```
#
# ## Exercises
#
# **1. On paper.** There are two test rows and two draws. One draw gives their true
# labels 0.9 and 0.1, and the other 0.1 and 0.9. What are the usual and the joint loss?
# What if both draws gave 0.5 to both rows?
#
# :::{admonition} Solution
# :class: dropdown
#
# Each row's mean likelihood is 0.5, so the usual loss is $\log 2 = 0.69$. Each draw's
# product is 0.09, so the joint loss is $-\frac12 \log 0.09 = 1.20$. With 0.5
# throughout, both are 0.69. The two posteriors predict alike, and only the joint loss
# minds that the draws disagree.
# :::
#
# **2. In code.** In the live comparison, is BBB behind because of its start? Train it
# again with the same prior, from `initial_precision=100`.

# %% mystnb={"code_prompt_show": "Show the solution's code", "code_prompt_hide": "Hide the solution's code"} tags=["hide-cell"]
network = baselines.SoftmaxNetwork.from_data(MLP(14, 64, 1).to(device), x, y)
narrow = baselines.BayesByBackprop(network, passes=10, initial_precision=100, **prior)
vduq.fit(narrow, x, y, **training)
solution = dict(
    zip(("usual", "joint"), log_losses(narrow, x_test, y_test), strict=True)
)
print("Usual loss {usual:.2f}, joint loss {joint:.2f}.".format(**solution))

# %% [markdown]
# :::{admonition} Solution
# :class: dropdown
#
# Yes. Its usual loss falls from {glue:text}`usual_BBB:.2f` to
# {glue:text}`solution_usual:.2f`, and its joint loss from {glue:text}`joint_BBB:.2f` to
# {glue:text}`solution_joint:.2f`. Vadam had {glue:text}`usual_Vadam:.2f` and
# {glue:text}`joint_Vadam:.2f`. Before crediting a method, give its rival a sound start.
# :::

# %% tags=["remove-cell"]
by_set = means.loc[list(datasets.UCI_SETS)].test_loss.unstack()
record(
    usual={name: losses[0] for name, losses in live.items()},
    joint={name: losses[1] for name, losses in live.items()},
    ignorance_ratio=on_strokes["unfamiliar"]["ignorance"]
    / on_strokes["familiar"]["ignorance"],
    edge_ratio=noise_on_edges["familiar"],
    ignorance_share=on_strokes["unfamiliar"]["ignorance"]
    / sum(on_strokes["unfamiliar"].values()),
    study={
        f"{method}_{size}": means.joint_loss[f"australian_{size}", method]
        for method in names
        for size in vadam_benchmarks.BATCH_SIZES
    },
    study_mnist=means.test_loss["mnist_100"].to_dict(),
    study_weak=means.test_loss["mnist_0.01"].to_dict(),
    study_adult=means.test_loss["adult_1605"].to_dict(),
    study_tuned=experiments.to_frame(tuned).groupby("method").nll.mean().to_dict(),
    study_tuned_sd=experiments.to_frame(tuned).groupby("method").nll.std().max(),
    study_uci_wins=int((by_set.vadam < by_set.bbb).sum()),
    solution=solution,
)
record_figures(australian=australian, robustness=robustness, segmentation=segmentation)

# %% [markdown]
# ## Take it away
#
# A classifier trained with Vadam, and its two kinds of uncertainty.

# %% tags=["take-away"]
import torch

import vduq
from vduq.baselines import SoftmaxNetwork
from vduq.networks import MLP
from vduq.optim import Vadam, WeightPosterior

torch.manual_seed(0)
x, y = vduq.datasets.two_moons(300)
network = SoftmaxNetwork.from_data(MLP(2, 32, 2), x, y)
optimizer = Vadam(network.parameters(), len(x), lr=0.02, temperature=0.1)
model = WeightPosterior(network, optimizer)
vduq.fit(model, x, y, optimizer=optimizer, epochs=30, batch_size=8, progress=False)
found = model.predict([[0.0, 1.0], [3.0, 3.0]])
print("Noise:", found.entropy - found.mutual_information)
print("Ignorance:", found.mutual_information)
