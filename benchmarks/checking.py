"""Checking ResNet-50, against building it in PyTorch and running torchinfo; and how checking grows."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cnnspec
from benchmarks.harness import ROOT, Row, measured, python, race

TORCHINFO = """
import torchinfo, torchvision
print(torchinfo.summary(torchvision.models.resnet50(), (1, 3, 224, 224), verbose=0).total_params)
"""
CHECK = ("-m", "cnnspec", "check")
RESNET = ROOT / "specs" / "resnet50.cnn"


def params_by_torchinfo() -> int:
    import torchinfo
    import torchvision

    return torchinfo.summary(torchvision.models.resnet50(), (1, 3, 224, 224), verbose=0).total_params


def deep_spec(layers: int) -> str:
    """Written out line by line, so that the text grows as well."""
    return "model deep {\n  input(32x32x8)\n" + "  conv(8, 3, padding=same) relu\n" * (layers // 2) + "}\n"


def growth(case: str, small: Path, large: Path) -> Row:
    paths = {"1x": small, "10x": large}
    times = race({name: partial(python, *CHECK, path) for name, path in paths.items()}, rounds=3)
    before, after = (measured(*CHECK, path)[1] for path in paths.values())
    return Row(case, times, notes={"memory, MB": f"{before:.0f} to {after:.0f} ({after / before:.2f}x)"})


def run() -> Iterator[Row]:
    report = json.loads(python(*CHECK, RESNET, "--format", "json"))["specs"][0]
    assert report["params"] == cnnspec.load(RESNET).params == params_by_torchinfo()
    commands = {"cnnspec": (*CHECK, RESNET), "torchinfo": ("-c", TORCHINFO)}
    peaks = " against ".join(f"{measured(*command)[1]:.0f}" for command in commands.values())
    times = race({name: partial(python, *command) for name, command in commands.items()}, rounds=3, burst=0.6)
    yield Row("`cnnspec check`, whole process", times, notes={"memory, MB": peaks})
    times = race({"cnnspec": partial(cnnspec.load, RESNET), "torchinfo": params_by_torchinfo})
    yield Row("`cnnspec.load`, in process", times, notes={"memory, MB": ""})

    with TemporaryDirectory() as name:
        folder = Path(name)
        for scale in (1, 10):
            (folder / f"deep{scale}.cnn").write_text(deep_spec(4000 * scale))
            (folder / f"many{scale}").mkdir()
            for number in range(100 * scale):
                (folder / f"many{scale}" / f"{number}.cnn").write_text(deep_spec(20 + 2 * (number % 10)))
        yield growth("4,000 layers to 40,000", folder / "deep1.cnn", folder / "deep10.cnn")
        yield growth("100 files to 1,000", folder / "many1", folder / "many10")
