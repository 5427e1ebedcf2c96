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
# A classifier of ten kinds of object is shown a house number. It must answer with one of the ten, but it could at least
# be unsure. The paper's main table {cite:p}`vduq` asks how well each method's doubt separates such images from real
# test images, and what that costs in accuracy. This chapter trains two small networks live, and then reads the whole
# table from a stored study.
#
# It needs data: `python -m vduq data cifar10 svhn`.

# %% tags=["parameters"]
seed: int = 0  # Fixes the weights and the batch order
device: str = "cpu"  # Where to train, such as cpu or cuda
n_images: int = 8000  # Training images of the live run
epochs: int = 4  # Passes over them
width: int = 1  # Multiplies the live network's channels
spectral_bound: float = 3.0  # The cap on each convolution and batch-norm layer
num_inducing: int = 10  # vDUQ's inducing points
kernel: str = "rbf"  # rbf, matern12, matern32, matern52 or rq
scale: str = "book"  # The scale of the stored study to show, book, gpu or paper
results_dir: str = ""  # Where its records are, if not in the checkout's results folder
recompute: bool = False  # Run whatever that folder lacks, so an empty one recomputes the study

# %% tags=["hide-cell"]
from vduq.notebook import check_parameters, record, record_figures, rules

check_parameters(
    globals(),
    seed=rules.seed,
    device=rules.device,
    n_images=rules.at_least(200, 50_000),
    epochs=rules.at_least(1),
    width=rules.at_least(1),
    spectral_bound=rules.positive,
    num_inducing=rules.at_least(1),
    kernel=rules.kernel,
    scale=rules.one_of("book", "gpu", "paper"),
    results_dir=rules.text,
    recompute=rules.flag,
)

# %% [markdown]
# ## A short live run
#
# Both models have a wide residual network {cite:p}`wrn`. One ends in a linear layer and softmax; the other is capped,
# and ends in a Gaussian process. The unfamiliar images are house numbers from SVHN {cite:p}`svhn`, standardised as
# CIFAR-10's {cite:p}`cifar` are.
#
# The score is the **AUROC**: the chance that a random unfamiliar image gets more doubt than a random familiar one.
# Guessing gives 0.5.

# %%
import numpy as np
import pandas as pd
import torch

import vduq
from vduq import baselines, datasets, experiments, metrics, plots
from vduq.experiments.studies import cifar10, image_scores
from vduq.networks import WideResNet
from vduq.training import CropAndFlip

plots.use_style()
torch.manual_seed(seed)
images, labels = datasets.cifar10("train")
x, y = datasets.standardise(images[:n_images]), labels[:n_images]
(test_images, test_labels), (svhn_images, _) = datasets.cifar10("test"), datasets.svhn()
familiar, unfamiliar = datasets.standardise(test_images[:2000]), datasets.standardise(svhn_images[:2000])


def network(bound):
    features = WideResNet(10, width, spectral_bound=bound, dropout=0.0, patch=2)
    return features.to(device, memory_format=torch.channels_last)


models = {
    "softmax": baselines.SoftmaxNetwork.from_data(network(None), x, y),
    "vduq": vduq.VDUQ.from_data(
        network(spectral_bound), x, y, task="classification", num_inducing=num_inducing, kernel=kernel, init="paper"
    ),
}
live = {}
for name, model in models.items():
    # The head's values must grow to the size of logits, so it gets a higher rate than the network.
    head, rate = (model.gp, 0.1) if name == "vduq" else (model.head, 0.01)
    optimizer = torch.optim.Adam(
        [{"params": model.features.parameters()}, {"params": head.parameters(), "lr": rate}], 0.01
    )
    vduq.fit(
        model,
        x,
        y,
        epochs=epochs,
        batch_size=64,
        optimizer=optimizer,
        scheduler="one_cycle",
        augment=CropAndFlip(0),
        progress=False,
    )
    seen, unseen = model.predict(familiar), model.predict(unfamiliar)
    live[name] = {
        "accuracy": metrics.accuracy(seen, test_labels[:2000]),
        "AUROC": metrics.auroc(seen.entropy, unseen.entropy),
    }
pd.DataFrame(live).T.rename(cifar10.NAMES).round(3)

# %% [markdown]
# Seconds of training give a poor classifier, and an AUROC that swings with the seed. Comparing methods needs the study.
#
# ## Table 1
#
# The stored `book` scale is much smaller than the paper's. All methods share the network and the budget within a scale.
#
# | | `book` | `gpu` | `paper` |
# |---|---|---|---|
# | Network | WRN-10-2 on 2×2 patches, no dropout | WRN-28-10 | WRN-28-10 |
# | Epochs over 50,000 images | 8 | 25 | 200; SNGP 250 |
# | Optimiser | Muon {cite:p}`muon` and AdamW | SGD | SGD |
# | Seeds | softmax 5, the vDUQs 3, others 1 | softmax 5, others 1 | 5 |
#
# At `book` scale, each head's learning rate and DUQ's penalty and momentum were set in short trials on held-out
# training images. DDU's density is fitted to 10,000 training images, and its network is a softmax one with capped
# convolutions. Values are the mean ± standard deviation over seeds; a value without ± is one run. The SVHN images are
# the first 10,000 of its test set. Times are processor seconds on a shared machine, and vary by a third between runs;
# [Performance](../book/performance.md) measures the cost side by side.

# %% tags=["hide-input"]
records = (
    experiments.run_study("cifar10", scale, results_dir=results_dir, device=device)
    if recompute
    else experiments.load_records("cifar10", scale, results_dir)
)
print(experiments.provenance(records))
means = experiments.to_frame(records).groupby("method").mean(numeric_only=True)


def table(problem, headings, digits=3):
    return experiments.summarise(records, headings, digits=digits).loc[problem]


quality = table("table1", {"accuracy": "accuracy", "nll": "NLL", "calibration_error": "calibration error"})
quality = quality.join(table("table1", {"seconds_per_epoch": "s per epoch"}, 0)).loc[list(cifar10.NAMES)]
quality["published accuracy"] = [f"{value / 100:.3f}" if value else "" for value, _ in cifar10.PUBLISHED.values()]
quality.rename(cifar10.NAMES)

# %% [markdown]
# Each method is scored by the entropy of its prediction, except for DUQ {cite:p}`duq`, which uses its distance to the
# nearest centroid, and DDU {cite:p}`ddu`, which uses the density of its features. DDU came after the paper, and its
# published values are from its own.

# %% tags=["hide-input"]
own_score = dict.fromkeys(cifar10.NAMES, "entropy") | {"duq": "distance", "ddu": "density"}
detection = pd.DataFrame(
    {
        name: table(
            "table1",
            {
                f"auroc_svhn_{own_score[method]}": "AUROC, SVHN",
                f"auroc_cifar100_{own_score[method]}": "AUROC, CIFAR-100",
            },
        ).loc[method]
        for method, name in cifar10.NAMES.items()
    }
).T
detection["published AUROC, SVHN"] = [auroc for _, auroc in cifar10.PUBLISHED.values()]
detection

# %% [markdown]
# At `book` scale, **the accuracy claim holds and the uncertainty claim does not.** vDUQ's accuracy is
# {glue:text}`study_accuracy_vduq:.1%`, against softmax's {glue:text}`study_accuracy_softmax:.1%`. Its AUROC on SVHN is
# {glue:text}`study_svhn_vduq:.3f`, against {glue:text}`study_svhn_softmax:.3f`, and softmax alone varies by
# {glue:text}`study_softmax_sd:.3f` between seeds. The ensemble is best in accuracy and on CIFAR-100, and SNGP's one run
# is best on SVHN. DUQ and DDU, which rely on distance alone, fall far below their published values. The last section
# looks for the reason.

# %% mystnb={"figure": {"caption": "The share of unfamiliar images that a threshold catches, against the share of CIFAR-10's test images that it rejects. Means over seeds.", "name": "cifar-roc"}, "image": {"alt": "ROC curves of six methods for SVHN and for CIFAR-100."}} tags=["hide-input"]
roc, axes = plots.panels(2, height=3.9, sharey=True)
for panel, (key, title) in zip(axes, {"svhn": "SVHN", "cifar100": "CIFAR-100"}.items(), strict=True):
    for method in ("vduq", "softmax", "ensemble", "sngp", "duq", "ddu"):
        caught = experiments.stacked(records, f"{own_score[method]}_{key}_detected", "table1", method)
        plots.over_seeds(panel, image_scores.FALSE_POSITIVE_RATES, caught.mean(0, keepdims=True), cifar10.NAMES[method])
    panel.set(xlabel="familiar images rejected", ylabel="unfamiliar images caught", title=title)
    panel.label_outer()
legend = axes[1].legend(loc="lower right")

# %% [markdown]
# ## What vDUQ is sure of
#
# These are the extremes of the first seed's entropy. The certain house numbers are the ones that would slip through.

# %% mystnb={"figure": {"caption": "The test images with vDUQ's lowest and highest entropy.", "name": "cifar-extremes"}, "image": {"alt": "Four strips of eight images: the most and least certain of CIFAR-10, and of SVHN."}} tags=["hide-input"]
first = next(each for each in records if each.configuration["method"] == "vduq")
strips = {}
for key, name, pictures in (("cifar10", "CIFAR-10", test_images), ("svhn", "SVHN", svhn_images)):
    for end, rows in zip(("most", "least"), first.arrays[f"entropy_{key}_extremes"], strict=True):
        strips[f"{name},\n{end} certain"] = pictures[rows]
extremes = plots.image_rows(strips, "the most extreme is on the left")

# %% [markdown]
# ## Table 3, and other Gaussian processes
#
# The paper finds that ten inducing points are as good as a hundred, and that two earlier ways to put a Gaussian process
# on images are less accurate: SV-DKL {cite:p}`svdkl` and the convolutional GP {cite:p}`convgp`. At `book` scale all of
# these train for only two epochs, and the convolutional GP has 100 inducing patches at a stride of 3, in place of 1,000
# at every pixel.

# %% tags=["hide-input"]
others = pd.concat([table(problem, {"accuracy": "accuracy", "nll": "NLL"}) for problem in ("table3", "other_gps")])
others["published accuracy"] = [value / 100 for value in (*cifar10.PUBLISHED_TABLE_3.values(), 91, 64.6)]
others.set_axis([*(f"vDUQ, {count} points" for count in cifar10.INDUCING_COUNTS), "SV-DKL", "Convolutional GP"])

# %% [markdown]
# From 10 points to 100, accuracy goes from {glue:text}`study_accuracy_vduq_10:.1%` to
# {glue:text}`study_accuracy_vduq_100:.1%`: a small gain, though larger than the published one. SV-DKL is *not* behind
# here, at {glue:text}`study_accuracy_sv_dkl:.1%`. The paper's 91% comes from a smaller network than vDUQ's, so it did
# not compare like with like, and our version starts close to a softmax network. The convolutional GP has no network,
# and is far behind, as published.
#
# ## A failure: the variance points the wrong way
#
# The story of vDUQ is that an unfamiliar image lands far from the inducing points, where the Gaussian process's
# variance is high. If so, the variance should be the best score of all. Here are three scores from the same network.

# %% mystnb={"figure": {"caption": "Three scores of vDUQ's first seed on the three test sets, with the mean AUROC against SVHN over seeds. Further right should mean less familiar.", "name": "cifar-scores"}, "image": {"alt": "Three sets of histograms. Entropy is higher for the unfamiliar sets. The latent variance is lower for them, and the feature density does not flag SVHN."}} tags=["hide-input"]
scores, axes = plots.panels(3, sharey=True)
labels = {"entropy": "entropy (nats)", "variance": "latent variance", "density": "−log density of the features"}
for panel, (score, label) in zip(axes, labels.items(), strict=True):
    for key, name, dashes in (("cifar10", "CIFAR-10", "-"), ("svhn", "SVHN", "--"), ("cifar100", "CIFAR-100", ":")):
        counts = np.array(first.arrays[f"{score}_{key}_counts"])
        edges = np.linspace(*first.arrays[f"{score}_range"], len(counts) + 1)
        panel.stairs(counts / counts.sum(), edges, label=name, linestyle=dashes, linewidth=1.6)
    panel.set(xlabel=label, ylabel="share of images", title=f"AUROC {means.loc['vduq', f'auroc_svhn_{score}']:.2f}")
    panel.label_outer()
legend = axes[0].legend()

# %% [markdown]
# The variance is *lower* for house numbers, with an AUROC of {glue:text}`study_variance:.2f`. The right panel says why:
# their features are not far away. They lie where the training features are *densest*. A network answers what it knows
# with strong activations, and a house number excites little, so it lands in the middle. In the live model too, it is
# the images far from the centre that have the high variance:

# %%
with torch.no_grad():
    embed = models["vduq"].embed
    centre = embed(x[:2000].to(device)).mean(0)
    radius = (embed(familiar.to(device)) - centre).norm(dim=1)
correlation = torch.stack([radius, models["vduq"].predict(familiar).latent_variance]).corrcoef()[0, 1].item()
print(f"Correlation of the latent variance with the distance from the centre: {correlation:.2f}")

# %% [markdown]
# So at this scale vDUQ flags a house number for the same reason as softmax does: its features lie between the classes,
# and the mean logits are flat. The cap cannot prevent that. It bounds stretching from above, while ReLU and pooling can
# still shrink a difference to nothing ([Proposition 1](proposition_1.ipynb)), and here it [barely
# binds](spectral_batch_norm.ipynb). DDU fails on the same geometry; its network's entropy scores
# {glue:text}`study_ddu_entropy:.2f`. SNGP first divides the features by their length, which may be why its variance
# does detect SVHN, at {glue:text}`study_sngp_variance:.2f`.
#
# A deep, wide network trained for 200 epochs may arrange its features differently; these runs cannot say. On images,
# use vDUQ's entropy, and check any other score on unfamiliar data of your own.
#
# ## Things to try
#
# - `-p spectral_bound 1` and `-p spectral_bound 100`. What happens to the accuracy?
# - `-p n_images 50000 -p epochs 10 -p width 4 -p device cuda`, if you have a GPU.
# - `python -m vduq run cifar10 --scale gpu --device cuda`, and then `-p scale gpu`, fills these tables for the paper's
#   network. No such run is stored.

# %% tags=["remove-cell"]
record(
    accuracy={name: found["accuracy"] for name, found in live.items()},
    auroc={name: found["AUROC"] for name, found in live.items()},
    correlation=correlation,
    study_accuracy=means.accuracy.to_dict(),
    study_svhn={method: means.loc[method, f"auroc_svhn_{score}"] for method, score in own_score.items()},
    study_cifar100={method: means.loc[method, f"auroc_cifar100_{score}"] for method, score in own_score.items()},
    study_variance=means.auroc_svhn_variance["vduq"],
    study_sngp_variance=means.auroc_svhn_variance["sngp"],
    study_ddu_entropy=means.auroc_svhn_entropy["ddu"],
    study_softmax_sd=experiments.stacked(records, "auroc_svhn_entropy", "table1", "softmax").std(ddof=1),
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
model = vduq.VDUQ.from_data(features, x[:1500], y[:1500], task="classification", num_inducing=10)
vduq.fit(model, x[:1500], y[:1500], epochs=10, batch_size=50, lr=0.05, scheduler="one_cycle", progress=False)
for name, images in (("digits", x[1500:]), ("negatives", 1 - x[1500:])):
    print(f"Mean entropy on {name}: {model.predict(images).entropy.mean():.1f}")
