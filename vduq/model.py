"""vDUQ: a Gaussian process on the features of a network."""

import warnings
from typing import Any, Self

import torch
from gpytorch.kernels import Kernel
from gpytorch.likelihoods import BernoulliLikelihood, GaussianLikelihood, Likelihood
from gpytorch.priors import Prior
from torch import Tensor, nn

from vduq import checks, state
from vduq.frozen import FrozenVDUQ
from vduq.gp import InducingPointGP, conjugate, initial_inducing_points, initial_lengthscale, likelihoods
from vduq.predictions import Prediction, drop_lone_column
from vduq.predictor import Predictor
from vduq.sample import sample_data

DEFAULT_KERNELS = {"regression": "matern12", "classification": "rbf"}
# Joint samples factorise a rows-by-rows covariance: 10,000 rows take 0.8 GB for each copy of it.
MAX_JOINT_ENTRIES = 10**8
_OUT_OF_REACH = 0.01


class VDUQ(Predictor):
    """A feature extractor with an inducing-point Gaussian process on top, trained on the ELBO.

    Build one with :meth:`from_data`. The constructor is for assembling the parts yourself.

    Args:
        features: A network from inputs to ``(rows, features)``.
        gp: The Gaussian process, which owns the inducing points, the kernel and :math:`q(v)`.
        likelihood: A GPyTorch likelihood.
        task: ``"regression"`` or ``"classification"``.
        num_data: Rows in the training set. It weighs the prior against the data.
        input_shape: The shape of one input row, for clearer errors.
        noise_model: See :meth:`from_data`.

    Example:
        >>> import torch, vduq
        >>> from vduq.networks import ResidualMLP
        >>> x = torch.linspace(-1, 1, 200)[:, None]
        >>> y = torch.sin(3 * x[:, 0])
        >>> model = vduq.VDUQ.from_data(ResidualMLP(1, width=32, depth=2), x, y, task="regression")
        >>> history = vduq.fit(model, x, y, epochs=50, lr=0.01, seed=0, progress=False)
        >>> near, far = model.predict(torch.tensor([[0.0], [30.0]])).epistemic_variance
        >>> bool(far > 2 * near)
        True
    """

    draws: Tensor

    def __init__(
        self,
        features: nn.Module,
        gp: InducingPointGP,
        likelihood: Likelihood,
        *,
        task: str,
        num_data: int,
        input_shape: tuple[int, ...] | None = None,
        noise_model: nn.Module | None = None,
    ) -> None:
        super().__init__(task, 2 if isinstance(likelihood, BernoulliLikelihood) else gp.num_outputs, input_shape)
        checks.whole_number("num_data", num_data)
        likelihoods.check_likelihood(likelihood, task, gp.num_outputs)
        if noise_model is not None and not isinstance(likelihood, GaussianLikelihood):
            raise ValueError("noise_model needs a Gaussian likelihood")
        self.features = features
        self.gp = gp
        self.likelihood = likelihood.to(gp.inducing_points)
        self.noise_model = None if noise_model is None else noise_model.to(gp.inducing_points)
        self.num_data = int(num_data)
        self.register_buffer("draws", likelihoods.fixed_draws(gp.num_outputs).to(gp.inducing_points))

    @classmethod
    def from_data(
        cls,
        features: nn.Module,
        x: Any,
        y: Any = None,
        *,
        task: str,
        num_inducing: int | None = None,
        kernel: str | Kernel | None = None,
        lengthscale_prior: Prior | None = None,
        likelihood: Likelihood | None = None,
        noise_model: nn.Module | None = None,
        num_data: int | None = None,
        num_classes: int | None = None,
        seed: int | None = None,
    ) -> Self:
        """Build a model whose inducing points and length scale suit the data (the paper's Algorithm 1).

        Up to 1,000 random rows pass through the network in training mode. The inducing points start at the k-means
        centres of their features, and the length scale at their mean distance.

        Args:
            features: A network from inputs to ``(rows, features)``. It is used, not copied, and sets the model's
                device and precision.
            x: Training inputs ``(rows, ...)``, or a ``DataLoader`` of ``(x, y)`` pairs.
            y: Class indices from 0, or targets of shape ``(rows,)`` or ``(rows, targets)``. With several targets,
                NaN marks a gap. Standardise targets that are far from zero mean and unit variance.
            task: ``"regression"`` or ``"classification"``.
            num_inducing: The number of inducing points: by default 20, or one per class if that is more. There
                are fewer if the sample has fewer distinct rows.
            kernel: ``"rbf"``, ``"matern12"``, ``"matern32"``, ``"matern52"``, ``"rq"`` or any GPyTorch kernel.
                The default is ``"matern12"`` for regression and ``"rbf"`` for classification.
            lengthscale_prior: A GPyTorch prior for a named kernel's length scale.
            likelihood: Any one-dimensional GPyTorch likelihood, such as Student-t for regression or Bernoulli for
                two classes. The default is Gaussian or softmax.
            noise_model: For noise that depends on the input: a module from features to ``(rows, targets)``, whose
                output is added to the logarithm of the Gaussian noise variance.
            num_data: The size of the training set, if ``x`` is only a sample of it.
            num_classes: The number of classes, if ``y`` may lack some.
            seed: Fixes the sample and the initial values. By default they follow torch's global generator.
        """
        if num_inducing is not None:
            checks.whole_number("num_inducing", num_inducing)
        if seed is not None:
            checks.whole_number("seed", seed, minimum=0)
        if not isinstance(features, nn.Module):
            raise TypeError(f"features must be a torch.nn.Module; got {type(features).__name__}")
        seed = state.seed_or_draw(seed)
        with state.seeded(seed, state.reference_tensor(features).device):
            sample = sample_data(x, y, task, num_data, num_classes)
            embedded = sample.features(features, training=True)
            if num_inducing is None:
                num_inducing = max(20, sample.num_outputs) if task == "classification" else 20
            binary = task == "classification" and sample.num_outputs == 2
            gp = InducingPointGP(
                initial_inducing_points(embedded, num_inducing, seed),
                1 if binary and isinstance(likelihood, BernoulliLikelihood) else sample.num_outputs,
                kernel=DEFAULT_KERNELS[task] if kernel is None else kernel,
                lengthscale=initial_lengthscale(embedded),
                lengthscale_prior=lengthscale_prior,
            )
        if likelihood is None:
            likelihood = likelihoods.default_likelihood(task, sample.num_outputs)
        options: dict[str, Any] = {"input_shape": sample.input_shape, "noise_model": noise_model}
        return cls(features, gp, likelihood, task=task, num_data=sample.num_data, **options)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latent mean and variance: ``(rows,)`` for one output, otherwise ``(rows, outputs)``."""
        features = self.embed(x)
        with self._full_precision():
            mean, variance = self.gp.marginals(features)
        return drop_lone_column(mean.T), drop_lone_column(variance.T)

    def embed(self, x: Tensor) -> Tensor:
        """Return the features of a batch, in the precision of the head."""
        return self.features(x).to(self.draws.dtype)

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the negative ELBO per training row, estimated from this batch.

        Values are not checked, so that a step never waits for the device. In evaluation mode the softmax is
        averaged over fixed draws, which makes a validation loss repeatable.
        """
        features = self.embed(x)
        with self._full_precision():
            mean, variance, kl = self.gp.elbo_terms(features)
            draws = None if self.training else self.draws
            data_fit = likelihoods.expected_log_likelihood(
                self.likelihood, mean, variance, y, draws=draws, noise_factor=self.noise_factor(features)
            )
            return (kl - self.log_hyperprior()) / self.num_data - data_fit.mean()

    @torch.no_grad()
    def after_fit(self, x: Tensor) -> None:
        """Warn if training has carried the features out of reach of the inducing points, where gradients vanish."""
        if self.gp.kernel_name is None:
            return
        _, cross = self.gp.factorise(self.embed(x))
        if (cross.amax((1, 2)) < _OUT_OF_REACH * self.gp.covar_module.outputscale).all():
            warnings.warn(
                "the features have left the inducing points behind, so the model predicts only its prior; "
                "start again with a lower learning rate, or with scheduler='one_cycle'",
                RuntimeWarning,
                stacklevel=4,
            )

    def log_hyperprior(self) -> Tensor | float:
        """Return the log density of every GPyTorch prior on the kernel and the likelihood."""
        priors = (*self.gp.named_priors(), *self.likelihood.named_priors())
        return sum((prior.log_prob(closure(owner)).sum() for _, owner, prior, closure, _ in priors), 0.0)

    def noise_factor(self, features: Tensor) -> Tensor | None:
        """Return what multiplies the noise variance at each row, ``(targets, rows)``; ``None`` if it is constant."""
        return None if self.noise_model is None else self.noise_model(features).T.exp()

    def predict_batch(self, x: Tensor) -> Prediction:
        """Predict one batch as it is: no checks, no change of mode."""
        features = self.embed(x)
        with self._full_precision():
            mean, variance = self.gp.marginals(features)
            return likelihoods.predictive(self.likelihood, mean, variance, self.draws, self.noise_factor(features))

    def sample_latent(self, x: Any, num_samples: int, *, generator: torch.Generator | None = None) -> Tensor:
        """Draw whole functions from the posterior, so that nearby rows move together. Noise is not included.

        Args:
            x: Inputs ``(rows, ...)``. Rows squared times outputs may be at most 100 million.
            num_samples: The number of functions.
            generator: The source of randomness; torch's global one by default.

        Returns:
            ``(num_samples, rows)`` for one output, otherwise ``(num_samples, rows, outputs)``.
        """
        checks.whole_number("num_samples", num_samples)
        x = self.check_inputs(x)
        outputs = self.gp.num_outputs
        if outputs * len(x) ** 2 > MAX_JOINT_ENTRIES:
            limit = int((MAX_JOINT_ENTRIES / outputs) ** 0.5)
            raise ValueError(f"x may have at most {limit:,} rows for joint samples; got {len(x):,}")
        with torch.no_grad():
            features = self._embed_all(x)
            with self._full_precision():
                mean, covariance = self.gp.joint(features)
                source = mean.device if generator is None else generator.device
                noise = torch.randn(outputs, len(x), num_samples, generator=generator, device=source)
                deviations = torch.linalg.cholesky(covariance) @ noise.to(covariance)
        return (mean[:, :, None] + deviations.to(mean.dtype)).permute(2, 1, 0).squeeze(2)

    def condition(self, x: Any, y: Any, *, reset: bool = True) -> None:
        """Set :math:`q(v)` to its optimum for these rows in closed form, which needs a Gaussian likelihood.

        Args:
            x: Inputs.
            y: Targets.
            reset: With ``False``, add the rows to those that the posterior already holds.
        """
        if not isinstance(self.likelihood, GaussianLikelihood):
            raise ValueError("only a model with a Gaussian likelihood can be conditioned in closed form")
        x, y = self.check_inputs(x), checks.as_rows("y", y)
        checks.same_length(x=x, y=y)
        self.check_targets(y)
        with torch.no_grad():
            features = self._embed_all(x)
            with self._full_precision():
                factor = self.noise_factor(features)
                noise = self.likelihood.noise * (1 if factor is None else factor)
                conjugate.condition(self.gp, features, y.reshape(len(y), -1).T.to(features), noise, reset=reset)
        self.num_data = len(x) + (0 if reset else self.num_data)

    def frozen(self) -> FrozenVDUQ:
        """Return a snapshot that gives the same predictions at the lowest latency, and ignores later training."""
        with self._full_precision():
            return FrozenVDUQ(self)

    def _embed_all(self, x: Tensor) -> Tensor:
        with self._evaluating():
            return torch.cat([self.embed(state.to_inputs(rows, self)) for rows in x.split(self._default_batch_size(x))])

    def _full_precision(self) -> torch.autocast:
        return torch.autocast(self.draws.device.type, enabled=False)

    def _working_elements_per_row(self) -> int:
        return self.gp.num_outputs * max(len(self.gp.inducing_points), len(self.draws))
