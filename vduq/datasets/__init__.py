"""Data: the toy problems, the public benchmarks in their publishers' formats, and your own tables."""

from vduq.datasets.benchmarks import Split, libsvm, uci
from vduq.datasets.images import CIFAR10_CLASSES, cifar10, svhn
from vduq.datasets.sources import UCI_SETS, MissingDataError, data_dir, download
from vduq.datasets.tables import read_table, split_target
from vduq.datasets.toy import grid, sinusoid, sinusoid_function, two_moons

__all__ = [
    "CIFAR10_CLASSES",
    "UCI_SETS",
    "MissingDataError",
    "Split",
    "cifar10",
    "data_dir",
    "download",
    "grid",
    "libsvm",
    "read_table",
    "sinusoid",
    "sinusoid_function",
    "split_target",
    "svhn",
    "two_moons",
    "uci",
]
