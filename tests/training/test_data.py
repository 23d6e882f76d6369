"""Each form of data gives the same examples, or a message that names what is wrong."""

import gzip
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnnspec import CallError
from cnnspec.data.datasets import folders, open_data
from cnnspec.data.images import load_image
from cnnspec.ir import Input
from tests.training.support import idx_bytes, write_folders, write_idx, xs_and_os

SPEC = Input(shape=(9, 9, 1), mean=0.5, std=0.25)
PIXELS, LABELS = (array[[0, 2, 4, 1, 3, 5]] for array in xs_and_os(6))
EXPECTED = (PIXELS[:, None] / 255 - 0.5) / 0.25


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path, spec=SPEC):
    """Every split, as one array of examples and one of labels."""
    splits = open_data(path, spec).splits
    return {
        name: (np.concatenate(list(split.batches(np.array_split(split.everything, 3)))), split.labels)
        for name, split in splits.items()
    }


def assert_holds_the_examples(path, split="train"):
    x, labels = read(path)[split]
    assert (x.dtype, labels.tolist()) == (np.float32, LABELS.tolist())
    np.testing.assert_allclose(x, EXPECTED, atol=1e-6)


@pytest.mark.parametrize(
    ("folder", "name", "packed", "split"),
    [
        ("d", "train-{}-idx{}-ubyte.gz", True, "train"),
        ("d", "train-{}-idx{}-ubyte.gz", False, "train"),
        ("d", "t10k-{}.idx{}-ubyte", False, "test"),
        ("d", "emnist-digits-test-{}-idx{}-ubyte", True, "test"),
        ("d/raw", "Train-{}-idx{}-ubyte", False, "train"),
    ],
)
def test_idx(folder, name, packed, split):
    write_idx(folder, PIXELS, LABELS, name, packed)
    Path(folder, "._train-images-idx3-ubyte.gz").write_bytes(b"litter")
    assert_holds_the_examples("d", split)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "cut short"),
        (b"<html>Not found</html>", "not an IDX file"),
        (gzip.compress(idx_bytes(PIXELS))[:-30], "cut short"),
        (idx_bytes(PIXELS)[:-1], "cut short"),
        (idx_bytes(PIXELS) + b"x", "goes on"),
        (idx_bytes(PIXELS[:5]), "there are 6 labels"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "of memory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_idx_file_is_named(content, message):
    write_idx("d", PIXELS, LABELS)
    Path("d/train-images-idx3-ubyte.gz").write_bytes(content)
    with pytest.raises(CallError, match=f"train-images.*{message}"):
        read("d")


def test_idx_files_come_in_pairs_of_one_data_set():
    write_idx("d", PIXELS, LABELS)
    Path("d/train-labels-idx1-ubyte.gz").unlink()
    with pytest.raises(CallError, match="no labels file"):
        read("d")
    write_idx("d", PIXELS, LABELS, "other-train-{}-idx{}-ubyte")
    with pytest.raises(CallError, match="several data sets"):
        read("d")


@pytest.mark.parametrize(
    "arrays",
    [
        {"x_train": PIXELS, "y_train": LABELS},
        {"X_train": PIXELS[..., None], "y_train": LABELS[:, None]},
        {"train_images": PIXELS[:, None], "train_labels": np.eye(2)[LABELS]},
        {"x_train": PIXELS.reshape(6, 81), "y_train": LABELS.astype(float)},
        {"x_train": np.stack([PIXELS] * 3, -1), "y_train": np.array(["o", "x"])[LABELS]},
        {"x_train": np.asfortranarray(EXPECTED), "y_train": LABELS.astype(bool)},
    ],
)
def test_npz(arrays):
    np.savez_compressed("d.npz", **arrays)
    assert_holds_the_examples("d.npz")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"pictures": PIXELS}, "must hold x_train and y_train.*has pictures"),
        ({"x_train": PIXELS}, "has x_train but no y_train"),
        ({"x_train": PIXELS, "y_train": LABELS - 1.0}, "the label -1"),
        ({"x_train": PIXELS, "y_train": LABELS / 2}, "the label 0.5"),
        ({"x_train": PIXELS, "y_train": np.ones((6, 2))}, "one-hot"),
        ({"x_train": PIXELS, "y_train": LABELS.astype(object)}, "Python objects"),
        ({"x_train": PIXELS[:0], "y_train": LABELS[:0]}, "no examples"),
        ({"x_train": PIXELS.astype(float), "y_train": LABELS}, "like raw pixels"),
        ({"x_train": EXPECTED * np.nan, "y_train": LABELS}, "NaN"),
        ({"x_train": EXPECTED[..., :8], "y_train": LABELS}, "input is 9x9x1; only uint8"),
    ],
)
def test_a_wrong_npz(arrays, message):
    np.savez("d.npz", **arrays)
    with pytest.raises(CallError, match=message):
        read("d.npz")


@pytest.mark.parametrize(
    ("path", "message"),
    [("nothing", "no such file"), ("d.csv", "give a folder"), ("d.npz", "np.savez"), (".", "holds no IDX files")],
)
def test_what_is_not_data(path, message):
    Path("d.csv").write_text("1,2")
    Path("d.npz").write_text("1,2")
    with pytest.raises(CallError, match=message):
        read(path)


@pytest.mark.parametrize("room", [0, 2**20])
def test_pixels_of_another_size_are_prepared_as_run_prepares_files(monkeypatch, room):
    monkeypatch.setattr("cnnspec.data.datasets.arrays._FITTED_BYTES", room)
    spec = Input(shape=(12, 6, 3), mean=(0.1, 0.2, 0.3))
    write_idx("d", PIXELS, LABELS)
    write_folders("f", PIXELS, LABELS)
    expected = load_image("f/o/0.png", spec)
    assert np.array_equal(read("d", spec)["train"][0][0], expected)
    assert np.array_equal(read("f", spec)["all"][0][0], expected)


def test_pixels_for_a_vector_input():
    write_idx("d", PIXELS, LABELS)
    x, _ = read("d", Input(shape=81, mean=0.5, std=0.25))["train"]
    np.testing.assert_allclose(x, EXPECTED.reshape(6, 81), atol=1e-6)


def test_folders_pass_over_strays():
    write_folders("d", PIXELS, LABELS)
    for stray in (".DS_Store", "o/.DS_Store", "o/._0.png", "x/Thumbs.db", "notes.txt", "__MACOSX/o/0.png", ".git/a"):
        Path("d", stray).parent.mkdir(parents=True, exist_ok=True)
        Path("d", stray).write_text("litter")
    Image.fromarray(PIXELS[0].astype(np.uint16) * 257).save("d/o/0.png")
    assert open_data("d", SPEC).names == ["o", "x"]
    assert_holds_the_examples("d", "all")


def test_folders_for_splits():
    for split in ("Train", "val", "test"):
        write_folders(f"d/{split}", PIXELS, LABELS)
    shutil.rmtree("d/test/o")
    assert_holds_the_examples("d", "validation")
    assert read("d")["test"][1].tolist() == [1, 1, 1]
    shutil.copytree("d/test/x", "d/test/y")
    with pytest.raises(CallError, match="y is not a class of the training split"):
        read("d")


@pytest.mark.parametrize(
    ("train", "test"),
    [("training_set", "test_set"), ("seg_train", "seg_test"), ("train", "TestSet"), ("train2017", "test")],
)
def test_splits_with_longer_names_are_not_taken_for_classes(train, test):
    write_folders(f"d/{train}", PIXELS, LABELS)
    write_folders(f"d/{test}", PIXELS[:4], LABELS[:4])
    assert_holds_the_examples("d")
    assert len(open_data("d", SPEC).splits["test"]) == 4


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("o/train", "o/test", "x/train", "x/test"), "test is a split inside a class"),
        (("o/train", "o/val", "x/train", "x/val"), "val is a split inside a class"),
        (("o", "x", "x/test"), "test is a split inside a class"),
        (("train_images", "test_images"), "no folder for each class inside"),
        (("training_set/training_set/o", "test_set/test_set/o"), "not a class of the training split"),
    ],
)
def test_a_test_set_never_becomes_part_of_a_class(names, message):
    with pytest.raises(CallError, match=message):
        read(write_folders("d", PIXELS, np.arange(6) % len(names), names))


@pytest.mark.parametrize(
    "names", [("bullet_train", "cat", "test_tube"), ("bus/day", "train_station/platform"), ("land/train", "sea/boat")]
)
def test_a_class_may_have_the_word_for_a_split_in_its_name(names):
    data = open_data(write_folders("d", PIXELS, np.arange(6) % len(names), names), SPEC)
    assert (data.names, len(data.splits["all"])) == ([name.split("/")[0] for name in names], 6)


@pytest.mark.parametrize("names", [("9", "10", "100"), ("bus", "car", "train"), ("Zebra", "ant", "bee")])
def test_class_order(names):
    labels = [0, 0, 0, 1, 1, 2]
    np.savez("d.npz", x=PIXELS, y=np.array(names)[labels])
    for path in ("d.npz", write_folders("d", PIXELS, labels, names)):
        data = open_data(path, SPEC)
        assert (data.names, data.splits["all"].labels.tolist()) == (list(names), labels)


def test_a_broken_image_and_an_empty_class_are_named():
    write_folders("d", PIXELS, LABELS)
    Path("d/x/4.png").write_bytes(Path("d/x/4.png").read_bytes()[:60])
    with pytest.raises(CallError, match=r"4\.png"):
        read("d")
    Path("d/y").mkdir()
    with pytest.raises(CallError, match="y holds no images"):
        read("d")


def test_a_large_folder_is_streamed(monkeypatch):
    monkeypatch.setattr(folders, "KEPT_BYTES", 2**18)

    def peak(count):
        root = write_folders(f"d{count}", *xs_and_os(count))
        tracemalloc.start()
        examples = open_data(root, Input(shape=(128, 128, 3))).splits["all"]
        first, second = ([x.sum() for x in examples.batches(examples.everything.reshape(-1, 10))] for _ in range(2))
        assert first == second
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(300) < 1.3 * peak(30)
