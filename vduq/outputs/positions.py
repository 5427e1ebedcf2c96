"""A target at each pixel or token: the head treats every position as a row."""

from dataclasses import dataclass

import torch
from torch import Tensor

from vduq.predictions import AnyPrediction, transformed


@dataclass(frozen=True)
class Positions:
    """How a network's output is laid out.

    Attributes:
        feature_axis: The axis that holds the features; ``None`` if the output is ``(rows, features)``.
        axes: How many axes of positions there are: 1 for tokens, 2 for pixels.
    """

    feature_axis: int | None = None
    axes: int = 0

    def features(self, output: Tensor) -> tuple[Tensor, torch.Size]:
        """Return the features as a matrix, and the shape of the rows and positions."""
        if output.ndim != self.axes + 2:
            wanted = "(rows, features)" if self.feature_axis is None else f"({self.axes + 2} axes)"
            advice = "" if self.axes else ". Pool it, or pass feature_axis for a target at each pixel or token"
            raise ValueError(f"features must return a tensor of shape {wanted}; got {tuple(output.shape)}{advice}")
        if self.feature_axis is None:
            return output, output.shape[:1]
        output = output.movedim(self.feature_axis, -1)
        return output.flatten(0, -2), output.shape[:-1]

    def targets(self, name: str, y: Tensor, shape: torch.Size | None = None) -> Tensor:
        """Return targets with one entry for each position. ``shape`` is what :meth:`features` returned."""
        if not self.axes:
            return y
        if self.feature_axis == 1 and y.ndim == self.axes + 2 and y.shape[1] == 1:
            y = y[:, 0]
        if y.ndim <= self.axes or (shape is not None and y.shape[: self.axes + 1] != shape):
            wanted = f"{self.axes + 1} axes" if shape is None else f"shape {tuple(shape)}"
            raise ValueError(
                f"{name} must have {wanted}, a target for each position, and any axis of labels after those; "
                f"got shape {tuple(y.shape)}"
            )
        return y.flatten(0, self.axes)

    def weights(self, weight: Tensor, count: int) -> Tensor:
        """Return each row's weight at each of its positions, ``count`` in all."""
        return weight[:, None].expand(-1, count // len(weight)).flatten() if self.axes else weight

    def restore(self, values: Tensor, shape: torch.Size) -> Tensor:
        """Give values that have one entry for each position the positions' axes again."""
        return values.reshape(*shape, *values.shape[1:]) if self.axes else values

    def prediction(self, flat: AnyPrediction, shape: torch.Size) -> AnyPrediction:
        """Apply :meth:`restore` to every field."""
        return transformed(lambda values: self.restore(values, shape), flat) if self.axes else flat
