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
# # Choosing a method
#
# You have a classifier, and want to know when to distrust it. Which method should you
# use? Each paper answers on its own benchmark, with its own tuning. This chapter gives
# ten methods the same network, data and budget. One of them joins this book's two
# sources: vDUQ with features trained by Vadam.
#
# In this chapter you will learn:
#
# - how to compare any of the package's methods in one loop;
# - which do best on familiar, shifted and unseen inputs, and at what cost;
# - which to use for your own problem;
# - how to put [your own method and data](#own-method) beside them.
#
# To [rerun it](../book/rerunning.md) with other parameters:
#
# ```bash
# vduq data mnist
# papermill choosing_a_method.ipynb out.ipynb -p n_images 200
# ```

# %% tags=["parameters"]
seed: int = 0  # Fixes the training sample and the weights
device: str = "cpu"  # Where to train, such as cpu or cuda
n_images: int = 2000  # Training images of the live run
steps: int = 600  # Training steps of 100 images
kernel: str = "rbf"  # vDUQ's kernel in the live run, such as rbf or matern32
results_dir: str = ""  # A folder of your own records, in place of the stored ones
recompute: bool = False  # Do the runs of the study that results_dir lacks

# %% tags=["hide-cell"]
from vduq.notebook import check_parameters, record, record_figures, rules

check_parameters(
    globals(),
    seed=rules.seed,
    device=rules.device,
    n_images=rules.at_least(100, 45_000),
    steps=rules.at_least(2),
    kernel=rules.kernel,
    results_dir=rules.text,
    recompute=rules.flag,
)

# %% [markdown]
# ## Three questions
#
# Every model learns MNIST's digits 0 to 7 {cite:p}`mnist`, shrunk to 14×14 pixels, with
# two residual blocks of 128 units. Then it faces:
#
# 1. **Familiar digits.** Is it accurate, and are its probabilities right? The NLL, or
#    negative log-likelihood, scores both; the calibration error is the mean gap between
#    confidence and accuracy.
# 2. **Rotated digits.** It will make mistakes. Does its confidence fall with its
#    accuracy?
# 3. **Unseen classes**, the digits 8 and 9. Can its uncertainty pick them out? The
#    AUROC is the chance that one of them gets more than a familiar digit.

# %%
import pandas as pd
import torch

import vduq
from vduq import baselines, experiments, plots
from vduq.experiments.studies import comparison
from vduq.networks import ResidualMLP

plots.use_style()
torch.manual_seed(seed)
task = comparison.load(n_images, seed)
x, y = task.train


# %% [markdown]
# Here are three of the methods. *MC dropout* {cite:p}`dropout` keeps dropping units at
# random when it predicts, and averages several passes.


# %%
def features(bound=None, dropout=0.0):
    options = {"width": 128, "depth": 2, "spectral_bound": bound, "dropout": dropout}
    return ResidualMLP(x.shape[1], **options).to(device)


softmax = baselines.SoftmaxNetwork.from_data
head = {"task": "classification", "num_inducing": 16, "kernel": kernel}
models = {
    "softmax": softmax(features(), x, y),
    "vduq": vduq.VDUQ.from_data(features(bound=3.0), x, y, **head),
    "dropout": baselines.MCDropout(softmax(features(dropout=0.3), x, y), passes=16),
}

# %% [markdown]
# They all have the same interface, so one loop trains and scores them. *Information*
# is the part of the entropy, in nats, that comes from doubt about the model itself. A
# single softmax network has none.

# %%
training = {"epochs": max(1, 100 * steps // n_images), "batch_size": 100, "lr": 0.01}
training |= {"weight_decay": 1 / n_images, "scheduler": "one_cycle", "progress": False}
live = {}
for name, model in models.items():
    vduq.fit(model, x, y, **training)
    live[name] = comparison.evaluate(model, task)[0]
    unseen = model.predict(task.unseen)
    live[name]["information"] = unseen.mutual_information.mean().item()

# %% tags=["hide-input"]
headings = {
    "accuracy": "accuracy",
    "nll": "NLL",
    "calibration_error": "calibration error",
    "shifted_nll": "NLL at 45°",
    "auroc_own": "AUROC, unseen",
}
shown = headings | {"information": "information, unseen"}
table = pd.DataFrame(live).T[list(shown)]
table.rename(index=comparison.NAMES, columns=shown).round(3)

# %% [markdown]
# ## Ten methods, one budget
#
# The [CIFAR-10](cifar10.ipynb) chapter introduces SNGP, DUQ and DDU, and the
# [Vadam](vadam_vs_adam.ipynb) chapter the two optimisers. In the stored study each
# method takes 600 steps, and tries three values of one setting on 2,000 validation
# images: its learning rate or, for DUQ, its length scale. The ensemble spends that five
# times. The methods that sample average 16 passes. Unseen classes are scored by
# entropy, except by DUQ's distance and DDU's density.
#
# Vadam and IVON {cite:p}`ivon` get a sharper posterior than Bayes' rule gives, without
# which Vadam underfits in so few steps. They count each row ten times, and Vadam a
# further 100 times for the [bias of its batch](vadam_vs_adam.ipynb). Values are the
# mean ± standard deviation over seeds.

# %% tags=["hide-input"]
get_records = experiments.run_study if recompute else experiments.load_records
records = get_records("comparison", results_dir=results_dir)
print(experiments.provenance(records))
means = experiments.to_frame(records).groupby(["problem", "method"], sort=False).mean()
summary = experiments.summarise(records, headings).rename(
    comparison.NAMES, level="method"
)
summary.loc["mnist_10000"].rename_axis("10,000 images")

# %% tags=["hide-input"]
summary.loc["mnist_500"].rename_axis("500 images")

# %% mystnb={"figure": {"caption": "The ten methods with 10,000 training images. Dots are seeds. Costs are processor time on one thread of a shared machine, so read only the large ratios.", "name": "choosing-trade-offs"}, "image": {"alt": "Four dot plots with a row for each method: NLL under rotation, AUROC on unseen classes, training time and prediction time."}} tags=["hide-input"]
columns = {
    "shifted_nll": "NLL at 45°",
    "auroc_own": "AUROC, unseen",
    "fit_seconds": "s to train",
    "microseconds_per_row": "µs to predict a row",
}
trade_offs, axes = plots.panels(4, height=3.8, sharey=True)
for panel, (metric, label) in zip(axes, columns.items(), strict=True):
    values = {
        name: experiments.stacked(records, metric, "mnist_10000", method)
        for method, name in comparison.NAMES.items()
    }
    plots.named_dots(panel, values, name=label)
    panel.set(ylabel="method")
    panel.label_outer()

# %% [markdown]
# With 10,000 images the ensemble has the best NLL, {glue:text}`study_nll_ensemble:.3f`.
# vDUQ has {glue:text}`study_nll_vduq:.3f`, from one pass, which is level with plain
# softmax's {glue:text}`study_nll_softmax:.3f`. On unseen digits vDUQ's
# AUROC is {glue:text}`study_unseen_vduq:.2f`, level with the ensemble, SNGP and IVON,
# against softmax's {glue:text}`study_unseen_softmax:.2f`. Scored by its latent variance
# in place of the entropy, vDUQ has {glue:text}`study_variance:.2f`.
#
# vDUQ gains most where softmax is overconfident. Under rotation its NLL is
# {glue:text}`study_shifted_vduq:.1f` against {glue:text}`study_shifted_softmax:.1f`,
# and with 500 images {glue:text}`study_scarce_vduq:.2f` against
# {glue:text}`study_scarce_softmax:.2f`. In both, another single-pass method gains more:
# SNGP under rotation, and DUQ with few images.
#
# One pass saves no time here. On so small a network the head is most of the work, and
# vDUQ costs as much as the ensemble of five. On a [large one](#wide-resnet-speed) it costs
# about as much as softmax.
#
# Joining the two sources does little. With Vadam training its features, vDUQ's NLL is
# {glue:text}`study_scarce_vduq_vadam:.2f` with 500 images, which is a little better,
# and {glue:text}`study_nll_vduq_vadam:.3f` with 10,000, which is worse. And it gives up
# the single pass.
#
# This is one data set, a small network and three seeds, and several methods chose the
# end of their range of settings. Gaps of 0.01 mean nothing.
#
# ## A failure: all of them are overconfident under shift

# %% mystnb={"figure": {"caption": "Accuracy and calibration error as the test digits are rotated, with 10,000 training images. Bands reach from the worst seed to the best.", "name": "choosing-rotation"}, "image": {"alt": "Accuracy falls and calibration error rises with the angle, for four methods, and least for SNGP."}} tags=["hide-input"]
rotation, (left, right) = plots.panels(2, height=3.6)
for method in ("vduq", "softmax", "ensemble", "sngp"):
    for panel, metric in ((left, "accuracy"), (right, "calibration_error")):
        values = experiments.stacked(
            records, f"{metric}_by_angle", "mnist_10000", method
        )
        plots.over_seeds(panel, comparison.ANGLES, values, comparison.NAMES[method])
        panel.set(xlabel="degrees of rotation", ylabel=headings[metric])
legend = left.legend()

# %% [markdown]
# At 45°, the best calibration error of any method is
# {glue:text}`study_least_shifted_error:.2f`, which is SNGP's, and the others have about
# twice that or more. A rotated digit looks like some other digit, so it does not seem
# unfamiliar. If you expect a shift, train on it.
#
# ## Which to use
#
# | If | Use | Evidence |
# |---|---|---|
# | you have a trained network, and need a limit on its errors | `vduq.calibrate` | [Deferring](deferring.ipynb) |
# | you have a trained network, and want to flag unfamiliar inputs | `vduq.guard` | [Unfamiliar inputs](unfamiliar_inputs.ipynb) |
# | you have a trained network, and want a variance, or to add classes later | `vduq.probe` | [Your network](your_network.ipynb), [Learning on the job](learning_on_the_job.ipynb) |
# | you want the best probabilities, and can pay five times | an ensemble | here, and [CIFAR-10](cifar10.ipynb) |
# | you want less overconfidence than softmax's, from one pass of a large network | vDUQ | here; on [CIFAR-10](cifar10.ipynb) its NLL is no better than softmax's |
# | you need a number with an error bar, or a treatment effect | vDUQ's estimators | [Quickstart](quickstart.ipynb), [Treatment effects](causal.ipynb) |
# | inputs may lie far outside the data, in few dimensions | vDUQ | [Two moons](two_moons.ipynb) |
# | inputs will drift, and you can afford one pass | SNGP, if you accept underconfidence on familiar ones | here |
# | labels are few | DUQ | here |
# | you cannot change the network, and want a posterior | IVON or Vadam, at one pass for each draw | here, and [Vadam](vadam_benchmarks.ipynb) |
# | you choose what to label | vDUQ with a joint rule | [Active learning](active_learning.ipynb) |
#
# ## Exercises
#
# **1. On paper.** Two classifiers of two classes give the same answers, and are right
# nine times in ten. One always says 0.9, and the other 0.999. What are their NLLs and
# calibration errors?
#
# :::{admonition} Solution
# :class: dropdown
#
# The first has an NLL of $-0.9 \log 0.9 - 0.1 \log 0.1 = 0.33$, and no calibration
# error. The second has $-0.9 \log 0.999 - 0.1 \log 0.001 = 0.69$, no better than a coin
# toss, and a calibration error of 0.099. Accuracy cannot tell them apart.
# :::
#
# **2. In code.** Average the probabilities of the three live models, and score the
# result. Must its NLL be below the mean of theirs? Must it be below the best?

# %% mystnb={"code_prompt_show": "Show the solution's code", "code_prompt_hide": "Hide the solution's code"} tags=["hide-cell"]
x_test, y_test = task.test[0]
probs = torch.stack([model.predict(x_test).probs for model in models.values()])
losses = torch.tensor([vduq.metrics.nll(each, y_test) for each in probs])
solution = {"averaged": vduq.metrics.nll(probs.mean(0), y_test)}
solution |= {"mean": losses.mean().item(), "best": losses.min().item()}
print({name: round(loss, 3) for name, loss in solution.items()})

# %% [markdown]
# :::{admonition} Solution
# :class: dropdown
#
# It is {glue:text}`solution_averaged:.3f`, against a mean of
# {glue:text}`solution_mean:.3f`. It can never be above the mean, because $-\log$ is
# convex, which is why ensembles are hard to beat. The best member has
# {glue:text}`solution_best:.3f`. An average often beats that too, but need not.
# :::

# %% tags=["remove-cell"]
record(
    accuracy=table.accuracy.to_dict(),
    nll=table.nll.to_dict(),
    calibration=table.calibration_error.to_dict(),
    unseen=table.auroc_own.to_dict(),
    information=table.information.to_dict(),
    study_variance=means.auroc_variance["mnist_10000", "vduq"],
    study_least_shifted_error=means.loc["mnist_10000"].shifted_calibration_error.min(),
    **{
        f"study_{key}": means.loc[problem][metric].to_dict()
        for key, problem, metric in (
            ("nll", "mnist_10000", "nll"),
            ("scarce", "mnist_500", "nll"),
            ("shifted", "mnist_10000", "shifted_nll"),
            ("unseen", "mnist_10000", "auroc_own"),
        )
    },
    solution=solution,
)
record_figures(trade_offs=trade_offs, rotation=rotation)

# %% [markdown]
# (own-method)=
# ## Take it away: your own method and data
#
# `compare_methods` gives your classifier the study's seeds, tuning and records. A
# method is a training function and its settings to try. It returns any function from
# rows to probabilities, or a vduq model. Leave out `only` to run all ten rivals, and
# `data` to use this chapter's digits. Runs that a folder already holds are not
# repeated.
#
# To train a model of your own with `vduq.fit`, as in the first loop, subclass
# `vduq.predictor.Predictor`. Pass the task and the number of classes to its
# constructor, and write two methods: `loss(x, y)`, which returns a batch's mean loss,
# and `predict_batch(x)`, which returns a `ClassificationPrediction`. For a study of
# another kind, see `vduq.experiments.Study`.

# %% tags=["take-away"]
import tempfile

from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from vduq import experiments


def logistic(x, y, setting):
    return LogisticRegression(C=setting, max_iter=500).fit(x, y).predict_proba


pixels, digits = load_digits(return_X_y=True)
data = {
    "digits": (pixels[digits < 9] / 16, digits[digits < 9], pixels[digits == 9] / 16)
}
methods = {"logistic": (logistic, [0.1, 1, 10])}
study = experiments.compare_methods("mine", methods, data=data, steps=100)
with tempfile.TemporaryDirectory() as folder:
    runs = experiments.run_study(study, results_dir=folder, only=["logistic", "vduq"])
print(experiments.summarise(runs, {"nll": "NLL", "auroc_own": "AUROC, unseen"}))
