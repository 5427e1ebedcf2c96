"""DUQ, DDU, SV-DKL and the convolutional GP against their definitions."""

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from torch import nn
from torch.nn import functional

import vduq
from tests.support import make_data, scramble
from vduq import baselines, metrics
from vduq.baselines.sv_dkl import cubic_weights


def test_duqs_loss_and_centroids_follow_the_paper():
    x, y = make_data("classification", 12, dtype=torch.float64)
    model = baselines.DUQ(nn.Identity(), 3, 3, lengthscale=0.7, penalty=0.4, momentum=0.9).double()
    inputs = x.clone().requires_grad_()
    projected = torch.einsum("csf,rf->rcs", model.weight, inputs)
    kernel = (-(projected - model.sums / model.counts).square().mean(2) / (2 * 0.7**2)).exp()
    slopes = torch.autograd.grad(kernel.sum(), inputs)[0].norm(dim=1)
    expected = (
        functional.binary_cross_entropy(kernel, functional.one_hot(y).double()) + 0.4 * (slopes - 1).square().mean()
    )
    torch.testing.assert_close(model.loss(x, y), expected)
    torch.testing.assert_close(model.predict(x).latent_variance, 1 - kernel.amax(1))
    before = model.sums.clone()
    model.after_step(x, y)
    torch.testing.assert_close(model.sums[1], 0.9 * before[1] + 0.1 * projected[y == 1, 1].sum(0))
    assert model.counts[1].item() == pytest.approx(0.9 * 13 + 0.1 * 4)


def test_ddus_density_is_scipys_mixture():
    x, y = make_data("classification", 300, dtype=torch.float64)
    x, y = x[y + torch.arange(300) % 2 > 0], y[y + torch.arange(300) % 2 > 0]
    model = baselines.DDU(baselines.SoftmaxNetwork(nn.Identity(), 3, 3).double(), 3)
    with pytest.raises(RuntimeError, match="fit_density"):
        model.log_density(x)
    model.fit_density(x, y)
    classes = [x[y == label].numpy() for label in range(3)]
    parts = [
        np.log(len(rows) / len(x)) + multivariate_normal(rows.mean(0), np.cov(rows.T, bias=True)).logpdf(x)
        for rows in classes
    ]
    np.testing.assert_allclose(model.log_density(x), logsumexp(parts, 0), atol=0.02)


def test_cubic_interpolation_reproduces_a_parabola():
    grid, at = torch.arange(-5.0, 6), torch.linspace(-3, 3, 25)
    torch.testing.assert_close(cubic_weights(at[:, None] - grid) @ (grid**2 + 1), at**2 + 1)


def test_the_convolutional_gp_is_a_weighted_sum_over_patches():
    x, inducing = torch.randn(3, 1, 4, 4).double(), torch.randn(5, 9).double()
    model = scramble(baselines.ConvolutionalGP(inducing, 2, (1, 4, 4), num_data=3, patch_size=3), 0.1)

    def kernel(a, b):
        return model.log_outputscale.exp() * (-0.5 * (torch.cdist(a, b) / model.log_lengthscale.exp()) ** 2).exp()

    patches = torch.stack([x[0, 0, top : top + 3, left : left + 3].flatten() for top in (0, 1) for left in (0, 1)])
    weights, own = model.patch_weights / 4, kernel(model.inducing_patches, model.inducing_patches)
    root = torch.linalg.cholesky(own + 1e-3 * own[0, 0] * torch.eye(5))
    a = torch.linalg.solve(root, kernel(model.inducing_patches, patches) @ weights)
    variance = weights @ kernel(patches, patches) @ weights - a @ a + (a @ model.q_root.tril()).square().sum(1)
    torch.testing.assert_close([each[:, 0] for each in model(x)], [model.q_mean @ a, variance], atol=1e-5, rtol=1e-5)


def test_the_convolutional_gp_learns_a_texture():
    y = torch.arange(120) % 2
    stripes = (torch.arange(8.0) % 2).expand(8, 8)
    x = torch.stack([stripes, stripes.T])[y][:, None] + 0.2 * torch.randn(120, 1, 8, 8)
    model = baselines.ConvolutionalGP.from_data(x, y, num_inducing=8, patch_size=3)
    vduq.fit(model, x[:80], y[:80], epochs=30, lr=0.05, progress=False)
    assert metrics.accuracy(model.predict(x[80:]), y[80:]) == 1
