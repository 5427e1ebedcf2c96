"""The contract that vDUQ and every baseline keep: ``predict``, the checks of their data, and ``fit``'s hooks."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import fields
from typing import Self

import torch
from torch import Tensor, nn

from vduq import inputs, outputs
from vduq._utils import checks, modes
from vduq.inputs import UNCUT, Batch, Data, Inputs, Placement, RowShape, SeenRows
from vduq.predictions import Prediction, concatenated, transformed

_ELEMENTS_PER_BATCH = 2**21
_MAX_BATCH_ROWS = 2048
# Hidden layers are usually much larger than the input that feeds them, and an index stands for a whole embedding.
_HIDDEN_PER_INPUT, _HIDDEN_PER_INDEX = 4, 256


def require_numbers(model: nn.Module, result: Tensor) -> None:
    """Raise an error that names the cause if a model's result, ``(rows, ...)``, holds NaN."""
    if not math.isnan(result.detach().sum()) or not result.isnan().any():
        return
    modes.require_finite_weights(model)
    raise FloatingPointError(
        f"the result for row {int(result.isnan().nonzero()[0, 0])} is NaN: the network overflows or is undefined "
        "there, or the kernel matrix could not be factorised. Standardise x, or use model.double()"
    )


class Predictor(nn.Module):
    """A module whose ``predict`` checks its input, works in batches and leaves no trace.

    A subclass implements :meth:`predict_batch`, and ``loss(x, y)`` if it can be trained. A part whose weights are all
    frozen stays in evaluation mode, so training leaves its batch-norm statistics alone.

    Attributes:
        task: ``"regression"``, ``"classification"``, ``"multilabel"`` or ``"count"``.
        num_outputs: The number of targets, classes or labels.
        input_shape: The shape of one input row, where it is known.
        takes_indices: Whether a lone tensor of integers holds indices, though the network has no embedding layer.
        seen_rows: Hashes of the rows that vduq trained it on, by which they are refused as held-out ones.
    """

    takes_indices = False
    target_shape: RowShape | None = None
    seen_rows: SeenRows | None = None
    loss: Callable[..., Tensor]

    def __init__(self, task: str, num_outputs: int, input_shape: RowShape | None = None) -> None:
        super().__init__()
        checks.one_of("task", task, outputs.TASKS)
        self.task = task
        self.num_outputs = num_outputs
        self.input_shape = input_shape

    @property
    def first_network(self) -> nn.Module:
        """The module that receives the inputs."""
        found = self._modules.get("features")
        return self if found is None else found

    def train(self, mode: bool = True) -> Self:
        """Set the mode of every part that is not frozen."""
        super().train(mode)
        if mode:
            modes.rest_frozen_parts(self)
        return self

    def eval(self) -> Self:
        """Set evaluation mode, and bring the spectral layers' estimates up to date: compiled code cannot."""
        for part in self.modules():
            getattr(part, "settle", lambda: None)()
        return self.train(False)

    def predict_batch(self, x: Inputs) -> Prediction:
        """Predict one batch as it is: no checks, no change of mode. This is what compiles and exports.

        Args:
            x: The batch's inputs, on the model's device.

        Returns:
            A prediction with one entry for each row.

        Example:
            >>> import torch, vduq
            >>> class Coin(vduq.predictor.Predictor):
            ...     def predict_batch(self, x):
            ...         return vduq.ClassificationPrediction.from_draws(torch.full((1, len(x), 2), 0.5), 0 * x[:, 0])
            >>> Coin("classification", 2).predict_batch(torch.zeros(3, 1)).probs.shape
            torch.Size([3, 2])
        """
        raise NotImplementedError

    def predict(self, x: Data, *, batch_size: int | None = None, detach: bool = True) -> Prediction:
        """Predict in evaluation mode. A row's result does not depend on the other rows, nor on other threads.

        Args:
            x: A tensor on any device or an array, ``(rows, ...)``; a tuple or a mapping of them; or a ``DataLoader``
                or iterator of any of these. Targets in its batches are ignored. Results are in the order of an
                iterator, or of a loader's data set even if it shuffles. A data frame's columns are matched to
                training's by name.
            batch_size: The most rows per forward pass. The default keeps working memory small and constant.
            detach: Pass ``False`` to differentiate the prediction.

        Returns:
            The task's kind of prediction, on the model's device. If a loader's batches have different numbers of
            tokens and each token has a prediction, the positions that a batch lacks are NaN.

        Raises:
            FloatingPointError: If the result would be NaN, as after a fit that diverged.

        Example:
            >>> import torch, vduq
            >>> x, y = vduq.datasets.two_moons(100)
            >>> model = vduq.VDUQ.from_data(vduq.networks.ResidualMLP(2, 8), x, y, task="classification")
            >>> found = model.predict([[0.0, 1.0], [9.0, 9.0]])
            >>> found.probs.shape, found.entropy.shape
            (torch.Size([2, 2]), torch.Size([2]))
        """
        if torch.compiler.is_compiling():
            if self.training:
                raise RuntimeError("call eval() on the model before compiling predict")
            return self.predict_batch(x)
        if batch_size is not None:
            checks.whole_number("batch_size", batch_size)
        with self._evaluating(), torch.set_grad_enabled(not detach):
            if not inputs.is_stream(x):
                return self._in_batches(self.check_inputs(x), batch_size)
            parts = [self._in_batches(batch, batch_size) for batch in self.checked_batches(inputs.in_order("x", x))]
        return parts[0] if len(parts) == 1 else concatenated(parts)

    def checked_batches(self, x: Data, name: str = "x") -> Iterator[Inputs]:
        """Yield the checked inputs of each batch of a stream, or else all of ``x``."""
        if not inputs.is_stream(x):
            yield self.check_inputs(x, name)
            return
        for label, batch in inputs.unlabelled_batches(name, x, self.first_network, self.input_shape):
            self.check_values(batch, label)
            yield batch

    def placed_batches(self, x: Data, name: str = "x", batch_size: int | None = None) -> Iterator[Inputs]:
        """Yield any kind of input as checked batches that are ready for the network, in the order of its rows."""
        for batch in self.checked_batches(inputs.in_order(name, x), name):
            yield from self.pieces(batch, batch_size)

    def pieces(self, x: Inputs, batch_size: int | None = None) -> Iterator[Inputs]:
        """Yield checked inputs as batches that are ready for the network. Graphs stay whole."""
        cut = [x] if self.input_shape == UNCUT else inputs.split(x, batch_size or self._default_batch_size(x))
        return map(self.placement(), cut)

    def check_inputs(self, x: Data, name: str = "x") -> Inputs:
        """Return ``x`` as tensors, after checking their shapes and that they are finite."""
        x = inputs.as_inputs(name, x, self.first_network, self.input_shape)
        self.check_values(x, name)
        return x

    def note_names(self, x: Data, y: Data) -> None:
        """Take the names of the inputs' and the targets' columns from data frames, unless they are known."""
        if self.input_shape is not None and not isinstance(self.input_shape, inputs.Columns):
            self.input_shape = inputs.with_names(self.input_shape, x)
        if self.num_outputs > 1 and not isinstance(self.target_shape, inputs.Columns):
            self.target_shape = inputs.with_names((self.num_outputs,), y)

    def note_rows(self, keys: Iterable[Tensor]) -> None:
        """Remember these hashes of training rows."""
        self.seen_rows = SeenRows.of(keys).joined(self.seen_rows)

    def refuse_seen(self, keys: Tensor, name: str) -> None:
        """Raise an error if these are hashes of rows that this model, or one inside it, was trained on."""
        for part in self.modules():
            if isinstance(part, Predictor) and part.seen_rows is not None:
                part.seen_rows.refuse(keys, name)

    def check_values(self, x: Inputs, name: str = "x") -> None:
        """Check the shapes of a batch's tensors, and that they are finite in the model's precision."""
        inputs.check(name, x, self.input_shape)
        for label, tensor in inputs.named(x, name).items():
            wide = tensor.dtype == torch.float64 and tensor.numel() and tensor.layout == torch.strided
            if wide and max(-tensor.min(), tensor.max()) > torch.finfo(torch.float32).max:
                checks.finite(f"{label}, in the model's precision,", tensor.to(self.placement().dtype))

    def check_targets(self, y: Tensor, name: str = "y") -> None:
        """Check that ``y`` holds targets or labels that this model can learn from."""
        if self.task == "classification":
            checks.labels(name, y, self.num_outputs)
        else:
            outputs.for_task(self.task).check_targets(name, y, self.num_outputs)

    def count_rows(self, y: Tensor, weight: Tensor | None) -> Tensor | int:
        """Return the number of rows that ``loss`` averages over in a batch."""
        return len(y) if weight is None else weight.sum()

    def placement(self) -> Placement:
        """Return the device and the number types in which the network takes its inputs."""
        return Placement.of(self.first_network, self, self.takes_indices)

    def before_fit(self, batches: Iterable[Batch], shards: int) -> None:
        """See the training set, or one of ``shards`` equal parts of it. It is read only if this iterates over it."""

    def before_epoch(self) -> None:
        """Prepare for an epoch of training."""

    def after_step(self, x: Inputs, y: Tensor) -> None:
        """React to a step on this batch."""

    def after_fit(self, x: Inputs) -> None:
        """Inspect the trained model on one training batch."""

    @contextmanager
    def _borrowed(self) -> Iterator[None]:
        with modes.exclusive(self.first_network), modes.mode(self, training=False):
            yield

    def _evaluating(self) -> AbstractContextManager[object]:
        return self._borrowed()

    def _working_elements_per_row(self) -> int:
        return self.num_outputs

    def _positions_per_row(self, x: Inputs) -> int:
        return 1

    def _default_batch_size(self, x: Inputs) -> int:
        hidden = sum(
            tensor.shape[1:].numel() * (_HIDDEN_PER_INDEX if tensor.dtype == torch.long else _HIDDEN_PER_INPUT)
            for tensor in inputs.tensors(x)
        )
        per_row = max(hidden, self._working_elements_per_row() * self._positions_per_row(x))
        return max(1, min(_MAX_BATCH_ROWS, _ELEMENTS_PER_BATCH // per_row))

    def _in_batches(self, x: Inputs, size: int | None) -> Prediction:
        rows = inputs.length(x)
        if rows > 1:
            size = size or self._default_batch_size(x)
        if size is None or rows <= size or self.input_shape == UNCUT or not inputs.has_rows(x):
            return self._finite(self.predict_batch(self.placement()(x)))
        whole = None
        for number, batch in enumerate(self.pieces(x, size)):
            part = self.predict_batch(batch)
            # Filling one allocation keeps the peak at the output's size; concatenating would double it.
            whole = whole or transformed(lambda values: values.new_empty(rows, *values.shape[1:]), part)
            for field in fields(part):
                getattr(whole, field.name)[number * size : (number + 1) * size] = getattr(part, field.name)
        assert whole is not None
        return self._finite(whole)

    def _finite(self, prediction: Prediction) -> Prediction:
        """Return the prediction, unless it holds NaN."""
        for values in prediction._sources():
            require_numbers(self, values)
        return prediction


class Wrapper(Predictor):
    """A model around one or more others. It takes their inputs and targets, and passes on ``fit``'s hooks."""

    def __init__(self, inner: Predictor) -> None:
        if not isinstance(inner, Predictor):
            raise TypeError("network must have loss and predict; wrap a bare module in baselines.PlainNetwork")
        super().__init__(inner.task, inner.num_outputs, inner.input_shape)

    def wrapped(self) -> list[Predictor]:
        """Return the models inside."""
        raise NotImplementedError

    @property
    def first_network(self) -> nn.Module:
        """The module that receives the inputs."""
        return self.wrapped()[0].first_network

    def loss(self, x: Inputs, y: Tensor, weight: Tensor | None = None) -> Tensor:
        """Return the inner model's own loss, or the mean of theirs."""
        arguments = {} if weight is None else {"weight": weight}
        losses = [model.loss(x, y, **arguments) for model in self.wrapped()]
        return losses[0] if len(losses) == 1 else torch.stack(losses).mean()

    def check_targets(self, y: Tensor, name: str = "y") -> None:
        """Check that ``y`` holds targets or labels that the inner model can learn from."""
        self.wrapped()[0].check_targets(y, name)

    def count_rows(self, y: Tensor, weight: Tensor | None) -> Tensor | int:
        """Return the inner model's count."""
        return self.wrapped()[0].count_rows(y, weight)

    def placement(self) -> Placement:
        """Return the inner model's placement."""
        return self.wrapped()[0].placement()

    def before_fit(self, batches: Iterable[Batch], shards: int) -> None:
        """Pass the hook on."""
        for model in self.wrapped():
            model.before_fit(batches, shards)

    def before_epoch(self) -> None:
        """Pass the hook on."""
        for model in self.wrapped():
            model.before_epoch()

    def after_step(self, x: Inputs, y: Tensor) -> None:
        """Pass the hook on."""
        for model in self.wrapped():
            model.after_step(x, y)

    def after_fit(self, x: Inputs) -> None:
        """Pass the hook on."""
        for model in self.wrapped():
            model.after_fit(x)

    def _working_elements_per_row(self) -> int:
        return sum(model._working_elements_per_row() for model in self.wrapped())

    def _positions_per_row(self, x: Inputs) -> int:
        return self.wrapped()[0]._positions_per_row(x)
