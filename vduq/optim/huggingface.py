"""Vadam, Vprop and IVON in Hugging Face's ``Trainer``. This needs the ``text`` extra."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from vduq._utils import checks, seeding
from vduq._utils.types import Fields
from vduq.optim.driver import Driver


class VariationalCallback(TrainerCallback):
    """Draws the weights for each training step. Evaluation, checkpoints and other callbacks see their means.

    Pass ``Trainer(..., optimizers=(optimizer, None), callbacks=[VariationalCallback()])``, with an optimiser from
    :mod:`vduq.optim`. Its ``num_data`` counts what the loss averages over: rows, or tokens that have a label.
    Accumulation, also with a ``compute_loss`` of your own, mixed precision, DDP and ``max_grad_norm`` work; the last
    limits the step, and leaves the posterior's width alone.

    Example:
        >>> import tempfile, torch, transformers, vduq
        >>> from vduq.optim.huggingface import VariationalCallback
        >>> model = torch.nn.Linear(2, 2)  # Your Hugging Face model.
        >>> optimizer = vduq.optim.IVON(model.parameters(), num_data=1000)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     arguments = transformers.TrainingArguments(folder, report_to="none")
        ...     trainer = transformers.Trainer(model, arguments, optimizers=(optimizer, None))
        >>> trainer.add_callback(VariationalCallback())
    """

    def __init__(self) -> None:
        self._undo = ExitStack()
        self._loss_divides: bool | None = None

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **others: Any
    ) -> None:
        """Refuse what cannot be right, take over the clipping, and wrap the trainer's step."""
        self._undo.close()
        for setting in ("deepspeed", "fsdp"):
            if getattr(args, setting, None):
                raise ValueError(f"{setting} must be off: a draw needs whole weights on each device, as DDP keeps")
        if args.n_gpu > 1:
            raise ValueError("n_gpu must be 1 in each process; start several with torchrun, not DataParallel")
        optimizer, self._trainer = getattr(others["optimizer"], "optimizer", others["optimizer"]), _running_trainer()
        sizes = args.train_batch_size, args.gradient_accumulation_steps, args.world_size
        self._driver = Driver(optimizer, args.max_grad_norm, others["train_dataloader"], *sizes)
        # This trainer passes no closure, and an interruption between steps must leave a usable optimiser.
        optimizer.driven = False
        self._undo.callback(self._driver.finish)
        self._undo.callback(setattr, args, "max_grad_norm", args.max_grad_norm)
        args.max_grad_norm = 0.0
        # No callback hears of an interruption, so hooks on the model would outlive it with a draw in the weights.
        wrappers: Fields = {"training_step": self._step, "compute_loss": self._mean_loss}
        for name, wrapper in wrappers.items():
            self._undo.callback(setattr, self._trainer, name, getattr(self._trainer, name))
            setattr(self._trainer, name, partial(wrapper, getattr(self._trainer, name)))

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **others: object
    ) -> None:
        """Give the trainer its own step and its clipping back."""
        self._undo.close()

    def _step(self, step: Callable[..., Tensor], *arguments: object, **keywords: object) -> Tensor:
        self._driver.begin(self._trainer.state.global_step % (self._driver.steps_per_epoch or 1))
        try:
            with self._driver.optimizer.sample_weights():
                return step(*arguments, **keywords)
        except BaseException:
            self._undo.close()
            raise

    def _mean_loss(
        self, compute: Callable[..., Any], model: nn.Module, inputs: Fields, *others: object, **keywords: Any
    ) -> Any:
        """Make the accumulated loss a mean.

        The trainer leaves that to any loss that accepts a count of the labels. Many, such as BERT's, then ignore it.
        Adam would not notice, but a posterior would be several times too narrow.
        """
        trainer, count = self._trainer, keywords.get("num_items_in_batch")
        if (
            not self._driver.optimizer.sampling
            or count is None
            or getattr(trainer, "loss_is_scaled_for_ga", None) is False
        ):
            return compute(model, inputs, *others, **keywords)
        if self._loss_divides is None:
            self._loss_divides = _trial(compute, model, inputs, 2 * count) < 0.99 * _trial(
                compute, model, inputs, count
            )
        if self._loss_divides:
            return compute(model, inputs, *others, **keywords)
        # A count that covers every process leaves this one a share, and DDP then averages the gradients.
        processes = trainer.accelerator.num_processes if trainer.args.average_tokens_across_devices else 1
        share = processes * (inputs["labels"] != checks.IGNORED).sum() / count
        return share * compute(model, inputs, *others, **keywords | {"num_items_in_batch": None})


@torch.no_grad()
def _trial(compute: Callable[..., Tensor], model: nn.Module, inputs: Fields, count: Tensor) -> float:
    """Return the loss under this count, and leave the run's random numbers alone."""
    with seeding.seeded(0, inputs["labels"].device):
        return abs(float(compute(model, dict(inputs), num_items_in_batch=count)))


def _running_trainer() -> Trainer:
    """Return the trainer that is calling back, which it does not pass along."""
    callers = (each.frame.f_locals.get("self") for each in inspect.stack(0))
    return next(each for each in callers if isinstance(each, Trainer))
