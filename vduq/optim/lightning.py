"""Vadam, Vprop and IVON in Lightning's ``Trainer``. This needs the ``lightning`` extra."""

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy

from vduq.optim.driver import Driver


class VariationalCallback(Callback):
    """Draws the weights for each training step. Validation, checkpoints and other callbacks see their means.

    Return an optimiser from :mod:`vduq.optim` in ``configure_optimizers``, and the **mean** negative log-likelihood
    of the batch in ``training_step``. Then pass ``Trainer(callbacks=[VariationalCallback()])``. Accumulation, mixed
    precision, DDP and ``gradient_clip_val`` work; the last limits the step, and leaves the posterior's width alone.

    Example:
        >>> from lightning.pytorch import Trainer
        >>> from vduq.optim.lightning import VariationalCallback
        >>> trainer = Trainer(callbacks=[VariationalCallback()], accumulate_grad_batches=4, logger=False)
    """

    def __init__(self) -> None:
        self._driver: Driver | None = None
        self._clip_value: float | None = None
        self._micro_batches = 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Refuse what cannot be right, and take over the clipping."""
        if not pl_module.automatic_optimization:
            raise ValueError("automatic_optimization must be on; in a step of your own, use optimizer.sample_weights()")
        strategy = trainer.strategy
        if not isinstance(strategy, SingleDeviceStrategy | DDPStrategy) or isinstance(strategy, DeepSpeedStrategy):
            raise ValueError(
                f"strategy must keep whole weights on each device, as ddp does; got {type(strategy).__name__}"
            )
        if trainer.gradient_clip_val and trainer.gradient_clip_algorithm == "value":
            raise ValueError("gradient_clip_algorithm must be 'norm': clipping values would widen the posterior")
        loader = trainer.train_dataloader
        sizes = getattr(loader, "batch_size", None), trainer.accumulate_grad_batches, trainer.world_size
        self._driver = Driver(trainer.optimizers[0], trainer.gradient_clip_val, loader, *sizes)
        self._clip_value, trainer.gradient_clip_val = trainer.gradient_clip_val, None

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: object, batch_idx: int) -> None:
        """Put the draw in place."""
        assert self._driver is not None
        self._driver.begin(batch_idx // trainer.accumulate_grad_batches)
        self._driver.hold()

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Restore the means."""
        assert self._driver is not None
        self._driver.release()
        self._micro_batches += 1

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: object) -> None:
        """Make the gradient a mean: Lightning divides by the usual number of micro-batches even when it had fewer."""
        assert self._driver is not None
        self._driver.release()
        if 0 < self._micro_batches < trainer.accumulate_grad_batches:
            self._driver.optimizer.rescale_gradients(trainer.accumulate_grad_batches / self._micro_batches)
        self._micro_batches = 0

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: object, **__: object) -> None:
        """Restore the means, if the batch was skipped."""
        assert self._driver is not None
        self._driver.release()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Restore the means, if the module ended the epoch as a batch began."""
        self.on_train_batch_end(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Give the trainer its clipping back."""
        if self._driver is not None:
            self._driver.finish()
            self._driver, self._micro_batches, trainer.gradient_clip_val = None, 0, self._clip_value

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        """Restore the means."""
        self.on_train_end(trainer, pl_module)
