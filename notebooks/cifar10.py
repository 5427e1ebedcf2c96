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
# # CIFAR-10: images that do not belong
#
# A classifier of ten kinds of object is shown a house number. It must answer with one
# of the ten, but it could at least be unsure. The paper's main table {cite:p}`vduq`
# asks how well each method's uncertainty separates such images from real test images,
# and what that costs in accuracy.
#
# In this chapter you will learn:
#
# - how to score a model on telling unfamiliar images apart;
# - what a trained vDUQ is sure and unsure of;
# - which of the paper's results hold on smaller networks;
# - why the paper's variance points the wrong way on images, and the default head's
#   does not.
#
# To [rerun it](../book/rerunning.md) with other parameters:
#
# ```bash
# vduq data cifar10 svhn
# papermill cifar10.ipynb out.ipynb -p retrain True
# ```

# %% tags=["parameters"]
seed: int = 0  # Fixes the sample of test images, and a fresh run
device: str = "cpu"  # Where to train, such as cpu or cuda
retrain: bool = False  # Train afresh. A change of the next six does too
n_images: int = 8000  # Training images of a fresh run
epochs: int = 4  # Passes over them
width: int = 1  # Multiplies a fresh network's channels
spectral_bound: float = 3.0  # The cap on each convolution and batch-norm layer
num_inducing: int = 10  # vDUQ's inducing points
kernel: str = "rbf"  # rbf, matern12, matern32, matern52 or rq
scale: str = "book"  # The scale of the stored study to show: book, medium, gpu or paper
results_dir: str = ""  # A folder of your own records, in place of the stored ones
recompute: bool = False  # Do the runs of the study that results_dir lacks

# %% tags=["hide-cell"]
from vduq.notebook import check_parameters, record, record_figures, rules

check_parameters(
    globals(),
    seed=rules.seed,
    device=rules.device,
    retrain=rules.flag,
    n_images=rules.at_least(200, 50_000),
    epochs=rules.at_least(1),
    width=rules.at_least(1),
    spectral_bound=rules.positive,
    num_inducing=rules.at_least(1),
    kernel=rules.kernel,
    scale=rules.one_of("book", "medium", "gpu", "paper"),
    results_dir=rules.text,
    recompute=rules.flag,
)

# %% [markdown]
# ## Two trained networks
#
# Both models have a wide residual network {cite:p}`wrn`, or WRN. One ends in a linear
# layer and softmax. The other is capped, and ends in a Gaussian process. The familiar
# images are CIFAR-10's test set {cite:p}`cifar`, and the unfamiliar ones are house
# numbers from SVHN {cite:p}`svhn`. [Data and credits](../book/data.md) says how our copies
# differ from the downloads, and the [errata](../book/errata.md) list the paper's slips.

# %%
import numpy as np
import pandas as pd
import torch

import vduq
from vduq import baselines, datasets, experiments, metrics, plots
from vduq.experiments.scorecard.claim import interval
from vduq.experiments.studies import cifar10, image_scores, trained_networks
from vduq.networks import WideResNet
from vduq.training import CropAndFlip

plots.use_style()
torch.manual_seed(seed)
images, labels = datasets.cifar10("train")
x, y = datasets.standardise(images[:n_images]), labels[:n_images]
sample = torch.randperm(10_000)[:2000]
test_images, test_labels = (each[sample] for each in datasets.cifar10("test"))
svhn_images = datasets.svhn()[0][sample]
familiar, unfamiliar = map(datasets.standardise, (test_images, svhn_images))


# %% [markdown]
# This is how to build and train either one. The head's values must grow to the size of
# logits, so the Gaussian process gets a higher learning rate than the network.


# %%
def train(method):
    bound = spectral_bound if method == "vduq" else None
    features = WideResNet(10, width, spectral_bound=bound, dropout=0.0, patch=2)
    features.to(device, memory_format=torch.channels_last)
    if method == "vduq":
        head = {"num_inducing": num_inducing, "kernel": kernel, "init": "paper"}
        model = vduq.VDUQ.from_data(features, x, y, task="classification", **head)
        group = {"params": model.gp.parameters(), "lr": 0.1}
    else:
        model = baselines.SoftmaxNetwork.from_data(features, x, y)
        group = {"params": model.head.parameters()}
    adam = torch.optim.Adam([{"params": features.parameters()}, group], lr=0.01)
    training = {"epochs": epochs, "batch_size": 64, "augment": CropAndFlip(0)}
    training |= {"optimizer": adam, "scheduler": "one_cycle", "progress": False}
    vduq.fit(model, x, y, **training)
    return model


# %% [markdown]
# A good classifier takes minutes to train, and seconds give a poor one. So the package
# comes with both networks, trained on all 50,000 images as the `book` column below
# describes. They are used unless you set `retrain`, or change a parameter of the
# training.

# %%
settings = (n_images, epochs, width, spectral_bound, num_inducing, kernel)
if retrain or settings != (8000, 4, 1, 3.0, 10, "rbf"):
    models = {name: train(name) for name in ("softmax", "vduq")}
    print(f"Trained afresh, on {n_images:,} images for {epochs} epochs.")
    print("The stored networks had 50,000 for 8, so a shorter run is much weaker.")
else:
    models = {name: trained_networks.load(name) for name in ("softmax", "vduq")}
    print("Loaded the networks that come with the package.")

# %% [markdown]
# A model's uncertainty is the *entropy* of its class probabilities, which is high when
# they are spread out. The score is the **AUROC**: the chance that a random unfamiliar
# image gets a higher entropy than a random familiar one. Guessing gives 0.5. *NLL* is
# the negative log-likelihood of the true labels; lower is better.

# %%
live, entropies = {}, {}
for name, model in models.items():
    seen, unseen = model.to(device).predict(familiar), model.predict(unfamiliar)
    entropies[name] = torch.stack([seen.entropy, unseen.entropy]).cpu()
    live[name] = {
        "accuracy": metrics.accuracy(seen, test_labels),
        "NLL": metrics.nll(seen, test_labels),
        "AUROC": metrics.auroc(seen.entropy, unseen.entropy),
    }
pd.DataFrame(live).T.rename(cifar10.NAMES).round(3)

# %% [markdown]
# **Do not rank the methods by this table.** It has one network of each kind, and 2,000
# images of each set. Here vDUQ's AUROC is {glue:text}`auroc_vduq:.3f` and softmax's
# {glue:text}`auroc_softmax:.3f`, but over the seeds of the study below vDUQ is behind,
# with {glue:text}`study_svhn_vduq:.3f` against {glue:text}`study_svhn_softmax:.3f`.
#
# ## What vDUQ is sure of
#
# It is surest of clear pictures of one object, and least sure of cluttered ones. The
# house numbers of which it is sure are the ones that would slip through.

# %% mystnb={"figure": {"caption": "The test images with vDUQ's lowest and highest entropy.", "name": "cifar-extremes"}, "image": {"alt": "Four strips of eight images: the most and least certain of CIFAR-10, and of SVHN."}} tags=["hide-input"]
strips = {}
for name, pictures, found in (
    ("CIFAR-10", test_images, seen),
    ("SVHN", svhn_images, unseen),
):
    order = found.entropy.argsort().cpu()
    strips[f"{name},\nmost certain"] = pictures[order[:8]]
    strips[f"{name},\nleast certain"] = pictures[order.flip(0)[:8]]
extremes = plots.image_rows(strips, "the most extreme is on the left")

# %% [markdown]
# (cifar-table-1)=
# ## Table 1
#
# The tables come from a stored study.
# Its `book` scale has every method, on a network much smaller than the paper's. Its
# `medium` scale [trains two of them](#cifar-medium) by the paper's recipe. All methods
# share the network's size and the budget within a scale.
#
# | | `book` | `medium` | `gpu`, never run | `paper`, never run |
# |---|---|---|---|---|
# | Network | WRN-10-2 on 2×2 patches, no dropout | WRN-16-2, no dropout | WRN-28-10 | WRN-28-10 |
# | Epochs over 50,000 images | 8 | 30 | 25 | 200; SNGP 250 |
# | Optimiser | Muon {cite:p}`muon` and AdamW | SGD | SGD | SGD |
# | Seeds | softmax and SNGP 10, "no cap" and "momentum 0.1" 28, others 3 | softmax and vDUQ {glue:text}`study_medium_seeds` | softmax 5, others 1 | 5 |
#
# | Row | What it is |
# |---|---|
# | Softmax | The WRN with a linear layer |
# | Ensemble of five | Five of those, averaged |
# | SNGP {cite:p}`sngp` | A capped WRN with a Gaussian process made of random features |
# | DUQ {cite:p}`duq` | Distance to a centroid for each class, with our weight of 0.05 on its gradient penalty |
# | DUQ, published penalty | The same with the published weight of 0.5 |
# | DDU {cite:p}`ddu` | A density of the features, fitted to all the training images. Its WRN has the published leaky ReLUs and pooled shortcuts |
# | vDUQ, no cap | The Gaussian process on the plain WRN |
# | vDUQ, convolutions only | Capped convolutions, and free [batch normalisation](spectral_batch_norm.ipynb) |
# | vDUQ, momentum 0.1 | Our control: both capped, with the batch-norm momentum of the two rows above |
# | vDUQ | The paper's model: both capped, with a momentum of 0.01 |
#
# Each head's learning rate was set in short trials on held-out training images. Those
# trials also gave DUQ its penalty, and its centroids a momentum of 0.95, where 0.999
# suits a long run. A row with a setting of our own has no published figure.
#
# Our SNGP departs from the vDUQ authors' version in three ways. Its layer norm has no
# learned scale. Its kernel's length scale is the length of a normalised row, and not 1.
# It is scored by entropy, where they use the log-sum-exp of its logits.
#
# The *calibration error* is the mean gap between confidence and accuracy. Values are
# the mean ± standard deviation over seeds. SVHN is the first 10,000 of its test images.
# Later seeds of softmax, SNGP and the ensemble trained on other processors, in float32
# where those lack bfloat16.
# Times are those of the first seed. They vary by a third between runs, so
# [Performance](../book/performance.md) measures the cost side by side.

# %% tags=["hide-input"]
records = (
    experiments.run_study("cifar10", scale, results_dir=results_dir, device=device)
    if recompute
    else experiments.load_records("cifar10", scale, results_dir)
)
print(experiments.provenance(records))
# The medium scale has only two methods, so the others stay at book scale.
complete = experiments.load_records("cifar10") if scale == "medium" else records
means = experiments.to_frame(records).groupby("method").mean(numeric_only=True)
names = {key: name for key, name in cifar10.NAMES.items() if key in means.index}
published = cifar10.published(names)
shifts = {"svhn": "SVHN", "cifar100": "CIFAR-100"}


def table(problem, headings, runs=records):
    return experiments.summarise(runs, headings, digits=3).loc[problem]


def auroc_headings(score):
    return {f"auroc_{key}_{score}": f"AUROC, {name}" for key, name in shifts.items()}


headings = {
    "accuracy": "accuracy",
    "nll": "NLL",
    "calibration_error": "calibration error",
}
quality = table("table1", headings)
timed = [each for each in records if each.seed == 0]
times = experiments.summarise(timed, {"seconds_per_epoch": "s per epoch"}, digits=0)
quality = quality.join(times.loc["table1"]).loc[list(names)]
quality["published accuracy"] = published.accuracy
quality.rename(cifar10.NAMES)

# %% [markdown]
# Each method is scored by the entropy of its prediction, except for DUQ and DDU, which
# use their own scores. DDU came after the paper, and its published values are from its
# own.

# %% tags=["hide-input"]
own_score = {method: cifar10.own_score(method) for method in names}
detection = pd.DataFrame(
    {
        name: table("table1", auroc_headings(own_score[method])).loc[method]
        for method, name in names.items()
    }
).T
detection["published AUROC, SVHN"] = published.auroc.to_numpy()
detection

# %% [markdown]
# At `book` scale, **the accuracy claim holds and the uncertainty claim does not.**
# vDUQ's accuracy is {glue:text}`study_accuracy_vduq:.1%`, against softmax's
# {glue:text}`study_accuracy_softmax:.1%`. Its AUROC on SVHN is
# {glue:text}`study_svhn_vduq:.3f`, against {glue:text}`study_svhn_softmax:.3f`, and
# softmax alone varies by {glue:text}`study_softmax_sd:.3f` between seeds. vDUQ's NLL is
# {glue:text}`study_nll_vduq:.3f`, against softmax's {glue:text}`study_nll_softmax:.3f` and
# the ensemble's {glue:text}`study_nll_ensemble:.3f`. The ensemble
# is best in accuracy and on CIFAR-100. SNGP is best on SVHN, at
# {glue:text}`study_svhn_sngp:.3f`, and the 90% interval for its lead over softmax is above zero.
# DUQ and DDU, which rely on distance alone, fall far below their
# published values. [A later section](#cifar-variance) looks for the reason.

# %% mystnb={"figure": {"caption": "The share of unfamiliar images that a threshold catches, against the share of CIFAR-10's test images that it rejects. Means over seeds.", "name": "cifar-roc"}, "image": {"alt": "ROC curves of six methods for SVHN and for CIFAR-100."}} tags=["hide-input"]
drawn = ("vduq", "softmax", "ensemble", "sngp", "duq", "ddu")
drawn = [method for method in drawn if method in names]
roc, axes = plots.panels(2, height=3.9, sharey=True)
for panel, (key, title) in zip(axes, shifts.items(), strict=True):
    for method in drawn:
        caught = experiments.stacked(
            records, f"{own_score[method]}_{key}_detected", "table1", method
        )
        plots.over_seeds(
            panel,
            image_scores.FALSE_POSITIVE_RATES,
            caught.mean(0, keepdims=True),
            cifar10.NAMES[method],
        )
    panel.set(
        xlabel="familiar images rejected",
        ylabel="unfamiliar images caught",
        title=title,
    )
    panel.label_outer()
legend = axes[1].legend(loc="lower right")

# %% [markdown]
# (cifar-medium)=
# ### With the paper's recipe
#
# Was that network too small, or the optimiser wrong? The `medium` scale trains a deeper
# one as the paper does: SGD with momentum and weight decay, random crops and flips, and
# a learning rate of 0.1 that falls to a fifth three times. That schedule is shortened
# in proportion, from 200 epochs to 30. Neither method was tuned. Training one network
# takes a core about {glue:text}`study_medium_minutes:.0f` minutes. The total below is
# too low, as it leaves out the epochs before a run was resumed from a checkpoint.

# %% tags=["hide-input"]
medium = experiments.load_records("cifar10", "medium")
print(experiments.provenance(medium))
medium_frame = experiments.to_frame(medium)
medium_runs = medium_frame.groupby("method")
medium_means = medium_runs.mean(numeric_only=True)
medium_epochs = medium[0].configuration["training"]["epochs"]
medium_svhn = medium_frame.pivot(index="seed", columns="method").auroc_svhn_entropy
gain_low, gain_high = interval(medium_svhn.vduq - medium_svhn.softmax)
medium_table = experiments.summarise(medium, headings | auroc_headings("entropy"))
medium_table.loc["table1"].rename(cifar10.NAMES)

# %% [markdown]
# Both networks pass 90%, and **the paper's gain on SVHN still does not appear**:
# vDUQ has {glue:text}`study_medium_svhn_vduq:.3f` and softmax
# {glue:text}`study_medium_svhn_softmax:.3f`, where the paper has 0.958 and 0.932.
# Pairing the runs by seed, a 90% interval for vDUQ's gain goes from
# {glue:text}`study_medium_gain_low:.3f` to {glue:text}`study_medium_gain_high:.3f`. So
# on this network a gain as large as the paper's 0.026 is unlikely, though a small one
# is possible, and the [scorecard](../book/scorecard.md) calls the claim inconclusive.
# vDUQ is also behind on CIFAR-100, but it is the better calibrated.

# %% [markdown]
# (cifar-table-3)=
# ## Table 3, and other Gaussian processes
#
# The paper finds that ten inducing points are as good as a hundred, and that two
# earlier ways to put a Gaussian process on images are less accurate: SV-DKL
# {cite:p}`svdkl` and the convolutional GP {cite:p}`convgp`. All train for as many
# epochs as in Table 1. Both rivals depart from their sources:
#
# - **SV-DKL** has the grid and the mixing of GPyTorch's version, and like it trains end
#   to end, where the original pretrains its network. Ours squashes features onto the
#   grid with $\tanh$, not by their range. It has no prior on the length scale, and
#   each Gaussian process starts near the identity.
# - **The convolutional GP** has the weighted kernel on colour patches. Its authors also
#   try kernels that treat each colour apart, and train for tens of hours. Ours has a
#   softmax likelihood for their robust-max, and starts its inducing patches by k-means.
#   At `book` scale it has 100 of them, not 1,000, and reads every third patch each way.
#   So its row is far from the best that the method can do.

# %% tags=["hide-input"]
others = pd.concat(
    [
        table(problem, {"accuracy": "accuracy", "nll": "NLL"}, complete)
        for problem in ("table3", "other_gps")
    ]
)
others["published accuracy"] = [
    f"{value / 100:g}" for value in (*cifar10.PUBLISHED_TABLE_3.values(), 91, 64.6)
]
others.set_axis(
    [
        *(f"vDUQ, {count} points" for count in cifar10.INDUCING_COUNTS),
        "SV-DKL",
        "Convolutional GP",
    ]
)

# %% [markdown]
# As published, ten points are enough: accuracy is
# {glue:text}`study_accuracy_vduq_10:.1%` with 10 and
# {glue:text}`study_accuracy_vduq_100:.1%` with 100. The first row is Table 1's vDUQ,
# trained again on a processor that rounds differently.
#
# SV-DKL is *not* behind here, at {glue:text}`study_accuracy_sv_dkl:.1%`. The paper's
# 91% comes from a smaller network than vDUQ's, so it did not compare like with like,
# and our version starts close to a softmax network. The convolutional GP has no
# network, and is far behind, as published.
#
# (cifar-variance)=
# ## A failure: the paper's variance points the wrong way
#
# The story of vDUQ is that an unfamiliar image lands far from the inducing points,
# where the Gaussian process's variance is high. If so, the variance should be the best
# score of all. Here are three scores from the same network.

# %% mystnb={"figure": {"caption": "Three scores of vDUQ's first seed on the three test sets, with the mean AUROC against SVHN over seeds. Further right should mean less familiar.", "name": "cifar-scores"}, "image": {"alt": "Three sets of histograms. Entropy is higher for the unfamiliar sets. The latent variance is lower for them, and the feature density does not flag SVHN."}} tags=["hide-input"]
first = next(each for each in records if each.configuration["method"] == "vduq")
scores, axes = plots.panels(3, sharey=True)
labels = {
    "entropy": "entropy (nats)",
    "variance": "latent variance",
    "density": "−log density of the features",
}
for panel, (score, label) in zip(axes, labels.items(), strict=True):
    for key, name, dashes in (
        ("cifar10", "CIFAR-10", "-"),
        ("svhn", "SVHN", "--"),
        ("cifar100", "CIFAR-100", ":"),
    ):
        counts = np.array(first.arrays[f"{score}_{key}_counts"])
        edges = np.linspace(*first.arrays[f"{score}_range"], len(counts) + 1)
        panel.stairs(
            counts / counts.sum(), edges, label=name, linestyle=dashes, linewidth=1.6
        )
    panel.set(
        xlabel=label,
        ylabel="share of images",
        title=f"AUROC {means.loc['vduq', f'auroc_svhn_{score}']:.2f}",
    )
    panel.label_outer()
legend = axes[0].legend()

# %% [markdown]
# The variance is *lower* for house numbers, with an AUROC of
# {glue:text}`study_variance:.2f`. The right panel suggests why: in the `book` network
# their features are not far away, but lie where the training features are *densest*. A
# network answers what it knows with strong activations, and a house number excites
# little, so it lands in the middle. In the model above too, it is the images far from
# the centre that have the high variance:

# %%
with torch.no_grad():
    embed = models["vduq"].embed
    centre = embed(x[:2000].to(device)).mean(0)
    radius = (embed(familiar.to(device)) - centre).norm(dim=1)
variance = models["vduq"].predict(familiar).latent_variance
correlation = torch.stack([radius, variance]).corrcoef()[0, 1].item()
print(f"Correlation of variance with distance from the centre: {correlation:.2f}")

# %% [markdown]
# So at this scale vDUQ flags a house number for the same reason as softmax does: its
# features lie between the classes, and the mean logits are flat. The cap cannot prevent
# that. It bounds stretching from above, while ReLU and pooling can still shrink a
# difference to nothing ([Proposition 1](proposition_1.ipynb)), and here it
# [barely binds](spectral_batch_norm.ipynb). DDU fails on the same geometry; its
# network's entropy scores {glue:text}`study_ddu_entropy:.2f`. SNGP first divides the
# features by their length, which may be why its variance does detect SVHN, at
# {glue:text}`study_sngp_variance:.2f`.
#
# A better network mends vDUQ's density, but not its variance. At `medium` scale the
# density of vDUQ's features detects SVHN with an AUROC of
# {glue:text}`study_medium_density_vduq:.2f`. That of softmax's, which has no cap, has
# {glue:text}`study_medium_density_softmax:.2f`, and varies by
# {glue:text}`study_medium_density_sd:.2f` between seeds. So DDU's failure above may be
# the small network's fault. Yet the variance still points the wrong way, at
# {glue:text}`study_medium_variance:.2f`. These runs do not show why.
#
# Nor can they say what the paper's WRN-28-10 does after 200 epochs. With
# `init="paper"` on images, use the entropy and not the variance.
#
# (cifar-default-head)=
# ## Our extension: the default head
#
# A house number's features are short, but their *direction* stands out. So the default
# head keeps the features of a few hundred training rows, its *landmarks*, and lets the
# variance rise with the angle to the nearest of them. The Gaussian process still sets
# its size, and takes over far from the data. Training is unchanged. This is no part of
# the paper. Here it is on the `book` network, trained with softmax's optimiser. Its
# form was chosen on the first 2,000 images of each test set, so the variance is scored
# on the others.

# %% tags=["hide-input"]
from vduq.experiments.studies import default_head, small_shifts

extension = experiments.load_records("default_head")
print(experiments.provenance(extension))
ours = experiments.to_frame(extension).groupby(["problem", "method"]).mean()
by_score = {
    f"auroc_{key}_{score}": f"{score}, {name}"
    for score in ("variance", "entropy")
    for key, name in shifts.items()
}
rows = experiments.summarise(extension, {"accuracy": "accuracy"} | by_score, digits=3)
rows.loc["cifar10"].rename(default_head.NAMES)

# %% [markdown]
# This variance detects SVHN with an AUROC of
# {glue:text}`study_default_auroc_svhn_variance:.2f`, about as well as the entropy does.
# **Spectral normalisation does not help here.** Without it the AUROC is
# {glue:text}`study_uncapped_auroc_svhn_variance:.2f`, a gap smaller than that between
# seeds, and the accuracy is the same. The [guard](unfamiliar_inputs.ipynb) does much
# better than either score. The next three problems
# played no part in the design. Each trains a small, uncapped network for ten
# epochs with the defaults, and scores the variance's AUROC.

# %% tags=["hide-input"]
small = {"accuracy": "accuracy", "coverage": "90% coverage", "auroc": "with landmarks"}
small["auroc_without_landmarks"] = "without"
rows = experiments.summarise(extension, small, digits=2).drop("cifar10")
rows.droplevel("method").rename(small_shifts.PROBLEMS).rename_axis(None)

# %% [markdown]
# The landmarks help the transformer, and the regression did not need them. **They do
# nothing for the weak network on animals**, whose variance cannot tell a vehicle from
# an animal. A variance can only show what the features have kept.
#
# With a GPU, `vduq run cifar10 --scale gpu --device cuda` and then `-p scale gpu` fill
# this chapter's tables for the paper's network.
#
# ## Verdicts
#
# ```{evidence} cifar10
# ```
#
# ## Exercises
#
# **1. On paper.** Three familiar images have entropies 0.1, 0.2 and 0.9, and two
# unfamiliar ones 0.3 and 0.8. What is the AUROC? What if every entropy is divided by
# 100?
#
# :::{admonition} Solution
# :class: dropdown
#
# Of the six pairs, the unfamiliar image is the higher in four, so it is 2/3. Dividing
# changes no order, and so no AUROC. A model can score well while being almost certain
# of every house number.
# :::
#
# **2. In code.** In the first table, how much of the gap between the two AUROCs could
# be the luck of the test images? Resample them with replacement, and compare with the
# spread between seeds.

# %% mystnb={"code_prompt_show": "Show the solution's code", "code_prompt_hide": "Hide the solution's code"} tags=["hide-cell"]
gaps = [
    metrics.auroc(*entropies["vduq"][:, rows])
    - metrics.auroc(*entropies["softmax"][:, rows])
    for rows in torch.randint(2000, (100, 2000))
]
solution = {"gap": np.mean(gaps), "sd": np.std(gaps)}
print("The gap is {gap:.3f} ± {sd:.3f}.".format(**solution))

# %% [markdown]
# :::{admonition} Solution
# :class: dropdown
#
# The gap is {glue:text}`solution_gap:.3f`, and the images move it by only
# {glue:text}`solution_sd:.3f`. So these two *networks* really differ. But another seed
# moves one network's AUROC by {glue:text}`study_softmax_sd:.3f`, which no number of
# test images averages away. To compare *methods*, train again.
# :::

# %% tags=["remove-cell"]
every_mean = experiments.to_frame(complete).groupby("method").mean(numeric_only=True)
record(
    accuracy={name: found["accuracy"] for name, found in live.items()},
    nll={name: found["NLL"] for name, found in live.items()},
    auroc={name: found["AUROC"] for name, found in live.items()},
    correlation=correlation,
    study_accuracy=means.accuracy.to_dict(),
    study_nll={
        method: every_mean.nll[method] for method in ("softmax", "vduq", "ensemble")
    },
    study_svhn={
        method: means.loc[method, f"auroc_svhn_{score}"]
        for method, score in own_score.items()
    },
    study_cifar100={
        method: means.loc[method, f"auroc_cifar100_{score}"]
        for method, score in own_score.items()
    },
    study_variance=means.auroc_svhn_variance["vduq"],
    study_sngp_variance=every_mean.auroc_svhn_variance["sngp"],
    study_ddu_entropy=every_mean.auroc_svhn_entropy["ddu"],
    study_softmax_sd=experiments.stacked(
        records, "auroc_svhn_entropy", "table1", "softmax"
    ).std(ddof=1),
    study_default=ours.loc["cifar10", "capped"][["accuracy", *by_score]].to_dict(),
    study_uncapped=ours.loc["cifar10", "free"][["accuracy", *by_score]].to_dict(),
    study_with=ours.auroc.dropna().droplevel(1).to_dict(),
    study_without=ours.auroc_without_landmarks.dropna().droplevel(1).to_dict(),
    study_medium_seeds=int(medium_runs.size().min()),
    study_medium_minutes=medium_means.seconds_per_epoch.mean() * medium_epochs / 60,
    study_medium_least_accuracy=medium_runs.accuracy.min().min(),
    study_medium_accuracy=medium_means.accuracy.to_dict(),
    study_medium_calibration=medium_means.calibration_error.to_dict(),
    study_medium_svhn=medium_means.auroc_svhn_entropy.to_dict(),
    study_medium_gain={"low": gain_low, "high": gain_high},
    study_medium_cifar100=medium_means.auroc_cifar100_entropy.to_dict(),
    study_medium_density=medium_means.auroc_svhn_density.to_dict(),
    study_medium_density_sd=medium_runs.auroc_svhn_density.std()["softmax"],
    study_medium_variance=medium_means.auroc_svhn_variance["vduq"],
    solution=solution,
)
record_figures(roc=roc, extremes=extremes, scores=scores)

# %% [markdown]
# ## Take it away
#
# vDUQ on images. These are scikit-learn's 8×8 digits, which need no download.

# %% tags=["take-away"]
import torch
from sklearn.datasets import load_digits

import vduq
from vduq.networks import WideResNet

torch.manual_seed(0)
pixels, digits = load_digits(return_X_y=True)
x, y = torch.tensor(pixels / 16).float().view(-1, 1, 8, 8), torch.tensor(digits)
features = WideResNet(depth=10, width=1, input_shape=(1, 8, 8), dropout=0.0)
train = x[:1500], y[:1500]
model = vduq.VDUQ.from_data(features, *train, task="classification")
vduq.fit(model, *train, epochs=10, batch_size=50, lr=0.01, progress=False)
for name, images in (("digits", x[1500:]), ("negatives", 1 - x[1500:])):
    print(f"Mean entropy on {name}: {model.predict(images).entropy.mean():.1f}")
