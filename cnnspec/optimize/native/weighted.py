"""Writes the calls of a convolution or a fully connected layer, and packs its weights for them."""

from torch import Tensor
from torch.nn.functional import pad

from cnnspec.ir import Window
from cnnspec.optimize.folding import groups_of
from cnnspec.optimize.fusion import Step
from cnnspec.optimize.native import tuning
from cnnspec.optimize.native.convolution import Convolution
from cnnspec.optimize.native.direct import Direct
from cnnspec.optimize.native.epilogue import Epilogue
from cnnspec.optimize.native.layout import Stack, padded
from cnnspec.optimize.native.listing import Listing
from cnnspec.optimize.native.machine import Machine
from cnnspec.optimize.native.memory import Memory
from cnnspec.optimize.native.program import Buffer, Scratch
from cnnspec.optimize.native.sparse import Sparse
from cnnspec.optimize.native.tiles import Grid, Panels
from cnnspec.optimize.native.winograd import Winograd


class Weighted:
    """An `fc` is a 1x1 convolution. The kernel depends on the batch size, so weights are packed on first use."""

    def __init__(self, step: Step, weight: Tensor, bias: Tensor, machine: Machine, memory: Memory) -> None:
        self._step, self._memory = step, memory
        grid, groups = Grid.of(step.input_shape), groups_of(step.head)
        rows, cols = step.head.facts.windows or (Window(1), Window(1))
        if step.head.kind == "fc":
            # Packing puts the columns in channels-last order, which is all that there is to a flatten.
            weight, grid = weight.view(len(weight), grid.channels, grid.height, grid.width), Grid(1, 1, grid.size)
        filters, shrink = len(weight) // groups, 2 if step.pool else 1
        self._conv = Convolution(machine, grid, rows, cols, groups, filters, Epilogue.after(step), shrink)
        self._bias = memory.keep(pad(bias, (0, machine.lanes)))
        self._packed: dict[tuple[Panels, tuple[int, int] | None], int] = {}
        may_use_winograd = tuning.winograd_form(self._conv) is not None
        self._skips_zeros = step.head.kind == "fc" and step.head.params > machine.cache
        self.needs_finite = may_use_winograd
        self._weight = weight if step.affines or not may_use_winograd else weight.clone()
        if not may_use_winograd:
            self._weights_for(tuning.direct(self._conv, 1))
            del self._weight

    def __call__(self, to: Listing) -> None:
        step = self._step
        kernel = (tuning.fastest if to.finite else tuning.direct)(self._conv, to.images)
        source = self._source(kernel, to)
        operands = (source, to.result(step), to.residual(step), self._weights_for(kernel), self._bias)
        if isinstance(kernel, Winograd):
            to.call(kernel, *operands, Scratch(kernel.scratch), self._memory.filled(0.0, kernel.conv.source.channels))
        elif self._skips_zeros and to.images == 1 and to.finite:
            sparse = Sparse(kernel.conv.depth, kernel.panels, kernel.conv.epilogue)
            to.call(sparse, *operands, Scratch(sparse.scratch))
        else:
            to.call(kernel, *operands)

    def _source(self, kernel: Direct | Winograd, to: Listing) -> Buffer:
        conv, name, grid = self._conv, self._step.inputs[0], Grid.of(self._step.input_shape)
        if isinstance(kernel, Direct):
            return to.read(name, grid, (conv.rows.pad, conv.cols.pad))
        if kernel.conv == conv:
            return to.read(name, grid)
        padding, stacked = conv.stacking_padding, Buffer(kernel.conv.source.size)
        stack = Stack(conv.machine, padded(grid, padding), kernel.conv.source, (conv.rows.stride, conv.cols.stride))
        to.call(stack, to.read(name, grid, padding), stacked)
        return stacked

    def _weights_for(self, kernel: Direct | Winograd) -> int:
        key = kernel.panels, kernel.patch if isinstance(kernel, Winograd) else None
        if key not in self._packed:
            stacked = kernel.conv.channels != self._conv.channels
            weight = self._conv.stacked_weight(self._weight) if stacked else self._weight
            self._packed[key] = self._memory.keep(kernel.pack(weight))
        return self._packed[key]
