"""The readers on the real files, and downloads from a server on this machine."""

import gzip
import hashlib
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.support import with_data
from vduq import datasets
from vduq.__main__ import app
from vduq.datasets import sources

UCI_SHAPES = [(506, 13), (1030, 8), (768, 8), (8192, 8), (11934, 16), (9568, 4), (1599, 11), (308, 6)]


@pytest.mark.parametrize(
    ("name", "shape"), list(zip(datasets.UCI_SETS, UCI_SHAPES, strict=True)), ids=datasets.UCI_SETS
)
def test_uci_has_the_published_sizes(name, shape):
    split = with_data(datasets.uci, name, 19)
    assert np.r_[split.x_train, split.x_test].shape == shape
    assert len(split.y_test) == pytest.approx(shape[0] / 10, abs=1)
    if name == "naval":
        assert (split.y_train.min(), split.y_train.max()) == (0.95, 1.0)


def test_libsvm_and_images_have_the_published_counts():
    assert with_data(datasets.libsvm, "a9a")[1].sum() == 7841
    assert with_data(datasets.libsvm, "australian_scale")[1].sum() == 307
    images, labels = with_data(datasets.cifar10)
    assert labels.bincount().tolist() == [5000] * 10 and labels[:3].tolist() == [6, 9, 9]
    assert (images[::10].float().mean((0, 2, 3)) / 255).tolist() == pytest.approx([0.4914, 0.4822, 0.4465], abs=0.005)
    images, digits = with_data(datasets.svhn)
    assert images.shape[1:] == (3, 32, 32) and digits[:4].tolist() == [5, 2, 1, 0]
    assert with_data(datasets.cifar100)[1].bincount().tolist() == [100] * 100
    images, digits = with_data(datasets.mnist)
    assert digits[:4].tolist() == [5, 0, 4, 1] and images.float().mean() / 255 == pytest.approx(0.1307, abs=1e-4)
    assert sum(part.sum() for part in with_data(datasets.australian_split)[1::2]) == 307


@pytest.mark.parametrize(
    ("read", "file", "name"),
    [
        (partial(datasets.cifar10, "test"), "cifar-10-batches-bin/test_batch.bin", "cifar10"),
        (datasets.cifar100, "cifar-100-binary/test.bin", "cifar100"),
        (datasets.mnist, "MNIST/raw/train-images-idx3-ubyte", "mnist"),
        (datasets.ihdp, "ihdp/ihdp_npci_1-1000.train.npz", "ihdp"),
        (datasets.australian_split, "libsvm/vadam_presplit/australian_scale_X_tr.csv", "australian_split"),
        (datasets.svhn, "svhn/test_32x32.mat", "svhn"),
        (partial(datasets.libsvm, "a9a"), "libsvm/a9a", "libsvm"),
    ],
)
def test_missing_and_truncated_files_name_the_remedy(tmp_path, read, file, name):
    with pytest.raises(datasets.MissingDataError, match=f"python -m vduq data {name}"):
        read(root=tmp_path)
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("1 3:1\n")
    with pytest.raises(ValueError, match=f"truncated or damaged.*python -m vduq data {name}"):
        read(root=tmp_path)


@pytest.fixture
def served(tmp_path):
    folder = tmp_path / "served"
    folder.mkdir()
    (folder / "plain.txt").write_text("new")
    with tarfile.open(folder / "set.tar.gz", "w:gz") as archive:
        for name in ("set/a", "set/b"):
            archive.add(folder / "plain.txt", name)
    (folder / "one.gz").write_bytes(gzip.compress(b"new"))
    with zipfile.ZipFile(folder / "one.zip", "w") as archive:
        archive.writestr("zipped", "new")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}", hashlib.sha256((folder / "set.tar.gz").read_bytes()).hexdigest()
    server.shutdown()


def test_download_verifies_and_never_overwrites(tmp_path, served, monkeypatch):
    (url, checksum), root = served, tmp_path / "data"
    good = [
        sources.Source(f"{url}/set.tar.gz", ("set/a", "set/b"), checksum),
        sources.Source(f"{url}/plain.txt", ("c",)),
        sources.Source(f"{url}/one.gz", ("set/gzipped",)),
        sources.Source(f"{url}/one.zip", ("set/zipped",)),
    ]
    monkeypatch.setattr(
        sources, "SOURCES", {"good": good, "bad": [sources.Source(f"{url}/plain.txt", ("d",), checksum)]}
    )
    (root / "set").mkdir(parents=True)
    (root / "set" / "a").write_text("mine")
    assert "good: 4 new files" in CliRunner().invoke(app, ["data", "good", "--root", root]).output
    assert [(root / file).read_text() for file in ("set/a", "set/b", "c", "set/gzipped", "set/zipped")] == ["mine"] + [
        "new"
    ] * 4
    result = CliRunner().invoke(app, ["data", "bad", "--root", root])
    assert result.exit_code == 1 and "SHA256" in result.output and not (root / "d").exists()
