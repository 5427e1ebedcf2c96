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
# Can vDUQ predict a column of your table, and can you trust its error bars? This chapter is a report that you can run
# on any CSV, TSV or Parquet file:
#
# ```bash
# papermill notebooks/your_data.ipynb out.ipynb -p path my.csv -p target price
# ```
#
# It scores the model on held-out rows, shows where it is least sure, and writes predictions and a saved model. With no
# `path` it runs on scikit-learn's breast cancer data {cite:p}`wdbc`.

# %% tags=["parameters"]
path: str = ""  # A CSV, TSV or Parquet file
target: str = ""  # The column to predict
task: str = "auto"  # regression, classification, or auto to tell from the target
ignore: str = ""  # Columns to leave out, separated by commas
split_by: str = ""  # A group column, whose groups are held out whole, or a date column, whose latest rows are
predict_path: str = ""  # A file of further rows to predict, which need no target
output_dir: str = "vduq_report"  # Receives predictions.csv and model.vduq
test_fraction: float = 0.25  # The share of rows, or of groups, to hold out
seed: int = 0  # Fixes the split and the fit
device: str = "cpu"  # Where to train, such as cpu or cuda
sep: str = ""  # The separator, if it is misjudged
encoding: str = "utf-8"  # Such as cp1252 or utf-16
decimal: str = "."  # The decimal mark
thousands: str = ""  # The character that groups digits
date_format: str = ""  # Such as %d/%m/%Y, for dates that do not start with the year
skip_rows: int = 0  # Lines of title above the header
skip_footer: int = None  # Rows of totals or notes at the end
units_row: bool = False  # Whether a row of units follows the header
header: bool = None  # True or False settles whether a first row of numbers holds names
na_values: str = ""  # Further texts that mark a gap, separated by commas
text_columns: str = ""  # Columns of categories that look like numbers, separated by commas

# %% tags=["hide-cell"]
from vduq.notebook import check_parameters, record, record_figures, rules

check_parameters(
    globals(),
    **dict.fromkeys(["path", "target", "split_by", "predict_path", "output_dir"], rules.text),
    **rules.table,
    task=rules.one_of("auto", "regression", "classification"),
    test_fraction=rules.fraction,
    seed=rules.seed,
    device=rules.device,
)

# %% [markdown]
# ## The table
#
# Gaps, text, categories and dates need no preparation. If a file is ambiguous, the run stops and names the parameter
# that settles it. Rows without a target are left out of training, and predicted with the rest.

# %% tags=["hide-input"]
import pandas as pd
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer

import vduq
from vduq import datasets, files, plots
from vduq.datasets.tables import require_columns
from vduq.estimators import report
from vduq.notebook import listed, output_path, table_options

plots.use_style()
pd.set_option("display.html.use_mathjax", False)  # A $ in a name is not mathematics.
ignored, reading = listed(ignore), table_options(globals())

if path:
    table = datasets.read_table(path, **reading)
else:
    cancer = load_breast_cancer(as_frame=True)
    table, target = cancer.data.assign(diagnosis=cancer.target_names[cancer.target]), target or "diagnosis"
require_columns(table, listed(text_columns), "text_columns")
require_columns(table, [split_by] if split_by else [], "split_by")

# A group's name cannot help with a group that was never seen. A date can.
by_group = split_by and not pd.api.types.is_datetime64_any_dtype(table[split_by])
labelled = table.dropna(subset=[target]) if target in table else table
X, y = datasets.split_target(labelled, target, [*ignored, split_by] if by_group else ignored)
task = report.infer_task(y) if task == "auto" else task
test = report.hold_out(len(X), test_fraction, seed, labelled[split_by] if split_by else None)

new_rows = table
if predict_path:
    # Columns that were words in training stay words, whatever these rows happen to hold.
    words = list(X.select_dtypes(exclude=["number", "datetime", "datetimetz", "bool"]))
    new_rows = datasets.read_table(predict_path, **reading | {"text_columns": [*words, *ignored]})
    require_columns(new_rows, X.columns, "the training table")

print(f"Task: {task} of {target!r} from {X.shape[1]} columns.")
print(f"Rows: {(~test).sum()} to train on, {test.sum()} held out, {len(table) - len(X)} without a target.")

# %% [markdown]
# ## Held-out error
#
# The model stands beside a linear model on the same columns, and beside a constant. If it does not beat the constant,
# the columns say little about the target. If it does not beat the linear model, use that. NLL, the negative
# log-likelihood, scores the prediction and its uncertainty together; lower is better.

# %%
kind = vduq.VDUQRegressor if task == "regression" else vduq.VDUQClassifier
estimator = kind(device=device, random_state=seed).fit(X[~test], y[~test])

scored = test.copy()
if task == "classification":
    scored &= report.class_indices(estimator, y) >= 0
    if (test & ~scored).any():
        print(f"{(test & ~scored).sum()} held-out rows have a class that training never saw, and are not scored.")
scores = report.compare(estimator, (X[~test], y[~test]), (X[scored], y[scored]))
scores.round(3)

# %% [markdown]
# ## Calibration
#
# On the right, a calibrated model follows the diagonal. Points below it mean overconfidence. With few held-out rows,
# expect scatter. For a guarantee, call `calibrate` on rows that the model has not seen.

# %% mystnb={"figure": {"caption": "The held-out rows' uncertainty (left), and whether the model keeps its promises on them (right).", "name": "your-data-calibration"}, "image": {"alt": "Left, the uncertainty of held-out predictions. Right, observed against promised frequency, with the diagonal."}} tags=["hide-input"]
prediction = estimator.predict_distribution(X[scored])
calibration, (left, right) = plots.panels(2, width_ratios=[3, 2])
if task == "regression":
    plots.error_bars(left, y[scored], prediction.mean, *estimator.predict_interval(X[scored]), name=target)
    plots.calibration_curve(right, prediction, y[scored])
else:
    entropy, correct = prediction.entropy.cpu().numpy(), (estimator.predict(X[scored]) == y[scored]).to_numpy()
    groups = {f"right ({correct.sum()})": entropy[correct], f"wrong ({(~correct).sum()})": entropy[~correct]}
    plots.score_histograms(
        left, {name: rows for name, rows in groups.items() if len(rows)}, name="entropy (nats)", bins=12
    )
    plots.reliability_diagram(right, prediction, report.class_indices(estimator, y[scored]))

# %% [markdown]
# ## Where it is least sure
#
# These held-out rows are the ones about which the model itself knows least, as opposed to those that are merely noisy.
# Look at them for errors in the data, and for kinds of case of which you need more. Rows are numbered from 1.

# %%
held_out = report.prediction_table(estimator, X[test])
least_sure = held_out.nlargest(8, held_out.columns[-1])
least_sure.insert(0, "actual", y)
least_sure.set_axis(table.index.get_indexer(least_sure.index) + 1).round(3)

# %% [markdown]
# ## Predictions and the saved model
#
# The final model is refitted on every labelled row. The predictions are for the rows of `predict_path`; without one
# they are for your own table, most of which the model has then seen. A rerun replaces both files.

# %%
table_file = output_path(output_dir, "predictions.csv", path, predict_path)
folder = table_file.parent

final = clone(estimator).fit(X, y)
predictions = new_rows.join(report.prediction_table(final, new_rows[X.columns]), rsuffix=" (vduq)")
files.write_text(table_file, predictions.to_csv(index=False, lineterminator="\n"))
vduq.save(final, folder / "model.vduq")

reloaded = vduq.load(folder / "model.vduq", device=device)
identical = (reloaded.predict(X) == final.predict(X)).all()
print(f"Wrote {len(predictions)} predictions and the model to {output_dir}. It reloads identically: {identical}.")

# %% [markdown]
# ## A failure: a split that flatters
#
# A random split assumes that future rows will resemble these. If several rows come from one patient, shop or day, the
# held-out rows have near twins in training, and every number above is too good. Set `split_by` to the column that
# names the group, or to a date, and see whether the scores survive. Also `ignore` any column that is only known after
# the target is: no uncertainty estimate can notice such a leak.

# %% tags=["remove-cell"]
record(
    nll=scores["NLL"].to_dict(),
    headline=scores.iloc[0, 0],
    test_rows=int(test.sum()),
    predictions=len(predictions),
    identical=int(identical),
)
record_figures(calibration=calibration)

# %% [markdown]
# ## Take it away
#
# A data frame with text and gaps needs no preparation.

# %% tags=["take-away"]
import pandas as pd

import vduq

homes = pd.DataFrame({"area": [50, 70, None, 90, 120, 60], "town": ["a", "b", "a", None, "b", "a"]})
regressor = vduq.VDUQRegressor(random_state=0).fit(homes, [100, 190, 150, 210, 300, 120])
mean, std = regressor.predict(pd.DataFrame({"area": [80], "town": ["b"]}), return_std=True)
print(f"{mean[0]:.0f} ± {std[0]:.0f}")
