"""DDPG that explores by drawing its actor's weights. It needs the ``rl`` extra, for Gymnasium."""

from vduq.reinforcement.ddpg import DDPG, OPTIMIZERS, ExploringVadam

__all__ = ["DDPG", "OPTIMIZERS", "ExploringVadam"]
