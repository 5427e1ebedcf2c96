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
# # Quickstart: error bars on real data
#
# How far will a patient's diabetes have progressed in a year, and how sure can we be?
# The data ship with scikit-learn: ten measurements of 442 patients {cite:p}`diabetes`.
#
# This example runs as it stands:
#
# ```python
# from sklearn.datasets import load_diabetes
#
# import vduq
#
# X, y = load_diabetes(return_X_y=True, as_frame=True)
# regressor = vduq.VDUQRegressor(random_state=0).fit(X[:300], y[:300])
# lower, upper = regressor.predict_interval(X[300:], coverage=0.9)
# print(f"The 90% intervals hold {y[300:].between(lower, upper).mean():.0%} of new patients.")
# ```
#
# In this chapter you will learn:
#
# - how to get predictions with intervals from a table;
# - how to check that the intervals are honest;
# - how to tell noise from the model's own ignorance;
# - how to flag a row that is unlike the training data, and find the column to blame;
# - how the defaults compare with other libraries.
#
# To [rerun it](../book/rerunning.md) with other parameters:
#
# ```bash
# papermill quickstart.ipynb out.ipynb -p seed 1 -p coverage 0.8
# ```

# %% tags=["parameters"]
seed: int = 0  # Fixes the split and the fit
device: str = "cpu"  # Where to train, such as cpu or cuda
coverage: float = 0.9  # The share of patients that an interval should hold
kernel: str = "matern32"  # rbf, matern12, matern32 or matern52
scale: str = "book"  # The scale of the stored study to show, book or paper
results_dir: str = ""  # A folder of your own records, in place of the stored ones
recompute: bool = False  # Do the runs of the study that results_dir lacks

# %% tags=["hide-cell"]
from vduq.notebook import check_parameters, record, record_figures, rules

check_parameters(
    globals(),
    seed=rules.seed,
    device=rules.device,
    coverage=rules.fraction,
    kernel=rules.one_of("rbf", "matern12", "matern32", "matern52"),
    scale=rules.scale,
    results_dir=rules.text,
    recompute=rules.flag,
)

# %% [markdown]
# ## Fit and predict
#
# `VDUQRegressor` is a scikit-learn estimator. It takes the data frame in its own units,
# and needs no tuning. From here on, each cell needs the parameters and the cells above.

# %%
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import vduq

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=seed)

regressor = vduq.VDUQRegressor(kernel=kernel, device=device, random_state=seed)
regressor.fit(X_train, y_train)
lower, upper = regressor.predict_interval(X_test, coverage=coverage)
held = y_test.between(lower, upper).mean()
print(f"The {coverage:.0%} intervals hold {held:.0%} of {len(y_test)} new patients.")

# %% [markdown]
# Inside is a *Gaussian process*: a model that predicts a row from similar rows, and
# grows unsure where there are none. [Background](background.ipynb) derives it.
# The regressor first fits one to the columns themselves, and learns the shape of the
# target, so that the intervals of a skewed or positive one stay in its range. It then
# tries the residual network of vDUQ {cite:p}`vduq` in front, and keeps it only if
# validation rows show that it helps.
#
# ## Are the error bars honest?
#
# An interval is worth something only if it holds as many cases as it promises, at every
# level.

# %% mystnb={"figure": {"caption": "Left: each held-out patient's interval and outcome. Right: the share of outcomes inside an interval, against the share promised.", "name": "quickstart-coverage"}, "image": {"alt": "Left, outcomes scattered around a rising band of intervals. Right, observed coverage plotted against promised coverage, with the diagonal."}} tags=["hide-input"]
from vduq import plots

plots.use_style()
prediction = regressor.predict_distribution(X_test)
honesty, (left, right) = plots.panels(2, width_ratios=[2, 1])
plots.error_bars(
    left, y_test, prediction.mean, lower, upper, name="progression after a year"
)
plots.calibration_curve(right, prediction, y_test)

# %% [markdown]
# Here {glue:text}`held:.0%` of the outcomes fall inside their {glue:text}`promised:.0%`
# intervals. With {glue:text}`test_rows` patients, chance alone moves that figure by
# about {glue:text}`standard_error:.0%`.
#
# The intervals are wide because these measurements say little about the outcome. The
# table compares the model with ridge regression and with always predicting the mean.
# RMSE is the root mean squared error. NLL, the negative log-likelihood, scores the mean
# and the error bar together; lower is better. On a table this small and noisy, a linear
# model is hard to beat.

# %%
from vduq.estimators import report

scores = report.compare(regressor, (X_train, y_train), (X_test, y_test))
scores.round(2)

# %% [markdown]
# ## What it doesn't know
#
# The variance has two parts. *Noise* is the scatter between patients with the same
# measurements, and more data would not shrink it. *Epistemic* variance is the model's
# own ignorance, and grows away from the training rows. To see them apart, take the
# median patient and change only the body mass index, far past any in the data.

# %%
import numpy as np
import pandas as pd

bmi = np.linspace(15, 100, 86)
patients = pd.DataFrame([X_train.median()] * len(bmi)).assign(bmi=bmi)
epistemic, noise = regressor.epistemic_std(patients), regressor.noise_std(patients)

# %% mystnb={"figure": {"caption": "The prediction for a median patient as the body mass index varies, and the two parts of its uncertainty. The grey span is the range of the training data.", "name": "quickstart-ignorance"}, "image": {"alt": "Left, a predicted curve whose band widens at high body mass index. Right, epistemic and noise standard deviations against body mass index."}} tags=["hide-input"]
ignorance, (left, right) = plots.panels(2)
left.fill_between(bmi, *regressor.predict_interval(patients), alpha=0.2, label="90%")
left.plot(bmi, regressor.predict(patients), label="mean")
right.plot(bmi, epistemic, label="epistemic")
right.plot(bmi, noise, "--", label="noise")
for panel, label in ((left, "progression after a year"), (right, "standard deviation")):
    panel.axvspan(
        X_train.bmi.min(), X_train.bmi.max(), color=plots.GREY, alpha=0.1, linewidth=0
    )
    panel.set(xlabel="body mass index", ylabel=label)
    panel.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)

# %% [markdown]
# The epistemic standard deviation is {glue:text}`epistemic_typical:.0f` at an index of
# 26, and {glue:text}`epistemic_extreme:.0f` at 100.
#
# ## A failure: an error bar cannot find a wrong cell
#
# Below, each column in turn is moved ten standard deviations from the median patient.
# The epistemic standard deviation rises, to between {glue:text}`alarm_least:.0f` and
# {glue:text}`alarm_most:.0f`. But the rise depends on the scale that the regressor
# learned for that column, which may be near zero for one that does not help to predict.
# It has no threshold, and names no column.
#
# `familiarity` has both: it looks at every column, and falls below 0.05 for only 5% of
# ordinary rows. `why_unfamiliar` names the column to blame.

# %%
steps = pd.DataFrame(np.diag(X_train.std()), index=X.columns, columns=X.columns)
moved = X_train.median() + 10 * steps
alarms = pd.DataFrame(index=X.columns).rename_axis("moved column")
alarms["epistemic sd"] = regressor.epistemic_std(moved).round(1)
alarms["familiarity"] = regressor.familiarity(moved).round(3)
alarms["blamed"] = regressor.why_unfamiliar(moved).idxmax(axis=1)
alarms.sort_values("epistemic sd")

# %% [markdown]
# Every moved patient is flagged, while only {glue:text}`ordinary_flagged:.0%` of the
# real test patients are.

# %% [markdown]
# ## How good are the defaults?
#
# One data set proves little, so two stored studies run the same defaults on many.
#
# ### Everyday tables, against CatBoost
#
# These fourteen tables have categories, gaps and skewed targets. An amount is scored by
# the *interval score* of a 90% interval, which is its width plus a penalty for each
# miss, and a label by the *log loss*. Lower is better, so a ratio below 1 favours vDUQ.
# CatBoost {cite:p}`catboost` has its defaults and stops early, and its intervals are
# calibrated on held-out rows. Both train on the same 3,000 rows or fewer, over three
# splits.

# %% tags=["hide-input"]
from vduq import experiments
from vduq.experiments.studies import tables, uci

get_records = experiments.run_study if recompute else experiments.load_records
# results_dir and recompute are for the UCI study below.
everyday = experiments.load_records("tables")
print(experiments.provenance(everyday))
tables.ratios(everyday).round(2).fillna("")

# %% [markdown]
# The defaults were chosen on other splits of the first eight tables, and there the
# geometric mean of the ratio is {glue:text}`tables_ratio_seen:.2f`. The last six played
# no part in that choice, and there it is {glue:text}`tables_ratio_unseen:.2f`. So **on
# a new table, expect a tie**, and a clear gain only where the target is a smooth
# function of its columns, as prices are. The worst ratio is
# {glue:text}`tables_worst_ratio:.2f`. A fit takes {glue:text}`tables_time_ratio:.1f`
# times as long as CatBoost's, which stops very early on a noisy target.
#
# `VDUQClassifier.predict_set` returns the plausible labels of each row. Its 90% sets
# hold the rare bad loans' label only {glue:text}`tables_loans_covered:.0%` of the time;
# with `per_class=True`, {glue:text}`tables_loans_covered_per_class:.0%`.
#
# ### The UCI benchmarks
#
# The second study uses the standard splits of eight numeric sets {cite:p}`pbp`, beside
# four alternatives that were run here on the same splits:
#
# - NGBoost {cite:p}`ngboost`, with the number of trees chosen on validation rows;
# - an ensemble of five networks that predict a mean and a standard deviation
#   {cite:p}`ensembles`, each with two layers of 100 units and stopped on validation
#   rows;
# - one such network under MC dropout {cite:p}`dropout`, with its rate chosen on
#   validation rows;
# - an exact Gaussian process with a length scale per column, where the set is small
#   enough.
#
# The settings of vDUQ and of the networks were chosen on rows held out from the
# training part of the first split. The table gives the test NLL, as mean ± standard
# error over splits. The last two columns are **published** figures over twenty splits,
# under their own settings: for MC dropout from its authors' repository, and for
# ensembles from {cite:t}`card`.

# %% tags=["hide-input"]
records = get_records("uci", scale, results_dir=results_dir)
print(experiments.provenance(records))
uci.likelihood_table(records)

# %% [markdown]
# vDUQ has the lower mean NLL on {glue:text}`study_wins_over_ngboost` of the eight sets
# against NGBoost, and on {glue:text}`study_wins_over_ensemble` against the ensemble.
# Some gaps are within a standard error. On wine, which has many duplicated rows, the
# exact Gaussian process recites them, which is why its NLL is so low.
#
# The second column is the same regressor without its network. The network is kept in
# {glue:text}`study_blocks_kept:.0%` of the fits, and lowers the NLL by
# {glue:text}`study_blocks_gain:.2f` on average. Nearly all of that comes from kin8nm,
# naval and concrete.
#
# Next are vDUQ's error, the coverage of its 90% intervals, and the CPU time of a fit on
# one thread. Coverage runs from {glue:text}`study_lowest_coverage:.1%` to
# {glue:text}`study_highest_coverage:.1%`.

# %% tags=["hide-input"]
headings = {"rmse": "RMSE", "coverage": "90% coverage", "fit_seconds": "CPU seconds"}
experiments.summarise(records, headings, spread="sem", digits=2).xs(
    "vduq", level="method"
).loc[list(uci.UCI_SETS)]

# %% [markdown]
# For classification, the study compares `VDUQClassifier` with scikit-learn's gradient
# boosting, stopped early on validation rows. vDUQ has the lower NLL on
# {glue:text}`study_wins_over_boosting` of the three sets, and is within 0.01 on the
# others.

# %% tags=["hide-input"]
headings = {
    "accuracy": "accuracy",
    "nll": "NLL",
    "calibration_error": "calibration error",
}
experiments.summarise(records, headings, spread="sem").loc[
    list(uci.CLASSIFICATION_SETS)
]

# %% [markdown]
# ## Exercises
#
# **1. On paper.** A patient's epistemic standard deviation is 12, and the noise's is
# 50. If both are Gaussian, how wide is the 90% interval? How much narrower would
# unlimited data make it?
#
# :::{admonition} Solution
# :class: dropdown
#
# Variances add, so the standard deviation is $\sqrt{12^2 + 50^2} = 51.4$. The interval
# reaches 1.645 of those to each side, and is 169 wide. Unlimited data remove only the
# epistemic part, which leaves 164.5: under 3% less. To do better here, measure
# something else, and not more patients.
# :::
#
# **2. In code.** `calibrate` makes the intervals cover as promised on average, even if
# the model is wrong. Calibrate a copy of the regressor on half of the test patients.
# How many of the other half do its 80% intervals hold?

# %% mystnb={"code_prompt_show": "Show the solution's code", "code_prompt_hide": "Hide the solution's code"} tags=["hide-cell"]
import copy

half = len(X_test) // 2
calibrated = copy.deepcopy(regressor).calibrate(X_test[:half], y_test[:half])
ends = calibrated.predict_interval(X_test[half:], coverage=0.8)
solution = {"held": y_test[half:].between(*ends).mean()}
solution["scatter"] = (0.8 * 0.2 * 2 / half) ** 0.5
print(f"They hold {solution['held']:.0%}.")

# %% [markdown]
# :::{admonition} Solution
# :class: dropdown
#
# They hold {glue:text}`solution_held:.0%`. The promise is an average over calibration
# sets. Both halves are small and each adds its own luck, so one trial scatters around
# 80% by about {glue:text}`solution_scatter:.0%`. Calibration pays only with hundreds of
# rows.
# :::

# %% tags=["remove-cell"]
ordinary = regressor.familiarity(X_test)
record(
    held=held,
    promised=coverage,
    test_rows=len(y_test),
    standard_error=(coverage * (1 - coverage) / len(y_test)) ** 0.5,
    rmse=scores["RMSE"].to_dict(),
    nll=scores["NLL"].to_dict(),
    epistemic_typical=np.interp(26, bmi, epistemic),
    epistemic_extreme=epistemic[-1],
    alarm={"least": alarms["epistemic sd"].min(), "most": alarms["epistemic sd"].max()},
    ordinary={"flagged": (ordinary < 0.05).mean(), "median": np.median(ordinary)},
    most_familiar=alarms.familiarity.max(),
    blamed=(alarms.blamed == alarms.index).mean(),
    tables=tables.headlines(everyday),
    study=uci.headlines(records),
    solution=solution,
)
record_figures(honesty=honesty, ignorance=ignorance)

# %% [markdown]
# ## Take it away
#
# Intervals for your own table.

# %% tags=["take-away"]
from sklearn.datasets import load_diabetes

import vduq

X, y = load_diabetes(return_X_y=True, as_frame=True)
model = vduq.VDUQRegressor(random_state=0).fit(X[:200], y[:200])
lower, upper = model.predict_interval(X[200:], coverage=0.9)
held = y[200:].between(lower, upper).mean()
print(f"The 90% intervals hold {held:.0%} of new rows.")
