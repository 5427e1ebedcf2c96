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
# # Your network: the head on any PyTorch module
#
# You already have a network, perhaps a pretrained one, and a training loop. What does it take to give it vDUQ's
# uncertainty, and what does that cost? This chapter does it for a small module of its own, then for an ImageNet
# ResNet-18, and exports the result.
#
# It needs the `vision` and `export` extras, and `python -m vduq data cifar10 svhn`. The ResNet's weights download from
# Hugging Face on first use.

# %% tags=["parameters"]
seed: int = 0  # Fixes the subsets, the initial weights and the batch order
device: str = "cpu"  # Where to train, such as cpu or cuda
n_train: int = 1200  # CIFAR-10 images to train on
n_test: int = 400  # Test images, and as many from SVHN
image_size: int = 64  # The side to which images are enlarged
epochs: int = 1  # Passes of fine-tuning
spectral_bound: float = 10.0  # The cap on each of the ResNet's layers

# %% tags=["hide-cell"]
from vduq.notebook import check_parameters, record, record_figures, rules

check_parameters(
    globals(),
    seed=rules.seed,
    device=rules.device,
    n_train=rules.at_least(64, 50_000),
    n_test=rules.at_least(10, 10_000),
    image_size=rules.at_least(32, 224),
    epochs=rules.at_least(1),
    spectral_bound=rules.positive,
)

# %% [markdown]
# ## Your module, your loop
#
# Three things change. Drop the network's last linear layer, so that it returns features. Pass it through `constrain`,
# which returns a copy with every linear, convolution and batch-norm layer capped. And take the loss from the model.

# %%
import torch
from sklearn.datasets import load_digits
from torch import nn

import vduq
from vduq.spectral import constrain


class MyNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(1, 8, 3, padding=1)
        self.block = nn.Sequential(nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1))

    def forward(self, images):
        hidden = self.stem(images)
        return nn.functional.avg_pool2d(hidden + self.block(hidden), 2).flatten(1)


torch.manual_seed(seed)
digits = load_digits()
order = torch.randperm(len(digits.target))
x = torch.tensor(digits.images / 16, dtype=torch.float32)[order, None].to(device)
y = torch.tensor(digits.target)[order].to(device)

features = constrain(MyNetwork().to(device), 3.0, x)
small = vduq.VDUQ.from_data(features, x[:1400], y[:1400], task="classification")
optimizer = torch.optim.Adam(small.parameters(), lr=0.01)
for _ in range(500):
    batch = torch.randint(1400, (64,))
    optimizer.zero_grad()
    small.loss(x[batch], y[batch]).backward()
    optimizer.step()

digits_accuracy = vduq.metrics.accuracy(small.predict(x[1400:]), y[1400:])
print(f"Held-out accuracy: {digits_accuracy:.1%}")

# %% [markdown]
# ## A pretrained ResNet-18
#
# A network that was trained freely is far outside the paper's cap of 3. `lipschitz_constants` measures how much each
# layer can stretch its input. For a convolution that is the norm of the whole operator at this image size.

# %% mystnb={"figure": {"caption": "The Lipschitz constant of every layer of the pretrained network, in order.", "name": "network-constants"}, "image": {"alt": "Convolutions lie between about 5 and 100. Batch-norm layers lie near 1, except the first two, which lie near 100."}}
import copy

import pandas as pd
import timm

from vduq import datasets, metrics, plots
from vduq.spectral import lipschitz_constants, refresh_batch_norm

plots.use_style()
pretrained = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).to(device).eval()


def subset(images, labels, rows):
    chosen = torch.randperm(len(images))[:rows]
    mean, std = (torch.tensor(pretrained.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    enlarged = nn.functional.interpolate(images[chosen] / 255, image_size, mode="bilinear")
    return (enlarged - mean) / std, labels[chosen]


x, y = subset(*datasets.cifar10("train"), n_train)
x_test, y_test = subset(*datasets.cifar10("test"), n_test)
x_svhn, _ = subset(*datasets.svhn(), n_test)

constants = pd.Series(lipschitz_constants(pretrained, x))
is_norm = constants.index.map(lambda name: isinstance(pretrained.get_submodule(name), nn.BatchNorm2d)).to_numpy(bool)
layers, axes = plots.panels(height=2.8)
position = constants.reset_index(drop=True)
axes.semilogy(position[~is_norm], "o", label="convolution")
axes.semilogy(position[is_norm], "^", label="batch norm")
axes.axhline(3, color=plots.GREY, linestyle=":", label="the paper's cap")
axes.set(xlabel="layer", ylabel="Lipschitz constant")
legend = layers.legend(loc="outside right center")

# %% [markdown]
# ## Frozen, fine-tuned, and constrained
#
# The same head goes on three backbones: frozen, fine-tuned freely, and fine-tuned under a cap. Each head first trains
# on cached features, which is fast and keeps early gradients from wrecking the backbone.
#
# Capping a convolution rescales its output, so `refresh_batch_norm` recomputes the running statistics afterwards. The
# first two batch-norm layers are skipped: their large constants come from channels with almost no variance, and the
# cap would divide all channels by that.


# %%
def with_head(backbone):
    with torch.no_grad():
        cached = torch.cat([backbone.eval()(batch.to(device)) for batch in x.split(100)])
    model = vduq.VDUQ.from_data(nn.Identity(), cached, y, task="classification", num_classes=10, seed=seed)
    vduq.fit(model, cached, y, epochs=40, lr=0.05, scheduler="one_cycle", seed=seed, progress=False)
    return vduq.VDUQ(backbone, model.gp, model.likelihood, task="classification", num_data=len(x))


def fine_tuned(backbone):
    refresh_batch_norm(backbone, x[:256], batch_size=64)
    model = with_head(backbone)
    vduq.fit(model, x, y, epochs=epochs, batch_size=32, lr=1e-3, scheduler="one_cycle", seed=seed, progress=False)
    refresh_batch_norm(backbone, x[:256], batch_size=64)
    return model


models = {
    "frozen": with_head(pretrained),
    "fine-tuned": fine_tuned(copy.deepcopy(pretrained)),
    "constrained": fine_tuned(constrain(pretrained, spectral_bound, x, skip=["bn1", "layer1.0.bn1"])),
}

# %% [markdown]
# Each model now sees CIFAR-10 test images {cite:p}`cifar` and house numbers from SVHN {cite:p}`svhn`, which it should
# find unfamiliar. AUROC is the chance that an SVHN image gets the higher score; one half is a coin toss.

# %%
results, predictions = {}, {}
for name, model in models.items():
    frozen = model.frozen()
    familiar, unfamiliar = predictions[name] = frozen.predict(x_test), frozen.predict(x_svhn)
    results[name] = {
        "accuracy": metrics.accuracy(familiar, y_test),
        "NLL": metrics.nll(familiar, y_test),
        "AUROC, entropy": metrics.auroc(familiar.entropy, unfamiliar.entropy),
        "AUROC, latent variance": metrics.auroc(familiar.latent_variance, unfamiliar.latent_variance),
    }
results = pd.DataFrame(results).T
results.round(3)

# %% [markdown]
# Constraining takes the fine-tuned accuracy from {glue:text}`accuracy_tuned:.0%` to
# {glue:text}`accuracy_constrained:.0%`, and the frozen backbone reaches {glue:text}`accuracy_frozen:.0%`. This is a
# small experiment: with {glue:text}`test_rows` test images, each accuracy has a standard error of about
# {glue:text}`standard_error:.0%`. So few steps of fine-tuning do not repay the change to the batch-norm statistics,
# and at this scale freezing loses no accuracy. What it does lose comes next.
#
# ## A failure: latent variance on borrowed features
#
# The Gaussian process is unsure about whatever lies far from its inducing points. A backbone trained on other data need
# not put unfamiliar images there. An image that excites none of its detectors lands in the *middle* of the features,
# close to every inducing point.

# %% mystnb={"figure": {"caption": "Two uncertainty scores from the head on the frozen backbone.", "name": "network-scores"}, "image": {"alt": "Histograms of entropy and of latent variance, for CIFAR-10 and for SVHN images."}}
familiar, unfamiliar = predictions["frozen"]
histograms, axes = plots.panels(2, height=2.8)
for panel, (field, label) in zip(
    axes, {"entropy": "entropy (nats)", "latent_variance": "latent variance"}.items(), strict=True
):
    plots.score_histograms(
        panel, {"CIFAR-10": getattr(familiar, field), "SVHN": getattr(unfamiliar, field)}, name=label
    )

# %% [markdown]
# On the frozen backbone, entropy detects SVHN with an AUROC of {glue:text}`entropy_frozen:.2f`, and latent variance with
# {glue:text}`variance_frozen:.2f`. A short fine-tuning under the cap does not restore it
# ({glue:text}`variance_constrained:.2f`). **On pretrained features, use the entropy**, which also rises between the classes.
#
# The paper's cap is no quick cure. It suits networks that grow up under it; imposed afterwards, it shrinks the signal
# at every layer. This is the share of the features' spread between images that survives a cap of 3:

# %%
crushed = constrain(pretrained, 3.0, x)
refresh_batch_norm(crushed, x[:64], batch_size=64)
with torch.no_grad():
    spreads = [torch.pdist(network(x[:64].to(device))).mean().item() for network in (crushed, pretrained)]
print(f"{spreads[0] / spreads[1]:.2%}")

# %% [markdown]
# ## Save and export
#
# A `.vduq` file holds weights and no code, so loading needs a fresh copy of your network, constrained as before. An
# export needs neither your code nor vduq, and takes any number of rows.

# %%
import tempfile

import onnxruntime

with tempfile.TemporaryDirectory() as folder:
    vduq.save(small, f"{folder}/digits.vduq")
    example = torch.rand(5, 1, 8, 8)
    loaded = vduq.load(f"{folder}/digits.vduq", features=constrain(MyNetwork(), 3.0, example), device=device)
    reload_difference = (loaded.predict(example).probs - small.predict(example).probs).abs().max().item()

    vduq.export(models["constrained"], f"{folder}/resnet.onnx", x_test[:8])
    session = onnxruntime.InferenceSession(f"{folder}/resnet.onnx", providers=["CPUExecutionProvider"])
    (probs,) = session.run(["probs"], {"x": x_test[:3].numpy()})

export_difference = abs(probs - predictions["constrained"][0].probs[:3].cpu().numpy()).max()
print(
    f"Largest change in a probability: {reload_difference:.0e} after loading, {export_difference:.0e} in ONNX Runtime."
)

# %% [markdown]
# ## Things to try
#
# - With a GPU: `-p device cuda -p n_train 20000 -p image_size 128 -p epochs 5`. Does the constrained model catch up?
# - `-p spectral_bound 30` disturbs the network less, and guarantees less.
# - Add an `nn.LayerNorm` to `MyNetwork`. `constrain` refuses it by name, until you list it in `skip`.

# %% tags=["remove-cell"]
short = results.rename(index={"fine-tuned": "tuned"})
record(
    digits_accuracy=digits_accuracy,
    accuracy=short["accuracy"].to_dict(),
    entropy=short["AUROC, entropy"].to_dict(),
    variance=short["AUROC, latent variance"].to_dict(),
    test_rows=n_test,
    standard_error=(0.25 / n_test) ** 0.5,
    largest_pretrained_constant=constants.max(),
    surviving_spread=spreads[0] / spreads[1],
    reload_difference=reload_difference,
    export_difference=export_difference,
)
record_figures(layers=layers, histograms=histograms)

# %% [markdown]
# ## Take it away
#
# The head on a module of your own, in a loop of your own.

# %% tags=["take-away"]
import torch
from torch import nn

import vduq
from vduq.spectral import constrain

torch.manual_seed(0)
x, y = vduq.datasets.two_moons(300)
yours = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 16))
model = vduq.VDUQ.from_data(constrain(yours, 3.0, x), x, y, task="classification")
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(300):
    optimizer.zero_grad()
    model.loss(x, y).backward()
    optimizer.step()
print(f"Accuracy: {vduq.metrics.accuracy(model.predict(x), y):.0%}")
