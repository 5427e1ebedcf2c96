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
# # Treat, do not treat, or ask an expert
#
# A doctor has the records of past patients: who they were, whether they were treated,
# and how they fared. A new patient arrives. If many people like her were seen both with
# and without the treatment, the records can say whether it helps. If they were not, the
# honest advice is to ask someone.
#
# In this chapter you will learn:
#
# - how to estimate each person's treatment effect, with an interval;
# - how to give advice that a placebo cannot fool;
# - how to report an average effect that a referee would accept;
# - how the method fares on a real study, and on the paper's Table 2 {cite:p}`vduq`.
#
# To [rerun it](../book/rerunning.md) with other parameters:
#
# ```bash
# vduq data ihdp
# papermill causal.ipynb out.ipynb -p replication 9
# ```
#
# To analyse your own study, give its file and columns. The second command needs no
# notebook, and writes one HTML page on balance, overlap, the average effect and who
# benefits.
#
# ```bash
# papermill causal.ipynb out.ipynb -p path trial.csv \
#     -p treatment arm -p control placebo -p outcome score
# vduq report trial.csv --treatment arm --control placebo --target score
# ```

# %% tags=["parameters"]
path: str = ""  # Your table or workbook; without one, the study is IHDP
treatment: str = "treatment"  # The column that holds each row's arm
outcome: str = "outcome"  # The column that holds the result, a number or 0 and 1
control: str = ""  # The label of the untreated arm, unless the arms are 0 and 1
ignore: str = ""  # Columns to leave out, such as those measured after treatment
higher_is_better: bool = True  # Whether a larger outcome is the better one
confidence: float = 0.9  # How sure the model must be to give advice
defer_rate: float = 0.1  # The share that the paper's own rule defers
output_dir: str = "vduq_report"  # Receives the advice and the model, for your file
replication: int = 1  # Which of IHDP's simulated outcomes to use, from 1 to 1000
seed: int = 0  # Fixes the fits
device: str = "cpu"  # Where to train, such as cpu or cuda
scale: str = "book"  # The scale of the stored study to show, book or paper
results_dir: str = ""  # A folder of your own records, in place of the stored ones
recompute: bool = False  # Do the runs of the study that results_dir lacks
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
import textwrap
import warnings

from vduq.notebook import check_parameters, record, record_figures, rules

check_parameters(
    globals(),
    **dict.fromkeys(
        ["path", "treatment", "outcome", "output_dir", "results_dir"], rules.text
    ),
    **rules.table,
    control=rules.label,
    higher_is_better=rules.flag,
    confidence=rules.fraction,
    defer_rate=rules.fraction,
    sheet=rules.text,
    replication=rules.at_least(1, 1000),
    seed=rules.seed,
    device=rules.device,
    scale=rules.scale,
    recompute=rules.flag,
)
# Warnings are part of the answer here, so they are printed with it.
warnings.showwarning = lambda text, *_: print(textwrap.fill(f"Warning: {text}", 88))

# %% [markdown]
# ## What lack of overlap does
#
# A study has two *arms*: the treated and the controls. What is known of a person
# beforehand is their *covariates* $x$. Their *effect* is
# $\tau(x) = \mu_1(x) - \mu_0(x)$, the expected outcome with treatment less that
# without. A Gaussian process over $(x, t)$ gives both arms jointly, so
#
# $$\operatorname{var} \tau = \operatorname{var} \mu_0 + \operatorname{var} \mu_1 - 2 \operatorname{cov}(\mu_0, \mu_1).$$
#
# In the simulation below, nobody with $x$ above 1 was treated. There are plenty of data
# there, but they come from one arm only. That is called a lack of *overlap*.

# %%
import numpy as np
import pandas as pd
import seaborn as sns

import vduq
from vduq import datasets, experiments, plots
from vduq.causal import VDUQEffects, metrics
from vduq.experiments.scorecard.claim import interval
from vduq.experiments.studies import causal, decisions, placebos
from vduq.notebook import listed, output_path, table_options
from vduq.tables.files import read_both, require_columns

plots.use_style()
generator = np.random.default_rng(seed)
x = generator.uniform(-3, 3, 300)
t = (generator.random(300) < 0.5) & (x < 1)
y = np.cos(x) + t * np.sin(1.5 * x) + 0.2 * generator.standard_normal(300)

# %% [markdown]
# `decide` says "treat" or "do not treat" only if three things hold. The model must be
# `confidence` sure of the effect's sign. A [plain test](#placebo-check) that does not
# use the model must agree. And both arms must have people like this one, which it judges
# from the *propensity*, a person's chance of being treated. Otherwise it defers.

# %%
fitting = {"device": device, "random_state": seed}
toy = vduq.TreatmentEffectEstimator(**fitting).fit(y, t, X=x[:, None])

line = np.linspace(-3, 3, 200)
lower, upper = toy.effect_interval(line[:, None])
advice = toy.decide(line[:, None], confidence)

# %% mystnb={"figure": {"caption": "The data of both arms (left), and the estimated effect with its 90% interval (right). The strip below gives the advice.", "name": "causal-overlap"}, "image": {"alt": "Left, treated points stop at x equal to 1 while controls continue. Right, the interval of the effect is narrow where both arms have data, and widens beyond, where the advice is to defer."}} tags=["hide-input"]
overlap, (left, right) = plots.panels(2, height=3.6)
left.scatter(x[~t], y[~t], s=8, color=plots.GREY, label="control")
left.scatter(x[t], y[t], s=12, marker="^", color=plots.ORANGE, label="treated")
left.set(xlabel="x", ylabel="outcome")
right.fill_between(line, lower, upper, alpha=0.2, linewidth=0)
right.plot(line, toy.effect(line[:, None]), label="estimate")
right.plot(line, np.sin(1.5 * line), ":", color="black", label="truth")
for height, (word, colour) in enumerate(
    {"defer": plots.RED, "do not treat": plots.GREY, "treat": plots.GREEN}.items()
):
    level = lower.min() - 0.2 - 0.2 * height
    right.scatter(
        line[advice == word],
        np.full((advice == word).sum(), level),
        s=8,
        marker="s",
        color=colour,
        label=word,
    )
right.set(xlabel="x", ylabel="effect")
legend = overlap.legend(loc="outside lower center", ncols=7)

# %% [markdown]
# The interval is {glue:text}`width_overlap:.2f` wide where the arms overlap, and
# {glue:text}`width_beyond:.2f` wide beyond $x = 2$. Out there it need not hold the
# truth: a wide interval is a warning, and not a calibrated error bar. The advice is to
# defer there, and also where the effect is too near zero to tell its sign. Of the advice
# that is given, {glue:text}`advice_right:.0%` agrees with the true effect.
#
# ## One study, from table to decision
#
# IHDP {cite:p}`hill` describes 747 children from a real trial of home visits, with some
# treated children removed so that the arms differ. **Its outcomes are simulated**,
# which is the only reason why the true effects are known. With `path` set, this section
# reads your table instead: every column but the treatment, the outcome and `ignore` is
# a covariate, and gaps and text need no preparation.

# %% tags=["hide-input"]
if path:
    table, cells, _ = read_both(path, **table_options(globals()))
    cases = table
    require_columns(table, [treatment], "treatment")
    require_columns(table, [outcome], "outcome")
    require_columns(table, listed(text_columns), "text_columns")
else:
    train, test = datasets.ihdp(replication)
    table, cases = (
        pd.DataFrame(rows.x)
        .add_prefix("x")
        .assign(**{treatment: rows.t, outcome: rows.y})
        for rows in (train, test)
    )
complete = table.dropna(subset=[treatment, outcome])
print(
    f"{len(complete)} rows; {len(table) - len(complete)} more lack an arm or outcome."
)

# %% [markdown]
# The arguments follow EconML's order: outcome, treatment, covariates.

# %%
X, Y = datasets.split_target(complete, outcome, [treatment, *listed(ignore)])
untreated = None if control == "" else control
estimator = vduq.TreatmentEffectEstimator(control=untreated, **fitting)
estimator = estimator.fit(Y, complete[treatment], X=X)

# %% [markdown]
# Each case gets an effect, an interval and a decision. If rows share a school or a
# patient, also pass `groups` to `fit`, or `--split-by` on the command line.

# %%
new, better = cases[X.columns], {"higher_is_better": higher_is_better}
report = pd.DataFrame({"effect": estimator.effect(new)}, index=new.index)
report["lower"], report["upper"] = estimator.effect_interval(new)
report["decision"] = estimator.decide(new, confidence, **better)
print(f"Placebo check: p = {estimator.placebo_p_value():.3f}")
report.decision.value_counts().to_frame("cases")

# %% mystnb={"figure": {"caption": "Each case's effect and its 90% interval, in order of the estimate.", "name": "causal-effects"}, "image": {"alt": "Intervals of individual effects in rising order. Some are marked as deferred, and crosses mark the true effects."}} tags=["hide-input"]
ordered = (
    report.reset_index(drop=True).sort_values("effect").iloc[:: 1 + len(report) // 300]
)
effects, panel = plots.panels()
for deferred, colour, label, dashes in (
    (False, plots.BLUE, "advised", "-"),
    (True, plots.RED, "deferred", ":"),
):
    rows = np.flatnonzero((ordered.decision == "defer") == deferred)
    panel.vlines(
        rows,
        ordered.lower.iloc[rows],
        ordered.upper.iloc[rows],
        color=colour,
        linestyle=dashes,
        label=label,
    )
if not path:
    panel.scatter(
        range(len(ordered)),
        test.effect[ordered.index],
        s=12,
        marker="x",
        color="black",
        label="truth",
    )
panel.set(xlabel="case", ylabel=plots.plain(f"effect on {outcome}"))
legend = panel.legend(loc="lower right")

# %% [markdown]
# For your own table, the next cell writes the advice and the model. For IHDP
# it scores them on the 75 test children, beside a short run of the paper's own recipe:
# one residual network with the treatment as an input, and a Gaussian process on top.
# **√PEHE** is the root mean squared error of the effects.

# %% tags=["hide-input"]
live = {}
if path:
    table_file = output_path(output_dir, "recommendations.csv", path)
    written = cells.join(report, rsuffix=" (vduq)")
    datasets.write_table(written, table_file)
    vduq.save(estimator, table_file.parent / "effects.vduq")
    print(f"Wrote {len(written)} rows of advice and the model to {output_dir}.")
    print(
        "Average effect {:.3g}, 90% interval {:.3g} to {:.3g}.".format(
            estimator.ate(new), *estimator.ate_interval(new)
        )
    )
else:
    recipe = VDUQEffects(epochs=150, seed=seed, device=device).fit(
        train.y, train.t, X=train.x
    )
    for name, model, seen, unseen in (
        ("estimator", estimator, X, new),
        ("vduq", recipe, train.x, test.x),
    ):
        estimate, std = model.effect_and_std(unseen)
        kept = metrics.keep_certain(std, defer_rate, model.effect_std(seen))
        live[name] = {
            "√PEHE": metrics.root_pehe(estimate, test.effect),
            "deferred": 1 - kept.mean(),
            "after deferring": metrics.root_pehe(estimate[kept], test.effect[kept])
            if kept.any()
            else np.nan,
            "90% coverage": metrics.interval_coverage(estimate, std, test.effect),
        }
pd.DataFrame(live).T.rename(causal.NAMES).round(2) if live else None

# %% [markdown]
# The estimator is not the paper's model. It gives each column a learned scale and a
# monotone warp, lets the two arms mix two Gaussian processes {cite:p}`alaa`, and keeps
# residual blocks only if validation rows ask for them. On IHDP they were kept in
# {glue:text}`study_blocks_kept:.0%` of the replications, so there it is a sparse
# Gaussian process.
#
# ## A real study: job training
#
# The National Supported Work programme gave some men job training, at random, and
# recorded their later earnings {cite:p}`lalonde,dehejia`. `summary` gives the average
# effect, for everyone and for the treated. It is *doubly robust*
# {cite:p}`doubly_robust`: it corrects the outcome model by its errors, weighted by the
# propensity, and is right if either model is.

# %%
trial = datasets.job_training()
men = trial.drop(columns=["treat", "re78"])
jobs = vduq.TreatmentEffectEstimator(**fitting).fit(trial.re78, trial.treat, X=men)
summary = jobs.summary()
summary.round()

# %% [markdown]
# In a randomised trial the raw difference between the arms is a fair answer, and the
# estimate agrees with it: training raised earnings by about
# {glue:text}`trial_estimate:,.0f` dollars.
#
# Now for the hard version. Replace the trial's controls by 16,000 men from a general
# survey, most of whom are far better off. A stored study fits that, beside EconML's
# doubly robust learner.

# %% tags=["hide-input"]
# results_dir and recompute are for Table 2's study, below.
stored = experiments.load_records("decisions")
print(experiments.provenance(stored))
real = experiments.to_frame(stored).groupby(["problem", "method"]).mean()
rows = {
    "Trial, everyone": ("trial", "estimator", "everyone"),
    "Trial, everyone, by EconML": ("trial", "econml", "everyone"),
    "Survey, the treated": ("survey", "estimator", "treated"),
    "Survey, everyone": ("survey", "estimator", "everyone"),
    "Survey, everyone, by EconML": ("survey", "econml", "everyone"),
}
formats = {"estimate": "{:,.0f}", "lower": "{:,.0f}", "upper": "{:,.0f}"}
formats |= {"raw_difference": "{:,.0f}", "poor_overlap": "{:.0%}"}
averages = {
    label: {
        name.replace("_", " "): style.format(
            real.loc[(problem, method), f"{people}_{name}"]
        )
        for name, style in formats.items()
    }
    for label, (problem, method, people) in rows.items()
}
pd.DataFrame(averages).T.replace(["nan", "nan%"], "")

# %% [markdown]
# With the survey's controls, the raw difference is {glue:text}`study_survey_raw:,.0f`
# dollars, which has the wrong sign. For the treated men, the 90% interval runs from
# {glue:text}`study_survey_lower:,.0f` to {glue:text}`study_survey_upper:,.0f`, and
# holds the trial's answer. The average for *everyone* cannot be known, since most of
# the survey's men resemble no one who was trained. `summary` warns of that, and
# `decide` defers {glue:text}`study_survey_deferred:.0%` of those who lie outside the
# treated men's range.
#
# In simulated studies with confounding, the summary's 90% intervals hold the true
# average a little less often than they should. Each share below is uncertain by about
# three points.

# %% tags=["hide-input"]
held = real.loc[list(decisions.SIMULATIONS), ["everyone_coverage", "treated_coverage"]]
held = held.droplevel("method").rename(decisions.SIMULATIONS)
held.set_axis(["everyone", "the treated"], axis=1).rename_axis("100 studies each")

# %% [markdown]
# (placebo-check)=
# ## The placebo check
#
# A flexible model can find effects in pure noise, and be sure of them. So advice also
# needs evidence that does not depend on the model. Ridge regression and a forest predict
# each outcome *without being told who was treated*. If the treatment does nothing, their
# errors cannot be related to it. The test looks for such a relation among everyone, and
# within the halves and thirds of each column. It then draws the treatment again at
# random, a thousand times, to see how strong the best of so many looks is by chance. A
# person is advised only if some group of theirs passes. A like test says whether effects
# vary at all, and without that evidence the estimates are drawn towards one value. If they
# do vary, left-out rows weigh the Gaussian process against a plainer rival, a step or a
# slope along one column. The intervals span whatever the three disagree on.
#
# The stored study gives real tables a coin toss as their treatment. They have 60 to
# 5,000 rows, and skewed, binary, rare or almost noiseless outcomes. It also plants known
# effects in up to 400 rows: about half the outcome's standard deviation, or a whole one
# for the third of people whose two columns are high. The unseen tables
# played no part in choosing the rule.

# %% tags=["hide-input"]
tosses = experiments.load_records("placebos")
print(experiments.provenance(tosses))
rates = placebos.summary(tosses)
headings = {"anyone": "advise anyone", "advised": "people advised"}
headings |= {"wrongly": "advice that is wrong", "coverage": "90% coverage"}
shown = rates[[*headings]].map("{:.1%}".format).rename(columns=headings)
shown.insert(0, "studies", rates.studies)
shown.rename(placebos.EFFECTS).rename_axis([None, None])

# %% [markdown]
# On the unseen tables, {glue:text}`study_placebo_anyone:.0%` of placebo studies advise
# anyone at all, where a confidence of 0.9 allows a tenth. With a planted effect,
# {glue:text}`study_planted_advised:.0%` of people are advised. Where everyone gains or
# loses, at most {glue:text}`study_planted_wrongly:.1%` of that advice is wrong. On IHDP,
# {glue:text}`study_clear_benefit:.0%` of those with a clear benefit are told to take
# the treatment. The trial of job training shows a gain on average, and little sign that it
# varies, so {glue:text}`study_trial_advised:.0%` of its men are advised.
#
# **People whom the treatment leaves alone can get their neighbours' advice.** Where it
# helps only if two columns are high, {glue:text}`study_pair_wrongly:.0%` of the advice
# counts as wrong, as any advice to someone with no effect does. If treatment has a cost,
# state it as `min_effect`.
#
# The 90% intervals hold {glue:text}`study_planted_coverage:.0%` of the planted effects,
# but only {glue:text}`study_pair_coverage:.0%` where two columns set them. Under a placebo
# they are cautious, and hold {glue:text}`study_placebo_coverage:.0%`: a small study cannot
# rule out that effects vary.
#
# A small group that is harmed may go unnoticed, and then gets the majority's advice. The
# test is exact only where the treatment was drawn at random. In the confounded
# simulations without any effect, {glue:text}`study_confounded_anyone:.0%` of studies
# advise someone.
#
# (causal-table-2)=
# ## Table 2
#
# The protocol and most baselines are those of {cite:t}`jesson`. BART is a sum of trees,
# DKLITE a deep kernel, and the methods whose names start with B are networks under
# dropout. IHDP defers 10% of cases. *IHDP Cov.* trains only on children of married
# mothers, hides that column, and defers 50%. *CEMNIST* has digits for patients, and
# defers 50%. Each pair of columns gives the √PEHE of the cases that remain, when they
# are deferred at random and by uncertainty.
#
# The stored `book` scale is smaller than the published 1,000 replications and 20
# trials. On IHDP the networks train as the protocol says. On CEMNIST they get six
# epochs, where it allows hundreds, and BART keeps fewer draws throughout. Values are
# the mean ± standard error over the replications that all methods share. The last three
# rows of the IHDP tables are not in the paper.
#
# The baselines depart from their released code in these ways:
#
# - The networks start from torch's default weights, and their biases have no penalty.
#   All but BCEVAE and DKLITE floor their standard deviations at 0.001.
# - On images, the convolutions have no padding, and each is followed by a dropout of 0.1
#   on single values. The source drops whole channels after the first. BCEVAE's decoder
#   is dense and not convolutional.
# - DKLITE stops when its loss stops falling. The source stops when the loss's changes
#   become steady.
# - BART is stochtree's, with its default priors. The source calls R's dbarts.

# %% tags=["hide-input"]
get_records = experiments.run_study if recompute else experiments.load_records
records = get_records("causal", scale, results_dir=results_dir)
print(experiments.provenance(records))
frame = experiments.to_frame(records)
counts = frame.groupby(["problem", "method"]).size().groupby("problem").min()
shared = [
    each for each in records if each.seed <= counts[each.configuration["problem"]]
]
runs = (
    experiments.to_frame(shared).set_index(["problem", "method", "seed"]).sort_index()
)


def table_2(problem):
    headings = {
        "pehe_random": "√PEHE, deferred at random",
        "pehe_uncertainty": "√PEHE, by uncertainty",
    }
    found = experiments.summarise(shared, headings, spread="sem", digits=2).loc[problem]
    errors = runs.loc[problem].pehe_uncertainty.unstack(0)
    excess = errors.sub(errors.vduq, axis=0).drop(columns="vduq")
    found["median"] = errors.median().round(2)
    found["less vDUQ's"] = excess.mean().map("{:+.2f}".format) + excess.sem().map(
        " ± {:.2f}".format
    )
    found["deferred"] = (
        runs.loc[problem].deferred.groupby("method").mean().map("{:.0%}".format)
    )
    found["runs scored"] = errors.count()
    found["published: random, uncertainty"] = pd.Series(
        {
            method: "{:.2f}, {:.2f}".format(*pair)
            for method, pair in causal.PUBLISHED[problem].items()
        }
    )
    return (
        found.fillna("")
        .rename(causal.NAMES)
        .rename_axis(f"{causal.PROBLEM_NAMES[problem]}, {counts[problem]} runs")
    )


table_2("ihdp")

# %% tags=["hide-input"]
table_2("ihdp_cov")

# %% tags=["hide-input"]
table_2("cemnist")

# %% [markdown]
# A few replications have huge effects and dominate every mean, so the tables add the
# median of the uncertainty column, and its paired difference from vDUQ's. The threshold
# comes from the training rows, so the share that is really deferred can differ from the
# nominal one. A method that defers more has an easier task, and the exact GPs defer far
# more. A run that defers every case has no error to report, and is left out of the
# uncertainty column; *runs scored* counts the rest.
#
# At the `book` scale, the runs say four things.
#
# - **On IHDP vDUQ leads the paper's methods, on average.** After deferring, its error
#   is {glue:text}`study_ihdp_vduq:.2f`, and BTARNet's
#   {glue:text}`study_ihdp_tarnet:.2f`. It does not win every replication. IHDP's
#   random column lies above the published one for most methods: replications 9 and 28
#   each have a test child whose effect is beyond any in training.
# - **On IHDP Cov., BCFR-MMD is within noise of it.** Those two alone go on to
#   {glue:text}`study_duel_runs` replications. vDUQ wins {glue:text}`study_duel_won:.0%`
#   of them, but a few large differences leave [its mean
#   lead](#claim-on-ihdp-cov-vduq-improves-on-the-best-other-method) just short of a
#   verdict.
# - **A table this small does not need a deep network.** Our estimator reaches
#   {glue:text}`study_ihdp_estimator:.2f`, and {glue:text}`study_ihdp_cov_estimator:.2f`
#   under the shift, where vDUQ has {glue:text}`study_ihdp_cov_vduq:.2f`.
# - **On CEMNIST vDUQ is not ahead**, with {glue:text}`study_cemnist_vduq:.2f` against
#   BTARNet's {glue:text}`study_cemnist_tarnet:.2f`. Three short trials cannot rank the
#   networks, and BCEVAE is plainly under-trained.

# %% mystnb={"figure": {"caption": "Left and middle: the error that remains as the least certain test cases are deferred, as a mean over replications. Right: the share of each CEMNIST digit that is deferred.", "name": "causal-curves"}, "image": {"alt": "Falling deferral curves for five methods on IHDP and IHDP Cov., and bars of the deferred share of each digit for vDUQ and BTARNet."}} tags=["hide-input"]
curves, axes = plots.panels(3, height=3.6)
for panel, problem in zip(axes, ("ihdp", "ihdp_cov"), strict=False):
    for method in ("vduq", "tarnet", "estimator", "bart", "exact_gps"):
        errors = experiments.stacked(shared, "pehe_curve", problem, method).mean(
            0, keepdims=True
        )
        plots.over_seeds(panel, causal.CURVE_RATES, errors, causal.NAMES[method])
    panel.set(
        xlabel="share deferred",
        ylabel="√PEHE",
        title=causal.PROBLEM_NAMES[problem],
        ylim=(0, None),
    )
by_digit = {
    method: experiments.stacked(shared, "deferred_by_group", "cemnist", method).mean(0)
    for method in ("vduq", "tarnet")
}
shares = pd.DataFrame(by_digit).melt(ignore_index=False).reset_index()
style = {"errorbar": None, "saturation": 1, "legend": False}
sns.barplot(shares, x="index", y="value", hue="variable", ax=axes[2], **style)
axes[2].set(xlabel="digit", ylabel="share deferred", title="CEMNIST")
legend = curves.legend(
    *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5
)

# %% [markdown]
# In CEMNIST, every 2 is treated, so the 2s lack overlap. vDUQ defers
# {glue:text}`study_twos_vduq:.0%` of them, and BTARNet
# {glue:text}`study_twos_tarnet:.0%`. That is less of a feat than it sounds, for vDUQ
# also defers {glue:text}`study_other_evens:.0%` of the other even digits, which do have
# overlap. Half of all cases are 9s, and it is surest of the digits that respond as the
# 9s do.
#
# ## Are the intervals honest, and is this special to IHDP?
#
# The next table has every stored run on IHDP, with no deferral unless it says so. It
# also has two simulated studies of 5,000 rows and 60 mostly irrelevant columns, one
# with a smooth effect and one with steps. Settings were tuned on other replications and
# draws. The smooth study is not a wholly fresh test, though: it shaped the rule that
# keeps a column which changes only the effect.

# %% tags=["hide-input"]
chosen = [
    each
    for each in records
    if each.configuration["problem"] in ("ihdp", *causal.SIMULATED)
]
headings = {
    "pehe_all": "√PEHE",
    "pehe_uncertainty": "after deferring 10%",
    "coverage": "90% coverage",
    "wrong_all": "wrong advice",
}
overall = experiments.summarise(chosen, headings, spread="sem", digits=2)
groups = frame.groupby(["problem", "method"])
overall["CPU s"], overall["runs"] = (
    groups.fit_seconds.mean().round(0).astype(int),
    groups.size(),
)
overall.rename(causal.NAMES, level="method").rename(
    causal.PROBLEM_NAMES, level="problem"
)

# %% [markdown]
# On IHDP the paper's recipe has an error of
# {glue:text}`study_all_ihdp_vduq_pehe_all:.2f` with nothing deferred, and
# {glue:text}`study_all_ihdp_vduq_pehe_uncertainty:.2f` after deferring; the published
# figures are 0.90, deferring at random, and 0.53. With nothing deferred, the estimator has
# {glue:text}`study_all_ihdp_estimator_pehe_all:.2f`, where CausalPFN's published figure
# for 100 replications is 0.58 {cite:p}`causalpfn`. Its 90% intervals hold
# {glue:text}`study_all_ihdp_estimator_coverage:.0%` of the true effects, so they are a
# little cautious. So are the recipe's, at {glue:text}`study_all_ihdp_vduq_coverage:.0%`, and
# those of the trees are much too narrow.
#
# IHDP's outcomes are smooth, which suits a Gaussian process, and steps should suit
# trees. Yet on the steps the estimator's error is
# {glue:text}`study_all_step_estimator_pehe_all:.2f` against BART's
# {glue:text}`study_all_step_bart_pehe_all:.2f`. On the smooth study it is
# {glue:text}`study_all_smooth_estimator_pehe_all:.2f` against
# {glue:text}`study_all_smooth_bart_pehe_all:.2f`. On IHDP Cov. the intervals hold only
# {glue:text}`study_shifted_coverage:.0%` of the effects on average. In the
# replications where the hidden column matters, they miss nearly every child of an
# unmarried mother.
#
# ## A failure: hidden confounding
#
# Everything above assumes that the table holds every common cause of treatment and
# outcome. A cause that is missing is a *hidden confounder*. Suppose that doctors treat
# the frail, and frailty was never written down. Below, the treatment does nothing at
# all.

# %%
age, frailty = generator.standard_normal((2, 500))
treated = frailty + generator.standard_normal(500) > 0
health = -age - 2 * frailty + 0.5 * generator.standard_normal(500)
fooled = vduq.TreatmentEffectEstimator(depth=0, **fitting)
confounded = fooled.fit(health, treated, X=age[:, None]).ate_interval(age[:, None])
print("The true effect is 0. The 90% interval is {:.1f} to {:.1f}.".format(*confounded))

# %% [markdown]
# The estimator is sure that the treatment harms. The arms overlap perfectly in what was
# recorded, so nothing looks unfamiliar. **No uncertainty in this book protects against
# hidden confounding.** Only the design of the study can.
#
# ## Verdicts
#
# ```{evidence} causal
# ```
#
# ## Exercises
#
# **1. On paper.** For some person, each arm's expected outcome has a posterior variance
# of 1, and their covariance is 0.9. The estimated effect is 1. Does its 90% interval
# exclude zero? Would it, if you ignored the covariance?
#
# :::{admonition} Solution
# :class: dropdown
#
# The effect's variance is $1 + 1 - 1.8 = 0.2$, so the interval is $1 \pm
# 1.645\sqrt{0.2}$, or 0.26 to 1.74. Without the covariance the variance is 2, and the
# interval is −1.33 to 3.33. Doubt that both arms share cancels in their difference.
# :::
#
# **2. In code.** In the first simulation, what share of the line is deferred at a
# confidence of 0.6, 0.9 and 0.99? Count the part with overlap apart from the part
# beyond $x = 1.5$.

# %% mystnb={"code_prompt_show": "Show the solution's code", "code_prompt_hide": "Hide the solution's code"} tags=["hide-cell"]
deferred = {
    level: toy.decide(line[:, None], level) == "defer" for level in (0.6, 0.9, 0.99)
}
regions = {"overlap": line < 1, "beyond": line > 1.5}
by_region = pd.DataFrame(
    {name: pd.DataFrame(deferred)[where].mean() for name, where in regions.items()}
)
solution = {"lax": by_region.overlap[0.6], "strict": by_region.overlap[0.99]}
solution["beyond"] = by_region.beyond.min()
by_region.rename_axis("confidence").round(2)

# %% [markdown]
# :::{admonition} Solution
# :class: dropdown
#
# With overlap, the share rises from {glue:text}`solution_lax:.0%` to
# {glue:text}`solution_strict:.0%`, since both the model and the plain test must reach
# that confidence. Beyond the treated, it is {glue:text}`solution_beyond:.0%` at every
# level. Lack of overlap is a condition of its own, which no lower confidence can waive.
# :::

# %% tags=["remove-cell"]
means, whole = runs.groupby(["problem", "method"]).mean(), groups.mean()
width, survey = upper - lower, real.loc["survey", "estimator"]
planted = rates.loc["unseen"].drop("placebo")
duel = frame[frame.problem == "ihdp_cov"].set_index(["seed", "method"])
lead = duel.pehe_uncertainty.unstack().eval("cfr_mmd - vduq").dropna()
right_advice = np.where(np.sin(1.5 * line) > 0, "treat", "do not treat")
record(
    advice_right=(advice == right_advice).sum() / max(1, (advice != "defer").sum()),
    width={"overlap": width[line < 0.5].mean(), "beyond": width[line > 2].mean()},
    confounded_upper=confounded[1],
    cases=len(report),
    advised_without_overlap=(advice[line > 1.5] != "defer").mean(),
    trial_estimate=summary.estimate["treated"],
    study_trial={
        "raw": summary["raw difference"].iloc[0],
        "advised": real.advised["trial", "estimator"],
    },
    study_survey={
        "raw": survey.treated_raw_difference,
        "lower": survey.treated_lower,
        "upper": survey.treated_upper,
        "deferred": survey.without_counterpart_deferred,
    },
    study_placebo=rates.loc["unseen", "placebo"][["anyone", "coverage"]].to_dict(),
    study_planted={
        "advised": planted.advised.mean(),
        "wrongly": planted.wrongly.drop("pair").max(),
        "coverage": planted.coverage.mean(),
    },
    study_pair=planted.loc["pair", ["wrongly", "coverage"]].to_dict(),
    study_confounded_anyone=real.anyone_advised["simulated_placebo", "estimator"],
    study_held={"least": held.min(axis=None), "most": held.max(axis=None)},
    study_clear_benefit=whole.clear_benefit_treated["ihdp", "estimator"],
    study_blocks_kept=whole.blocks_kept["ihdp", "estimator"],
    error={name: found["√PEHE"] for name, found in live.items()},
    coverage={name: found["90% coverage"] for name, found in live.items()},
    study={
        f"{problem}_{method}": error
        for (problem, method), error in means.pehe_uncertainty.items()
        if method in ("vduq", "estimator", "tarnet", "bart", "exact_gps")
    },
    study_all={
        f"{problem}_{method}_{metric}": whole.loc[(problem, method), metric]
        for problem, method in [
            ("ihdp", "vduq"),
            ("ihdp", "estimator"),
            *(
                (each, name)
                for each in causal.SIMULATED
                for name in ("bart", "estimator")
            ),
        ]
        for metric in ("pehe_all", "pehe_uncertainty", "coverage")
    },
    study_duel={
        "runs": len(lead),
        "won": (lead > 0).mean(),
        "low": interval(lead)[0],
    },
    study_twos={method: shares[2] for method, shares in by_digit.items()},
    study_other_evens=by_digit["vduq"][[0, 4, 6, 8]].mean(),
    study_shifted_coverage=means.coverage["ihdp_cov", "estimator"],
    solution=solution,
)
record_figures(overlap=overlap, effects=effects, curves=curves)

# %% [markdown]
# ## Take it away
#
# Effects, intervals and advice from a data frame with named arms.

# %% tags=["take-away"]
import numpy as np
import pandas as pd

import vduq

generator = np.random.default_rng(0)
X = pd.DataFrame({"age": generator.uniform(20, 70, 200)})
X["site"] = generator.choice(["north", "south"], 200)
arm = generator.choice(["drug", "placebo"], 200)
score = (arm == "drug") * (45 - X.age) / 10 + generator.standard_normal(200)

estimator = vduq.TreatmentEffectEstimator(control="placebo", random_state=0)
estimator.fit(score, arm, X=X)
patients = pd.DataFrame({"age": [30, 60, 110], "site": "north"})
effect, advice = estimator.effect(patients).round(1), estimator.decide(patients)
print(patients.assign(effect=effect, advice=advice))
