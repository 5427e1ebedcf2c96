"""The training loop."""

import copy
import math
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch.utils.data import DataLoader

from vduq import checks, state
from vduq.files import PathLike
from vduq.optim import VOGN
from vduq.training.batches import Batches
from vduq.training.checkpoint import Run
from vduq.training.distributed import Loss, Processes
from vduq.training.history import History
from vduq.training.optimizers import one_cycle, resolve_optimizer


def fit(
    model: nn.Module,
    x: Any,
    y: Any = None,
    *,
    epochs: int = 100,
    batch_size: int = 128,
    lr: float | None = None,
    weight_decay: float | None = None,
    optimizer: Optimizer | None = None,
    scheduler: LRScheduler | str | None = None,
    scheduler_interval: str = "epoch",
    validation: Any = None,
    patience: int | None = None,
    augment: Callable[[Tensor], Tensor] | None = None,
    autocast: bool | torch.dtype = False,
    compile: bool = False,
    callback: Callable[[nn.Module, History], bool | None] | None = None,
    checkpoint: PathLike | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> History:
    """Train ``model`` in place on its own ``loss(x, y)``, and leave it in evaluation mode.

    Batches go to the model's device. Under ``torchrun`` the processes share the rows of arrays between them; give
    a ``DataLoader`` its own ``DistributedSampler``. A model may define the hooks ``before_epoch()``,
    ``after_step(x, y)`` and ``after_fit(x)``; the last gets one training batch.

    Args:
        model: A vDUQ model, a baseline, or any module with a ``loss(x, y)`` that returns the mean over rows.
        x: Inputs ``(rows, ...)``, or a ``DataLoader`` of ``(x, y)`` pairs.
        y: Targets or class indices, unless ``x`` is a ``DataLoader``.
        epochs: The most passes over the data.
        batch_size: Rows per step and process. A ``DataLoader`` keeps its own.
        lr: Adam's learning rate, 0.001 by default.
        weight_decay: Adam's L2 penalty on every parameter, none by default.
        optimizer: Replaces Adam. Its ``step`` is given a closure.
        scheduler: A learning-rate scheduler for ``optimizer``, or ``"one_cycle"``, which warms up to the learning
            rate and then anneals it. The warm-up keeps a large rate from throwing the features away from the
            inducing points in the first steps.
        scheduler_interval: Whether the scheduler advances each ``"epoch"`` or each ``"step"``.
        validation: An ``(x, y)`` pair or a ``DataLoader``. The model ends with the weights that did best on it.
        patience: Stop after this many epochs without a lower validation loss.
        augment: Applied to the inputs of each training batch, on the model's device.
            See :class:`~vduq.training.CropAndFlip`.
        autocast: Run the network in bfloat16. The Gaussian process keeps its own precision.
        compile: Pass the loss through ``torch.compile``. That takes a minute or more, so only a long run gains.
        callback: Called with the model and the history after each epoch. Returning ``True`` stops the run.
        checkpoint: A file written after each epoch. If it exists, the run continues from it and ends with the
            weights that it would have reached without the interruption.
        seed: Fixes the batch order and every random draw, and leaves the global generators as they were. By
            default it is drawn from torch's global generator.
        progress: Show a progress bar.

    Raises:
        FloatingPointError: If the loss stops being finite. The last checkpoint is kept.
    """
    _check_options(model, epochs, batch_size, seed, autocast, progress)
    checks.flag("compile", compile)
    checks.one_of("scheduler_interval", scheduler_interval, ("epoch", "step"))
    train = Batches(model, x, y, batch_size)
    held_out = _validation_batches(model, validation, patience, batch_size)
    optimizer = resolve_optimizer(model, optimizer, scheduler, lr, weight_decay)
    device = state.reference_tensor(model).device
    processes = Processes(device)
    if isinstance(optimizer, VOGN) and (autocast or processes.count > 1):
        raise ValueError("optimizer VOGN computes its own gradients, so it cannot use autocast or several processes")
    if isinstance(scheduler, str):
        checks.one_of("scheduler", scheduler, ("one_cycle",))
        scheduler, scheduler_interval = one_cycle(optimizer, epochs * train.steps(processes.count)), "step"
    run = Run(model, optimizer, scheduler, processes.first(state.seed_or_draw(seed)), {}, History())
    if checkpoint is not None:
        run.settings = {
            "data": train.fingerprint(),
            "validation": None if held_out is None else held_out.fingerprint(),
            "seed": None if seed is None else int(seed),
            "optimizer": type(optimizer).__name__,
            "scheduler": None if scheduler is None else type(scheduler).__name__,
            "scheduled steps": getattr(scheduler, "total_steps", None),
            "lr": None if lr is None else float(lr),
            "weight_decay": None if weight_decay is None else float(weight_decay),
        }
        run.resume(checkpoint)
    loss = processes.shared_loss(model)
    loss = _with_autocast(torch.compile(loss) if compile else loss, device, autocast)
    history = run.history
    step_scheduler = scheduler if scheduler_interval == "step" else None

    with _progress_bar(history.epochs, epochs, progress and processes.rank == 0) as bar:
        while history.epochs < epochs and not history.stopped_early:
            started = time.perf_counter()
            with state.seeded(state.derive_seed(run.seed, history.epochs, processes.rank), device):
                batches = train.shuffled(run.seed, history.epochs, processes.rank, processes.count)
                if augment is not None:
                    batches = ((augment(inputs), targets) for inputs, targets in batches)
                train_loss = processes.mean(_train_epoch(model, loss, optimizer, step_scheduler, batches))
                _require_finite(train_loss, history.epochs)
                processes.share_buffers(model)
                if held_out is not None:
                    _note_validation(run, processes.mean(_mean_loss(model, held_out, autocast)), patience)
            history.train_loss.append(train_loss)
            history.seconds.append(time.perf_counter() - started)
            if isinstance(scheduler, ReduceLROnPlateau):
                scheduler.step((history.validation_loss or history.train_loss)[-1])
            elif scheduler is not None and step_scheduler is None:
                scheduler.step()
            if callback is not None and processes.mean(float(callback(model, history) is True)) > 0:
                history.stopped_early = True
            if checkpoint is not None and processes.rank == 0:
                run.save(checkpoint)
            shown = {"validation": history.validation_loss[-1]} if held_out else {}
            bar.set_postfix({"loss": train_loss, **shown}, refresh=False)
            bar.update()
    if run.best_weights is not None:
        model.load_state_dict(run.best_weights)
    model.zero_grad()
    model.eval()
    if hasattr(model, "after_fit"):
        with state.seeded(run.seed, device):
            model.after_fit(next(train.in_order())[0])  # type: ignore[operator]
    return history


def evaluate_loss(model: nn.Module, x: Any, y: Any = None, *, batch_size: int = 1024) -> float:
    """Return the model's mean loss per row in evaluation mode, on arrays or a ``DataLoader``."""
    checks.whole_number("batch_size", batch_size)
    return _mean_loss(model, Batches(model, x, y, batch_size), autocast=False)


def _train_epoch(
    model: nn.Module,
    loss: Loss,
    optimizer: Optimizer,
    scheduler: LRScheduler | None,
    batches: Iterable[tuple[Tensor, Tensor]],
) -> float:
    def closure(x: Tensor, y: Tensor) -> Any:
        optimizer.zero_grad()
        value = loss(x, y)
        value.backward()
        return value.detach()

    def step(x: Tensor, y: Tensor) -> Any:
        return optimizer.step(model, x, y) if isinstance(optimizer, VOGN) else optimizer.step(partial(closure, x, y))

    model.train()
    getattr(model, "before_epoch", lambda: None)()
    after_step = getattr(model, "after_step", None)
    total: Any = 0.0
    rows = 0
    for x, y in batches:
        # The sum stays on the device: reading it here would make every step wait.
        total += step(x, y) * len(x)
        rows += len(x)
        if after_step is not None:
            after_step(x, y)
        if scheduler is not None:
            scheduler.step()
    return float(total) / rows


def _mean_loss(model: Any, batches: Batches, autocast: bool | torch.dtype) -> float:
    loss = _with_autocast(model.loss, state.reference_tensor(model).device, autocast)
    with state.mode(model, training=False), torch.no_grad():
        parts = [(loss(x, y) * len(x), len(x)) for x, y in batches.in_order()]
    return float(sum(total for total, _ in parts)) / sum(rows for _, rows in parts)


def _note_validation(run: Run, value: float, patience: int | None) -> None:
    history = run.history
    _require_finite(value, history.epochs, "validation loss")
    if history.best_epoch is None or value < history.validation_loss[history.best_epoch]:
        history.best_epoch = history.epochs
        run.best_weights = copy.deepcopy(run.model.state_dict())
    history.validation_loss.append(value)
    history.stopped_early = patience is not None and history.epochs - history.best_epoch >= patience


def _require_finite(value: float, epoch: int, name: str = "loss") -> None:
    if not math.isfinite(value):
        raise FloatingPointError(
            f"the {name} became {value} in epoch {epoch + 1}; lower the learning rate, or standardise x and y"
        )


def _with_autocast(loss: Loss, device: torch.device, autocast: bool | torch.dtype) -> Loss:
    return torch.autocast(device.type, torch.bfloat16)(loss) if autocast else loss


def _progress_bar(done: int, epochs: int, shown: bool) -> Any:
    from tqdm import tqdm

    return tqdm(initial=done, total=epochs, unit="epoch", disable=not shown)


def _check_options(
    model: nn.Module, epochs: int, batch_size: int, seed: int | None, autocast: Any, progress: bool
) -> None:
    if not isinstance(model, nn.Module) or not callable(getattr(model, "loss", None)):
        raise TypeError(f"model must be a torch module with a loss(x, y) method; got {type(model).__name__}")
    checks.whole_number("epochs", epochs)
    checks.whole_number("batch_size", batch_size)
    if seed is not None:
        checks.whole_number("seed", seed, minimum=0)
    checks.one_of("autocast", autocast, (False, True, torch.bfloat16))
    checks.flag("progress", progress)


def _validation_batches(model: nn.Module, validation: Any, patience: int | None, batch_size: int) -> Batches | None:
    if patience is not None:
        checks.whole_number("patience", patience)
        if validation is None:
            raise ValueError("patience needs validation data")
    if validation is None:
        return None
    pair = (validation, None) if isinstance(validation, DataLoader) else validation
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ValueError("validation must be an (x, y) pair or a DataLoader")
    # Without gradients to keep, a larger batch fits in the same memory.
    return Batches(model, pair[0], pair[1], 4 * batch_size, prefix="validation ")
