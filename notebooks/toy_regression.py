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
# # Toy regression: between and beyond the data
#
# A curve has been measured on two stretches of the line. What should a model say about
# the gap between them, and about everything outside? This chapter redraws Figures 1, 4
# and 6 of the paper {cite:p}`vduq`.
#
# In this chapter you will learn:
#
# - how to train vDUQ for regression, and draw whole functions from it;
# - why an ensemble can be confidently wrong away from the data;
# - when inducing points are safer than random features;
# - why a wide band is a warning, and not an exact error bar.
#
# To [rerun it](../book/rerunning.md) with other parameters:
#
# ```bash
# papermill toy_regression.ipynb out.ipynb -p kernel rbf
# ```

# %% tags=["parameters"]
seed: int = 0  # Fixes the initial weights and the batch order
device: str = "cpu"  # Where to train, such as cpu or cuda
n_points: int = 1000  # Training points
epochs: int = 200  # Passes over them for vDUQ; ensembles take half as many
members: int = 10  # Networks in the squared-error ensemble; the other has half as many
spectral_bound: float = 0.95  # The cap on each layer's largest singular value
num_inducing: int = 20  # vDUQ's inducing points
kernel: str = "matern12"  # rbf, matern12, matern32, matern52 or rq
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
    epochs=rules.at_least(2),
    members=rules.at_least(4),
    spectral_bound=rules.positive,
    num_inducing=rules.at_least(1),
    kernel=rules.kernel,
    scale=rules.scale,
    results_dir=rules.text,
    recompute=rules.flag,
)

# %% [markdown]
# ## vDUQ
#
# The data are the paper's: a sum of 30 cosines on $[-7, -3]$ and $[3, 7]$, with noise
# of standard deviation 0.05. So is the model: four residual blocks of 128 units, and 20
# inducing points. The authors' code trains for 500 epochs at a constant rate. This
# chapter is at a smaller scale: 200 epochs, with a *one-cycle* schedule, in which the
# learning rate rises and then falls.

# %%
import pandas as pd
import torch

import vduq
from vduq import baselines, datasets, experiments, plots
from vduq.experiments.studies import toy
from vduq.networks import ResidualMLP
from vduq.spectral import lipschitz_constants

plots.use_style()
torch.manual_seed(seed)
x, y = datasets.sinusoid(n_points, noise=0.05)

# %% [markdown]
# Three steps make a model: build the network, put the head on it, and train.
# `spectral_bound` caps each layer's largest singular value, which is the most by which
# the layer can stretch a distance.

# %%
head = {"num_inducing": num_inducing, "kernel": kernel, "init": "paper"}
training = {"batch_size": 64, "weight_decay": 5e-4, "scheduler": "one_cycle"}


def train_vduq(x, y):
    features = ResidualMLP(1, width=128, depth=4, spectral_bound=spectral_bound)
    model = vduq.VDUQ.from_data(features, x, y, task="regression", **head).to(device)
    vduq.fit(model, x, y, epochs=epochs, lr=0.02, progress=False, **training)
    return model


model = train_vduq(x, y)


# %% [markdown]
# ## Two kinds of ensemble
#
# A deep ensemble {cite:p}`ensembles` trains several networks from different starting
# weights, and reads their disagreement as uncertainty. In the paper's Figure 1 the
# members minimise squared error. In the other common kind, each member also predicts a
# standard deviation. That output is trained only where there are data, so it measures
# noise, and means nothing elsewhere.
#
# The members have vDUQ's network without the cap. They need only half its epochs to fit
# the data better than it does. As in the paper, no model here standardises the targets,
# which `from_data` would.


# %%
def train_ensemble(kind, size):
    networks = (ResidualMLP(1, spectral_bound=None) for _ in range(size))
    ensemble = baselines.DeepEnsemble(kind(each, 128, 1) for each in networks)
    ensemble.to(device)
    ensemble.fit(x, y, epochs=epochs // 2, lr=0.01, progress=False, **training)
    return ensemble


models = {
    "Ensemble, squared error": train_ensemble(baselines.SquaredErrorNetwork, members),
    "Ensemble, mean and sd": train_ensemble(baselines.GaussianNetwork, members // 2),
    "vDUQ": model,
}

# %% mystnb={"figure": {"caption": "The paper's Figure 1, with the second kind of ensemble added. Bands are two standard deviations, noise included; the dotted line is the true curve.", "name": "toy-bands"}, "image": {"alt": "Three panels show a mean and an uncertainty band over two clusters of data, for two ensembles and for vDUQ."}} tags=["hide-input"]
line = torch.linspace(-15, 15, 601)[:, None]
bands, axes = plots.panels(3, height=3.4, sharey=True)
for panel, (name, each) in zip(axes, models.items(), strict=True):
    plots.regression_band(panel, line, each.predict(line), data=(x, y), title=name)
    panel.plot(
        line,
        datasets.sinusoid_function(line),
        ":",
        color=plots.GREY,
        linewidth=1,
        label="truth",
    )
    panel.set_ylim(-18, 12)
    panel.label_outer()
legend = axes[-1].legend(loc="lower center", ncols=2, markerscale=3)

# %% [markdown]
# The table gives each model's root mean squared error (RMSE) on fresh points from the
# two clusters. Next comes its *epistemic* standard deviation (sd), which is the model's
# own ignorance and leaves the noise out: on the data, between the clusters
# ($|x| \le 1$) and far away ($|x| \ge 12$). The last column is the share of the true
# curve inside the band, one unit or more from the data.

# %% tags=["hide-input"]
scores = {name: toy.score_sinusoid(each, 0.05, seed) for name, each in models.items()}
headings = {
    "rmse": "RMSE",
    "std_on_data": "sd on data",
    "std_between": "sd between",
    "std_far": "sd far",
    "truth_covered_away": "truth covered",
}
pd.DataFrame(scores).T[list(headings)].rename(columns=headings).round(2)

# %% [markdown]
# At $x = -15$ the squared-error ensemble is wrong by
# {glue:text}`ensemble_error_at_left_end:.1f`, with a standard deviation of
# {glue:text}`ensemble_std_at_left_end:.1f`. Its members are ReLU networks, and all
# continue the slope of the last data that they saw. vDUQ's standard deviation goes from
# {glue:text}`vduq_std_on_data:.2f` on the data to {glue:text}`vduq_std_far:.2f` far
# away, where that of its prior is {glue:text}`vduq_prior_std:.2f`.
#
# Two of the paper's remarks do not carry over. vDUQ returns to its prior gradually, not
# right at the edge of the data: one unit outside, its standard deviation is
# {glue:text}`vduq_std_edge:.2f`. And between the clusters it is on average surer than
# the ensemble, as the seeds below show.
#
# ## Whole functions, and more noise
#
# A Gaussian process gives a joint distribution over any set of inputs, so
# `sample_latent` can draw whole functions (Figure 4). The paper adds observation noise
# to its samples; these show the function alone. It also learns the noise level apart
# from its own uncertainty. Figure 6 repeats the fit with noise of standard deviation
# 0.5.

# %%
draws = model.sample_latent(line, 8, generator=torch.Generator().manual_seed(seed))

noisy_data = datasets.sinusoid(n_points, noise=0.5)
noisy_model = train_vduq(*noisy_data)

# %% mystnb={"figure": {"caption": "The paper's Figures 4 and 6: joint samples from vDUQ, and vDUQ on noisier data.", "name": "toy-samples"}, "image": {"alt": "Left, eight sampled functions through two clusters of data. Right, a mean and band through noisier data."}} tags=["hide-input"]
noisy_scores = toy.score_sinusoid(noisy_model, 0.5, seed)
joint, (left, right) = plots.panels(2, sharey=True)
plots.samples(left, line, draws, data=(x, y), title="Joint samples")
plots.regression_band(
    right, line, noisy_model.predict(line), data=noisy_data, title="Noise of sd 0.5"
)
right.label_outer()

# %% [markdown]
# The learned noise has standard deviation {glue:text}`noisy_noise_std:.2f` on the noisy
# data, and {glue:text}`vduq_noise_std:.2f` on the clean data.
#
# ## Random features against inducing points
#
# SNGP {cite:p}`sngp`, a rival method, approximates the Gaussian process with $D$ random
# cosines. That is a linear model with $D$ weights, and enough data pin down all of
# them, even for inputs where there are no data. Inducing points keep the term
# $k(x, x) - a^\top a$ from the [background](background.ipynb) chapter, which no amount
# of data can shrink.
#
# To isolate this, there is no network here. Every model has the same fixed RBF kernel,
# and is fitted in closed form.

# %% mystnb={"figure": {"caption": "The posterior standard deviation of each approximation with 3,000 points (left), and at the middle of the gap as the data grow (right).", "name": "toy-random-features"}, "image": {"alt": "Standard deviation along the line, and against the number of training points, for an exact GP, inducing points and three sizes of random features."}} tags=["hide-input"]
stds = {rows: toy.fixed_kernel_stds(rows, line, seed) for rows in toy.GROWING_SIZES}
styles = {
    "exact": ("exact GP", {"color": "black", "linewidth": 3, "alpha": 0.25}),
    "inducing_20": ("20 inducing points", {"color": plots.BLUE}),
    "random_20": ("20 random features", {"color": plots.RED, "linestyle": ":"}),
    "random_100": ("100 random features", {"color": plots.ORANGE, "linestyle": "--"}),
    "random_1024": ("1,024 random features", {"color": plots.GREEN, "linestyle": "-."}),
}
middle = len(line) // 2
starvation, (left, right) = plots.panels(2, height=3.6, sharey=True)
for key, (label, style) in styles.items():
    left.plot(line, stds[3000][key], label=label, **style)
    right.plot(
        list(stds),
        [by_model[key][middle] for by_model in stds.values()],
        marker=".",
        **style,
    )
left.set(xlabel="x", ylabel="posterior sd")
right.set(xlabel="training points", xscale="log", title="At x = 0")
legend = starvation.legend(loc="outside lower center", ncols=5)

# %% [markdown]
# With 3,000 points the exact standard deviation at $x = 0$ is
# {glue:text}`gap_exact:.2f`. Twenty inducing points give
# {glue:text}`gap_inducing_20:.2f`, twenty random features
# {glue:text}`gap_random_20:.2f`, and SNGP's usual 1,024 give
# {glue:text}`gap_random_1024:.2f`. The failure is real when features are few. In one
# dimension, a thousand are plenty.
#
# (toy-seeds)=
# ## Many seeds, beside the paper
#
# The paper gives pictures of single runs. The stored study repeats this chapter's
# default settings (mean ± standard deviation over seeds), and the
# [scorecard](../book/scorecard.md) turns it into verdicts.

# %% tags=["hide-input"]
get_records = experiments.run_study if recompute else experiments.load_records
records = get_records(
    "toy", scale, results_dir=results_dir, only=["sinusoid", "noisy_sinusoid"]
)
print(experiments.provenance(records))
names = {
    ("sinusoid", "ensemble"): "Ensemble, squared error",
    ("sinusoid", "gaussian_ensemble"): "Ensemble, mean and sd",
    ("sinusoid", "vduq"): "vDUQ",
    ("noisy_sinusoid", "vduq"): "vDUQ, noisy data",
}
summary = experiments.summarise(records, headings, digits=2)
summary["seeds"] = experiments.to_frame(records).groupby(["problem", "method"]).size()
summary.loc[list(names)].set_axis(names.values())

# %% [markdown]
# ## A failure: the prior is learned too
#
# vDUQ's band widens away from the data, but it need not widen *enough*. Far away it can
# only return to its prior, and the prior's scale is a trained parameter. Here the
# network learns to do most of the fitting, and the prior's standard deviation ends at
# {glue:text}`vduq_prior_std:.2f`, while the targets' is {glue:text}`target_std:.2f`. So
# the band holds only {glue:text}`vduq_truth_covered_away:.0%` of the true curve away
# from the data.
#
# On the data it errs the other way. Twenty inducing points cannot pin down a function
# as rough as the Matérn-½ kernel expects, and the ELBO books the remainder as noise, so
# the band is several times wider than the error.
#
# Read a rise in vDUQ's variance as a warning that an input is unfamiliar, not as a
# calibrated error bar for extrapolation.
#
# ## Verdicts
#
# ```{evidence} toy_regression
# ```
#
# ## Exercises
#
# **1. On paper.** Take one random feature, $f(x) = w\,\phi(x)$, with a standard normal
# prior on $w$ and noise of variance $\sigma^2$. Find the posterior variance at a point
# $x_*$ in the gap. What happens as the two clusters fill with data?
#
# :::{admonition} Solution
# :class: dropdown
#
# The posterior precision of $w$ is $1 + \sum_i \phi(x_i)^2/\sigma^2$, so the variance
# is $\phi(x_*)^2$ divided by that. The sum grows with every row, wherever it lies, and
# the variance goes to zero in the gap too. With $D$ features, the same happens once the
# data have pinned down all $D$ weights.
# :::
#
# **2. In code.** At any one point, 95% of sampled functions lie within two epistemic
# standard deviations of the mean. What share of them stay inside that band along the
# whole line?

# %% mystnb={"code_prompt_show": "Show the solution's code", "code_prompt_hide": "Hide the solution's code"} tags=["hide-cell"]
found = model.predict(line)
functions = model.sample_latent(line, 500)
inside = (functions - found.mean).abs() < 2 * found.epistemic_variance.sqrt()
solution = {"points": inside.float().mean(), "whole": inside.all(1).float().mean()}
print("Inside: {points:.0%} of points, {whole:.0%} of functions.".format(**solution))

# %% [markdown]
# :::{admonition} Solution
# :class: dropdown
#
# Of the points, {glue:text}`solution_points:.0%` are inside, but only
# {glue:text}`solution_whole:.0%` of the functions. A rough function has many nearly
# independent chances to leave. A band is a statement about each point alone: for a
# question about a whole curve, such as its maximum, use joint samples.
# :::

# %% tags=["remove-cell"]
record(
    ensemble=scores["Ensemble, squared error"],
    gaussian=scores["Ensemble, mean and sd"],
    vduq=scores["vDUQ"],
    noisy=noisy_scores,
    gap={key: std[middle] for key, std in stds[3000].items()},
    target_std=y.std(),
    largest_constant=max(lipschitz_constants(model.features).values()),
    solution=solution,
)
record_figures(bands=bands, joint=joint, starvation=starvation)

# %% [markdown]
# ## Take it away
#
# vDUQ for regression, with bands and whole functions.

# %% tags=["take-away"]
import torch

import vduq
from vduq.networks import ResidualMLP

torch.manual_seed(0)
x, y = vduq.datasets.sinusoid(500)
model = vduq.VDUQ.from_data(ResidualMLP(1, width=64), x, y, task="regression")
vduq.fit(model, x, y, epochs=100, lr=0.02, scheduler="one_cycle", progress=False)
line = torch.linspace(-15, 15, 7)[:, None]
lower, upper = model.predict(line).interval(0.9)
print("Widths of the 90% intervals:", (upper - lower).numpy().round(1))
print("Five sampled functions:", model.sample_latent(line, 5).shape)
