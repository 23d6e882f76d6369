"""`cnnspec draw` as a whole process, against `cnnspec check` on the same spec."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Row, python, race

# No two blocks in a row are alike, so nothing folds as a repeat.
DEEP = """
block residual(width) {{ add {{ | conv(width, 3, padding=1) relu conv(16, 1) | identity }} }}
model deep {{ input(32x32x16) for i in range({blocks}) {{ residual(8 + i % 101) }} }}
"""
STARTS = {"svg": b"<svg", "png": b"\x89PNG", "pdf": b"%PDF"}


def run() -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        specs: dict[str, object] = {"ResNet-50": "zoo:resnet50"}
        for layers in (1_000, 50_000):
            specs[f"{layers:,} layers"] = path = folder / f"{layers}.cnn"
            path.write_text(DEEP.format(blocks=layers // 5), encoding="utf-8")
        cases = [("ResNet-50", "graph", form) for form in STARTS] + [("ResNet-50", "volumes", "svg")]
        cases += [("1,000 layers", "graph", "svg"), ("1,000 layers", "volumes", "png")]
        for name, style, form in [*cases, ("50,000 layers", "graph", "svg")]:
            output = folder / f"{style}.{form}"
            draw = partial(python, "-m", "cnnspec", "draw", specs[name], "--style", style, "-o", output)
            check = partial(python, "-m", "cnnspec", "check", specs[name])
            figures = race({"draw": draw, "check": check}, rounds=3, burst=0)
            if not output.read_bytes().startswith(STARTS[form]):
                raise AssertionError(f"{output.name} is not a {form} file")
            yield Row(f"{name}, {style}, {form}", figures)
