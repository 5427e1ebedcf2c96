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
# # Exploring with weight noise
#
# An agent that always does what it believes best never learns whether something else is
# better. The usual cure is to add noise to its actions. The talk {cite:p}`vadam` offers
# another: train the agent with [Vadam](vadam_vs_adam.ipynb), and act with the *drawn*
# weights. Does that earn more reward?
#
# In this chapter you will learn:
#
# - how a variational optimiser makes an agent explore;
# - how to train such an agent on a Gymnasium task;
# - what short runs can and cannot show about the talk's claim.
#
# To [rerun it](../book/rerunning.md) with other parameters:
#
# ```bash
# pip install "vduq[rl]"
# papermill vadam_exploration.ipynb out.ipynb -p seed 1
# ```

# %% tags=["parameters"]
seed: int = 0  # Fixes the weights, the noise and the starting positions
device: str = "cpu"  # Where to train, such as cpu or cuda
environment: str = "Pendulum-v1"  # A Gymnasium task with bounded continuous actions
episodes: int = 30  # Training episodes for each agent
width: int = 64  # Units in each hidden layer
lr: float = 0.001  # The actor's learning rate
max_std: float = 0.1  # The largest standard deviation of a weight under Vadam
scale: str = "book"  # The scale of the stored study to show, book or paper
results_dir: str = ""  # A folder of your own records, in place of the stored ones
recompute: bool = False  # Do the runs of the study that results_dir lacks

# %% tags=["hide-cell"]
from vduq.notebook import (
    check_parameters,
    record,
    record_figures,
    require_extras,
    rules,
)

check_parameters(
    globals(),
    seed=rules.seed,
    device=rules.device,
    environment=rules.text,
    episodes=rules.at_least(5),
    width=rules.at_least(1),
    lr=rules.positive,
    max_std=rules.positive,
    scale=rules.scale,
    results_dir=rules.text,
    recompute=rules.flag,
)
require_extras("rl")

# %% [markdown]
# ## The idea
#
# DDPG {cite:p}`ddpg` trains two networks. The *critic* $Q(s, a)$ learns the future
# reward of taking action $a$ in state $s$. The *actor* $\pi_\theta(s)$ climbs the
# critic. With Vadam, the actor climbs the average over a Gaussian,
#
# $$\max_{\mu, \sigma}\ \mathbb E_{\theta \sim N(\mu, \sigma^2)}\ \mathbb E_s\ Q(s, \pi_\theta(s)), \qquad \sigma^2 = \frac{1}{v + \sigma_\text{max}^{-2}},$$
#
# where $v$ is Adam's running mean of squared gradients. One draw of $\theta$ both acts
# and receives the gradient, and there is no other noise. There is no likelihood here,
# so this Gaussian is not a posterior. It is a search distribution, which narrows where
# gradients are large.
#
# The task is to swing a pendulum upright and hold it there. Hanging still earns about
# −1,200 or less, and a good swing better than −300.

# %%
import numpy as np
import torch
from scipy import stats

from vduq import experiments, plots
from vduq.reinforcement import DDPG, ExploringVadam

plots.use_style()
optimizers = {
    "Adam": lambda parameters: torch.optim.Adam(parameters, lr, fused=True),
    "Vadam": lambda parameters: ExploringVadam(parameters, lr, max_std=max_std),
}
settings = {"hidden": (width, width), "actor_std": 0.1, "reward_scale": 0.02}
settings |= {"discount": 0.97, "target_rate": 0.02, "seed": seed, "device": device}

# %% [markdown]
# An *episode* is one attempt at the task, and its *return* is its total reward. Every
# five episodes we test each agent with its mean weights.

# %%
agents, tests = {}, {}
for name, optimizer in optimizers.items():
    agent = DDPG(environment, optimizer, **settings)
    agents[name], tests[name] = agent, [agent.evaluate(3)]
    for episode in range(1, episodes + 1):
        agent.train_episode()
        if episode % 5 == 0:
            tests[name].append(agent.evaluate(3))

# %% mystnb={"figure": {"caption": "One run of each agent: its return while training, where Vadam acts with drawn weights (left), and in tests of its mean actor (right).", "name": "exploration-live"}, "image": {"alt": "Two panels of returns against episodes for Adam and Vadam."}} tags=["hide-input"]
live, (left, right) = plots.panels(2, sharey=True)
for name, returns in tests.items():
    plots.over_seeds(left, np.arange(episodes) + 1, [agents[name].returns], name)
    plots.over_seeds(right, 5 * np.arange(len(returns)), [returns], name, marker=".")
left.set(xlabel="training episodes", ylabel="return", title="Training")
right.set(xlabel="training episodes", title="Tests")
legend = right.legend()
noise = (
    torch.cat([std.flatten() for std in agents["Vadam"].optimizer.posterior_std()])
    / max_std
)

# %% [markdown]
# In this run, Adam's agent goes from {glue:text}`start:.0f` to
# {glue:text}`end_Adam:.0f`, and Vadam's to {glue:text}`end_Vadam:.0f`. Vadam's noise ends at {glue:text}`noise:.1%` of its limit, on average
# over the weights. Near 100%, the gradients have been too small to narrow it, and it
# acts as noise of a fixed size.
#
# One run says little about which is better. The stored study repeats this chapter's
# defaults with other seeds, and tests each agent on ten starts.

# %% mystnb={"figure": {"caption": "The test return of the mean actor on the pendulum. Lines are means over seeds, and bands reach from the worst seed to the best.", "name": "exploration-pendulum"}, "image": {"alt": "Two rising learning curves with wide, overlapping bands, for Adam and Vadam."}} tags=["hide-input"]
swings = experiments.load_records("vadam_exploration", only="pendulum")
print(experiments.provenance(swings))
pendulum, panel = plots.panels(height=3.2)
ends = {}
for name in optimizers:
    returns = experiments.stacked(swings, "test_returns", "pendulum", name.lower())
    plots.over_seeds(panel, 5 * np.arange(1, returns.shape[1] + 1), returns, name)
    ends[name] = returns[:, -1]
panel.set(xlabel="training episodes", ylabel="test return")
legend = panel.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
lead = stats.ttest_rel(ends["Vadam"], ends["Adam"]).confidence_interval(0.9)

# %% [markdown]
# Here DDPG learns, though not with every seed. Adam's agents end at
# {glue:text}`study_pendulum_Adam:.0f` on average, and Vadam's at
# {glue:text}`study_pendulum_Vadam:.0f`. Vadam's lead has a 90% interval from
# {glue:text}`study_lead_low:.0f` to {glue:text}`study_lead_high:.0f`, so **neither is
# shown to be better**. The pendulum's random starts supply exploration for free. It is not
# the talk's task, so it has no place on the scorecard.
#
# ## HalfCheetah, beside the talk
#
# The talk's task is to make a simulated cheetah run. The stored study uses its networks
# (400 and 300 units) and the settings of its paper {cite:p}`vadam_paper`, on
# Gymnasium's HalfCheetah-v5; the paper's v1 needs a simulator that is no longer
# maintained. SGD and Adam do not explore at all. VadaGrad's noise can only shrink.

# %% mystnb={"figure": {"caption": "The test return of the mean actor on HalfCheetah. Lines are means over seeds. Bands reach from the worst seed to the best, so more seeds widen them.", "name": "exploration-cheetah"}, "image": {"alt": "Four learning curves with wide bands, for SGD, Adam, VadaGrad and Vadam."}} tags=["hide-input"]
get_records = experiments.run_study if recompute else experiments.load_records
records = get_records(
    "vadam_exploration", scale, results_dir=results_dir, only="half_cheetah"
)
print(experiments.provenance(records))
names = {"sgd": "SGD", "adam": "Adam", "vadagrad": "VadaGrad", "vadam": "Vadam"}
steps = records[0].counts["steps"]

cheetah, panel = plots.panels(height=3.8)
for method, name in names.items():
    returns = experiments.stacked(records, "test_returns", "half_cheetah", method)
    plots.over_seeds(
        panel, np.linspace(0, steps, returns.shape[1] + 1)[1:], returns, name
    )
panel.set(xlabel="steps", ylabel="test return")
legend = panel.legend(ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))

# %% tags=["hide-input"]
table = experiments.summarise(
    records, {"final_return": "ours"}, spread="sem", digits=0
).loc["half_cheetah"]
table["seeds"] = experiments.to_frame(records).method.value_counts()
table = table.loc[list(names)].rename(names)
table["published in the paper"] = [
    "1441 ± 807",
    "3825 ± 1182",
    "3550 ± 427",
    "4314 ± 284",
]
table["published, the authors' repeat"] = [
    "2014 ± 762",
    "4598 ± 439",
    "4190 ± 350",
    "4158 ± 207",
]
table

# %% [markdown]
# Values are the mean ± standard error over seeds of the last tests. The published ones
# come from the authors' released logs, after three million steps. Ours stop at
# {glue:text}`study_steps:,`.
#
# **What so short a run can show.** That Vadam starts sooner than SGD. At `book` scale
# most runs have not begun to learn: a cheetah that stands still earns about 0, and one
# that thrashes pays for its effort. {glue:text}`study_moving_vadam` of Vadam's runs end
# above 0, and none of SGD's. Their means are {glue:text}`study_vadam:.0f` and
# {glue:text}`study_sgd:.0f`.
#
# **What it cannot.** That exploration is the reason. Vadam also has Adam's steps, and
# one of Adam's runs ends above 0 with no noise at all. Vadam's seeds span
# {glue:text}`study_range_vadam:.0f`, far more than its gap from Adam. Nor does a quick
# start say who ends ahead: the target networks follow at a rate of 0.001, so reward has
# had little time to travel back through the critic. Even at full length, the published
# means separate Vadam only from SGD: in the authors' own repeat, Adam with no
# exploration is ahead. The talk's 5264 is above both of Vadam's published means, so it
# is not a typical run.
#
# ## A failure: noise that never reaches the action
#
# The actor ends in $\tanh$. Once training has pushed it far into saturation, a small
# change of weights changes nothing, and the agent has stopped exploring, whatever
# $\sigma$ says. The cell measures how far the drawn actions spread, in states that the
# trained agent might meet.

# %%
agent = agents["Vadam"]
starts = [agent.environment.reset(seed=seed + index)[0] for index in range(200)]
states, actions = torch.tensor(np.array(starts), device=device).float(), []
torch.manual_seed(seed)
for _ in range(50):
    with agent.optimizer.sample_weights(), torch.no_grad():
        actions.append(agent.actor(states))
unexplored = (torch.stack(actions).std(0) < 0.01).float().mean().item()
print(f"In {unexplored:.0%} of those states, the action varies by under 1%.")

# %% [markdown]
# For a task that pays only at its goal, where an agent must explore to learn at all,
# rerun with `-p environment MountainCarContinuous-v0`.
#
# ## Verdicts
#
# ```{evidence} vadam_exploration
# ```
#
# ## Exercises
#
# **1. On paper.** With $\sigma_\text{max} = 0.1$, how large must a weight's gradients
# be to halve its noise? What does that mean for an agent whose rewards you scale down?
#
# :::{admonition} Solution
# :class: dropdown
#
# Halving needs $v + 100 = 400$, so $v = 300$, and gradients of about 17. They are
# proportional to the reward's scale, so with small rewards $v$ stays far below 100 and
# the noise at its limit. Adam's step ignores that scale, but this exploration does not.
# :::
#
# **2. In code.** Is it saturation that stops the exploring? Split the states of the
# failure above in half by the size of their mean action, and compare how far the drawn
# actions spread.

# %% mystnb={"code_prompt_show": "Show the solution's code", "code_prompt_hide": "Hide the solution's code"} tags=["hide-cell"]
drawn = torch.stack(actions)
by_size = drawn.mean(0).abs().amax(1).argsort()
mild, extreme = drawn.std(0)[by_size].chunk(2)
solution = {"mild": mild.mean().item(), "extreme": extreme.mean().item()}
print("Spread: {mild:.3f} if mild, {extreme:.3f} if extreme.".format(**solution))

# %% [markdown]
# :::{admonition} Solution
# :class: dropdown
#
# The spread is {glue:text}`solution_mild:.3f` in the milder half, and
# {glue:text}`solution_extreme:.3f` in the more extreme. The weights' noise is the same
# in both, but it reaches an action $a$ through the slope of $\tanh$, which is $1 -
# a^2$.
# :::

# %% tags=["remove-cell"]
finals = {
    method: experiments.stacked(records, "final_return", "half_cheetah", method)
    for method in names
}
# Neither agent learns before it has a batch, so only noise can set them apart.
with_adam, with_vadam = (
    DDPG(environment, each, batch_size=10_000, **settings).train_episode()
    for each in optimizers.values()
)
record(
    explored_gap=abs(with_vadam - with_adam),
    start=tests["Adam"][0],
    end={name: returns[-1] for name, returns in tests.items()},
    noise=noise.mean(),
    unexplored=unexplored,
    study_steps=steps,
    study={method: values.mean() for method, values in finals.items()},
    study_moving={method: int((values > 0).sum()) for method, values in finals.items()},
    study_range={method: np.ptp(values) for method, values in finals.items()},
    study_pendulum={name: values.mean() for name, values in ends.items()},
    study_lead=lead._asdict(),
    solution=solution,
)
record_figures(live=live, pendulum=pendulum, cheetah=cheetah)

# %% [markdown]
# ## Take it away
#
# Weight-space exploration in any actor's loop is one `with` block around acting and the
# backward pass.

# %% tags=["take-away"]
import torch
from torch import nn

from vduq.reinforcement import ExploringVadam

torch.manual_seed(0)
actor = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 1), nn.Tanh())
optimizer = ExploringVadam(actor.parameters(), lr=0.01, max_std=0.1)
for _ in range(200):
    optimizer.zero_grad()
    with optimizer.sample_weights():
        action = actor(torch.randn(64, 3))
        value = -(action - 0.5).square().sum()  # Your critic goes here.
        (-value).backward()
    optimizer.step()
print(f"The mean actor's action is {actor(torch.zeros(3)).item():.1f}.")
