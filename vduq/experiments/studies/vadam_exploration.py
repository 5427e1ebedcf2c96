"""The talk's reinforcement learning: DDPG on MuJoCo's HalfCheetah, with four optimisers for the actor.

At ``book`` scale the cheetah hardly learns, so Adam and Vadam also swing up a pendulum, with the chapter's settings.
"""

from functools import partial

import numpy as np
import torch

from vduq._utils.files import atomic_path
from vduq.experiments.records import Configuration, Outcome, with_seeds
from vduq.experiments.runner import Context
from vduq.reinforcement import DDPG, OPTIMIZERS, ExploringVadam
from vduq.training.checkpoint import read_checked

VERSION = 1
SCALES = ("book", "paper")
LIBRARIES = ("gymnasium", "mujoco")
# An episode is 1,000 steps. The published runs used HalfCheetah-v1, which no current simulator offers.
_SCHEDULES = {
    "book": {"episodes": 24, "test_every": 2, "test_episodes": 1, "final_tests": 3},
    "paper": {"episodes": 3000, "test_every": 10, "test_episodes": 20, "final_tests": 10},
}
# Every other optimiser has three. The spread of those three set this number.
_BOOK_SEEDS = {"vadam": 22, "sgd": 22}
_PENDULUM = {
    "problem": "pendulum",
    "environment": "Pendulum-v1",
    "training": {"episodes": 30, "test_every": 5, "test_episodes": 10, "final_tests": 1},
    "agent": {"hidden": [64, 64], "actor_std": 0.1, "reward_scale": 0.02, "discount": 0.97, "target_rate": 0.02},
}
_PENDULUM_OPTIMIZERS = {"adam": {"lr": 1e-3, "fused": True}, "vadam": {"lr": 1e-3, "max_std": 0.1}}
_TUNABLE = {"adam": torch.optim.Adam, "vadam": ExploringVadam}


def configurations(scale: str) -> list[Configuration]:
    """Return every run of the study at this scale."""
    shared = {"problem": "half_cheetah", "environment": "HalfCheetah-v5", "training": _SCHEDULES[scale]}
    cheetah = []
    for name in OPTIMIZERS:
        cheetah += with_seeds([shared | {"method": name}], range(_BOOK_SEEDS.get(name, 3) if scale == "book" else 5))
    cheetah.sort(key=lambda configuration: configuration["seed"])
    pendulum = [_PENDULUM | {"method": name, "optimizer": options} for name, options in _PENDULUM_OPTIMIZERS.items()]
    # The chapter and its tests were written with seeds 0 to 4.
    return cheetah + with_seeds(pendulum, range(5, 15))


def run(configuration: Configuration, context: Context) -> Outcome:
    """Train one agent, testing its mean actor as it goes. An interrupted run continues from its last test."""
    schedule, tests = configuration["training"], []
    method, options = configuration["method"], configuration.get("optimizer")
    agent = DDPG(
        configuration["environment"],
        partial(_TUNABLE[method], **options) if options else method,
        seed=configuration["seed"],
        device=context.device,
        **configuration.get("agent", {}),
    )
    if context.checkpoint.exists():
        saved = read_checked(context.checkpoint, context.device)
        agent.load_state_dict(saved["agent"])
        tests = saved["tests"]
    # A dead unit's momentum decays through the denormal numbers, on which a CPU is many times slower.
    torch.set_flush_denormal(True)
    try:
        while len(agent.returns) < schedule["episodes"]:
            for _ in range(schedule["test_every"]):
                agent.train_episode()
            tests.append(agent.evaluate(schedule["test_episodes"]))
            with atomic_path(context.checkpoint) as path:
                torch.save({"agent": agent.state_dict(), "tests": tests}, path)
    finally:
        torch.set_flush_denormal(False)
    scores = {"final_return": float(np.mean(tests[-schedule["final_tests"] :])), "mean_return": float(np.mean(tests))}
    return Outcome(scores, {"steps": agent.steps}, {"test_returns": tests, "training_returns": agent.returns})
