"""`cnnspec run` with ResNet-18 over 1,000 JPEG files of 500x375, against the usual torchvision script."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from PIL import Image

from benchmarks.harness import Row, measured, relative_error
from benchmarks.peers import Model
from cnnspec.data.weights import save_weights

IMAGES = 1000
SCRIPT = """
import sys, numpy, torch, torchvision
from safetensors.torch import load_file
from torchvision import transforms as T
folder, weights, output = sys.argv[1:]
model = torchvision.models.resnet18().eval()
model.load_state_dict(load_file(weights))
steps = [T.Resize(224), T.CenterCrop(224), T.ToTensor(), T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
loader = torch.utils.data.DataLoader(torchvision.datasets.ImageFolder(folder, T.Compose(steps)), batch_size=16)
with torch.inference_mode():
    numpy.save(output, torch.cat([model(x) for x, _ in loader]).numpy())
"""


def write_images(folder: Path) -> None:
    """Smooth colours and some grain, which compress about as photos do."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    grain = random.integers(0, 24, (375, 500, 3), np.uint8)
    for number in range(IMAGES):
        colours = Image.fromarray(random.integers(0, 232, (15, 20, 3), np.uint8)).resize((500, 375), Image.BILINEAR)
        Image.fromarray(np.asarray(colours) + grain).save(folder / f"{number:04}.jpg", quality=90)


def run() -> Iterator[Row]:
    with TemporaryDirectory() as name:
        photos, weights, ours, theirs = (Path(name, file) for file in ("photos", "w.safetensors", "a.npy", "b.npy"))
        write_images(photos / "all")
        save_weights(weights, Model.from_zoo("resnet18").weights)
        commands = {
            "cnnspec run": ("-m", "cnnspec", "run", "zoo:resnet18", photos / "all", "--weights", weights, "-o", ours),
            "script": ("-c", SCRIPT, photos, weights, theirs),
        }
        times, peaks = {}, []
        for side, command in commands.items():
            start = perf_counter()
            peaks.append(measured(*command)[1])
            times[side] = perf_counter() - start
        relative_error(np.load(ours), np.load(theirs), limit=0.1)  # the two may resize and crop a little differently
        yield Row("whole process, once", times, notes={"memory, MB": "{:.0f} against {:.0f}".format(*peaks)})
