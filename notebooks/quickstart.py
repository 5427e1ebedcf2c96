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
# How far will a patient's diabetes have progressed in a year, and how sure can we be? This chapter answers both with
# one model, checks the answer on patients that the model has not seen, and shows what it does with one unlike any of
# them. The data ship with scikit-learn: ten measurements of 442 patients {cite:p}`diabetes`.

# %% tags=["parameters"]
seed: int = 0  # Fixes the split and the fit
device: str = "cpu"  # Where to train, such as cpu or cuda
coverage: float = 0.9  # The share of patients that an interval should hold
kernel: str = "matern32"  # rbf, matern12, matern32 or matern52
scale: str = "book"  # The scale of the stored study to show, book or paper
results_dir: str = ""  # Where its records are, if not in the checkout's results folder
recompute: bool = False  # Run whatever that folder lacks, which needs the UCI and LIBSVM data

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
# `VDUQRegressor` is a scikit-learn estimator. It takes the data frame in its own units, and needs no tuning.

# %%
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import vduq

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=seed)

regressor = vduq.VDUQRegressor(kernel=kernel, device=device, random_state=seed).fit(X_train, y_train)
lower, upper = regressor.predict_interval(X_test, coverage=coverage)
held = y_test.between(lower, upper).mean()
print(f"The {coverage:.0%} intervals hold {held:.0%} of {len(y_test)} held-out patients.")

# %% [markdown]
# Inside is vDUQ {cite:p}`vduq`. A residual network maps each row to features, under a cap that stops it from folding
# distant rows together. A Gaussian process on those features then gives a mean and a variance in one forward pass. The
# [next chapter](background.ipynb) derives it.
#
# ## Are the error bars honest?
#
# An interval is worth something only if it holds as many cases as it promises, at every level.

# %% mystnb={"figure": {"caption": "Left: each held-out patient's interval and outcome. Right: the share of outcomes inside an interval, against the share promised.", "name": "quickstart-coverage"}, "image": {"alt": "Left, outcomes scattered around a rising band of intervals. Right, observed coverage plotted against promised coverage, with the diagonal."}}
from vduq import plots

plots.use_style()
prediction = regressor.predict_distribution(X_test)
honesty, (left, right) = plots.panels(2, width_ratios=[2, 1])
plots.error_bars(left, y_test, prediction.mean, lower, upper, name="progression after a year")
plots.calibration_curve(right, prediction, y_test)

# %% [markdown]
# Here {glue:text}`held:.0%` of the outcomes fall inside their {glue:text}`promised:.0%` intervals. With
# {glue:text}`test_rows` patients, chance alone moves that figure by about {glue:text}`standard_error:.0%`.
#
# The intervals are wide because these measurements say little about the outcome. The table compares the model with
# ridge regression and with always predicting the mean. NLL, the negative log-likelihood, scores the mean and the error
# bar together; lower is better. On a table this small and noisy, a linear model is hard to beat.

# %%
from vduq.estimators import report

scores = report.compare(regressor, (X_train, y_train), (X_test, y_test))
scores.round(2)

# %% [markdown]
# ## What it doesn't know
#
# The variance has two parts. *Noise* is the scatter between patients with the same measurements, and more data would
# not shrink it. *Epistemic* variance is the model's own ignorance, and grows away from the training rows. To see them
# apart, take the median patient and change only the body mass index, far past any in the data.

# %% mystnb={"figure": {"caption": "The prediction for a median patient as the body mass index varies, and the two parts of its uncertainty. The grey span is the range of the training data.", "name": "quickstart-ignorance"}, "image": {"alt": "Left, a predicted curve whose band widens at high body mass index. Right, epistemic and noise standard deviations against body mass index."}}
import numpy as np
import pandas as pd

bmi = np.linspace(15, 100, 86)
patients = pd.DataFrame([X_train.median()] * len(bmi)).assign(bmi=bmi)
epistemic, noise = regressor.epistemic_std(patients), regressor.noise_std(patients)

ignorance, (left, right) = plots.panels(2)
plots.regression_band(left, bmi, regressor.predict_distribution(patients))
right.plot(bmi, epistemic, label="epistemic")
right.plot(bmi, noise, "--", label="noise")
for panel, label in ((left, "progression after a year"), (right, "standard deviation")):
    panel.axvspan(X_train.bmi.min(), X_train.bmi.max(), color=plots.GREY, alpha=0.1, linewidth=0)
    panel.set(xlabel="body mass index", ylabel=label)
    panel.legend(loc="lower right")

# %% [markdown]
# The epistemic standard deviation is {glue:text}`epistemic_typical:.0f` at an index of 26, and
# {glue:text}`epistemic_extreme:.0f` at 100.
#
# ## A failure: columns that the model ignores
#
# The estimator learns a scale for each column, and shrinks those that do not help to predict. A patient who is strange
# only in such a column then looks more familiar. Below, each column in turn is moved ten standard deviations from the
# median patient. Epistemic variance tells you how unsure the *prediction* is; it is no check for typing errors.

# %%
moved = X_train.median() + 10 * pd.DataFrame(np.diag(X_train.std()), index=X.columns, columns=X.columns)
alarm = pd.Series(regressor.epistemic_std(moved), index=X.columns, name="epistemic sd").sort_values()
alarm.to_frame().T.round().astype(int)

# %% [markdown]
# ## How good are the defaults?
#
# One data set proves little. The stored `uci` study runs the same defaults on the standard splits of eight benchmark
# sets {cite:p}`pbp`, beside four alternatives that were run here on the same splits:
#
# - NGBoost {cite:p}`ngboost`, with the number of trees chosen on validation rows;
# - an ensemble of five networks that predict a mean and a standard deviation {cite:p}`ensembles`, each with two layers
#   of 100 units and stopped on validation rows;
# - one such network under MC dropout {cite:p}`dropout`, with its rate chosen on validation rows;
# - an exact Gaussian process with a length scale per column, where the set is small enough.
#
# The settings of vDUQ and of the networks were chosen on rows held out from the training part of the first split. The
# table gives the test NLL, as mean ± standard error over splits. The last two columns are **published** figures over
# twenty splits, under their own settings: for MC dropout from its authors' repository, and for ensembles from
# {cite:t}`card`.

# %%
from vduq import experiments
from vduq.experiments.studies import uci

get_records = experiments.run_study if recompute else experiments.load_records
records = get_records("uci", scale, results_dir=results_dir)
print(experiments.provenance(records))
uci.likelihood_table(records)

# %% [markdown]
# vDUQ has the lower mean NLL on {glue:text}`study_wins_over_ngboost` of the eight sets against NGBoost, and on
# {glue:text}`study_wins_over_ensemble` against the ensemble. Some gaps are within a standard error. Two rows need care:
#
# - On energy, vDUQ's median NLL is {glue:text}`study_energy_median:.2f`, but its worst split scores
#   {glue:text}`study_energy_worst:.1f`. Very narrow intervals make a rare miss very costly.
# - Wine has many duplicated rows. The exact GP can drive its noise towards zero and recite them, which is why its NLL is
#   so low.
#
# Next are vDUQ's error, the coverage of its 90% intervals, and the CPU time of a fit on one thread. Coverage runs from
# {glue:text}`study_lowest_coverage:.1%` to {glue:text}`study_highest_coverage:.1%`.

# %%
headings = {"rmse": "RMSE", "coverage": "90% coverage", "fit_seconds": "CPU seconds"}
experiments.summarise(records, headings, spread="sem", digits=2).xs("vduq", level="method").loc[list(uci.UCI_SETS)]

# %% [markdown]
# For classification, the study compares `VDUQClassifier` with scikit-learn's gradient boosting, stopped early on
# validation rows. vDUQ has the lower NLL on {glue:text}`study_wins_over_boosting` of the three sets, so choose it there
# for its measure of ignorance, not for accuracy.

# %%
headings = {"accuracy": "accuracy", "nll": "NLL", "calibration_error": "calibration error"}
experiments.summarise(records, headings, spread="sem").loc[list(uci.CLASSIFICATION_SETS)]

# %% [markdown]
# ## Things to try
#
# - Run [your own table](your_data.ipynb) through the same steps with one command.
# - `-p seed 1`, then 2 and 3: how much does the held-out coverage move from split to split?
# - Hold out a third set of rows and call `regressor.calibrate` on it. The intervals then cover as promised on average,
#   even if the model is wrong.

# %% tags=["remove-cell"]
record(
    held=held,
    promised=coverage,
    test_rows=len(y_test),
    standard_error=(coverage * (1 - coverage) / len(y_test)) ** 0.5,
    rmse=scores["RMSE"].to_dict(),
    nll=scores["NLL"].to_dict(),
    epistemic_typical=np.interp(26, bmi, epistemic),
    epistemic_extreme=epistemic[-1],
    alarm={"least": alarm.min(), "most": alarm.max()},
    study=uci.headlines(records),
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
regressor = vduq.VDUQRegressor(random_state=0).fit(X[:200], y[:200])
lower, upper = regressor.predict_interval(X[200:], coverage=0.9)
print(f"The 90% intervals hold {y[200:].between(lower, upper).mean():.0%} of new rows.")
