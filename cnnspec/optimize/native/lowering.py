"""Turns steps into calls of the generated kernels."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf, prod
from typing import TypeAlias

from torch import Tensor
from torch.nn.functional import pad

from cnnspec.data.weights import Weights
from cnnspec.ir import Node, Window, layers
from cnnspec.optimize.folding import as_tensor, folded, groups_of, scale_and_shift
from cnnspec.optimize.fusion import Affine, Step
from cnnspec.optimize.native import tuning
from cnnspec.optimize.native.direct import Direct
from cnnspec.optimize.native.epilogue import ACTIVATIONS, Epilogue
from cnnspec.optimize.native.machine import Kernel, Machine
from cnnspec.optimize.native.memory import Memory
from cnnspec.optimize.native.pointwise import GlobalPool, Interleave, Pointwise, ResponseNorm
from cnnspec.optimize.native.program import Buffer, Call, Operand, Part, Scratch
from cnnspec.optimize.native.sparse import Sparse
from cnnspec.optimize.native.sweep import MOST_TAPS, Sweep
from cnnspec.optimize.native.tiles import Grid, Panels
from cnnspec.optimize.native.winograd import Winograd

Padding: TypeAlias = tuple[tuple[int, int], tuple[int, int]]
NO_PADDING = ((0, 0), (0, 0))
FEWEST_GROUP_FILTERS = 4  # with fewer, most of each vector would be empty


@dataclass
class Listing:
    """The calls of one program, as they are written."""

    machine: Machine
    memory: Memory
    images: int  # how many its kernels are tuned for
    finite: bool  # whether the input and the weights are known to be
    buffers: dict[str, Buffer]
    planar: set[str]  # buffers that have their channels first
    calls: list[Call] = field(default_factory=list)
    _copies: dict[tuple[str, Padding], Buffer] = field(default_factory=dict)

    def call(self, kernel: Kernel, *operands: Operand) -> None:
        self.calls.append(Call(kernel, operands))

    def read(self, name: str, grid: Grid, padding: Padding = NO_PADDING) -> Buffer:
        """A value with its channels last, and with this border of zeros."""
        if padding == NO_PADDING and name not in self.planar:
            return self.buffers[name]
        if (name, padding) not in self._copies:
            rows, cols = (Window(1, pad=sides) for sides in padding)
            copy = self._copies[name, padding] = Buffer(grid.under(rows, cols).size)
            if name in self.planar:
                self.call(Interleave(self.machine, grid, padding), self.buffers[name], copy)
            else:
                self.sweep(Sweep(self.machine, grid, rows, cols, weighted=False, fill=0.0), self.buffers[name], copy)
        return self._copies[name, padding]

    def result(self, step: Step) -> Buffer:
        return self.buffers.setdefault(step.output, Buffer(prod(step.nodes[-1].shape)))

    def residual(self, step: Step) -> Buffer | None:
        return self.read(step.residual, Grid.of(step.head.shape)) if step.residual else None

    def sweep(self, kernel: Sweep, source: Buffer, result: Buffer, *others: Operand) -> None:
        border = self.memory.filled(kernel.fill, kernel.source.width * kernel.source.channels)
        self.call(kernel, source, result, *(others or [None] * 3), border)


Writer: TypeAlias = Callable[[Listing], object]
"""Adds one step's calls to a listing. It holds its own copy of the weights."""


def supports(step: Step) -> bool:
    node, layer = step.head, step.head.layer
    if step.activation and step.activation.kind not in ACTIVATIONS:
        return False
    small_window = prod(window.kernel for window in node.facts.windows) <= MOST_TAPS
    match layer:
        case layers.Conv() | layers.Filter() if _is_depthwise(node):
            return small_window
        case layers.Conv() | layers.Filter():
            return groups_of(node) == 1 or node.shape[-1] // groups_of(node) >= FEWEST_GROUP_FILTERS
        case layers.MaxPool():
            return small_window
        case layers.AvgPool():  # with the same divisor for every window
            return small_window and all(
                window.overhang(size) == 0 and (layer.count_padding or window.pad == (0, 0))
                for window, size in zip(node.facts.windows, step.input_shape, strict=False)
            )
        case layers.AdaptiveAvgPool():
            return layer.size == (1, 1)
        case layers.Lrn():
            return layer.beta == ResponseNorm.BETA and layer.size <= MOST_TAPS
        case layers.Add() | layers.Mul():
            return len(step.inputs) == 2
        case layers.Fc() | layers.Concat() | layers.GlobalAvgPool() | layers.GlobalMaxPool():
            return True
        case _:
            return isinstance(layer, Affine) or layer.kind in ACTIVATIONS


def writer(step: Step, weights: Weights, machine: Machine, memory: Memory) -> Writer:
    """For a step that `supports` accepts."""
    node, grid = step.head, Grid.of(step.input_shape)
    match node.layer:
        case layers.Conv() | layers.Filter() if _is_depthwise(node):
            weight, bias = folded(step, weights)
            return _weighted_windows(step, memory.keep(weight.flatten(1).T), memory.keep(bias))
        case layers.Conv() | layers.Filter() | layers.Fc():
            return _Convolution(step, *folded(step, weights), machine, memory)
        case layers.AvgPool(kernel=kernel):
            taps = memory.filled(1 / prod(kernel), prod(kernel) * grid.channels)
            return _weighted_windows(step, taps, memory.filled(0.0, grid.channels))
        case layers.MaxPool():
            return lambda to: to.sweep(_max_pool(machine, node), to.read(step.inputs[0], grid), to.result(step))
        case layers.GlobalAvgPool() | layers.AdaptiveAvgPool() | layers.GlobalMaxPool():
            pool = GlobalPool(machine, grid, average=node.kind != "global_maxpool")
            return lambda to: to.call(pool, to.read(step.inputs[0], grid), to.result(step))
        case layers.Lrn(size=size, alpha=alpha, k=k):
            norm = ResponseNorm(machine, grid, size, alpha, k)
            return lambda to: to.call(norm, to.read(step.inputs[0], grid), to.result(step), Scratch(norm.scratch))
        case layers.Concat():
            return lambda to: _concat(step, to)
        case layers.Add() | layers.Mul():
            return lambda to: _pair(step, to)
        case _:
            return _elementwise(step, weights, machine, memory)


def may_use_winograd(write: Writer) -> bool:
    return isinstance(write, _Convolution) and write.conv.suits_winograd


def _is_depthwise(node: Node) -> bool:
    return groups_of(node) == node.shape[-1] == node.input_shapes[0][-1] > 1


def _epilogue(activation: Node | None, residual: bool) -> Epilogue:
    match activation and activation.layer:
        case layers.LeakyRelu(slope=option, kind=kind) | layers.Elu(alpha=option, kind=kind):
            return Epilogue(kind, option, residual)
        case _:
            return Epilogue(activation.kind if activation else "identity", 0.0, residual)


def _max_pool(machine: Machine, node: Node) -> Sweep:
    rows, cols = node.facts.windows
    return Sweep(machine, Grid.of(node.input_shapes[0]), rows, cols, weighted=False, fill=-inf)


def _weighted_windows(step: Step, weight: int, bias: int) -> Writer:
    grid, (rows, cols) = Grid.of(step.input_shape), step.head.facts.windows

    def write(to: Listing) -> None:
        kernel = Sweep(to.machine, grid, rows, cols, True, 0.0, _epilogue(step.activation, bool(step.residual)))
        result = Buffer(kernel.result.size) if step.pool else to.result(step)
        to.sweep(kernel, to.read(step.inputs[0], grid), result, to.residual(step), weight, bias)
        if step.pool:
            to.sweep(_max_pool(to.machine, step.pool), result, to.result(step))

    return write


def _elementwise(step: Step, weights: Weights, machine: Machine, memory: Memory) -> Writer:
    grid, constants = Grid.of(step.input_shape), []
    if isinstance(step.head.layer, Affine):
        vectors = scale_and_shift((step.head, *step.affines), weights, grid.channels)
        constants = [memory.keep(as_tensor(vector)) for vector in vectors]
        kernel = Pointwise(machine, grid, grid.channels, _epilogue(step.activation, bool(step.residual)), "channel")
    else:
        kernel = Pointwise(machine, grid, grid.channels, _epilogue(step.head, residual=False))
    return lambda to: to.call(kernel, to.read(step.inputs[0], grid), to.result(step), to.residual(step), *constants)


def _pair(step: Step, to: Listing) -> None:
    grids = map(Grid.of, step.head.input_shapes)
    (other_grid, other), (grid, name) = sorted(zip(grids, step.inputs, strict=True))
    adds = step.head.kind == "add"
    epilogue = _epilogue(step.activation, residual=adds)
    kernel = Pointwise(
        to.machine, grid, grid.channels, epilogue, None if adds else "element" if other_grid == grid else "sample"
    )
    second = to.read(other, other_grid)
    to.call(kernel, to.read(name, grid), to.result(step), second, second)


def _concat(step: Step, to: Listing) -> None:
    offset = 0
    for name, grid in zip(step.inputs, map(Grid.of, step.head.input_shapes), strict=True):
        to.call(Pointwise(to.machine, grid, step.head.shape[-1]), to.read(name, grid), Part(to.result(step), offset))
        offset += grid.channels


class _Convolution:
    """Packs a layer's weights for each kernel that some batch size calls for. An `fc` is a 1x1 convolution."""

    def __init__(self, step: Step, weight: Tensor, bias: Tensor, machine: Machine, memory: Memory) -> None:
        self._step, self._memory = step, memory
        grid, groups = Grid.of(step.input_shape), groups_of(step.head)
        rows, cols = step.head.facts.windows or (Window(1), Window(1))
        if isinstance(step.head.layer, layers.Fc):
            # Packing puts the columns in channels-last order, which is all that there is to a flatten.
            weight, grid = weight.view(len(weight), grid.channels, grid.height, grid.width), Grid(1, 1, grid.size)
        epilogue = _epilogue(step.activation, bool(step.residual))
        self.conv = tuning.Convolution(
            machine, grid, rows, cols, groups, len(weight) // groups, epilogue, bool(step.pool)
        )
        self._bias = memory.keep(pad(bias, (0, machine.lanes)))
        self._packed: dict[tuple[Panels, tuple[int, int] | None], int] = {}
        self._weight: Tensor | None = weight
        if self.conv.suits_winograd:
            self._weight = weight if step.affines else weight.clone()
        else:
            self._weights_for(tuning.direct(self.conv, 1))
            self._weight = None

    def _weights_for(self, kernel: Direct | Winograd) -> int:
        key = kernel.panels, kernel.patch if isinstance(kernel, Winograd) else None
        if key not in self._packed:
            assert self._weight is not None
            self._packed[key] = self._memory.keep(kernel.pack(self._weight))
        return self._packed[key]

    def __call__(self, to: Listing) -> None:
        step, conv, grid = self._step, self.conv, Grid.of(self._step.input_shape)
        kernel = (tuning.fastest if to.finite else tuning.direct)(conv, to.images)
        padding = NO_PADDING if isinstance(kernel, Winograd) else (conv.rows.pad, conv.cols.pad)
        source = to.read(step.inputs[0], grid, padding)
        operands = (source, to.result(step), to.residual(step), self._weights_for(kernel), self._bias)
        if isinstance(kernel, Winograd):
            to.call(kernel, *operands, Scratch(kernel.scratch), to.memory.filled(0.0, grid.channels))
        elif step.head.kind == "fc" and to.images == 1 and to.finite and step.head.params > to.machine.cache:
            sparse = Sparse(conv.depth, kernel.panels, conv.epilogue)
            to.call(sparse, *operands, Scratch(sparse.scratch))
        else:
            to.call(kernel, *operands)
