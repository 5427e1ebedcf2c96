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
# # Active learning: which rows to label
#
# Images are cheap and labels are dear. If you can pay for only fifty more, which should
# they be? Letting the model choose is called *active learning*. Both of this book's
# sources name it as a use for uncertainty, and neither tries it. This chapter does, on
# scikit-learn's 8×8 handwritten digits.
#
# In this chapter you will learn:
#
# - three rules for choosing rows to label;
# - why the ten most uncertain rows can be worse than ten at random;
# - how vDUQ's *joint* posterior chooses a varied batch, as the paper's Appendix D
#   {cite:p}`vduq` suggests.
#
# To [rerun it](../book/rerunning.md) with other parameters:
#
# ```bash
# papermill active_learning.ipynb out.ipynb -p copies 1
# ```

# %% tags=["parameters"]
seed: int = 0  # Fixes the split, the weights and the draws
device: str = "cpu"  # Where to train, such as cpu or cuda
copies: int = 3  # How often each image appears in the pool, with a little noise
batch: int = 10  # Rows to label in each round
steps: int = 100  # Training steps after each round
kernel: str = "rbf"  # rbf, matern12, matern32, matern52 or rq
results_dir: str = ""  # A folder of your own records, in place of the stored ones
recompute: bool = False  # Do the runs of the study that results_dir lacks

# %% tags=["hide-cell"]
from vduq.notebook import check_parameters, record, record_figures, rules

check_parameters(
    globals(),
    seed=rules.seed,
    device=rules.device,
    copies=rules.at_least(1, 6),
    batch=rules.at_least(2, 30),
    steps=rules.at_least(2),
    kernel=rules.kernel,
    results_dir=rules.text,
    recompute=rules.flag,
)

# %% [markdown]
# ## Three ways to choose
#
# - **Entropy** takes the rows whose label is least certain.
# - **Information** takes those on which plausible models disagree most. This is the
#   mutual information $I(y; f)$ between a label and the function, known as BALD
#   {cite:p}`bald`.
# - **Joint** adds rows one at a time, each by what it tells *given those already
#   chosen*, $I(y_k; f \mid y_1, \dots, y_{k-1})$. This is BatchBALD
#   {cite:p}`batchbald`.
#
# The first two score each row alone, so if one image is informative they take all its
# near copies too. The third needs whole functions drawn over the pool. vDUQ gives those
# from one pass through its network; Vadam needs a pass for each.
#
# The model starts from two labels for each digit. With so few, the prior would flatten
# every prediction, so each row counts 100 times. That is called *tempering*, and is not
# Bayes' rule.

# %%
import numpy as np
import pandas as pd
import torch

import vduq
from vduq import experiments, plots
from vduq.active import select_batch
from vduq.experiments.studies import active_learning
from vduq.networks import ResidualMLP

plots.use_style()
torch.manual_seed(seed)
x, y, x_test, y_test = active_learning.digits(seed, copies)
labelled = active_learning.first_of_each_class(y)
known, pool = (x[labelled], y[labelled]), torch.nonzero(~labelled)[:, 0]

# %% [markdown]
# The *pool* is the rows whose labels we could buy. First train on those that we have.

# %%
features = ResidualMLP(64, width=64, depth=1, spectral_bound=3.0).to(device)
head = {"num_inducing": 10, "kernel": kernel, "num_data": 100 * len(known[1])}
model = vduq.VDUQ.from_data(features, *known, task="classification", **head)
training = {"epochs": steps, "lr": 0.01, "scheduler": "one_cycle", "progress": False}
history = vduq.fit(model, *known, **training)

# %% [markdown]
# Each rule is then one line.

# %%
prediction = model.predict(x[pool])
functions = model.sample_latent(x[pool], 200).softmax(2)
batches = {
    "entropy": pool[prediction.entropy.topk(batch).indices.cpu()],
    "information": pool[prediction.mutual_information.topk(batch).indices.cpu()],
    "joint": pool[select_batch(functions, batch)],
}

# %% mystnb={"figure": {"caption": "The first batch that each rule would send to be labelled.", "name": "active-batches"}, "image": {"alt": "Three strips of small digits. The first two repeat the same few images; the third is more varied."}} tags=["hide-input"]
strips = {name: x[rows].view(-1, 1, 8, 8) for name, rows in batches.items()}
chosen = plots.image_rows(
    strips,
    "in order of choice",
    dict.fromkeys(strips, {"cmap": "gray_r", "clim": (0, 1)}),
)
distinct = {
    name: len((rows % (len(x) // copies)).unique()) for name, rows in batches.items()
}

# %% [markdown]
# Of its {glue:text}`batch:d` rows, entropy spends its labels on
# {glue:text}`distinct_entropy:d` different images, information on
# {glue:text}`distinct_information:d`, and the joint rule on
# {glue:text}`distinct_joint:d`. Over the pool, the mean entropy is
# {glue:text}`mean_entropy:.2f` nats. Only {glue:text}`mean_information:.2f` of that is
# information about the function; the model books the rest as noise. With so few labels
# that is mostly its own underconfidence, which more labels would also remove.
#
# ## Does it pay?
#
# The stored study labels five batches of ten, and trains from scratch after each. It
# does so for vDUQ and for a network of the same size trained with Vadam, on a pool of
# 900 different images and on one of 300 images that each appear three times. The
# learning rates and the tempering were set on another split, with random labels.

# %% mystnb={"figure": {"caption": "Test accuracy against the number of labels. Bands are one standard error over seeds.", "name": "active-curves"}, "image": {"alt": "Four panels of rising accuracy, for vDUQ and Vadam on the plain and the repeated pool, each with four rules."}} tags=["hide-input"]
get_records = experiments.run_study if recompute else experiments.load_records
records = get_records("active_learning", results_dir=results_dir)
print(experiments.provenance(records))
names = {
    "vduq": "vDUQ",
    "vadam": "Vadam",
    "digits": "no copies",
    "repeated": "three copies",
}
cases = [
    (problem, kind)
    for problem in ("digits", "repeated")
    for kind in active_learning.MODELS
]

curves, axes = plots.panels(4, height=3.8, sharey=True)
for panel, (problem, kind) in zip(axes, cases, strict=True):
    for strategy in active_learning.STRATEGIES:
        accuracies = experiments.stacked(
            records, "accuracies", problem, f"{kind}_{strategy}"
        )
        plots.over_seeds(
            panel, records[0].arrays["labels"], accuracies, strategy, spread="sem"
        )
    panel.set(
        xlabel="labels",
        ylabel="test accuracy",
        title=f"{names[kind]}, {names[problem]}",
    )
    panel.label_outer()
legend = curves.legend(
    *panel.get_legend_handles_labels(), loc="outside lower center", ncols=4
)

# %% [markdown]
# The table gives each rule's gain over random choice, in points of accuracy averaged
# over the rounds. Runs are paired by seed, and ± is the standard error.

# %% tags=["hide-input"]
gains, table = {}, {}
for problem, kind in cases:
    random, *others = (
        experiments.stacked(records, "mean_accuracy", problem, f"{kind}_{strategy}")
        for strategy in active_learning.STRATEGIES
    )
    row = table[names[problem], names[kind]] = {
        "random, accuracy": f"{random.mean():.1%}"
    }
    for strategy, accuracies in zip(
        active_learning.STRATEGIES[1:], others, strict=True
    ):
        gain = 100 * (accuracies - random)
        gains[f"{problem}_{kind}_{strategy}"] = gain.mean()
        row[strategy] = (
            f"{gain.mean():+.1f} ± {gain.std(ddof=1) / np.sqrt(len(gain)):.1f}"
        )
pd.DataFrame(table).T

# %% [markdown]
# Averaged over the rounds, choosing by uncertainty pays only if the batch is chosen
# jointly, though without copies vDUQ's entropy catches up at the end. For vDUQ the joint
# rule gains {glue:text}`study_digits_vduq_joint:+.1f` points, and
# {glue:text}`study_repeated_vduq_joint:+.1f` when the pool has copies. For Vadam it
# gains {glue:text}`study_digits_vadam_joint:+.1f` and
# {glue:text}`study_repeated_vadam_joint:+.1f`. That supports Appendix D: the joint
# posterior is the one to use.
#
# ## A failure: the top ten can be worse than any ten
#
# When the pool has copies, taking the ten most informative rows changes vDUQ's accuracy
# by {glue:text}`study_repeated_vduq_information:+.1f` points, and Vadam's by
# {glue:text}`study_repeated_vadam_information:+.1f`. The first figure shows why: one
# gap in the model's knowledge makes many rows uncertain, and a batch then buys the same
# lesson again and again. A random batch is at least varied. Always keep random choice
# as a baseline, and never take the top of a score in batches.
#
# ## Exercises
#
# **1. On paper.** Two models are equally plausible. For row A, both give each of two
# labels one half. For row B and its copy C, each model is certain, and they disagree.
# Give each row's entropy and information. What does C tell once B is chosen?
#
# :::{admonition} Solution
# :class: dropdown
#
# All three have an entropy of $\log 2$, so that rule cannot choose. Information is that
# less the models' own mean entropy: 0 for A, and $\log 2$ for B and C, so that rule
# buys both. But B's label settles which model is right, and C then tells nothing. Only
# the joint rule sees that.
# :::
#
# **2. In code.** Choose 30 rows at once. How many different images does the joint rule
# pick, and how many do the top 30 by information hold?

# %% mystnb={"code_prompt_show": "Show the solution's code", "code_prompt_hide": "Hide the solution's code"} tags=["hide-cell"]
large = {
    "information": prediction.mutual_information.topk(30).indices.cpu(),
    "joint": select_batch(functions, 30),
}
solution = {
    name: len((pool[rows] % (len(x) // copies)).unique())
    for name, rows in large.items()
}
print(solution)

# %% [markdown]
# :::{admonition} Solution
# :class: dropdown
#
# The joint rule picks {glue:text}`solution_joint:d`, and information
# {glue:text}`solution_information:d`. So even the joint rule repeats itself in the end:
# 200 draws can tell apart fewer than eight bits of labels. A large batch needs more
# draws.
# :::

# %% tags=["remove-cell"]
# The joint draws give a second estimate of the information, to check the first.
drawn = torch.special.entr(functions.mean(0)) - torch.special.entr(functions).mean(0)
record(
    batch=batch,
    distinct=distinct,
    mean_entropy=prediction.entropy.mean(),
    mean_information=prediction.mutual_information.mean(),
    drawn_information=drawn.sum(1).mean(),
    study=gains,
    solution=solution,
)
record_figures(chosen=chosen, curves=curves)

# %% [markdown]
# ## Take it away
#
# One round of batch selection, for any classifier with a vDUQ head.

# %% tags=["take-away"]
import torch

import vduq
from vduq.active import select_batch
from vduq.networks import ResidualMLP

torch.manual_seed(0)
x, y = vduq.datasets.two_moons(500)
known, pool = (x[:20], y[:20]), x[20:]
features = ResidualMLP(2, width=32, depth=2)
model = vduq.VDUQ.from_data(features, *known, task="classification")
vduq.fit(model, *known, epochs=100, lr=0.02, scheduler="one_cycle", progress=False)
chosen = select_batch(model.sample_latent(pool, 200).softmax(2), 4)
print("Label these next:", pool[chosen].numpy().round(1), sep="\n")
