"""The ``predict`` half of the contract that vDUQ and every baseline keep."""

from dataclasses import fields
from typing import Any

import torch
from torch import Tensor, nn

from vduq import checks, state
from vduq.predictions import Prediction

TASKS = ("regression", "classification")
_ELEMENTS_PER_BATCH = 2**21
_MAX_BATCH_ROWS = 2048
# Hidden layers are usually much larger than the input that feeds them.
_HIDDEN_PER_INPUT = 4


class Predictor(nn.Module):
    """A module whose ``predict`` checks its input, works in batches and leaves no trace.

    A subclass implements :meth:`predict_batch`, and ``loss(x, y)`` if it can be trained.

    Attributes:
        task: ``"regression"`` or ``"classification"``.
        num_outputs: The number of targets or of classes.
        input_shape: The shape of one input row, where it is known.
    """

    def __init__(self, task: str, num_outputs: int, input_shape: tuple[int, ...] | None = None) -> None:
        super().__init__()
        checks.one_of("task", task, TASKS)
        self.task = task
        self.num_outputs = num_outputs
        self.input_shape = input_shape

    def predict_batch(self, x: Tensor) -> Prediction:
        """Predict one batch as it is: no checks, no change of mode. This is what compiles and exports."""
        raise NotImplementedError

    def predict(self, x: Any, *, batch_size: int | None = None, detach: bool = True) -> Prediction:
        """Predict in evaluation mode. A row's result does not depend on the other rows.

        Args:
            x: Inputs of shape ``(rows, ...)``, as a tensor on any device or as an array.
            batch_size: Rows per forward pass. The default keeps working memory small and constant.
            detach: Pass ``False`` to differentiate the prediction.

        Returns:
            A regression or classification prediction, on the model's device.
        """
        if torch.compiler.is_compiling():
            if self.training:
                raise RuntimeError("call eval() on the model before compiling predict")
            return self.predict_batch(x)
        x = self.check_inputs(x)
        if batch_size is None:
            batch_size = self._default_batch_size(x)
        else:
            checks.whole_number("batch_size", batch_size)
        one_batch = x.shape[0] <= batch_size
        with self._evaluating(), torch.set_grad_enabled(not detach):
            first = self.predict_batch(self._to_inputs(x if one_batch else x[:batch_size]))
            return first if one_batch else self._predict_remainder(first, x, batch_size)

    def check_inputs(self, x: Any, name: str = "x") -> Tensor:
        """Return ``x`` as a tensor, after checking its shape and that it is finite."""
        x = checks.as_rows(name, x)
        expected = self.input_shape
        # Only a table's width is binding: images and sequences may come in other sizes.
        if expected is not None and (x.ndim != len(expected) + 1 or (x.ndim == 2 and x.shape[1:] != expected)):
            raise ValueError(f"{name} must have rows of shape {tuple(expected)}; got shape {tuple(x.shape)}")
        checks.finite(name, x)
        if x.dtype == torch.float64 and x.numel() and max(-x.min(), x.max()) > torch.finfo(torch.float32).max:
            checks.finite(f"{name}, in the model's precision,", self._to_inputs(x))
        return x

    def check_targets(self, y: Tensor, name: str = "y") -> None:
        """Check that ``y`` holds targets or labels that this model can learn from."""
        if self.task == "classification":
            checks.labels(name, y, self.num_outputs)
        else:
            checks.target_shape(name, y, len(y), self.num_outputs)
            checks.finite(name, y, allow_nan=self.num_outputs > 1)

    def _to_inputs(self, x: Tensor) -> Tensor:
        return state.to_inputs(x, self)

    def _evaluating(self) -> Any:
        return state.mode(self, training=False)

    def _working_elements_per_row(self) -> int:
        return self.num_outputs

    def _default_batch_size(self, x: Tensor) -> int:
        per_row = max(_HIDDEN_PER_INPUT * x.shape[1:].numel(), self._working_elements_per_row())
        return max(1, min(_MAX_BATCH_ROWS, _ELEMENTS_PER_BATCH // per_row))

    def _predict_remainder(self, first: Prediction, x: Tensor, batch_size: int) -> Prediction:
        # Filling one allocation keeps the peak at the output's size; concatenating would double it.
        names = [field.name for field in fields(first)]
        whole = {name: getattr(first, name).new_empty(len(x), *getattr(first, name).shape[1:]) for name in names}
        for start in range(0, len(x), batch_size):
            rows = slice(start, start + batch_size)
            part = first if start == 0 else self.predict_batch(self._to_inputs(x[rows]))
            for name in names:
                whole[name][rows] = getattr(part, name)
        return type(first)(**whole)
