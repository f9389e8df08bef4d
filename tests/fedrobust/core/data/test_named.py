import gzip
import hashlib
import io
import pickle
import re
import struct
import tarfile
import urllib.request
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
from torchvision import datasets

from fedrobust.core.data.named import Digits, NamedData, data_folder
from fedrobust.core.runtime.errors import InputError

GREY = np.random.default_rng(0).integers(0, 256, (6, 28, 28), np.uint8)
COLOUR = np.random.default_rng(1).integers(0, 256, (6, 3, 32, 32), np.uint8)
LABELS = np.array([3, 1, 4, 1, 5, 9], np.uint8)
DOWNLOADED = ["mnist", "fashion-mnist", "cifar10", "cifar100", "cifar100-coarse"]


def md5(content):
    return hashlib.md5(content).hexdigest()


def idx(array):
    header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
    return gzip.compress(header + array.tobytes())


def mnist_files(loader, monkeypatch):
    arrays = GREY, LABELS, GREY[:2], LABELS[:2]
    files = {name: idx(array) for (name, _), array in zip(loader.resources, arrays, strict=True)}
    monkeypatch.setattr(loader, "resources", [(name, md5(files[name])) for name in files])
    return files


def cifar_files(loader, monkeypatch):
    def batch(count):
        labels = LABELS[:count]
        if loader is datasets.CIFAR10:
            return {"data": COLOUR[:count].reshape(count, -1), "labels": labels.tolist()}
        both = {"fine_labels": labels.tolist(), "coarse_labels": (labels // 5).tolist()}
        return {"data": COLOUR[:count].reshape(count, -1), **both}

    train, test, meta = loader.train_list[0][0], loader.test_list[0][0], loader.meta["filename"]
    names = {loader.meta["key"]: list("abcdefghij"), "coarse_label_names": ["low", "high"]}
    members = {train: batch(6), test: batch(2), meta: names}
    members = {name: pickle.dumps(value) for name, value in members.items()}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(f"{loader.base_folder}/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    monkeypatch.setattr(loader, "train_list", [[train, md5(members[train])]])
    monkeypatch.setattr(loader, "test_list", [[test, md5(members[test])]])
    monkeypatch.setattr(loader, "meta", loader.meta | {"md5": md5(members[meta])})
    monkeypatch.setattr(loader, "tgz_md5", md5(packed.getvalue()))
    return {loader.filename: packed.getvalue()}


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        raise URLError("no route to host")

    monkeypatch.setattr(urllib.request, "urlopen", refuse)
    monkeypatch.setenv("FEDROBUST_DATA", str(tmp_path / "data"))


@pytest.fixture
def source(name):
    return NamedData.named(name)()


@pytest.fixture
def archives(source, monkeypatch):
    """Tiny stand-ins for the published files, which torchvision's hash checks accept."""
    write = cifar_files if "cifar" in source.name else mnist_files
    return write(getattr(datasets, source.loader), monkeypatch)


@pytest.fixture
def online(archives, monkeypatch):
    def fetch(url, path):
        Path(path).write_bytes(archives[url.rpartition("/")[2]])

    monkeypatch.setattr(datasets.utils, "_get_redirect_url", lambda url, **_: url)
    monkeypatch.setattr(datasets.utils, "_urlretrieve", fetch)


def refusal(source):
    with pytest.raises(InputError) as caught:
        source.load()
    return str(caught.value)


def follow_advice(source, archives):
    names, folder = re.search(r"Put (.+) from \S+ in (.+), or set", refusal(source)).groups()
    for name in names.split(", "):
        Path(folder, name).write_bytes(archives[name])
    return [Path(folder, name) for name in names.split(", ")]


def test_digits_are_pixels_with_a_fifth_of_each_class_held_out():
    data = Digits().load()
    assert (data.shape, data.classes) == ((1, 8, 8), tuple("0123456789"))
    assert (data.train.inputs.min(), data.train.inputs.max()) == (0, 1)
    assert len(data.train) + len(data.test) == 1797
    assert set(data.test.labels.bincount().tolist()) <= {35, 36, 37}
    assert data.checksum == Digits().load().checksum


def test_the_data_folder_is_the_variable_or_the_users_cache(monkeypatch):
    monkeypatch.setenv("FEDROBUST_DATA", "~/sets")
    assert data_folder() == Path.home() / "sets"
    monkeypatch.setenv("FEDROBUST_DATA", "")
    assert "fedrobust" in data_folder().parts


@pytest.mark.usefixtures("online")
@pytest.mark.parametrize("name", DOWNLOADED)
def test_a_download_gives_the_images_channels_first_with_their_labels(name, source):
    data = source.load()
    images = COLOUR if "cifar" in name else GREY[:, None]
    labels = LABELS // 5 if "coarse" in name else LABELS
    np.testing.assert_allclose(data.train.inputs, images / 255, atol=1e-7)
    np.testing.assert_array_equal(data.test.stored, images[:2])
    assert data.train.labels.tolist() == labels.tolist()
    assert data.test.labels.tolist() == labels[:2].tolist()
    assert len(data.classes) == (2 if "coarse" in name else 10)


@pytest.mark.usefixtures("online")
@pytest.mark.parametrize("name", ["mnist", "cifar10"])
def test_data_that_is_there_is_read_without_writing(source):
    first = source.load()
    lock = data_folder() / ".download.lock"
    lock.unlink(missing_ok=True)
    lock.mkdir()
    assert source.load().checksum == first.checksum


@pytest.mark.parametrize("name", DOWNLOADED)
def test_the_advice_after_a_failed_download_works_offline(source, archives):
    assert "no route to host" in refusal(source)
    assert {file.name for file in follow_advice(source, archives)} == set(archives)
    assert len(source.load().train) == 6


@pytest.mark.parametrize("name", ["mnist", "cifar10"])
def test_a_truncated_archive_is_named(source, archives):
    file = follow_advice(source, archives)[-1]
    file.write_bytes(archives[file.name][:-9])
    assert f"{file} is incomplete or damaged" in refusal(source)


@pytest.mark.parametrize("keep", [0, 3, -1])
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("mnist", "MNIST/raw/train-images-idx3-ubyte"),
        ("mnist", "MNIST/raw/t10k-labels-idx1-ubyte"),
        ("cifar100-coarse", "cifar-100-python/meta"),
    ],
)
def test_the_advice_on_a_truncated_unpacked_file_works_offline(source, archives, file, keep):
    follow_advice(source, archives)
    whole = source.load()
    path = data_folder() / file
    path.write_bytes(path.read_bytes()[:keep])

    names, folder = re.search(r"damaged. Delete (.+) in (.+), and run", refusal(source)).groups()
    for name in names.split(", "):
        Path(folder, name).unlink()
    assert source.load().checksum == whole.checksum


def test_the_decoded_copy_serves_only_while_it_is_whole_and_current(monkeypatch):
    origin, decodings, decode = Path("origin"), [], Digits._decode
    origin.write_text("a")
    monkeypatch.setattr(Digits, "_sources", lambda self: [origin])
    monkeypatch.setattr(Digits, "_decode", lambda self: decodings.append(1) or decode(self))
    first, second = Digits().load(), Digits().load()
    assert (second.checksum, second.classes, len(decodings)) == (first.checksum, first.classes, 1)
    copy = data_folder() / "decoded/digits.safetensors"
    faults = [
        lambda: origin.write_text("changed"),
        lambda: copy.write_bytes(copy.read_bytes()[:-9] + b"\xff" * 9),
        lambda: copy.write_bytes(copy.read_bytes()[:100]),
    ]
    for count, fault in enumerate(faults, 2):
        fault()
        assert (Digits().load().checksum, len(decodings)) == (first.checksum, count)
