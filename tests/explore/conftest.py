import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnnspec.data.weights import save_weights

# Class 0 looks for red and class 1 for blue, wherever they are. Each 4x4 cell is averaged first.
FINDER = """
model finder {
  input(16x24x3)
  colours: conv(2, 1, bias=false) relu
  cells: avgpool(4)
  global_maxpool
  head: fc(2, bias=false)
}
"""
WEIGHTS = {"colours.weight": np.array([[1.0, 0, -1], [-1, 0, 1]])[..., None, None], "head.weight": 4 * np.eye(2)}


@pytest.fixture
def spot():
    def spot(name, colour, row, column):
        """A black image with one coloured cell."""
        image = Image.new("RGB", (24, 16))
        image.paste(colour, (4 * column, 4 * row, 4 * column + 4, 4 * row + 4))
        Path("photos").mkdir(exist_ok=True)
        image.save(f"photos/{name}")

    return spot


@pytest.fixture
def explore(cli, spot):
    """Makes page.html from a red and a blue spot, and gives the data in it."""
    Path("finder.cnn").write_text(FINDER)
    save_weights("w.safetensors", WEIGHTS, ["red", "blue"])
    spot("1.png", (255, 0, 0), 1, 4)
    spot("2.png", (0, 0, 255), 3, 0)

    def explore(*args, spec=("finder.cnn", "--weights", "w.safetensors")):
        outcome = cli("explore", *spec, *(args or ["photos"]), "-o", "page.html")
        assert outcome.exit_code == 0, outcome.stderr
        return json.loads(re.search('id="data">(.*?)</script>', Path("page.html").read_text("utf-8"))[1])

    return explore
