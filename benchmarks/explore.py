"""`cnnspec explore` on ResNet-18 and 20 images, as a whole process."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import cnnspec
from benchmarks.harness import Row, measured
from cnnspec.data.weights import save_weights


def textured(random):
    """Detail at every scale, as in a photo."""
    octaves = (
        Image.fromarray(random.integers(0, 256, (2**n, 2**n, 3), np.uint8)).resize((500, 375)) for n in range(2, 8)
    )
    return Image.fromarray(np.mean(list(octaves), axis=0).astype(np.uint8))


def run():
    with TemporaryDirectory() as scratch:
        folder, random = Path(scratch), np.random.default_rng(0)
        for number in range(20):
            textured(random).save(folder / f"{number}.jpg")
        weights, page = folder / "w.safetensors", folder / "page.html"
        save_weights(weights, cnnspec.init_weights(cnnspec.load("zoo:resnet18")))
        start = time.perf_counter()
        _, peak = measured("-m", "cnnspec", "explore", "zoo:resnet18", folder, "--weights", weights, "-o", page)
        seconds = time.perf_counter() - start
        assert page.read_text("utf-8").count('"projections":{') == 10
        notes = {"page, MB": f"{page.stat().st_size / 1e6:.1f}", "peak memory, MB": f"{peak:,.0f}"}
        yield Row("ResNet-18, 20 images, random weights", {"cnnspec explore": seconds}, notes=notes)
