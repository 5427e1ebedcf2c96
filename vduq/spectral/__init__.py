"""Soft spectral normalisation: a cap on how much each layer can stretch its input."""

from vduq.spectral.attention import SpectralAttention
from vduq.spectral.batch_norm import SpectralBatchNorm
from vduq.spectral.convolution import SpectralConv
from vduq.spectral.coverage import unbounded
from vduq.spectral.layer import SpectralLayer
from vduq.spectral.linear import SpectralLinear
from vduq.spectral.network import constrain, fold, lipschitz_constants, refresh_batch_norm

__all__ = [
    "SpectralAttention",
    "SpectralBatchNorm",
    "SpectralConv",
    "SpectralLayer",
    "SpectralLinear",
    "constrain",
    "fold",
    "lipschitz_constants",
    "refresh_batch_norm",
    "unbounded",
]
