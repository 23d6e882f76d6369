"""The cost rule that picks a convolution's kernel and its tile. Costs count vector multiplications."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from math import ceil, prod

from cnnspec.ir import Window
from cnnspec.optimize.native.direct import Direct
from cnnspec.optimize.native.epilogue import Epilogue
from cnnspec.optimize.native.machine import Machine
from cnnspec.optimize.native.tiles import Grid, Panels, most_pixels, tile_cost
from cnnspec.optimize.native.winograd import MOST_POINTS, Winograd

FETCH = 0.9  # to bring one weight from memory
TRANSFORM = 11  # for one vector at one of Winograd's points
WORTHWHILE = 0.9  # Winograd rounds more and takes more memory, so it has to win clearly
SMALLEST_WINOGRAD = 2**20  # multiplications in a sample


@dataclass(frozen=True)
class Convolution:
    """A convolution and what is fused onto it, apart from its weights."""

    machine: Machine
    source: Grid
    rows: Window
    cols: Window
    groups: int
    filters: int  # of one group
    epilogue: Epilogue
    pool: bool

    @property
    def channels(self) -> int:
        """Of one group."""
        return self.source.channels // self.groups

    @property
    def depth(self) -> int:
        return self.rows.kernel * self.cols.kernel * self.channels

    @property
    def pixels(self) -> int:
        return self.source.under(self.rows, self.cols).pixels

    @property
    def suits_winograd(self) -> bool:
        windows = (self.rows, self.cols)
        return (
            all(window.stride == window.dilation == 1 and window.kernel < MOST_POINTS for window in windows)
            and self.depth > self.channels >= self.machine.lanes
            and self.depth * self.filters * self.groups * self.pixels >= SMALLEST_WINOGRAD
        )


@cache
def fastest(conv: Convolution, images: int) -> Direct | Winograd:
    best, cost = direct(conv, images), _direct_cost(direct(conv, images), images)
    if conv.suits_winograd:
        rival = min(_winograds(conv, images), key=lambda kernel: _winograd_cost(kernel, images))
        if _winograd_cost(rival, images) < WORTHWHILE * cost:
            return rival
    return best


@cache
def direct(conv: Convolution, images: int) -> Direct:
    """Its panels do not depend on the number of images, so one packing of the weights serves every batch size."""
    machine = conv.machine
    padded = conv.source.under(Window(1, pad=conv.rows.pad), Window(1, pad=conv.cols.pad))
    rows, cols = replace(conv.rows, pad=(0, 0)), replace(conv.cols, pad=(0, 0))

    def best_tile(vectors: int, images: int) -> Direct:
        panels, unit = Panels(conv.filters, machine.lanes, vectors), 4 if conv.pool else 1
        kernels = [
            Direct(machine, padded, rows, cols, conv.groups, panels, height, conv.epilogue, conv.pool)
            for height in range(unit, max(unit, most_pixels(machine, vectors)) + 1, unit)
        ]
        return min(kernels, key=lambda kernel: _direct_cost(kernel, images))

    typical = 1 if conv.pixels > 1 else 6
    fitting = [vectors for vectors in _panel_widths(machine) if most_pixels(machine, vectors) >= 4]
    return best_tile(min(fitting, key=lambda vectors: _direct_cost(best_tile(vectors, typical), typical)), images)


def _panel_widths(machine: Machine) -> range:
    return range(4 if machine.registers >= 32 else 3, 0, -1)


def _direct_cost(kernel: Direct, images: int) -> float:
    panels = kernel.panels
    tiles = ceil(images * kernel.result.pixels * (4 if kernel.pool else 1) / kernel.height)
    work = tiles * tile_cost(kernel.height, panels.vectors) * kernel.depth * kernel.groups * panels.count
    if tiles > 1 and kernel.depth * panels.width > kernel.machine.cache:
        work *= 1 + 0.02 * panels.vectors  # the panel has left the cache before the next tile needs it
    return _overlapped(work, FETCH * kernel.depth * kernel.result.channels)


def _winograds(conv: Convolution, images: int) -> Iterator[Winograd]:
    machine, unit = conv.machine, 2 if conv.pool else 1

    def sizes(window: Window) -> range:
        return range(unit, (MOST_POINTS - window.kernel + 1 if window.kernel > 1 else unit) + 1, unit)

    for down, across, vectors in product(sizes(conv.rows), sizes(conv.cols), _panel_widths(machine)):
        panels = Panels(conv.filters, machine.lanes, vectors)
        weights = (down + conv.rows.kernel - 1) * (across + conv.cols.kernel - 1) * conv.channels * conv.filters
        block = 16 if weights * conv.groups <= 1.25 * machine.cache else 64  # larger, where weights come from afar
        for height in range(4, most_pixels(machine, vectors) + 1):
            yield Winograd(
                machine, conv.source, conv.rows, conv.cols, conv.groups, panels, height, ceil(block / height),
                (down, across), conv.epilogue, conv.pool,
            )  # fmt: skip


def _winograd_cost(kernel: Winograd, images: int) -> float:
    panels, patches, channels = kernel.panels, images * prod(kernel.patches), kernel.source.channels
    work = ceil(patches / kernel.height) * tile_cost(kernel.height, panels.vectors) * channels * panels.count
    vectors = ceil(channels / panels.lanes) + kernel.groups * panels.count * panels.vectors
    return kernel.points * (_overlapped(work, FETCH * channels * panels.filters) + TRANSFORM * patches * vectors)


def _overlapped(work: float, fetching: float) -> float:
    """Prefetching hides most of the smaller behind the larger."""
    return max(work, fetching) + 0.2 * min(work, fetching)
