"""The record of a training run."""

from dataclasses import dataclass, field


@dataclass
class History:
    """What happened in each epoch of :func:`vduq.fit`.

    Attributes:
        train_loss: The mean loss per row.
        validation_loss: The same on the validation data; empty if there were none.
        seconds: The time that each epoch took, validation included.
        best_epoch: The index of the lowest validation loss.
        stopped_early: Whether patience or the callback ended the run.

    Example:
        >>> import vduq
        >>> x, y = vduq.datasets.two_moons(50)
        >>> model = vduq.VDUQ.from_data(vduq.networks.ResidualMLP(2, 8), x, y, task="classification")
        >>> len(vduq.fit(model, x, y, epochs=3, progress=False).train_loss)
        3
    """

    train_loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    best_epoch: int | None = None
    stopped_early: bool = False

    @property
    def epochs(self) -> int:
        """The number of finished epochs."""
        return len(self.train_loss)
