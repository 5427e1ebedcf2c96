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
# # Vadam: a posterior from a small change to Adam
#
# vDUQ keeps one set of weights, and puts the uncertainty in the last layer. The other
# route is a *posterior* over the weights themselves: a distribution that says which are
# plausible, given the data. That is usually costly, but the talk by {cite:t}`vadam`
# shows that the Adam optimiser already computes most of what it needs.
#
# In this chapter you will learn:
#
# - how Vadam follows from Adam, in three changed lines;
# - how close it comes to an exact posterior;
# - why large batches make its variances wrong;
# - what the package's defaults change, so that it trains a network as Adam does;
# - how to use it in your own loop, in Lightning and in Hugging Face's `Trainer`.
#
# To [rerun it](../book/rerunning.md) with other parameters:
#
# ```bash
# papermill vadam_vs_adam.ipynb out.ipynb -p n_points 100
# ```

# %% tags=["parameters"]
seed: int = 0  # Fixes the data, the initial weights and the weight noise
device: str = "cpu"  # Where to train, such as cpu or cuda
n_points: int = 12  # Points in the scarce regression
steps: int = 2000  # Training steps; the slower problems take a few times as many
results_dir: str = ""  # A folder of your own records, in place of the stored ones

# %% tags=["hide-cell"]
from vduq.notebook import check_parameters, record, record_figures, rules

check_parameters(
    globals(),
    seed=rules.seed,
    device=rules.device,
    n_points=rules.at_least(2),
    steps=rules.at_least(100),
    results_dir=rules.text,
)

# %% [markdown]
# ## Which is the better fit?
#
# With few, noisy points, many curves fit. Adam returns one of them. Bayes' rule keeps
# them all: start from a *prior* over the weights $\theta$, and weigh each draw by how
# well it explains the data $\mathcal{D}$,
#
# $$ p(\theta \mid \mathcal{D}) = \frac{p(\mathcal{D} \mid \theta)\, p(\theta)}{\int p(\mathcal{D} \mid \theta)\, p(\theta)\, d\theta}. $$
#
# The integral is intractable. So take a Gaussian
# $q(\theta) = N(\mu, \operatorname{diag} \sigma^2)$, and maximise the same kind of
# bound as in the [background](background.ipynb) chapter:
#
# $$ \text{ELBO} = \sum_{i=1}^N \mathbb{E}_q \log p(y_i \mid x_i, \theta) - \mathrm{KL}\big(q \,\Vert\, N(0, I/\lambda)\big). $$
#
# Here $\lambda$ is the prior's *precision*, one over its variance. We fit a small
# network to a dozen points.

# %%
import copy

import pandas as pd
import torch
from torch import nn
from torch.nn import functional

import vduq
from vduq import baselines, datasets, experiments, plots
from vduq.experiments.studies import vadam_defaults
from vduq.optim import VOGN, VadaGrad, Vadam, WeightPosterior

plots.use_style()
torch.manual_seed(seed)
x = torch.linspace(-2, 2, n_points, device=device)[:, None]
y = x[:, 0].sin() + 0.3 * torch.randn(n_points).to(device)
line = torch.linspace(-4, 4, 200, device=device)[:, None]

# %% [markdown]
# In code, only the optimiser changes. `PlainNetwork` gives a module a `loss` and a
# `predict`. `published=True` selects the talk's algorithm, with $\lambda = 1$; the
# [package's defaults](#vadam-defaults) differ.

# %%
network = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1)).to(device)
point = baselines.PlainNetwork(network, 1, task="regression", noise_std=0.3)
mean = copy.deepcopy(point)

adam = torch.optim.Adam(point.parameters(), lr=0.02)
vadam = Vadam(mean.parameters(), num_data=n_points, lr=0.02, published=True)


# %% [markdown]
# Under `sample_weights`, the network holds a draw from Vadam's Gaussian. Before the
# first step, its variance is the prior's.


# %%
@torch.no_grad()
def draw_curve():
    with vadam.sample_weights():
        return mean(line)


prior_curves = [draw_curve() for _ in range(20)]
training = {"epochs": 3 * steps // n_points, "batch_size": 1, "progress": False}
for model, optimizer in ((point, adam), (mean, vadam)):
    vduq.fit(model, x, y, optimizer=optimizer, **training)

# %% mystnb={"figure": {"caption": "Networks drawn from the prior, Adam's single fit, and networks drawn from Vadam's posterior.", "name": "vadam-fits"}, "image": {"alt": "Three panels over a dozen points: wild curves, one curve through the points, and a bundle of curves around them."}} tags=["hide-input"]
fits, axes = plots.panels(3, height=2.9, sharey=True)
curves = {
    "Prior": prior_curves,
    "Adam": [point(line)],
    "Vadam": [draw_curve() for _ in range(20)],
}
for panel, (name, drawn) in zip(axes, curves.items(), strict=True):
    plots.samples(panel, line, drawn, data=(x, y), title=name)
    panel.set_ylim(-4, 4)
    panel.label_outer()

# %% [markdown]
# `WeightPosterior` averages many draws, and predicts as vDUQ does.

# %%
posterior = WeightPosterior(mean, vadam, passes=200)
posterior_std = posterior.predict([[0.0], [4.0]]).epistemic_variance.sqrt()

# %% [markdown]
# The posterior's standard deviation is {glue:text}`std_centre:.2f` in the middle of the
# data, and {glue:text}`std_edge:.2f` at the edge of the picture.
#
# ## From the natural gradient to Vadam
#
# Bayes by Backprop {cite:p}`bbb` follows the ELBO's gradient in $\mu$ and $\sigma$. But
# a gradient step measures change by Euclidean distance between parameters, and that is
# a poor measure for distributions.

# %% mystnb={"figure": {"caption": "In both panels the means are 10 apart and the variances equal, so the Euclidean distance between parameters is the same.", "name": "vadam-distance"}, "image": {"alt": "Two narrow Gaussians that do not overlap, and two wide ones that mostly do."}} tags=["hide-input"]
values = torch.linspace(-50, 60, 400)
distances, axes = plots.panels(2, height=2.2)
for panel, std in zip(axes, (1.5, 20.0), strict=True):
    first, second = (
        torch.distributions.Normal(0.0, std),
        torch.distributions.Normal(10.0, std),
    )
    panel.plot(
        values,
        first.log_prob(values).exp(),
        "-",
        values,
        second.log_prob(values).exp(),
        "--",
    )
    divergence = torch.distributions.kl_divergence(first, second)
    panel.set(
        xlabel=r"$\theta$", ylabel="density", title=f"KL divergence {divergence:.2f}"
    )


# %% [markdown]
# The *natural gradient* measures change by KL divergence instead. Locally that is the
# quadratic form of the Fisher matrix
# $F = \mathbb{E}_q[\nabla \log q\, \nabla \log q^\top]$, so the step is $F^{-1}$ times
# the gradient. For a Gaussian's mean, $F = 1/\sigma^2$: uncertain weights take larger
# steps. Write $1/\sigma^2 = Ns + \lambda$, and let $g$ and $h$ be the gradient and the
# Hessian's diagonal of the mean loss, at weights drawn from $q$. The natural-gradient
# step is then a Newton step:
#
# $$
# s \leftarrow \beta s + (1 - \beta)\, h, \qquad \mu \leftarrow \mu - \alpha\, \frac{g + \lambda\mu/N}{s + \lambda/N}.
# $$
#
# Three approximations turn it into Adam {cite:p}`vadam_paper`:
#
# 1. Replace $h$ by the batch's mean of squared per-example gradients. That is **VOGN**.
# 2. Replace that by the square of the batch's mean gradient, and divide by $\sqrt{s}$.
#    That is **Vprop**.
# 3. Add momentum and bias correction. That is **Vadam**.
#
# | | RMSprop | Vprop | Adam | Vadam |
# |---|---|---|---|---|
# | Gradient at | $\mu$ | $\mu + \sigma\epsilon$ | $\mu$ | $\mu + \sigma\epsilon$ |
# | Direction $d$ | $g$ | $g + \lambda\mu/N$ | average of $g$ | average of $g + \lambda\mu/N$ |
# | Scale $s$ | average of $g^2$ | average of $g^2$ | average of $g^2$ | average of $g^2$ |
# | Step | $d/(\sqrt{s} + 10^{-8})$ | $d/(\sqrt{s} + \lambda/N)$ | $\hat d/(\sqrt{\hat s} + 10^{-8})$ | $\hat d/(\sqrt{\hat s} + \lambda/N)$ |
#
# Here is all of Vadam. The three marked lines are where it differs from Adam.


# %%
def vadam_by_hand(gradient, mu, N, steps, lr=0.01, prior=1.0, beta1=0.9, beta2=0.999):
    m, s = torch.zeros_like(mu), torch.zeros_like(mu)
    for t in range(1, steps + 1):
        g = gradient(mu + torch.randn_like(mu) / (N * s + prior).sqrt())  # 1. Noise.
        m = beta1 * m + (1 - beta1) * (g + prior * mu / N)  # 2. The prior pulls.
        s = beta2 * s + (1 - beta2) * g**2
        m_hat, s_hat = m / (1 - beta1**t), s / (1 - beta2**t)
        mu = mu - lr * m_hat / (s_hat.sqrt() + prior / N)  # 3. It replaces epsilon.
    return mu


# %% [markdown]
# With the package, a step differs from Adam's by one `with` line. Given the same noise,
# it ends where the lines above do.


# %%
def take_step(optimizer, loss_of):
    optimizer.zero_grad()
    with optimizer.sample_weights():
        loss_of().backward()
    optimizer.step()


torch.manual_seed(seed)
by_hand = vadam_by_hand(lambda w: 2 * (w - 3), torch.zeros(4).double(), N=50, steps=100)
torch.manual_seed(seed)
weights = torch.zeros(4, dtype=torch.float64, requires_grad=True)
optimizer = Vadam([weights], num_data=50, lr=0.01, published=True)
for _ in range(100):
    take_step(optimizer, lambda: (weights - 3).square().sum())
difference = (weights - by_hand).abs().max().item()
print(f"Largest difference from the package after 100 steps: {difference:.0e}")

# %% [markdown]
# ## Against an exact posterior
#
# A logistic regression with two weights has a posterior that a grid can hold. These are
# the talk's settings: two Gaussian classes of 30 points, no bias, prior precision 0.01,
# batches of five and a learning rate of 0.01. Adam gets the prior as weight decay, so
# it heads for the posterior's highest point: its *mode*, or MAP estimate.

# %%
labels = (torch.arange(60, device=device) < 30).float()
noise = torch.randn(60, 2).to(device)
first, second = (
    noise + noise.new_tensor([1, 5]),
    2.2 * noise + noise.new_tensor([-5, 1]),
)
points = torch.where(labels[:, None] == 1, first, second)

grid = datasets.grid((-5, 30), (-5, 30), steps=351).to(device)
log_likelihood = functional.logsigmoid((2 * labels - 1) * (grid @ points.T)).sum(1)
mass = (log_likelihood - 0.01 * grid.square().sum(1) / 2).softmax(0)
exact_map, exact_mean = grid[mass.argmax()].cpu(), (mass @ grid).cpu()

# %% [markdown]
# Both optimisers see the same batches. We keep a few snapshots for the animation.

# %%
w_adam, w_vadam = (torch.ones(2, device=device, requires_grad=True) for _ in range(2))
adam = torch.optim.Adam([w_adam], lr=0.01, weight_decay=0.01 / 60)
vadam = Vadam([w_vadam], num_data=60, lr=0.01, prior_precision=0.01, published=True)
log_loss = functional.binary_cross_entropy_with_logits
shown_at = torch.linspace(1, (3 * steps) ** 0.5, 14).square().round().tolist()

frames = []
for step in range(1, 3 * steps + 1):
    batch = torch.randint(60, (5,))
    adam.zero_grad()
    log_loss(points[batch] @ w_adam, labels[batch]).backward()
    adam.step()
    take_step(vadam, lambda b=batch: log_loss(points[b] @ w_vadam, labels[b]))
    if step in shown_at:
        state = w_adam, w_vadam, vadam.posterior_std()[0]
        frames.append((step, *(each.detach().cpu().clone() for each in state)))

# %% mystnb={"figure": {"caption": "Adam and Vadam in training. Left: their decision boundaries, with draws from Vadam's posterior. Right: their weights, and two standard deviations of Vadam's, over the exact posterior.", "name": "vadam-animation"}, "image": {"alt": "An animation of decision boundaries between two classes, beside the weights moving over contours of the posterior."}} tags=["hide-input"]
fixed_noise, circle = torch.randn(15, 2), torch.linspace(0, 2 * torch.pi, 80)
height = (mass / mass.max()).view(351, 351).cpu()
reach = 2.2 * exact_mean.abs()


def draw_frame(axes, frame):
    (left, right), (step, point, centre, std) = axes, frame
    for number, w in enumerate(centre + std * fixed_noise):
        left.axline(
            (0, 0),
            (-w[1], w[0]),
            color=plots.SKY,
            linewidth=0.6,
            label=None if number else "Vadam, draws",
        )
    for w, name, colour, style in (
        (point, "Adam", plots.RED, "--"),
        (centre, "Vadam", plots.BLUE, "-"),
    ):
        left.axline((0, 0), (-w[1], w[0]), color=colour, linestyle=style, label=name)
        right.plot(*w, "o" if name == "Vadam" else "s", color=colour, label=name)
    for label, marker in ((0, "o"), (1, "^")):
        left.scatter(
            *points[labels == label].T.cpu(),
            marker=marker,
            s=14,
            color=plots.GREY,
            zorder=3,
        )
    left.set(
        xlim=(-11, 6),
        ylim=(-6, 9),
        xlabel="$x_1$",
        ylabel="$x_2$",
        title=f"Step {step:,}",
    )
    right.contour(
        *grid.T.view(2, 351, 351).cpu(),
        height,
        [0.03, 0.15, 0.4, 0.75],
        colors="darkgrey",
        linewidths=0.8,
    )
    right.plot(
        centre[0] + 2 * std[0] * circle.cos(),
        centre[1] + 2 * std[1] * circle.sin(),
        color=plots.BLUE,
    )
    right.plot(*exact_map, "k+", markersize=11, label="exact MAP")
    right.plot(*exact_mean, "kx", markersize=8, label="exact mean")
    right.set(xlim=(0, reach[0]), ylim=(0, reach[1]), xlabel="$w_1$", ylabel="$w_2$")
    left.legend(
        loc="lower left", ncols=3, columnspacing=0.8, frameon=True, framealpha=1
    )
    right.legend(loc="upper left")


plots.animation(draw_frame, frames, columns=2)

# %% [markdown]
# The posterior has a tail towards large weights, so its mean lies beyond its mode. Adam
# ends {glue:text}`adam_from_mean:.1f` from that mean, and Vadam
# {glue:text}`vadam_from_mean:.1f`. A Gaussian with independent weights cannot follow
# the posterior's tilt.
#
# ## A failure: the batch size sets the variance
#
# The second approximation is the harmful one. Near an optimum the rows' gradients
# cancel, so the square of their mean is smaller than the mean of their squares, by up
# to the batch size. Vadam then understates the curvature, and overstates the variance.
# Linear regression shows it, because its best $\sigma$ is known exactly.

# %%
inputs = torch.randn(512, 5).to(device)
targets = inputs.sum(1) + torch.randn(512).to(device)
best_std = (inputs.square().sum(0) + 1).rsqrt()
kinds = {"Vadam": (Vadam, {"betas": (0.9, 0.99)}), "VOGN": (VOGN, {"beta": 0.99})}
shared = {"num_data": 512, "lr": 0.02, "initial_precision": 100.0, "published": True}

ratios = {"Vadam": {}, "VOGN": {}}
for size in (1, 8, 32, 128):
    for name, (kind, rates) in kinds.items():
        layer = nn.Linear(5, 1, bias=False).to(device)
        model = baselines.PlainNetwork(layer, 1, task="regression")
        optimizer = kind(model.parameters(), **shared, **rates)
        training = {"epochs": max(1, steps * size // 1024), "batch_size": size}
        vduq.fit(
            model, inputs, targets, optimizer=optimizer, progress=False, **training
        )
        ratios[name][size] = (optimizer.posterior_std()[0] / best_std).mean().item()

# %% mystnb={"figure": {"caption": "Each optimiser's posterior standard deviation in a linear regression, over that of the best Gaussian with independent weights.", "name": "vadam-batch"}, "image": {"alt": "Vadam's ratio rises with the batch size, and VOGN's stays near one."}} tags=["hide-input"]
batches, panel = plots.panels(height=2.6)
for (name, ratio), style in zip(ratios.items(), ("o-", "s--"), strict=True):
    panel.semilogx(list(ratio), list(ratio.values()), style, label=name, base=2)
panel.axhline(1, color=plots.GREY, linestyle=":", label="exact")
panel.set_xticks(list(ratios["VOGN"]), list(ratios["VOGN"]))
panel.set(xlabel="batch size", ylabel="sd over the exact sd", ylim=(0, None))
legend = panel.legend()


# %% [markdown]
# Vadam's standard deviation is {glue:text}`ratio_vadam_1:.1f` times the exact one with
# batches of one row, and {glue:text}`ratio_vadam_128:.1f` times with 128. VOGN's is
# {glue:text}`ratio_vogn_128:.1f` times with 128. The talk's caveat holds: use small
# batches, or pay for VOGN's per-example gradients.
#
# (vadam-defaults)=
# ## Defaults that learn
#
# The published algorithm has a second trouble. A weight that the rows do not pin down
# keeps the prior's standard deviation of 1, and in a network with more weights than
# rows that noise drowns the signal. So without `published=True`, the variance is
#
# $$ \sigma^2 = \frac{T}{NBs + \lambda}, \qquad T = \min\Big(1, \frac{N}{50\,d}\Big), $$
#
# for $d$ weights and batches of $B$ rows. The factor $B$ undoes the bias above.
# `vduq.fit` supplies it; in a loop of your own, pass `batch_size`. $B$ also magnifies the
# first, large gradients, which a small model's $s$ therefore forgets. The *temperature*
# $T$ makes this a *tempered* posterior, proportional to
# $[p(\mathcal{D} \mid \theta)\, p(\theta)]^{1/T}$. Near a minimum, each weight's noise
# adds at most $T/2N$ to a row's loss, so all $d$ together add at most 0.01. A model
# with 50 rows for each weight is not tempered at all.
#
# The stored study gives each optimiser `num_data` and nothing else, and as many epochs
# as Adam. The defaults were chosen on validation rows of the first four networks; the
# other four had no part in that, except that the rule for forgetting the first gradients
# was chosen with all eight test results in view.

# %% tags=["hide-input"]
records = experiments.load_records("vadam_defaults", results_dir=results_dir)
print(experiments.provenance(records))
scores, nlls, _ = vadam_defaults.tables(records)
cells = scores.map("{:.1f}".format) + " / " + nlls.map("{:.2f}".format)
cells.where(scores.notna(), "").rename(columns=vadam_defaults.NAMES)

# %% [markdown]
# Each cell has the test accuracy in percent, or the percentage of variance explained
# for the two regressions, and then the NLL. Both are means over three seeds. VOGN cannot
# train batch normalisation.
#
# As published, Vadam learns none of these. With the defaults it is at most two points
# behind Adam in {glue:text}`study_close_vadam:.0f` of the
# {glue:text}`study_cases_vadam:.0f` cases, and its NLL is no worse in
# {glue:text}`study_nll_vadam:.0f`. Vprop and VOGN have no momentum, and fall behind with
# small batches on the transformer, as VOGN does on the wide network.
#
# Two cautions. Vadam's lead at large batches comes from its higher learning rate: at
# that rate Adam is {glue:text}`study_same_rate_lead:.1f` points ahead over all cases, and
# far ahead on the transformer, whose small gradients the prior's $\lambda/N$ damps. And
# tempering has a price: the weights account for only
# {glue:text}`study_least_share:.1%` to {glue:text}`study_largest_share:.0%` of the
# predictive uncertainty. Raise `temperature` for as long as the validation NLL allows.
#
# ## Noise finds flat minima
#
# Noise in the weights means that the optimiser feels a blurred loss, in which narrow
# pits vanish. The talk shows this on an example from {cite:t}`casella`, without giving
# the formula. We take that book's test function,
#
# $$
# \begin{aligned}
# h(x, y) = {} & (x \sin 20y + y \sin 20x)^2 \cosh(x \sin 10x) \\
# & + (x \cos 10y - y \sin 10x)^2 \cosh(y \cos 20y).
# \end{aligned}
# $$
#
# It is zero at many places, so the final value says little. What differs is *flatness*,
# measured here as the mean of $h$ under noise of standard deviation 0.05. VadaGrad is
# the same idea applied to AdaGrad, with no prior.


# %%
def surface(p):
    x, y = p.unbind(-1)
    a, b = x * (20 * y).sin() + y * (20 * x).sin(), x * (10 * x).sin()
    c, d = x * (10 * y).cos() - y * (10 * x).sin(), y * (20 * y).cos()
    return a.square() * b.cosh() + c.square() * d.cosh()


# %% [markdown]
# Every update acts on each coordinate alone, so one tensor can hold 100 independent
# runs.

# %%
starts = datasets.grid((-0.9, 0.9), (-0.9, 0.9), 10)
names = ("Descent", "VadaGrad", "Vadam")
ends = {name: starts.clone().requires_grad_() for name in names}
descent = torch.optim.SGD([ends["Descent"]], lr=1e-3)
shared = {"lr": 0.01, "initial_precision": 10.0}
noisy = {
    "VadaGrad": VadaGrad([ends["VadaGrad"]], beta=1e-3, **shared),
    "Vadam": Vadam([ends["Vadam"]], 1, prior_precision=0.01, published=True, **shared),
}
for _ in range(2 * steps):
    descent.zero_grad()
    surface(ends["Descent"]).sum().backward()
    descent.step()
    for name, optimizer in noisy.items():
        take_step(optimizer, lambda name=name: surface(ends[name]).sum())

# %% mystnb={"figure": {"caption": "Where each optimiser ends, from a grid of 100 starts. Darker is lower.", "name": "vadam-minima"}, "image": {"alt": "Three copies of a rippled surface, with the end points of gradient descent, VadaGrad and Vadam."}} tags=["hide-input"]
heights = surface(datasets.grid((-1, 1), (-1, 1), 200)).view(200, 200).sqrt()
minima, axes = plots.panels(3, height=3.1, sharey=True)
flatness = {}
for panel, (name, end) in zip(axes, ends.items(), strict=True):
    panel.imshow(heights, origin="lower", extent=(-1, 1, -1, 1), cmap="gray")
    panel.scatter(*end.detach().T, s=12, color=plots.ORANGE)
    panel.set(title=name, xlabel="x", ylabel="y", xlim=(-1, 1), ylim=(-1, 1))
    panel.label_outer()
    blurred = surface(end + 0.05 * torch.randn(500, 100, 2)).mean(0)
    flatness[name] = {
        "median value": surface(end).median().item(),
        "median under noise": blurred.median().item(),
    }

# %% tags=["hide-input"]
flatness = pd.DataFrame(flatness).T
flatness.round(4)

# %% [markdown]
# Under noise, the median end point of gradient descent rises to
# {glue:text}`flat_descent:.3f`, against {glue:text}`flat_vadagrad:.3f` for VadaGrad and
# {glue:text}`flat_vadam:.3f` for Vadam. The flattest region is around the origin, where
# Vadam's weak prior also pulls; VadaGrad gets there with no such help.
#
# ## In the trainers that you use
#
# In Lightning's or Hugging Face's `Trainer`, pass Vadam, Vprop or IVON as the
# optimiser, and add one callback. IVON {cite:p}`ivon` is Vadam's successor, whose
# variance does not depend on the batch size.
#
# ```text
# from vduq.optim.lightning import VariationalCallback
# trainer = lightning.Trainer(callbacks=[VariationalCallback()])
#
# from vduq.optim.huggingface import VariationalCallback
# trainer = transformers.Trainer(
#     model, args, optimizers=(optimizer, None), callbacks=[VariationalCallback()]
# )
# ```
#
# The callback draws the weights for each step, so validation and checkpoints see their
# means. Accumulated micro-batches act as one large batch. Gradient clipping cuts an unusual
# step, and leaves the posterior's width alone. A setting that cannot be right, such as
# sharded weights, raises an error that names it.
#
# The loss must be the *mean* negative log-likelihood, with no weight decay. **Its scale
# matters, as it does not to Adam:** `mse_loss` on a target between 0 and 1 says that the
# noise is larger than the signal, and the prior wins. Sum over a row's outputs, and for
# squared errors use `outputs / 2 * mse_loss(...).log()`, which learns the noise. In a loop
# of your own, put each micro-batch's backward pass under `sample_weights`, and set the
# optimiser's `max_grad_norm` in place of clipping. The
# [next chapter](vadam_benchmarks.ipynb) fine-tunes a language model with each
# optimiser.
#
# ## Verdicts
#
# ```{evidence} vadam_vs_adam
# ```
#
# ## Exercises
#
# **1. On paper.** At an optimum, 100 rows have gradients with mean zero and mean square
# 1, and $\lambda = 1$. What standard deviation does the published Vadam reach with
# batches of 1, and of 25? Draw each batch with replacement, and ignore the weight
# noise's own effect on the gradients.
#
# :::{admonition} Solution
# :class: dropdown
#
# The mean of $B$ independent gradients has mean square $1/B$, so $s = 1/B$ and $\sigma
# = (100/B + 1)^{-1/2}$. That is 0.10 for one row and 0.45 for 25, though the posterior
# has not changed. Multiplying $s$ by $B$ gives 0.10 for both.
# :::
#
# **2. In code.** Do the package's defaults mend the failure? Repeat the linear
# regression with batches of 32, without `published=True`, and with `temperature=1` so
# that only the factor $B$ differs.

# %% mystnb={"code_prompt_show": "Show the solution's code", "code_prompt_hide": "Hide the solution's code"} tags=["hide-cell"]
model = baselines.PlainNetwork(nn.Linear(5, 1, bias=False), 1, task="regression")
optimizer = Vadam(model.to(device).parameters(), 512, lr=0.02, temperature=1)
training = {"epochs": max(1, steps // 32), "batch_size": 32, "progress": False}
vduq.fit(model, inputs, targets, optimizer=optimizer, **training)
solution = {"ratio": (optimizer.posterior_std()[0] / best_std).mean().item()}
print(f"Its standard deviation is {solution['ratio']:.2f} times the exact one.")

# %% [markdown]
# :::{admonition} Solution
# :class: dropdown
#
# Yes: it is {glue:text}`solution_ratio:.2f` times the exact one, where the published
# algorithm has {glue:text}`ratio_vadam_32:.1f`. The correction assumes that the rows'
# gradients cancel, which holds near an optimum and for batches much smaller than the
# data.
# :::

# %% tags=["remove-cell"]
record(
    std={"centre": posterior_std[0], "edge": posterior_std[1]},
    difference=difference,
    adam_from_mean=(frames[-1][1] - exact_mean).norm(),
    vadam_from_mean=(frames[-1][2] - exact_mean).norm(),
    mean_beyond_mode=exact_mean.norm() - exact_map.norm(),
    ratio_vadam=ratios["Vadam"],
    ratio_vogn=ratios["VOGN"],
    study=vadam_defaults.verdicts(records),
    flat=flatness["median under noise"].rename(str.lower).to_dict(),
    solution=solution,
)
record_figures(fits=fits, distances=distances, batches=batches, minima=minima)

# %% [markdown]
# ## Take it away
#
# Vadam in your own loop. The two marked lines are all that differs from Adam.

# %% tags=["take-away"]
import torch

from vduq.optim import Vadam

torch.manual_seed(0)
x = torch.randn(200, 2)
y, network = (x[:, 0] + 0.5 * torch.randn(200) > 0).float(), torch.nn.Linear(2, 1)
log_loss = torch.nn.BCEWithLogitsLoss()
optimizer = Vadam(network.parameters(), num_data=len(x), batch_size=10)  # One
for rows in torch.randint(len(x), (2000, 10)):
    optimizer.zero_grad()
    with optimizer.sample_weights():  # Two
        log_loss(network(x[rows])[:, 0], y[rows]).backward()
    optimizer.step()
print("Weights:", network.weight.detach().numpy().round(1))
print("Their standard deviations:", optimizer.posterior_std()[0].numpy().round(1))
