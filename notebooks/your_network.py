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
# # Your network: the head on any PyTorch model
#
# You have a network already. Drop its last linear layer, so that it returns *features*:
# one vector for each row. If it is trained, `vduq.probe` puts a Gaussian process on
# those in one pass over your data. To train the network too, use `vduq.fit`. The
# pretrained weights download from Hugging Face on first use.
#
# In this chapter you will learn:
#
# - how to probe a language model from a `DataLoader`, and teach it a new class;
# - how to probe a pretrained image model, and then fine-tune it;
# - how to label every pixel with a small U-Net, in a loop of your own;
# - how to save and export the result.
#
# To [rerun it](../book/rerunning.md) with other parameters:
#
# ```bash
# pip install "vduq[text,vision,export]"
# vduq data clinc150 cifar10 svhn
# papermill your_network.ipynb out.ipynb -p epochs 5
# ```

# %% tags=["parameters"]
seed: int = 0  # Fixes the subsets, the initial weights and the batch order
device: str = "cpu"  # Where to train, such as cpu or cuda
n_requests: int = 900  # CLINC150 requests to train on
n_train: int = 600  # CIFAR-10 images to train on
n_test: int = 400  # Test requests and images, and as many from SVHN
image_size: int = 64  # The side to which images are enlarged
epochs: int = 3  # Passes of fine-tuning
spectral_bound: float = 10.0  # The cap on each of the ResNet's layers
results_dir: str = ""  # A folder of your own records, in place of the stored ones

# %% tags=["hide-cell"]
from vduq.notebook import (
    check_parameters,
    record,
    record_figures,
    require_extras,
    rules,
)

check_parameters(
    globals(),
    seed=rules.seed,
    device=rules.device,
    n_requests=rules.at_least(300, 15_000),
    n_train=rules.at_least(64, 50_000),
    n_test=rules.at_least(10, 10_000),
    image_size=rules.at_least(32, 224),
    epochs=rules.at_least(1),
    spectral_bound=rules.positive,
    results_dir=rules.text,
)
require_extras("text", "vision", "export")

# %% [markdown]
# ## Text: MiniLM on 150 intents
#
# CLINC150 {cite:p}`clinc` holds requests to a voice assistant, each labelled with one
# of 150 intents. We take a few requests for each intent, to keep the chapter quick.

# %%
import pandas as pd
import torch
from torch import nn

import vduq
from vduq import datasets, experiments, metrics, plots
from vduq.experiments.studies import pretrained, probes

plots.use_style()
torch.manual_seed(seed)


def requests(split, count):
    texts, intents = datasets.clinc150(split)
    # The file is sorted by intent, so even steps take equally many of each.
    rows = (torch.arange(count) + torch.rand(count)) * len(texts) / count
    rows = rows.long().clamp_max(len(texts) - 1).unique()
    return [texts[row] for row in rows], intents[rows]


train, test = requests("train", n_requests), requests("test", n_test)
train[0][::200]

# %% [markdown]
# A Hugging Face loader yields dictionaries, each padded to its own longest text. vduq
# takes `"labels"` as the targets and passes the rest to the network.


# %%
def loader_of(texts, intents, chosen=None):
    rows = torch.arange(len(texts)) if chosen is None else chosen.nonzero()[:, 0]
    return pretrained.text_loader([texts[row] for row in rows], intents[rows])


last = train[1] == 149
loader, test_loader = loader_of(*train, ~last), loader_of(*test)
{name: tuple(values.shape) for name, values in next(iter(loader)).items()}

# %% [markdown]
# MiniLM {cite:p}`minilm` returns a vector for each token, and the head averages them
# over the real tokens, so padding never changes a prediction. The probe needs no
# learning rate and no validation rows: it chooses its settings by leaving rows out in
# turn. Its *latent variance* is the Gaussian process's own doubt about the logits, and
# should be higher for requests that fit no intent. The AUROC is the chance that one of
# those gets more of it than an ordinary request, so one half is a coin toss.

# %%
intents = vduq.probe(pretrained.minilm().to(device), loader, task="classification")

usual = intents.predict(test_loader)
texts, no_intent = datasets.clinc150("test", out_of_scope=True)
strange = intents.predict(loader_of(texts[::5], no_intent[::5]))
accuracy = {"text": (usual.probs.argmax(1).cpu() == test[1]).float().mean().item()}
flagged = metrics.auroc(usual.latent_variance, strange.latent_variance)
print(f"Accuracy: {accuracy['text']:.0%}. AUROC of the variance: {flagged:.2f}")

# %% [markdown]
# We kept the last intent back. `update` adds it from its few requests, without the
# others. [Learning on the job](learning_on_the_job.ipynb) builds on this.

# %%
intents.update(loader_of(*train, last))

texts, labels = datasets.clinc150("test")
found = intents.predict(loader_of(texts, labels, labels == 149))
accuracy["new"] = metrics.accuracy(found, labels[labels == 149])
print(f"Accuracy on the new intent, from {last.sum()} requests: {accuracy['new']:.0%}")

# %% [markdown]
# ## Is it as good as a linear layer?
#
# The stored study compares the probe with logistic regression, whose penalty is tuned
# on 3,000 further rows that the probe never sees. It uses all 15,000 requests, and
# 5,000 CIFAR-10 images at 96 pixels. The unfamiliar inputs are the out-of-scope
# requests and 2,000 house numbers from SVHN; the linear model is scored by its entropy.
# NLL is the negative log-likelihood of the true labels; lower is better.

# %% tags=["hide-input"]
records = experiments.load_records("probes", results_dir=results_dir)
print(experiments.provenance(records))
study = experiments.to_frame(records).groupby(["problem", "method"]).mean()
names = probes.PROBLEMS | probes.NAMES
headings = {"accuracy": "accuracy", "nll": "NLL", "auroc": "AUROC"}
table = experiments.summarise(records, headings).drop("angles")
table.rename(names).rename_axis([None, None])

# %% [markdown]
# On the requests their accuracies are level, at {glue:text}`study_clinc150_probe_accuracy:.3f`
# and {glue:text}`study_clinc150_linear_accuracy:.3f`. On the images the probe has
# {glue:text}`study_cifar10_probe_accuracy:.3f`, against
# {glue:text}`study_cifar10_linear_accuracy:.3f`. So expect no more accuracy than a tuned
# linear layer's. The probe's variance flags house numbers with an AUROC of
# {glue:text}`study_cifar10_probe_auroc:.2f`, which the linear layer's entropy matches.
# What the probe adds is that it tunes itself, and grows: one that got its classes in
# five instalments, through `update`, ends where one that saw them all at once does.
#
# For regression, pass `task="regression"`. Here the target is the angle by which an
# MNIST digit was turned, in degrees, and the linear model is ridge regression.

# %% tags=["hide-input"]
headings = {"rmse": "RMSE", "coverage": "90% coverage", "nll": "NLL", "auroc": "AUROC"}
table = experiments.summarise(records, headings).loc["angles"]
table.rename(names).rename_axis(None)


# %% [markdown]
# ## Images: a pretrained ResNet-18
#
# Next come CIFAR-10 {cite:p}`cifar` and a ResNet trained on ImageNet. House numbers
# from SVHN {cite:p}`svhn` will serve as images that the model should find unfamiliar.


# %%
def subset(images, labels, count):
    rows = torch.randperm(len(images))[:count]
    return pretrained.for_imagenet(images[rows], image_size), labels[rows]


x, y = subset(*datasets.cifar10("train"), n_train)
x_test, y_test = subset(*datasets.cifar10("test"), n_test)
x_svhn, _ = subset(*datasets.svhn(), n_test)
resnet = pretrained.resnet18().to(device)

# %% [markdown]
# A probe is an ordinary `VDUQ`, so `fit` can go on to train the network under it.
# Freeze the batch-norm layers first: small batches would replace their statistics, and
# move every feature. Afterwards, probe the tuned network again. That brings the head up
# to date, and lets you `update` it.

# %%
import copy

models = {"probed": vduq.probe(resnet, x, y, task="classification")}

tuned = copy.deepcopy(models["probed"])
for layer in tuned.features.modules():
    if isinstance(layer, nn.BatchNorm2d):
        layer.requires_grad_(False)
training = {"lr": 3e-4, "scheduler": "one_cycle", "batch_size": 32, "progress": False}
shifts = vduq.training.CropAndFlip(image_size // 8)
vduq.fit(tuned, x, y, epochs=epochs, augment=shifts, **training)
models["tuned"] = vduq.probe(tuned.features, x, y, task="classification")

# %% [markdown]
# The paper also caps each layer's *Lipschitz constant*: the most by which the layer can
# stretch a distance. `lipschitz_constants` measures them. A network that was trained
# freely is far above the paper's cap of 3.

# %% mystnb={"figure": {"caption": "The Lipschitz constant of every layer of the pretrained network, in order.", "name": "network-constants"}, "image": {"alt": "Convolutions lie between about 5 and 100. Batch-norm layers lie near 1, except the first two, which lie near 100."}} tags=["hide-input"]
from vduq.spectral import lipschitz_constants

constants = pd.Series(lipschitz_constants(resnet, x))
is_norm = pd.Series(
    isinstance(resnet.get_submodule(name), nn.BatchNorm2d) for name in constants.index
)
position = constants.reset_index(drop=True)
layers, axes = plots.panels(height=2.8)
axes.semilogy(position[~is_norm], "o", label="convolution")
axes.semilogy(position[is_norm], "^", label="batch norm")
axes.axhline(3, color=plots.GREY, linestyle=":", label="the paper's cap")
axes.set(xlabel="layer", ylabel="Lipschitz constant")
legend = layers.legend(loc="outside right center")

# %% [markdown]
# `constrain` returns a capped copy. That rescales each convolution's output, so
# `refresh_batch_norm` recomputes the running statistics. We skip the first two
# batch-norm layers: their large constants come from channels with almost no variance,
# and the cap would divide all channels by that.

# %%
from vduq.spectral import constrain, refresh_batch_norm

capped = constrain(resnet, spectral_bound, x, skip=["bn1", "layer1.0.bn1"])
refresh_batch_norm(capped, x[:256], batch_size=64)
models["constrained"] = vduq.probe(capped, x, y, task="classification")

# %% [markdown]
# The *entropy* is the spread of the class probabilities. Both it and the variance are
# scored on telling house numbers from CIFAR-10.

# %%
results = {}
for name, model in models.items():
    usual, strange = model.predict(x_test), model.predict(x_svhn)
    results[name] = {
        "accuracy": metrics.accuracy(usual, y_test),
        "NLL": metrics.nll(usual, y_test),
        "AUROC, entropy": metrics.auroc(usual.entropy, strange.entropy),
        "AUROC, variance": metrics.auroc(
            usual.latent_variance, strange.latent_variance
        ),
    }
results = pd.DataFrame(results).T
results.round(3)

# %% [markdown]
# This is a small experiment: with {glue:text}`test_rows` test images, each accuracy has
# a standard error of about {glue:text}`standard_error:.0%`. Fine-tuning takes the
# accuracy from {glue:text}`accuracy_probed:.0%` to {glue:text}`accuracy_tuned:.0%`.
#
# **A failure: capping a trained network.** It leaves
# {glue:text}`accuracy_constrained:.0%`. The cap suits networks that grow up under it,
# and the probe's variance does not need it. For an alarm with a known false-alarm rate,
# add the [guard](unfamiliar_inputs.ipynb).
#
# `constrain` also accepts ViT, ConvNeXt and BERT, and `vduq.spectral.unbounded` names
# the layers that it leaves. Attention and layer normalisation have no global bound, so
# capping a transformer limits its weights and guarantees nothing about distances.
#
# ## A label for each pixel
#
# A network that is not yet trained starts from `VDUQ.from_data`, which reads some
# training rows and sets up a head that suits their features.
#
# For a small segmentation task we tile four handwritten digits, from 0 to 3, into each
# image. A dark pixel is labelled with its digit, and a blank one as class 4. Faint
# pixels get −100, which marks a position to ignore.

# %%
from sklearn.datasets import load_digits

digits = load_digits()
pictures, values = torch.tensor(digits.images).float() / 16, torch.tensor(digits.target)


def tiled(allowed, count):
    rows = allowed.nonzero()[:, 0]
    rows = rows[torch.randint(len(rows), (count, 2, 2))]
    ink = pictures[rows]
    labels = torch.where(ink > 0.4, values[rows][..., None, None], -100)
    labels[ink == 0] = 4
    return [each.transpose(2, 3).reshape(-1, 16, 16) for each in (ink, labels)]


early = torch.arange(len(values)) < 1300
images, masks = (each.to(device) for each in tiled(early & (values < 4), 400))


# %% [markdown]
# The network is a U-Net with one level. It returns 16 features for each pixel, along
# axis 1.


# %%
class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(1, 16, 3, padding=1)
        self.down, self.up = nn.Conv2d(16, 32, 8, 8), nn.ConvTranspose2d(32, 16, 8, 8)
        self.last = nn.Conv2d(32, 16, 1)

    def forward(self, images):
        near = self.first(images[:, None]).relu()
        return self.last(torch.cat([near, self.up(self.down(near).relu())], 1))


# %% [markdown]
# `feature_axis=1` tells the head so; for a label on each token, it would be `-1`. This
# time we write the loop ourselves. Only the loss differs from any other PyTorch loop.

# %%
unet = constrain(UNet().to(device), 10.0, images)
pixels = vduq.VDUQ.from_data(unet, images, masks, task="classification", feature_axis=1)
optimizer = torch.optim.Adam(pixels.parameters(), lr=0.003)
for _ in range(250):
    batch = torch.randint(len(images), (8,))
    optimizer.zero_grad()
    pixels.loss(images[batch], masks[batch]).backward()
    optimizer.step()

new_images, new_masks = tiled(~early & (values < 4), 100)
on_ink = new_masks.masked_fill(new_masks == 4, -100)
accuracy["ink"] = metrics.accuracy(pixels.predict(new_images), on_ink)
print(f"Accuracy on the dark pixels of new digits: {accuracy['ink']:.0%}")

# %% mystnb={"figure": {"caption": "Four images of known digits, then four of digits that the model has never seen.", "name": "network-pixels"}, "image": {"alt": "Three strips: tiled digits, the predicted class of each pixel, and its entropy, which is higher on the unseen digits."}} tags=["hide-input"]
shown = torch.cat([new_images[:4], tiled(values >= 4, 4)[0]])
found = pixels.predict(shown)
strips = {"image": shown, "class": found.probs.argmax(3), "entropy": found.entropy}
segmentation = plots.image_rows(
    {name: strip[:, None] for name, strip in strips.items()},
    "digits 0 to 3 (left half), and 4 to 9 (right half)",
    {"image": {"cmap": "gray_r"}, "class": {"cmap": "cubehelix", "clim": (-1, 4)}},
)

# %% [markdown]
# Other targets work in the same way: `task="multilabel"` for several labels a row,
# `task="count"`, class probabilities as soft labels, and `weight=` for row weights.
#
# ## Save and export
#
# A `.vduq` file holds weights and no code, so loading needs a fresh copy of your
# network, constrained as before.

# %%
import tempfile

folder = tempfile.TemporaryDirectory()
vduq.save(pixels, f"{folder.name}/pixels.vduq")
fresh = constrain(UNet(), 10.0, new_images)
loaded = vduq.load(f"{folder.name}/pixels.vduq", features=fresh, device=device)
reload_difference = (loaded.predict(shown).probs - found.probs).abs().max().item()
print(f"Largest change in a probability: {reload_difference:.0e}")

# %% [markdown]
# An ONNX export needs neither your code nor vduq, and takes any number of rows.

# %%
import onnxruntime

vduq.export(pixels, f"{folder.name}/pixels.onnx", new_images)
session = onnxruntime.InferenceSession(
    f"{folder.name}/pixels.onnx", providers=["CPUExecutionProvider"]
)
(probs,) = session.run(["probs"], {"x": shown.numpy()})
export_difference = abs(probs - found.probs.cpu().numpy()).max()
print(f"Largest change in a probability: {export_difference:.0e}")

# %% [markdown]
# ## Exercises
#
# **1. On paper.** A convolution with no bias has a Lipschitz constant of 40, and batch
# normalisation follows it. You cap it at 10. What becomes of the normalised output,
# before and after `refresh_batch_norm`?
#
# :::{admonition} Solution
# :class: dropdown
#
# The convolution's output $h$ becomes $h/4$. With the stale mean $m$ and standard
# deviation $s$, the next layer gives $(h/4 - m)/s$, which is both shrunk and shifted.
# Refreshing divides $m$ and $s$ by 4, and restores $(h - m)/s$. That layer's own
# constant is then four times as large, so it is *its* cap that changes what the network
# computes.
# :::
#
# **2. In code.** Does the U-Net's doubt find the digits that it has never seen? Score
# the entropy of dark pixels by its AUROC. Why leave the blank ones out?

# %% mystnb={"code_prompt_show": "Show the solution's code", "code_prompt_hide": "Hide the solution's code"} tags=["hide-cell"]
doubts = []
for allowed in (~early & (values < 4), values >= 4):
    tiles = tiled(allowed, 100)[0]
    doubts.append(pixels.predict(tiles).entropy.cpu()[tiles > 0.4])
solution = {"auroc": metrics.auroc(*doubts)}
print(f"AUROC: {solution['auroc']:.2f}")

# %% [markdown]
# :::{admonition} Solution
# :class: dropdown
#
# It is {glue:text}`solution_auroc:.2f`. A blank pixel is the same class in every image,
# and rightly certain, so counting those would pull the score towards one half. With a
# target at each position, score the positions that can differ.
# :::

# %% tags=["remove-cell"]
folder.cleanup()
record(
    accuracy=accuracy | results["accuracy"].to_dict(),
    entropy=results["AUROC, entropy"].to_dict(),
    variance=results["AUROC, variance"].to_dict(),
    nll=results["NLL"].to_dict(),
    flagged=flagged,
    study={
        f"{problem}_{method}_{metric}": value
        for (problem, method, metric), value in study.stack().dropna().items()
        if metric not in ("seed", "seconds")
    },
    test_rows=n_test,
    standard_error=(0.25 / n_test) ** 0.5,
    largest_pretrained_constant=constants.max(),
    reload_difference=reload_difference,
    export_difference=export_difference,
    solution=solution,
)
record_figures(layers=layers, segmentation=segmentation)

# %% [markdown]
# ## Take it away
#
# Swap in your own model and loader. For a timm model, pass `num_classes=0` to
# `create_model`, and let the loader yield `(images, labels)`.

# %% tags=["take-away"]
import torch
import transformers
from torch.utils.data import DataLoader

import vduq

transformers.logging.disable_progress_bar()
name = "sentence-transformers/all-MiniLM-L6-v2"
network = transformers.AutoModel.from_pretrained(name)
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
rows = [("will it rain", 0), ("is it cold out", 0), ("play jazz", 1), ("next song", 1)]


def collate(rows):
    batch = tokenizer([text for text, _ in rows], padding=True, return_tensors="pt")
    return {**batch, "labels": torch.tensor([label for _, label in rows])}


loader = DataLoader(rows, batch_size=32, collate_fn=collate)
model = vduq.probe(network, loader, task="classification")
model.update(collate([("wake me at six", 2), ("set an alarm", 2)]))
new = ["is it sunny", "alarm for noon", "explain quantum gravity"]
found = model.predict(tokenizer(new, padding=True, return_tensors="pt"))
print(found.probs, found.latent_variance)
