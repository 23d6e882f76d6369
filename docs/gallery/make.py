"""Draws every zoo model in both styles, beside this file: `python docs/gallery/make.py`."""

from pathlib import Path

import cnnspec
from cnnspec.checker import check_file
from cnnspec.files import shipped, write_whole
from cnnspec.views.diagram import render


def pictures() -> dict[str, bytes]:
    names = [path.stem for path in sorted(shipped("specs").glob("*.cnn"))]
    models = [cnnspec.load(f"zoo:{name}") for name in names if check_file(f"zoo:{name}").network]
    return {f"{net.name}-{style}.svg": render(net, style=style) for net in models for style in ("graph", "volumes")}


if __name__ == "__main__":
    folder, drawn = Path(__file__).parent, pictures()
    for stale in folder.glob("*.svg"):
        if stale.name not in drawn:
            stale.unlink()
    for name, svg in drawn.items():
        write_whole(folder / name, svg)
