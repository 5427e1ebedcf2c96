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
# # Your data: a report on your own table
#
# Can vDUQ predict a column of your table, and can you trust its error bars? One command
# answers with an HTML page, for any CSV, TSV or Parquet file, or workbook:
#
# ```bash
# vduq report sales.xlsx --target price
# ```
#
# This chapter builds the same report step by step. With no `path` it runs on
# scikit-learn's breast cancer data {cite:p}`wdbc`.
#
# In this chapter you will learn:
#
# - how to score a model on held-out rows, beside simple baselines;
# - how to check its error bars, and find the columns that matter;
# - how to find the rows that it should not be trusted on;
# - how to do all of it, and deploy the model, from the command line.
#
# To [rerun it](../book/rerunning.md) with other parameters:
#
# ```bash
# papermill your_data.ipynb out.ipynb -p path my.csv -p target price
# ```

# %% tags=["parameters"]
path: str = ""  # A CSV, TSV or Parquet file, or a workbook
target: str = ""  # The column to predict
task: str = "auto"  # regression, classification, or auto to tell from the target
ignore: str = ""  # Columns to leave out, separated by commas
split_by: str = ""  # Hold out whole groups of this column, or its latest dates
split_as: str = "auto"  # Whether that is groups or time; or random, to use none
predict_path: str = ""  # A file of further rows to predict, which need no target
output_dir: str = "vduq_report"  # Receives the predictions, model and report
test_fraction: float = 0.25  # The share of rows, or of groups, to hold out
seed: int = 0  # Fixes the split and the fit
device: str = "cpu"  # Where to train, such as cpu or cuda
sep: str = ""  # The separator, if it is misjudged
encoding: str = "utf-8"  # Such as cp1252 or utf-16
decimal: str = ""  # The decimal mark, if it is a comma or could be mistaken
thousands: str = ""  # The character that groups digits
date_format: str = ""  # Such as %d/%m/%Y, unless dates start with the year
skip_rows: int = 0  # Lines of title above the header
skip_footer: int = None  # Rows of totals or notes at the end
units_row: bool = False  # Whether a row of units follows the header
header: bool = None  # Whether a first row of numbers holds names
na_values: str = ""  # Further texts that mark a gap, separated by commas
text_columns: str = ""  # Categories that look like numbers, separated by commas
sheet: str = ""  # The sheet of a workbook that has several

# %% tags=["hide-cell"]
from vduq.notebook import check_parameters, record, record_figures, rules

check_parameters(
    globals(),
    split_as=rules.one_of("auto", "groups", "time", "random"),
    **dict.fromkeys(
        ["path", "target", "split_by", "predict_path", "output_dir"], rules.text
    ),
    sheet=rules.text,
    **rules.table,
    task=rules.one_of("auto", "regression", "classification"),
    test_fraction=rules.fraction,
    seed=rules.seed,
    device=rules.device,
)

# %% [markdown]
# ## The table
#
# Gaps, text, categories and dates need no preparation. If a file is ambiguous, the run
# stops and names the parameter that settles it. Rows without a target are left out of
# training, and predicted with the rest.

# %% tags=["hide-input"]
import pandas as pd
from sklearn.datasets import load_breast_cancer

import vduq
from vduq import plots, reports
from vduq.notebook import listed, output_path, table_options
from vduq.reports.files import read_rows_for, write_predictions
from vduq.tables.files import Table, read_both, require_columns

plots.use_style()
pd.set_option("display.html.use_mathjax", False)  # A $ in a name is not mathematics.
reading = table_options(globals())
if path:
    rows = read_both(path, **reading)
else:
    cancer = load_breast_cancer(as_frame=True)
    values = cancer.data.assign(diagnosis=cancer.target_names[cancer.target])
    rows, target = Table(values=values, cells=values, sep=","), target or "diagnosis"
require_columns(rows.values, listed(text_columns), "text_columns")

# %% [markdown]
# A `Question` says what to predict, and from which columns. A `PredictionReport` holds
# some rows out, and fits an estimator to the others.

# %%
asked = {"task": task, "ignore": listed(ignore), "split_by": split_by or None}
question = reports.Question.of(rows.values, target, split_as=split_as, **asked)
fitting = {"seed": seed, "device": device}
report = reports.PredictionReport(question, test_fraction=test_fraction, **fitting)

print(f"Task: {question.task} of {target!r} from {question.X.shape[1]} columns.")
print(
    f"Rows: {(~report.held_out).sum()} to train on, {report.held_out.sum()} held out."
)
for note in report.notes:
    print(note)

# %% [markdown]
# ## Held-out error
#
# The model stands beside a linear model on the same columns, and beside a constant. If
# it does not beat the constant, the columns say little about the target. If it does not
# beat the linear model, use that. NLL, the negative log-likelihood, scores the
# prediction and its uncertainty together; lower is better.

# %%
report.scores.round(3)

# %% [markdown]
# ## Calibration
#
# A model is *calibrated* if what it calls 90% likely happens nine times in ten. On the
# right, it then follows the diagonal, and points below it mean overconfidence. With few
# held-out rows, expect scatter. For a guarantee, call the estimator's `calibrate` on
# rows that it has not seen.

# %% mystnb={"figure": {"caption": "The held-out rows' uncertainty (left), and whether the model keeps its promises on them (right).", "name": "your-data-calibration"}, "image": {"alt": "Left, the uncertainty of held-out predictions. Right, observed against promised frequency, with the diagonal."}} tags=["hide-input"]
calibration = report.calibration_figure()

# %% [markdown]
# ## Which columns matter
#
# Shuffling a column's values breaks its link to the target. The more the held-out error
# then rises, the more the model relies on that column. Columns that say the same thing
# share the credit.

# %% mystnb={"figure": {"caption": "The columns on which the model relies most.", "name": "your-data-importance"}, "image": {"alt": "Horizontal bars of the rise in the error when each column is shuffled."}} tags=["hide-input"]
importance = report.importance_figure()

# %% [markdown]
# ## The least familiar rows
#
# A row's *familiarity* is the share of ordinary rows that are at least as strange, so
# about one in twenty falls below 0.05 by chance. Look at the lowest for errors in the
# data, and for kinds of case of which you need more. Rows are numbered from 1.

# %%
strangest = report.least_familiar(8)
strangest.set_axis(rows.values.index.get_indexer(strangest.index) + 1).round(3)

# %% [markdown]
# ## Predictions and the saved model
#
# The final model is refitted on every labelled row. The predictions are for the rows of
# `predict_path`; without one they are for your own table, most of which the model has
# then seen. Your cells are copied as you typed them. A rerun replaces the files.

# %%
final = question.fit(**fitting)
new_rows = rows._replace(values=rows.values[question.X.columns])
if predict_path:
    new_rows = read_rows_for(final, predict_path, **reading)

table_file = output_path(output_dir, "predictions.csv", path, predict_path)
predictions = write_predictions(final, new_rows._replace(sep=","), table_file)
print(f"Wrote {len(predictions)} predictions to {output_dir}.")

# %% [markdown]
# The model goes beside them, with the whole report as one HTML page that you can send
# to a colleague.

# %%
folder = table_file.parent
reports.write_html(report, folder / "report.html", rows.cells, path or "breast cancer")
vduq.save(final, folder / "model.vduq")

reloaded = vduq.load(folder / "model.vduq", device=device)
identical = (reloaded.predict(question.X) == final.predict(question.X)).all()
print(f"The saved model predicts identically: {identical}.")

# %% [markdown]
# ## The same from the command line
#
# These commands run the code above, and need no notebook. `--help` lists each one's
# options.
#
# ```bash
# vduq report sales.xlsx --target price     # writes sales.html
# vduq fit sales.xlsx --target price        # writes sales.vduq
# vduq predict sales.vduq new.csv           # writes new-predictions.csv
# vduq export sales.vduq                    # writes sales.onnx
#
# vduq fit sales.xlsx --target sold --calibration-fraction 0.3 --out sold.vduq
# vduq predict sold.vduq new.csv --max-error 0.02   # adds a column, defer
# ```
#
# The ONNX file needs the `export` extra to write, and only ONNX Runtime to use. It
# takes the raw columns by name, and returns the prediction, its interval or
# probabilities, and the familiarity.
#
# Sending either file on gives no row away. The report points to rows by number, unless
# you pass `--quote-cells`, and the export holds only blends of rows. Both show names of
# columns and categories, and summaries such as medians. A `.vduq` file holds more: see
# [File formats](../book/formats.md). None of this is differential privacy.
#
# (related-rows)=
# ## Repeated subjects, and time
#
# A random split assumes that new rows will be like these. If several rows come from one
# patient or shop, or new rows will be later ones, every number above is too good. Say
# how the rows are related, and the split, the fit and the guard all respect it:
#
# | New rows will be | In Python | On the command line |
# |---|---|---|
# | of other subjects | `fit(X, y, groups=patient)` | `--split-by patient` |
# | later | `fit(X, y, time=date)` | `--split-by date`, the default for a lone date or `year` |
# | neither | `fit(X, y)` | `--split-as random` |
#
# With groups, each subject gets an offset and a curve of its own, and the intervals are
# those for a new one. With time, a linear trend is carried forward, and the intervals
# widen with the horizon. The stored study holds out a quarter of the subjects, over three
# splits, or the latest quarter of the rows. CatBoost {cite:p}`catboost` is calibrated on
# whole subjects, or on its latest rows. Ratios below 1 favour vDUQ, and the unseen tables
# played no part in choosing its defaults.

# %% tags=["hide-input"]
from vduq import experiments
from vduq.experiments.studies import panels

records = experiments.load_records("panels")
print(experiments.provenance(records))
by_table = panels.summary(records)
averages = panels.averages(by_table)
averages.round(2)

# %% tags=["hide-cell"]
by_table.round(2)

# %% [markdown]
# On the unseen tables, 90% intervals hold {glue:text}`study_groups_unseen_ours:.0%` of
# new subjects' rows and {glue:text}`study_time_unseen_ours:.0%` of future ones. A
# regressor that is not told how the rows are related has
# {glue:text}`study_groups_unseen_untold:.0%` and
# {glue:text}`study_time_unseen_untold:.0%`, though it widens its intervals where rows
# plainly repeat a subject. These are averages: a few subjects, or one stretch of the
# future, can lie mostly outside. No forecast foresees a change of regime, and
# {glue:text}`study_poor_forecasts` of the {glue:text}`study_forecasts` has an error over
# a tenth above the linear baseline's, at {glue:text}`study_worst_forecast:.2f` times.
#
# ## A failure: a column that is known too late
#
# `ignore` any column that is only known after the target is. No uncertainty estimate can
# notice such a leak.
#
# ## Exercises
#
# **1. On paper.** Of 100 held-out rows, 86 lie inside their 90% intervals. Is the model
# overconfident? And with 860 of 1,000?
#
# :::{admonition} Solution
# :class: dropdown
#
# For a calibrated model, the share of $n$ independent rows has a standard deviation of
# $\sqrt{0.9 \times 0.1 / n}$. That is 3 points for 100 rows, so 86% is ordinary. For
# 1,000 it is 0.95 points, and 86% lies four of them short: the intervals are too narrow.
# :::
#
# **2. In code.** How many held-out rows have a familiarity below 0.05, and how many would
# you expect?

# %% mystnb={"code_prompt_show": "Show the solution's code", "code_prompt_hide": "Hide the solution's code"} tags=["hide-cell"]
ranked = report.least_familiar(int(report.held_out.sum()))
solution = {"flagged": (ranked.familiarity < 0.05).mean()}
print(f"{solution['flagged']:.1%} of {len(ranked)} rows are flagged.")

# %% [markdown]
# :::{admonition} Solution
# :class: dropdown
#
# About one in twenty, and here it is {glue:text}`solution_flagged:.1%`. A low familiarity
# is therefore no proof of a bad row. Many more than that would say that the held-out rows
# differ from the others, as later dates or new groups may.
# :::

# %% tags=["remove-cell"]
record(
    solution=solution,
    nll=report.scores["NLL"].to_dict(),
    headline=report.scores.iloc[0, 0],
    test_rows=int(report.held_out.sum()),
    predictions=len(predictions),
    identical=int(identical),
    study={
        f"{kind}_{seen}_{name}": value
        for (kind, seen), row in averages.iterrows()
        for name, value in zip(
            ("ours", "untold", "catboost", "score"), row[:4], strict=True
        )
    },
    study_worst_forecast=by_table.loc["time", "RMSE over linear"].max(),
    study_poor_forecasts=int((by_table.loc["time", "RMSE over linear"] > 1.1).sum()),
    study_forecasts=len(by_table.loc["time"]),
    written_agree=(predictions.prediction == final.predict(new_rows.values)).mean(),
)
record_figures(calibration=calibration, importance=importance)

# %% [markdown]
# ## Take it away
#
# A data frame with text and gaps needs no preparation.

# %% tags=["take-away"]
import pandas as pd

import vduq

areas, towns = [50, 70, None, 90, 120, 60], ["a", "b", "a", None, "b", "a"]
homes = pd.DataFrame({"area": areas, "town": towns})
prices = [100, 190, 150, 210, 300, 120]
regressor = vduq.VDUQRegressor(random_state=0).fit(homes, prices)

new = pd.DataFrame({"area": [80], "town": ["b"]})
mean, std = regressor.predict(new, return_std=True)
print(f"{mean[0]:.0f} ± {std[0]:.0f}")
