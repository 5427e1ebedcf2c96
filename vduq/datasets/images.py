"""CIFAR-10 and SVHN, from their publishers' files."""

import numpy as np
import torch
from torch import Tensor

from vduq import checks
from vduq.datasets.sources import CIFAR10_FILES, damaged, locate
from vduq.files import PathLike

CIFAR10_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_IMAGES_PER_FILE, _PIXEL_BYTES = 10_000, 3 * 32 * 32


def cifar10(split: str = "train", *, root: PathLike | None = None) -> tuple[Tensor, Tensor]:
    """Return CIFAR-10's ``"train"`` or ``"test"`` images as bytes, ``(rows, 3, 32, 32)``, and their labels."""
    checks.one_of("split", split, ("train", "test"))
    files = []
    for name in CIFAR10_FILES[:5] if split == "train" else CIFAR10_FILES[5:]:
        path = locate("cifar10", f"cifar-10-batches-bin/{name}", root)
        files.append(np.fromfile(path, np.uint8))
        if files[-1].size != _IMAGES_PER_FILE * (1 + _PIXEL_BYTES):
            raise damaged("cifar10", path, f"{files[-1].size} bytes")
    records = torch.from_numpy(np.concatenate(files)).view(-1, 1 + _PIXEL_BYTES)
    return records[:, 1:].reshape(-1, 3, 32, 32).contiguous(), records[:, 0].long()


def svhn(*, root: PathLike | None = None) -> tuple[Tensor, Tensor]:
    """Return SVHN's test images as bytes, ``(rows, 3, 32, 32)``, and the digits that they show."""
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    path = locate("svhn", "svhn/test_32x32.mat", root)
    try:
        content = loadmat(path)
        images, labels = content["X"], content["y"]
    except (OSError, ValueError, LookupError, MatReadError) as error:
        raise damaged("svhn", path, error) from error
    return torch.from_numpy(images).permute(3, 2, 0, 1).contiguous(), torch.from_numpy(labels).long().ravel() % 10
