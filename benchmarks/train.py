"""An epoch of Fashion-MNIST against the usual DataLoader loop, and memory as an image folder grows."""

import gzip
import os
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset
from torchvision.datasets import FashionMNIST
from torchvision.transforms import ToTensor

import cnnspec
from benchmarks.harness import Row, measured, race
from cnnspec.data.datasets import open_data
from cnnspec.training.settings import Settings
from cnnspec.training.team import Team
from cnnspec.training.trainer import Selection, Trainer

DATA = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
BATCH, LR = 64, 3e-3
PARTS = np.split(np.arange(60_000), 5)  # The two loops take turns, a fifth of an epoch at a time.


def ours(net: cnnspec.Network, accuracies: list[float]) -> Callable[[], None]:
    examples, parts = open_data(DATA, net.input).splits["train"], enumerate(cycle(PARTS))
    settings = Settings(epochs=len(PARTS) + 1, batch_size=BATCH, lr=LR, seed=0)
    trainer = Trainer(net, cnnspec.init_weights(net), settings, Team(torch.device("cpu")))

    def part() -> None:
        number, indices = next(parts)
        accuracies.append(trainer.train(Selection(examples, indices), number, lambda done: None).accuracy)

    return part


def usual(net: cnnspec.Network, accuracies: list[float], folder: Path) -> Callable[[], None]:
    (raw := folder / "FashionMNIST" / "raw").mkdir(parents=True)
    for file in DATA.glob("*.gz"):
        (raw / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
    data, parts = FashionMNIST(folder, transform=ToTensor()), cycle(PARTS)
    module = cnnspec.to_torch(net, cnnspec.init_weights(net))
    optimizer = torch.optim.AdamW(module.parameters(), LR)

    def part() -> None:
        subset, correct = Subset(data, next(parts).tolist()), 0
        for x, labels in DataLoader(subset, BATCH, shuffle=True):
            optimizer.zero_grad()
            scores = module(x)
            torch.nn.functional.cross_entropy(scores, labels).backward()
            optimizer.step()
            correct += int((scores.argmax(1) == labels).sum())
        accuracies.append(correct / len(subset))

    return part


def epoch(folder: Path) -> Row:
    net, reached = cnnspec.load("zoo:mnist"), {"cnnspec": [], "usual loop": []}
    loops = {"cnnspec": ours(net, reached["cnnspec"]), "usual loop": usual(net, reached["usual loop"], folder)}
    times = race(loops, rounds=len(PARTS), burst=0)
    if any(accuracies[-1] < 0.85 for accuracies in reached.values()):
        raise AssertionError(f"a loop did not learn: {reached}")
    notes = {"training accuracy": " and ".join(f"{accuracies[-1]:.3f}" for accuracies in reached.values())}
    return Row(f"zoo:mnist, batch {BATCH}", {name: len(PARTS) * time for name, time in times.items()}, notes=notes)


def memory(folder: Path, count: int) -> float:
    """Of one epoch over this many 64x64 colour images."""
    for label in range(2):
        (images := folder / str(count) / str(label)).mkdir(parents=True)
        Image.new("RGB", (64, 64), (255 * label, 0, 0)).save(images / "0.png")
        for number in range(1, count // 2):
            (images / f"{number}.png").hardlink_to(images / "0.png")
    (spec := folder / "net.cnn").write_text("model net { input(64x64x3) conv(8, 4, stride=4) relu flatten fc(2) }")
    options = ["--epochs", 1, "--batch-size", BATCH, "--device", "cpu", "-o", folder / "net.safetensors"]
    return measured("-m", "cnnspec", "train", spec, "--data", folder / str(count), *options)[1]


def run() -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        yield epoch(Path(scratch))
        peaks = {f"{count:,} images": memory(Path(scratch), count) for count in (2_000, 20_000)}
        yield Row("peak memory, 64x64x3", peaks, unit="MB")
