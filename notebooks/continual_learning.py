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
# # Continual learning: yesterday's posterior is today's prior
#
# A network is trained, its rows are deleted, and new ones arrive. Training on those
# alone overwrites what it knew, which is called *catastrophic forgetting*. Can it keep
# the old skill without the old rows?
#
# In this chapter you will learn:
#
# - how `consolidate` turns [Vadam's](vadam_vs_adam.ipynb) posterior into a prior;
# - how that compares with elastic weight consolidation, and with keeping all the rows;
# - why it cannot add classes, and what can.
#
# To [rerun it](../book/rerunning.md) with other parameters:
#
# ```bash
# vduq data mnist
# papermill continual_learning.ipynb out.ipynb -p n_tasks 10
# ```

# %% tags=["parameters"]
seed: int = 0  # Fixes the tasks, the initial weights and the weight noise
device: str = "cpu"  # Where to train, such as cpu or cuda
n_tasks: int = 5  # Tasks in the sequence, of 4,000 images each
epochs: int = 4  # Passes over each task
results_dir: str = ""  # A folder of your own records, in place of the stored ones

# %% tags=["hide-cell"]
from vduq.notebook import check_parameters, record, record_figures, rules

check_parameters(
    globals(),
    seed=rules.seed,
    device=rules.device,
    n_tasks=rules.at_least(2, 15),
    epochs=rules.at_least(1),
    results_dir=rules.text,
)

# %% [markdown]
# ## Bayes' rule, twice
#
# The posterior after two lots of rows needs only the posterior after the first:
#
# $$ p(\theta \mid \mathcal{D}_1, \mathcal{D}_2) \propto p(\mathcal{D}_2 \mid \theta)\, p(\theta \mid \mathcal{D}_1). $$
#
# Vadam already holds a Gaussian in place of the last factor, with means $\mu_1$ and
# precisions $P_1 = N_1 B s + \lambda$, before [tempering](#vadam-defaults).
# `consolidate` keeps both, and from then on each weight's prior pull is
# $P_1 (\mu - \mu_1)/N_2$, where it was $\lambda\mu/N_1$. Weights that the old rows
# depend on stay put, and the others are free to learn. This is *variational continual
# learning* {cite:p}`vcl`, at the cost of two more numbers for each weight.
#
# ## Five tasks, one network
#
# Each task is MNIST with its pixels shuffled in another way. The labels are the same
# ten digits, and the network is never told which task an image is from.

# %%
import copy

import pandas as pd
import torch

import vduq
from vduq import baselines, datasets, experiments, metrics, plots
from vduq.experiments.studies import continual
from vduq.optim import Vadam

plots.use_style()
torch.manual_seed(seed)
(x, y), (x_test, y_test) = datasets.mnist("train"), datasets.mnist("test")
x, x_test, y_test = x.flatten(1), x_test[:2000].flatten(1) / 255, y_test[:2000]
orders = [torch.randperm(784) for _ in range(n_tasks)]
shares = torch.randperm(len(x)).split(4000)
tasks = [(x[shares[n]][:, order] / 255, y[shares[n]]) for n, order in enumerate(orders)]
features = vduq.networks.MLP(784, 100, 2)
start = baselines.SoftmaxNetwork.from_data(features, *tasks[0]).to(device)


# %% [markdown]
# One optimiser serves the whole sequence. The marked line is all that is new.


# %%
def learn_in_turn(kind, consolidating=False, **options):
    network = copy.deepcopy(start)
    optimizer, accuracies = kind(network.parameters(), **options), []
    for number, task in enumerate(tasks):
        if consolidating and number > 0:
            optimizer.consolidate(num_data=len(task[0]))  # The number of new rows.
        vduq.fit(network, *task, epochs=epochs, optimizer=optimizer, progress=False)
        predictions = (network.predict(x_test[:, order]) for order in orders)
        accuracies.append([metrics.accuracy(each, y_test) for each in predictions])
    return torch.tensor(accuracies)  # After each task, on each task.


runs = {
    "Adam": learn_in_turn(torch.optim.Adam),
    "Vadam": learn_in_turn(Vadam, consolidating=True, num_data=4000),
}

# %% [markdown]
# The curvature is only an estimate, and it can pay to overstate it. A `batch_size` of
# ten times the true 128 multiplies it by ten, which we call a *strength* of 10.

# %%
runs["Strength 10"] = learn_in_turn(Vadam, True, num_data=4000, batch_size=10 * 128)

# %% mystnb={"figure": {"caption": "Test accuracy on each task, from the time that it is learned to the end of the sequence. Adam and Vadam have their default settings; the third panel is Vadam with a stronger prior.", "name": "continual-curves"}, "image": {"alt": "Three panels with a line for each task. The lines fall as later tasks are learned, least for Vadam with the stronger prior."}} tags=["hide-input"]
curves, axes = plots.panels(3, height=3, sharey=True)
for panel, (name, accuracies) in zip(axes, runs.items(), strict=True):
    for task in range(n_tasks):
        learned = range(task + 1, n_tasks + 1)
        panel.plot(learned, accuracies[task:, task], "o-", label=f"task {task + 1}")
    panel.set(title=name, xlabel="tasks learned", ylabel="test accuracy")
    panel.set_xticks(range(1, n_tasks + 1))
    panel.label_outer()
legend = curves.legend(*axes[0].get_legend_handles_labels(), loc="outside right")

# %% [markdown]
# At the end, Adam has {glue:text}`mean_adam:.0%` over all tasks, and Vadam
# {glue:text}`mean_vadam:.0%`. The stronger prior has {glue:text}`mean_strength_10:.0%`:
# it learns each new task less well, and keeps more of it.
#
# ## Against tuned rivals
#
# *Elastic weight consolidation* (EWC) {cite:p}`ewc` adds the same kind of penalty to
# Adam's loss. It measures the curvature in a pass of its own after each task, and
# multiplies it by a strength. In the stored study, each method chose its settings on
# validation rows, with a seed of their own. EWC and Vadam had equally many tries of a
# learning rate and a strength. There are three sequences of five tasks:
#
# - **permuted**: the tasks above, with 10,000 images each;
# - **domains**: five domains of CLINC150 {cite:p}`clinc`, with ten requests for each
#   intent, learned by the upper two layers of MiniLM {cite:p}`minilm`. A request's
#   domain is given, and Vadam's first prior is centred on the pretrained weights;
# - **new classes**: MNIST's digits, arriving two at a time.

# %% tags=["hide-input"]
records = experiments.load_records("continual", results_dir=results_dir)
print(experiments.provenance(records))
tested = [each for each in records if "grid" in each.configuration]
table = experiments.summarise(tested, {"accuracy": "accuracy"}).accuracy.unstack(0)
table = table.loc[list(continual.NAMES), list(continual.GRIDS)].fillna("")
study = experiments.to_frame(tested).groupby(["problem", "method"]).accuracy.mean()
gains = study.permuted - study.permuted.adam
table.columns = table.columns.str.replace("_", " ")
table.rename(continual.NAMES).rename_axis(index=None, columns=None)

# %% [markdown]
# The cells are the final test accuracy over all tasks, with its standard deviation over
# three seeds. On permuted MNIST, tuned Vadam closes {glue:text}`study_closed_vadam:.0%`
# of the gap between Adam and training on everything at once, and EWC
# {glue:text}`study_closed_ewc:.0%`. With nothing tuned, Vadam closes
# {glue:text}`study_closed_defaults:.0%`, which is less than tuned EWC. Vadam's rule for
# forgetting its first gradients was chosen with this chapter's test results in view.
#
# On the domains there is no gap to close: all methods are within
# {glue:text}`study_domains_range:.1%` of each other. Validation chose rates at which
# the pretrained layers hardly move, so plain Adam has little to forget, and a probe on
# the frozen layers does as well.
#
# ## A failure: new classes
#
# When the digits arrive in pairs, Vadam ends with
# {glue:text}`study_new_classes_vadam:.0%` and EWC with
# {glue:text}`study_new_classes_ewc:.0%`, against
# {glue:text}`study_new_classes_adam:.0%` for Adam, which knows only the last pair. No
# batch ever shows an old digit beside a new one. Telling them apart would rest on the
# prior alone, and a Gaussian with independent weights is too crude a summary for that.
#
# The probe's `update` reaches {glue:text}`study_new_classes_probe:.0%` on the raw
# pixels, because it keeps the old rows' features. So use `consolidate` when the inputs
# change and the labels stay, and a [probe](learning_on_the_job.ipynb) when classes are
# added. If you may keep the rows, train on them all.
#
# ## Exercises
#
# **1. On paper.** Rows are drawn from $N(\theta, 1)$, and the prior is
# $N(0, 1/\lambda)$. Find the posterior after $N_1$ rows with mean $\bar y_1$. Use it as
# the prior for $N_2$ rows with mean $\bar y_2$. Does the order matter?
#
# :::{admonition} Solution
# :class: dropdown
#
# The first posterior has precision $P_1 = N_1 + \lambda$ and mean
# $\mu_1 = N_1 \bar y_1 / P_1$. The second has precision $P_1 + N_2$, and its mean is
# $(P_1 \mu_1 + N_2 \bar y_2)/(P_1 + N_2)$, or
# $(N_1 \bar y_1 + N_2 \bar y_2)/(N_1 + N_2 + \lambda)$. That is the posterior of all
# the rows, in either order. A network forgets only because its posterior is not a
# Gaussian with independent weights.
# :::
#
# **2. In code.** Is it the prior that remembers, or Vadam's noise and learning rate?
# Run the sequence with Vadam, but without `consolidate`.

# %% mystnb={"code_prompt_show": "Show the solution's code", "code_prompt_hide": "Hide the solution's code"} tags=["hide-cell"]
runs["Unconsolidated"] = learn_in_turn(Vadam, num_data=4000)
final = pd.DataFrame({name: each[-1] for name, each in runs.items()})
final.set_axis(range(1, n_tasks + 1)).rename_axis("task").round(2)

# %% [markdown]
# :::{admonition} Solution
# :class: dropdown
#
# It is the prior. Without it, Vadam ends with {glue:text}`mean_unconsolidated:.0%` over
# all tasks. That is worse than Adam: the rate is higher, and the zero-mean prior erases
# what the new task does not use.
# :::

# %% tags=["remove-cell"]
record(
    mean={name.lower().replace(" ", "_"): final[name].mean() for name in final},
    study_closed=(gains / gains.joint)[["vadam", "ewc", "defaults"]].to_dict(),
    study_domains_range=study.domains.max() - study.domains.min(),
    study_new_classes=study.new_classes.to_dict(),
)
record_figures(curves=curves)

# %% [markdown]
# ## Take it away
#
# A linear regression that learns from two lots of rows, whose slopes are 1 and 1.4. It
# ends between them. In Lightning or Hugging Face's `Trainer`, give the same optimiser
# to each run, and call `consolidate` between them.

# %% tags=["take-away"]
import torch

from vduq.optim import Vadam

torch.manual_seed(0)
network, x = torch.nn.Linear(1, 1, bias=False), torch.randn(2, 500, 1)
y = torch.tensor([1.0, 1.4]).view(2, 1, 1) * x + torch.randn(2, 500, 1)
optimizer = Vadam(network.parameters(), 500, batch_size=10)
for lot in range(2):
    for rows in torch.randint(500, (1500, 10)):
        optimizer.zero_grad()
        with optimizer.sample_weights():
            ((network(x[lot, rows]) - y[lot, rows]).square().mean() / 2).backward()
        optimizer.step()
    print(f"Slope {network.weight.item():.2f}", end=" ")
    print(f"± {optimizer.posterior_std()[0].item():.3f}")
    optimizer.consolidate(num_data=500)
