"""Winograd's minimal filtering (Lavin and Gray, 2016): a 4x4 patch of a 3x3 convolution in 36 products, not 144.

A patch of input and a filter are read as polynomials, evaluated at a few points, multiplied there and interpolated
back. A block of patches goes through all three stages while it is in the cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from math import ceil

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cnnspec.ir import Window
from cnnspec.optimize.native.code import Code, Int, Pointer, Vector
from cnnspec.optimize.native.epilogue import Epilogue
from cnnspec.optimize.native.machine import LINE, Machine
from cnnspec.optimize.native.tiles import Grid, Panels, Tile, channel_vectors

Matrix = NDArray[np.float64]
POINTS = (0, 1, -1, 2, -2)  # and infinity; more points than these lose too many digits in float32
MOST_POINTS = len(POINTS) + 1


@cache
def matrices(outputs: int, kernel: int) -> tuple[Matrix, Matrix, Matrix]:
    """(B, G, A), such that correlating d with g gives A @ ((G @ g) * (B @ d))."""
    size = outputs + kernel - 1

    def powers(count: int) -> Matrix:
        at_infinity = np.eye(count)[-1]
        return np.vstack([np.vander(POINTS[: size - 1], count, increasing=True), at_infinity])

    interpolation = np.linalg.inv(powers(size)).T
    scale = np.where(abs(interpolation) > 1e-9, abs(interpolation), np.inf).min(axis=1, keepdims=True)
    return (interpolation / scale).round(9), powers(kernel) * scale, powers(outputs).T


def _combine(weights: Matrix, vectors: Sequence[Vector]) -> Vector:
    terms = [(float(weight), vector) for weight, vector in zip(weights, vectors, strict=True) if weight]
    (weight, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if weight == 1 else total * weight
    for weight, vector in rest:
        total = (
            total + vector if weight == 1 else total - vector if weight == -1 else vector.multiply_add(weight, total)
        )
    return total


def _transform(down: Matrix, across: Matrix, patch: Sequence[Sequence[Vector]]) -> list[list[Vector]]:
    """down @ patch @ across.T, leaving out every product by zero."""
    rows = [[_combine(weights, row) for weights in across] for row in patch]
    return [[_combine(weights, column) for column in zip(*rows, strict=True)] for weights in down]


@dataclass(frozen=True)
class Winograd:
    """Operands: input, output, residual, weights, bias, scratch, zeros."""

    machine: Machine
    source: Grid
    rows: Window
    cols: Window
    groups: int
    panels: Panels  # of one group
    height: int  # of a tile, in patches
    block: int  # tiles transformed at a time
    patch: tuple[int, int]  # outputs down and across
    epilogue: Epilogue
    pool: bool  # 2x2 max pooling of the result

    def __str__(self) -> str:
        return f"Winograd {self.patch[0]}x{self.patch[1]}"

    @property
    def result(self) -> Grid:
        height, width = self.rows.positions(self.source.height), self.cols.positions(self.source.width)
        shrink = 2 if self.pool else 1
        return Grid(height // shrink, width // shrink, self.groups * self.panels.filters)

    @property
    def span(self) -> tuple[int, int]:
        return self.patch[0] + self.rows.kernel - 1, self.patch[1] + self.cols.kernel - 1

    @property
    def points(self) -> int:
        return self.span[0] * self.span[1]

    @property
    def patches(self) -> tuple[int, int]:
        """Down and across one image."""
        grow = 2 if self.pool else 1
        return ceil(self.result.height * grow / self.patch[0]), ceil(self.result.width * grow / self.patch[1])

    @property
    def scratch(self) -> int:
        return self.points * (self._input_pitch + self._product_pitch) + LINE

    # Floats from one point's matrix to the next. The odd line keeps the points out of each other's cache sets.
    @property
    def _input_pitch(self) -> int:
        return (ceil(self.block * self.height * self.source.channels / LINE) | 1) * LINE

    @property
    def _product_pitch(self) -> int:
        return (ceil(self.block * self.height * self.panels.width / LINE) | 1) * LINE

    def _matrices(self, which: int) -> tuple[Matrix, Matrix]:
        return matrices(self.patch[0], self.rows.kernel)[which], matrices(self.patch[1], self.cols.kernel)[which]

    def pack(self, weight: Tensor) -> Tensor:
        """(filters, channels, kh, kw) -> (groups, panels, points, channels, width)."""
        by_group = weight.unflatten(0, (self.groups, -1)).transpose(0, 1)
        taps = self.panels.cut(by_group).permute(2, 0, 4, 5, 3, 1).flatten(2, 3).flatten(3)
        return torch.from_numpy(np.kron(*self._matrices(1))).float() @ taps

    def write(self, code: Code) -> None:
        source, result, residual, weights, bias, inputs, zeros = code.operands(7)
        products = inputs + self.points * self._input_pitch
        panels = self.groups * self.panels.count
        patches = code.images * (self.patches[0] * self.patches[1])
        tiles = patches.ceil_div(self.height)
        blocks = tiles.ceil_div(self.block)
        uneven = divmod(blocks * panels, code.threads)[1]
        blocks = (uneven < 1).choose(blocks, (blocks.ceil_div(code.threads) * code.threads).at_most(tiles))
        first_item = code.share_start(blocks * panels)
        with code.share(blocks * panels) as item:
            block, panel = divmod(item, panels)
            first_tile = block * tiles // blocks
            block_tiles = (block + 1) * tiles // blocks - first_tile
            first = first_tile * self.height
            count = (block_tiles * self.height).at_most(patches - first)
            group, group_panel = divmod(panel, self.panels.count)
            with code.when((panel < 1) | (item < first_item + 1)), code.loop(count) as number:
                self._transform_input(source, zeros, inputs + number * self.source.channels, first + number)
            depth = self.source.channels // self.groups
            own = weights + panel * (self.points * depth * self.panels.width)
            self._multiply(inputs + group * depth, own, products, block_tiles)
            with code.loop(count) as number:
                places = self._output_places(first + number)
                with code.loop(self.panels.vectors) as vector:
                    channel = self.panels.first_filter(group_panel, vector) + group * self.panels.filters
                    at = products + number * self.panels.width + vector * self.panels.lanes
                    spare = products + self.points * self._product_pitch
                    self._transform_output(at, bias + channel, places, result + channel, residual + channel, spare)

    def _locate(self, patch: Int) -> tuple[Int, Int, Int]:
        image_row, x = divmod(patch, self.patches[1])
        image, y = divmod(image_row, self.patches[0])
        return image, y * self.patch[0], x * self.patch[1]

    def _transform_input(self, source: Pointer, zeros: Pointer, inputs: Pointer, patch: Int) -> None:
        image, top, left = self._locate(patch)
        height, width, channels = self.source
        top, left = top - self.rows.pad[0], left - self.cols.pad[0]
        corner = source + ((image * height + top) * width + left) * channels
        down = [top + y < height for y in range(self.span[0])]
        across = [left + x < width for x in range(self.span[1])]
        pixels = [
            [(in_y & in_x).choose(corner + (y * width + x) * channels, zeros) for x, in_x in enumerate(across)]
            for y, in_y in enumerate(down)
        ]
        with channel_vectors(source.code, channels, self.machine) as (channel, lanes):
            values = _transform(*self._matrices(0), [[(at + channel).load(lanes) for at in row] for row in pixels])
            out = inputs + channel
            for point, value in enumerate(value for row in values for value in row):
                (out + point * self._input_pitch).store(value)

    def _multiply(self, inputs: Pointer, weights: Pointer, products: Pointer, tiles: Int) -> None:
        code, panels, depth = inputs.code, self.panels, self.source.channels // self.groups
        pace = code.integer(panels.width).ceil_div(tiles).at_most(LINE)
        with code.loop(self.points) as point, code.loop(tiles) as number:
            own = weights + point * (depth * panels.width)
            ahead = own + depth * panels.width + number * pace * depth
            tile = Tile([code.constant(0, panels.lanes)] * panels.vectors, self.height, own, (ahead, pace))
            rows = inputs + point * self._input_pitch + number * (self.height * self.source.channels)
            tile.accumulate([rows + row * self.source.channels for row in range(self.height)], depth)
            out = products + point * self._product_pitch + number * (self.height * panels.width)
            for index, total in enumerate(total for row in tile.sums() for total in row):
                (out + index * panels.lanes).store(total)

    def _output_places(self, patch: Int):
        """For each output of a patch, whether it lies in the image, and where."""
        image, top, left = self._locate(patch)
        shrink = 2 if self.pool else 1
        height, width, channels = self.result
        top, left = top // shrink, left // shrink
        corner = ((image * height + top) * width + left) * channels
        down = [top + y < height for y in range(self.patch[0] // shrink)]
        across = [left + x < width for x in range(self.patch[1] // shrink)]
        return corner, down, across

    def _transform_output(self, products, bias, places, result, residual, spare) -> None:
        lanes = self.panels.used_lanes
        values = [(products + point * self._product_pitch).load(lanes) for point in range(self.points)]
        patch = [values[start : start + self.span[1]] for start in range(0, self.points, self.span[1])]
        outputs = _transform(*self._matrices(2), patch)
        shift = bias.load(lanes)
        corner, down, across = places
        result, residual = result + corner, residual + corner
        for y, in_y in enumerate(down):
            for x, in_x in enumerate(across):
                inside, at = in_y & in_x, (y * self.result.width + x) * self.result.channels
                window = [outputs[2 * y + i // 2][2 * x + i % 2] for i in range(4)] if self.pool else [outputs[y][x]]
                value = self.epilogue.apply(reduce(Vector.maximum, window) + shift, inside.choose(residual + at, spare))
                inside.choose(result + at, spare).store(value)
