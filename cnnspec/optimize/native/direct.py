"""Convolution as written, on an input that is already padded."""

from dataclasses import dataclass
from functools import reduce

from torch import Tensor

from cnnspec.ir import Window
from cnnspec.optimize.native.code import Code, Int, Pointer, Vector
from cnnspec.optimize.native.epilogue import Epilogue
from cnnspec.optimize.native.machine import Machine
from cnnspec.optimize.native.tiles import Grid, Panels, Tile


@dataclass(frozen=True)
class Direct:
    """Operands: input, output, residual, weights, bias."""

    machine: Machine
    source: Grid
    rows: Window
    cols: Window
    groups: int
    panels: Panels  # of one group
    height: int  # of a tile, in pixels
    epilogue: Epilogue
    pool: bool  # 2x2 max pooling of the result, for which a tile holds whole squares

    def __str__(self) -> str:
        return "direct"

    @property
    def result(self) -> Grid:
        height, width, _ = self.source.under(self.rows, self.cols)
        return Grid(height // self._shrink, width // self._shrink, self.groups * self.panels.filters)

    @property
    def _shrink(self) -> int:
        return 2 if self.pool else 1

    @property
    def depth(self) -> int:
        return self.rows.kernel * self.cols.kernel * self.source.channels // self.groups

    def pack(self, weight: Tensor) -> Tensor:
        """(filters, channels, kh, kw) -> (groups, panels, kh, kw, channels, width): the order in which it is read."""
        by_group = weight.unflatten(0, (self.groups, -1)).transpose(0, 1)
        return self.panels.cut(by_group).permute(2, 0, 4, 5, 3, 1)

    def write(self, code: Code) -> None:
        source, result, residual, weights, bias = code.operands(5)
        panels, panel_size = self.groups * self.panels.count, self.depth * self.panels.width
        pixels = code.images * self.result.pixels
        square = self._square()
        outputs = self.height // len(square)
        tiles = pixels.ceil_div(outputs)
        block = self._block(code, tiles, pixels)
        with code.share(tiles * panels) as item:
            # Each panel in turn meets a whole block of tiles, and the block stays in the cache.
            block_number, within = divmod(item, block * panels)
            first_tile = block_number * block
            block_tiles = (tiles - first_tile).at_most(block)
            panel, tile_number = divmod(within, block_tiles)
            group, group_panel = divmod(panel, self.panels.count)
            places = [((first_tile + tile_number) * outputs + i).at_most(pixels - 1) for i in range(outputs)]
            filters = [
                self.panels.first_filter(group_panel, vector) + group * self.panels.filters
                for vector in range(self.panels.vectors)
            ]

            own = weights + panel * panel_size
            pace = code.integer(self.panels.width).ceil_div(block_tiles).at_most(16)
            ahead = (own + panel_size + tile_number * pace * self.depth, pace) if self._streams_weights else None
            tile = Tile([(bias + first).load(self.panels.lanes) for first in filters], self.height, own, ahead)
            start = source + group * (self.source.channels // self.groups)
            corners = [start + self._corner(place) for place in places]
            self._accumulate(tile, [corner + offset for corner in corners for offset in square])

            sums = tile.sums()
            for number, place in enumerate(places):
                for first, *totals in zip(filters, *sums[number * len(square) :][: len(square)], strict=True):
                    total, at = reduce(Vector.maximum, totals), place * self.result.channels + first
                    (result + at).store(self.epilogue.apply(total.first(self.panels.used_lanes), residual + at))

    def _square(self) -> list[int]:
        """How far apart in the input the windows lie that are pooled into one output."""
        down, across = self.rows.stride * self.source.width, self.cols.stride
        return [
            (y * down + x * across) * self.source.channels for y in range(self._shrink) for x in range(self._shrink)
        ]

    @property
    def _streams_weights(self) -> bool:
        return self.depth * self.result.channels > self.machine.cache // 4

    def _block(self, code: Code, tiles: Int, pixels: Int) -> Int:
        """Tiles in a block. Threads divide whichever is larger, the pixels or the filters, and share the other."""
        if not self._streams_weights:
            return code.integer(1)
        tile_input = self.height * min(self.source.size // self.result.pixels, self.depth * self.groups)
        most = max(8, self.machine.cache // tile_input)
        blocks = tiles.ceil_div(most)
        split = blocks.ceil_div(code.threads) * code.threads
        return tiles.ceil_div((pixels < self.result.channels).choose(blocks, split))

    def _corner(self, place: Int) -> Int:
        """Where the window of an output pixel starts in the input."""
        if self.source[:2] == self.result[:2]:
            return place * self.source.channels
        image_row, x = divmod(place, self.result.width)
        image, y = divmod(image_row, self.result.height)
        row = image * self.source.height + y * (self.rows.stride * self._shrink)
        return (row * self.source.width + x * (self.cols.stride * self._shrink)) * self.source.channels

    def _accumulate(self, tile: Tile, corners: list[Pointer]) -> None:
        code, channels = corners[0].code, self.source.channels
        joined = self.cols.kernel if self.groups == 1 and self.cols.dilation == 1 else 1  # taps side by side in memory
        with code.loop(self.rows.kernel) as y, code.loop(self.cols.kernel // joined) as x:
            offset = (y * (self.rows.dilation * self.source.width) + x * self.cols.dilation) * channels
            tile.accumulate([corner + offset for corner in corners], joined * channels // self.groups)
