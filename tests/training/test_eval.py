"""`cnnspec eval`."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from cnnspec.data.weights import save_weights
from tests.training.support import score, train, write_folders, write_npz

# Says class 0 for dark images and class 2 for bright ones, and never class 1.
SPEC = "model m { input(2x2x1) global_avgpool fc(3) }"
WEIGHTS = {"fc1.weight": np.array([[-1.0], [0], [1]]), "fc1.bias": np.array([0.5, -1, -0.5])}
PIXELS = np.array([0, 0, 0, 255, 255], np.uint8).repeat(4).reshape(5, 2, 2)


@pytest.fixture(autouse=True)
def weights(cli):
    save_weights("w.safetensors", WEIGHTS, ["dark", "grey", "light"])
    np.savez("data.npz", x_train=PIXELS, y_train=[0, 0, 0, 2, 2], x_test=PIXELS, y_test=[0, 0, 1, 2, 2])


def run(cli, *options, data="data.npz"):
    return cli("eval", "-", "--data", data, "--weights", "w.safetensors", "--backend", "numpy", *options, stdin=SPEC)


def test_counts_the_test_split_by_default(cli):
    assert run(cli).stdout == "accuracy 0.8000: 4 of 5 test examples\n  0.0000  grey\n  1.0000  dark\n  1.0000  light\n"
    report = score(cli, "--split", "train", spec=SPEC)
    assert (report["accuracy"], report["split"]) == (1, "train")
    assert report["classes"][1] == {"class": 2, "name": "light", "correct": 2, "examples": 2}


@pytest.mark.parametrize(("least", "status"), [(0.8, 0), (0.81, 1), (90, 2), ("nan", 2)])
def test_min_accuracy_sets_the_exit_status(cli, least, status):
    assert run(cli, "--min-accuracy", least).exit_code == status


@pytest.mark.parametrize("names", [("dark", "light"), ("0", "2")])
def test_folders_are_matched_to_classes_by_name(cli, names):
    data = write_folders("d", PIXELS, [0, 0, 0, 1, 1], names)
    assert score(cli, spec=SPEC, data=data)["accuracy"] == 1
    shutil.rmtree(Path(data, names[0]))
    assert score(cli, spec=SPEC, data=data)["accuracy"] == 1


def test_classes_that_the_weights_do_not_know_are_refused(cli):
    result = run(cli, data=write_folders("d", PIXELS, [0, 0, 1, 2, 2], ("dark", "gray", "light")))
    assert result.exit_code == 2
    assert "'gray', but the weights know dark, grey and light; is it 'grey'?" in result.stderr
    np.savez("data.npz", x_test=PIXELS, y_test=[1, 1, 2, 3, 3])
    assert "subtract 1 from the labels" in run(cli).stderr


def test_a_name_that_two_classes_share_is_refused(cli):
    save_weights("w.safetensors", WEIGHTS, ["dark", "dark", "light"])
    result = run(cli, data=write_folders("d", PIXELS, [0, 0, 0, 1, 1], ("dark", "light")))
    assert (result.exit_code, "2 classes are called 'dark'" in result.stderr) == (2, True)


def test_a_missing_split_and_nan_scores_are_refused(cli):
    assert "has no validation split" in run(cli, "--split", "validation").stderr
    save_weights("w.safetensors", WEIGHTS | {"fc1.bias": np.full(3, np.nan)})
    assert "NaN" in run(cli).stderr


def test_both_backends_give_trained_weights_the_same_score(cli):
    train(cli, "--epochs", 1, data=write_npz(count=200))
    numpy, torch = (score(cli, backend=backend) for backend in ("numpy", "torch"))
    assert (numpy["backend"], torch["backend"]) == ("numpy", "torch")
    assert numpy["classes"] == torch["classes"]
    assert numpy["accuracy"] > 0.5
