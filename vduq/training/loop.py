"""The training loop."""

import copy
import math
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch.utils.data import DataLoader
from tqdm import tqdm

from vduq._utils import checks, devices, modes, seeding, sharding
from vduq._utils.files import PathLike
from vduq.inputs import Batch, Data, Inputs
from vduq.training.batches import Batches
from vduq.training.checkpoint import Run, fingerprint
from vduq.training.distributed import Loss, LossAsForward, Processes
from vduq.training.history import History
from vduq.training.holding_out import HoldOut
from vduq.training.optimizers import end_cycle, one_cycle, resolve_optimizer


def fit(
    model: nn.Module,
    x: Data,
    y: Data = None,
    *,
    weight: Data = None,
    epochs: int = 100,
    batch_size: int = 128,
    lr: float | None = None,
    weight_decay: float | None = None,
    optimizer: Optimizer | None = None,
    scheduler: LRScheduler | str | None = None,
    scheduler_interval: str = "epoch",
    validation: Data = None,
    patience: int | None = None,
    augment: Callable[..., Inputs] | None = None,
    autocast: bool | torch.dtype = False,
    compile: bool = False,
    callback: Callable[[nn.Module, History], bool | None] | None = None,
    checkpoint: PathLike | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> History:
    """Train ``model`` in place on its own ``loss(x, y)``, and leave it in evaluation mode.

    Batches go to the model's device. Under ``torchrun`` the processes share the rows of arrays between them; give
    a ``DataLoader`` its own ``DistributedSampler``. Parts whose weights the optimiser does not train stay in evaluation
    mode. A model may define any of the hooks of :class:`~vduq.predictor.Predictor`.

    A vDUQ regression ends with its variances matched to its errors on the validation rows. With fewer than 40, it
    holds an eighth of the training rows, up to about 512, out of the first four fifths of the epochs for that.

    Args:
        model: A vDUQ model, a baseline, or any module with a ``loss(x, y)`` that returns the mean over rows.
        x: Inputs or a ``DataLoader``, as in :meth:`vduq.VDUQ.from_data`. A loader need not have a length.
        y: Targets or class indices, unless ``x`` holds them.
        weight: How many rows each row counts as. The model's ``loss`` must take it by that name.
        epochs: The most passes over the data.
        batch_size: Rows per step and process. A ``DataLoader`` keeps its own.
        lr: Adam's learning rate. By default 0.001, or 0.00002 for a model from :func:`vduq.probe`.
        weight_decay: Adam's L2 penalty on every parameter, none by default.
        optimizer: Replaces Adam. Its ``step`` is given a closure.
        scheduler: A learning-rate scheduler for ``optimizer``, or ``"one_cycle"``, which warms up to the learning
            rate and then anneals it. The warm-up keeps a large rate from throwing the features away from the
            inducing points in the first steps.
        scheduler_interval: Whether the scheduler advances each ``"epoch"`` or each ``"step"``.
        validation: ``(x, y)``, ``(x, y, weight)`` or a ``DataLoader``. The model ends with the weights that did best
            on it.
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

    Returns:
        The losses and the time of each epoch.

    Raises:
        FloatingPointError: If the loss or a weight stops being finite. The last checkpoint is kept.

    Example:
        >>> import vduq
        >>> x, y = vduq.datasets.two_moons(200)
        >>> model = vduq.VDUQ.from_data(vduq.networks.ResidualMLP(2, 16), x, y, task="classification")
        >>> history = vduq.fit(model, x, y, epochs=10, lr=0.01, progress=False)
        >>> history.train_loss[-1] < history.train_loss[0]
        True
    """
    _check_options(model, epochs, batch_size, seed, autocast, progress)
    checks.flag("compile", compile)
    checks.one_of("scheduler_interval", scheduler_interval, ("epoch", "step"))
    train = Batches(model, x, y, weight, batch_size)
    held_out = _validation_batches(model, validation, patience, batch_size)
    rate = _hook(model, "_default_lr")() if lr is None and optimizer is None else lr
    optimizer = resolve_optimizer(model, optimizer, scheduler, rate, weight_decay)
    device = devices.reference_tensor(model).device
    processes = Processes(device)
    if hasattr(optimizer, "step_on_batch") and (autocast or processes.count > 1):
        name = type(optimizer).__name__
        raise ValueError(f"optimizer {name} computes its own gradients, so it cannot use autocast or several processes")
    with seeding.seeded(0):
        _hook(model, "before_fit")(train, train.shards)
        if held_out is not None:
            next(held_out.in_order())
    cycling = isinstance(scheduler, str)
    if isinstance(scheduler, str):
        checks.one_of("scheduler", scheduler, ("one_cycle",))
        scheduler, scheduler_interval = one_cycle(optimizer, epochs * train.steps(processes.count)), "step"
    run = Run(model, optimizer, scheduler, processes.first(seeding.seed_or_draw(seed)), {}, History())
    if checkpoint is not None:
        run.settings = {
            "data": train.fingerprint(),
            "validation": None if held_out is None else held_out.fingerprint(),
            "rows": train.rows(),
            "a model whose settings have the digest": fingerprint(model),
            "seed": None if seed is None else int(seed),
            "optimizer": type(optimizer).__name__,
            "scheduler": None if scheduler is None else type(scheduler).__name__,
            "scheduled steps": getattr(scheduler, "total_steps", None),
            "lr": None if lr is None else float(lr),
            "weight_decay": None if weight_decay is None else float(weight_decay),
        }
        run.resume(checkpoint)
    usual_rows = train.rows_per_step(processes.count)
    _hook(optimizer, "_expect_batches")(usual_rows)
    loss = processes.shared_loss(model)
    loss = _with_autocast(torch.compile(loss) if compile else loss, device, autocast)
    history, hold_out = run.history, HoldOut(model, train, held_out, epochs)
    first_epoch = history.epochs
    step_scheduler = scheduler if scheduler_interval == "step" else None

    bar = _progress_bar(history.epochs, epochs, progress and processes.rank == 0)
    with bar, sharding.shared_rows(processes.count > 1):
        while history.epochs < epochs and not history.stopped_early:
            started = time.perf_counter()
            with seeding.seeded(seeding.derive_seed(run.seed, history.epochs, processes.rank), device):
                batches = train.shuffled(run.seed, history.epochs, processes.rank, processes.count)
                batches = train.noted(batches) if history.epochs == first_epoch else batches
                batches = hold_out.to_learn_from(batches, history.epochs)
                if augment is not None:
                    batches = (batch._replace(x=augment(batch.x)) for batch in batches)
                train_loss = processes.mean(_train_epoch(model, loss, optimizer, step_scheduler, batches, usual_rows))
                _require_finite(train_loss, history.epochs)
                processes.share_buffers(model)
                modes.require_finite_weights(model)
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
            hold_out.after_epoch(history.epochs, stopping=history.stopped_early)
            if checkpoint is not None and processes.rank == 0:
                run.save(checkpoint)
            shown = {"validation": history.validation_loss[-1]} if held_out else {}
            bar.set_postfix({"loss": train_loss, **shown}, refresh=False)
            bar.update()
    if cycling:
        end_cycle(optimizer)
    if run.best_weights is not None:
        model.load_state_dict(run.best_weights)
    model.zero_grad()
    model.eval()
    with seeding.seeded(run.seed, device), sharding.shared_rows(processes.count > 1):
        _hook(model, "_place_landmarks")(train.shuffled(run.seed, history.epochs, 0, 1))
        processes.share_buffers(model)
        hold_out.finish(history.best_epoch)
        if hasattr(model, "after_fit"):
            _hook(model, "after_fit")(next(train.in_order()).x)
    return history


def evaluate_loss(model: nn.Module, x: Data, y: Data = None, *, weight: Data = None, batch_size: int = 1024) -> float:
    """Return the model's mean loss per row in evaluation mode, on arrays or a ``DataLoader``.

    Args:
        model: Any module with a ``loss``.
        x: Inputs, or a ``DataLoader``.
        y: Targets, unless ``x`` holds them.
        weight: How many rows each row counts as.
        batch_size: Rows per pass.

    Example:
        >>> import torch
        >>> from vduq.training import evaluate_loss
        >>> from vduq.baselines import PlainNetwork
        >>> coin = PlainNetwork(torch.nn.Identity(), 2, task="classification")
        >>> round(evaluate_loss(coin, torch.zeros(4, 2), torch.tensor([0, 1, 0, 1])), 3)
        0.693
    """
    checks.whole_number("batch_size", batch_size)
    return _mean_loss(model, Batches(model, x, y, weight, batch_size), autocast=False)


def _hook(owner: object, name: str) -> Callable[..., Any]:
    return getattr(owner, name, lambda *_: None)


def _rows(model: nn.Module, batch: Batch) -> Tensor | float:
    count = _hook(model, "count_rows")(batch.y, batch.weight)
    return count if count is not None else len(batch.y) if batch.weight is None else batch.weight.sum()


def _train_epoch(
    model: nn.Module,
    loss: Loss,
    optimizer: Optimizer,
    scheduler: LRScheduler | None,
    batches: Iterable[Batch],
    usual_rows: int | None,
) -> float:
    def closure(batch: Batch) -> Any:
        optimizer.zero_grad()
        value = loss(*batch)
        value.backward()
        return value.detach()

    # An optimiser that needs each row's own gradient takes the batch, and not a closure.
    step = getattr(optimizer, "step_on_batch", lambda _, batch: optimizer.step(partial(closure, batch)))
    model.train()
    modes.rest_frozen_parts(model, {each for group in optimizer.param_groups for each in group["params"]})
    _hook(model, "before_epoch")()
    after_step, expect_share = _hook(model, "after_step"), _hook(optimizer, "_expect_share")
    # The sums stay on the device: reading them here would make every step wait.
    total: Tensor | float = 0.0
    rows: Tensor | float = 0
    for batch in batches:
        count = _rows(model, batch)
        expect_share(len(batch.y) / usual_rows if usual_rows else 1.0)
        total, rows = total + step(model, batch) * count, rows + count
        after_step(batch.x, batch.y)
        if scheduler is not None:
            scheduler.step()
    return _per_row(total, rows)


def _mean_loss(model: nn.Module, batches: Batches, autocast: bool | torch.dtype) -> float:
    loss = _with_autocast(LossAsForward(model), devices.reference_tensor(model).device, autocast)
    with modes.mode(model, training=False), torch.no_grad():
        parts = [(loss(*batch), _rows(model, batch)) for batch in batches.in_order()]
    return _per_row(sum(value * rows for value, rows in parts), sum(rows for _, rows in parts))


def _per_row(total: Tensor | float, rows: Tensor | float) -> float:
    if not rows:
        raise ValueError("y must have a target with a weight above zero; every row is ignored")
    return float(total) / float(rows)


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
            f"the {name} became {value} in epoch {epoch + 1}; lower the learning rate, or standardise x"
        )


def _with_autocast(loss: Loss, device: torch.device, autocast: bool | torch.dtype) -> Loss:
    return torch.autocast(device.type, torch.bfloat16)(loss) if autocast else loss


def _progress_bar(done: int, epochs: int, shown: bool) -> tqdm:
    return tqdm(initial=done, total=epochs, unit="epoch", disable=not shown)


def _check_options(
    model: nn.Module, epochs: int, batch_size: int, seed: int | None, autocast: object, progress: bool
) -> None:
    if not isinstance(model, nn.Module) or not callable(getattr(model, "loss", None)):
        raise TypeError(f"model must be a torch module with a loss(x, y) method; got {type(model).__name__}")
    if any(each.dtype == torch.float16 and each.requires_grad for each in model.parameters()):
        raise ValueError("float16 weights lose their updates to rounding; train model.float(), with autocast=True")
    checks.whole_number("epochs", epochs)
    checks.whole_number("batch_size", batch_size)
    if seed is not None:
        checks.whole_number("seed", seed, minimum=0)
    checks.one_of("autocast", autocast, (False, True, torch.bfloat16))
    checks.flag("progress", progress)


def _validation_batches(model: nn.Module, validation: Data, patience: int | None, batch_size: int) -> Batches | None:
    if patience is not None:
        checks.whole_number("patience", patience)
        if validation is None:
            raise ValueError("patience needs validation data")
    if validation is None:
        return None
    parts = (validation, None) if isinstance(validation, DataLoader | Mapping) else validation
    if not isinstance(parts, tuple | list) or len(parts) not in (2, 3):
        raise ValueError("validation must be (x, y), (x, y, weight) or a DataLoader")
    x, y, weight = (*parts, None)[:3]
    # Without gradients to keep, a larger batch fits in the same memory.
    return Batches(model, x, y, weight, 4 * batch_size, prefix="validation ")
