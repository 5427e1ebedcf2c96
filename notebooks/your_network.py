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
# You have a network already. The recipe for giving it vDUQ's head is always the same.
# Drop its last linear layer, so that it returns *features*: one vector for each row.
# `VDUQ.from_data` reads some training rows, and starts a Gaussian process that suits
# their features. `vduq.fit` trains both. The pretrained weights download from Hugging
# Face on first use.
#
# In this chapter you will learn:
#
# - how to fine-tune a language model with the head, from a `DataLoader` of padded
#   batches;
# - how to use a pretrained image model: frozen, fine-tuned, or under a spectral cap;
# - how to label every pixel with a small U-Net, in a loop of your own;
# - how to save and export the result.
#
# To [rerun it](../book/rerunning.md) with other parameters:
#
# ```bash
# pip install "vduq[text,vision,export]"
# vduq data clinc150 cifar10 svhn
# papermill your_network.ipynb out.ipynb -p epochs 3
# ```

# %% tags=["parameters"]
seed: int = 0  # Fixes the subsets, the initial weights and the batch order
device: str = "cpu"  # Where to train, such as cpu or cuda
n_requests: int = 900  # CLINC150 requests to train on
n_train: int = 800  # CIFAR-10 images to train on
n_test: int = 400  # Test requests and images, and as many from SVHN
image_size: int = 64  # The side to which images are enlarged
epochs: int = 1  # Passes of fine-tuning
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
from vduq.experiments.studies import many_classes, pretrained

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
loader = pretrained.text_loader(*train, batch_size=32, shuffle=True)
test_loader = pretrained.text_loader(*test)
{name: tuple(values.shape) for name, values in next(iter(loader)).items()}

# %% [markdown]
# MiniLM {cite:p}`minilm` returns a vector for each token, and the head averages them
# over the real tokens, so padding never changes a prediction. Fine-tuning needs the
# usual small learning rate. That is enough for the head too, because it starts with an
# *inducing point* (an anchor of the Gaussian process) at the mean of each class.

# %%
encoder = pretrained.minilm().to(device)
intents = vduq.VDUQ.from_data(encoder, loader, task="classification")
accuracy = {"untrained": metrics.accuracy(intents.predict(test_loader), test[1])}

vduq.fit(intents, loader, epochs=epochs, lr=5e-5, progress=False)
accuracy["text"] = metrics.accuracy(intents.predict(test_loader), test[1])
print("Accuracy: {untrained:.0%} at the start, {text:.0%} after.".format(**accuracy))

# %% [markdown]
# Is the head as good as a softmax layer? The stored study gives both all 15,000
# requests, as frozen MiniLM features, and 3,000 more for validation. With over 20
# classes the head shares one kernel and one posterior covariance between them, which
# makes a step [far cheaper](../book/performance.md).

# %% tags=["hide-input"]
records = experiments.load_records("many_classes", results_dir=results_dir)
print(experiments.provenance(records))
headings = {"accuracy": "test accuracy", "nll": "test NLL", "seconds": "CPU seconds"}
table = experiments.summarise(records, headings).loc["clinc150"]
table.rename(many_classes.NAMES).rename_axis(None)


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
# A frozen backbone never changes, not even its batch-norm statistics. So it is quickest
# to compute its features once, train the head on them, and then join the two.

# %%
cached = pretrained.embedded(resnet, x)
head = vduq.VDUQ.from_data(nn.Identity(), cached, y, task="classification")
vduq.fit(head, cached, y, progress=False)
parts = resnet, head.gp, head.likelihood
frozen = vduq.VDUQ(*parts, task="classification", num_data=len(x))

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
import copy

from vduq.spectral import constrain, refresh_batch_norm


def fine_tuned(backbone):
    refresh_batch_norm(backbone, x[:256], batch_size=64)
    model = vduq.VDUQ.from_data(backbone, x, y, task="classification")
    vduq.fit(model, x, y, epochs=epochs, batch_size=32, lr=3e-4, progress=False)
    refresh_batch_norm(backbone, x[:256], batch_size=64)
    return model


capped = constrain(resnet, spectral_bound, x, skip=["bn1", "layer1.0.bn1"])
models = {"frozen": frozen, "tuned": fine_tuned(copy.deepcopy(resnet))}
models["constrained"] = fine_tuned(capped)

# %% [markdown]
# NLL is the negative log-likelihood of the true labels; lower is better. AUROC is the
# chance that an SVHN image gets a higher uncertainty score than a CIFAR-10 image, so
# one half is a coin toss. The *entropy* is the spread of the class probabilities, and
# the *latent variance* is the Gaussian process's own doubt about the logits.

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
# a standard error of about {glue:text}`standard_error:.0%`. So few steps of fine-tuning
# do not repay the change to the batch-norm statistics.
#
# **A failure: the latent variance on borrowed features.** On the frozen backbone its
# AUROC is {glue:text}`variance_frozen:.2f`, against the entropy's
# {glue:text}`entropy_frozen:.2f`. An image that excites none of the network's detectors
# lands in the *middle* of the features, close to every inducing point. The cap is no
# cure ({glue:text}`variance_constrained:.2f`): it suits networks that grow up under it.
# To flag unfamiliar inputs, use the [guard](unfamiliar_inputs.ipynb).
#
# `constrain` also accepts ViT, ConvNeXt and BERT, and `vduq.spectral.unbounded` names
# the layers that it leaves. Attention and layer normalisation have no global bound, so
# capping a transformer limits its weights and guarantees nothing about distances.
#
# ## A label for each pixel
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
# ## Things to try
#
# - `-p n_requests 15000 -p epochs 3` fine-tunes MiniLM on every request.
# - With a GPU: `-p device cuda -p n_train 20000 -p image_size 128 -p epochs 5`. Does
#   the constrained model catch up?
# - `-p spectral_bound 3` is the paper's cap. How much accuracy survives it?

# %% tags=["remove-cell"]
folder.cleanup()
record(
    accuracy=accuracy | results["accuracy"].to_dict(),
    entropy=results["AUROC, entropy"].to_dict(),
    variance=results["AUROC, variance"].to_dict(),
    study=experiments.to_frame(records).groupby("method").accuracy.mean().to_dict(),
    test_rows=n_test,
    standard_error=(0.25 / n_test) ** 0.5,
    largest_pretrained_constant=constants.max(),
    reload_difference=reload_difference,
    export_difference=export_difference,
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


loader = DataLoader(rows, batch_size=32, shuffle=True, collate_fn=collate)
model = vduq.VDUQ.from_data(network, loader, task="classification")
vduq.fit(model, loader, epochs=3, lr=5e-5, progress=False)
new = tokenizer(["is it sunny", "put on some rock"], padding=True, return_tensors="pt")
print(model.predict(new).probs)
