"""Makes the picture and the untrained weights that `make demo` runs LeNet-5 on."""

import sys
from pathlib import Path

from PIL import Image

import cnnspec
from cnnspec.data.weights import save_weights

folder = Path(sys.argv[1])
Image.effect_mandelbrot((128, 128), (-2, -1.25, 0.5, 1.25), 50).save(folder / "picture.png")
save_weights(folder / "untrained.safetensors", cnnspec.init_weights(cnnspec.load("zoo:lenet5"), seed=0))
