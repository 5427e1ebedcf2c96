"""DDPG's two networks, as Khan et al. (2018) initialise them."""

import torch
from torch import Tensor, nn

_OUTPUT_RANGE, _ACTOR_BIAS = 0.003, 0.1


def actor(observations: int, actions: int, hidden: tuple[int, int], std: float) -> nn.Sequential:
    """Return a network from observations to actions between -1 and 1."""
    first, second, last = nn.Linear(observations, hidden[0]), nn.Linear(*hidden), nn.Linear(hidden[1], actions)
    for layer in (first, second):
        nn.init.normal_(layer.weight, std=std)
        nn.init.constant_(layer.bias, _ACTOR_BIAS)
    for parameter in last.parameters():
        nn.init.uniform_(parameter, -_OUTPUT_RANGE, _OUTPUT_RANGE)
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last, nn.Tanh())


class Critic(nn.Module):
    """The value of an action. Actions enter at the second layer."""

    def __init__(self, observations: int, actions: int, hidden: tuple[int, int]) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(observations, hidden[0]), nn.Linear(hidden[0] + actions, hidden[1])
        self.last = nn.Linear(hidden[1], 1)
        nn.init.uniform_(self.last.weight, -_OUTPUT_RANGE, _OUTPUT_RANGE)

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        """Return ``(rows,)``."""
        return self.last(self.second(torch.cat([self.first(observation).relu(), action], 1)).relu())[:, 0]
