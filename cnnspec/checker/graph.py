"""The nodes of the network as they are made, with the shape of each."""

from math import prod
from operator import attrgetter
from typing import NamedTuple

from cnnspec.analysis.receptive_field import ONE_PIXEL, field_after
from cnnspec.checker.findings import Use
from cnnspec.checker.limits import MOST_LAYERS, Allowance, too_much
from cnnspec.checker.values import Output, Tainted
from cnnspec.diagnostics import Mistake, Span
from cnnspec.ir import Node, Shape
from cnnspec.ir.layers import AdaptiveAvgPool, AnyLayer, Crop, Facts, Fc, GlobalAvgPool, GlobalMaxPool, Layer, Reshape
from cnnspec.syntax.limits import LARGEST, number_too_large

_FORGET_INPUT_SIZE = {AdaptiveAvgPool, Crop, Fc, GlobalAvgPool, GlobalMaxPool, Reshape}
_FLOW = attrgetter("name", "shape", "field", "believed", "follows_input")


class Origin(NamedTuple):
    span: Span
    use: Use | None


class _Resolved(NamedTuple):
    facts: Facts
    params: int
    buffers: int


class Graph:
    def __init__(self, allowance: Allowance) -> None:
        self.nodes: list[Node] = []
        self.origins: list[Origin] = []
        self.gaps = 0
        """How often a mistake left layers out, so that a total over them would be wrong."""
        self.fixed_size = False
        self._allowance = allowance
        self._resolved: dict[object, _Resolved] = {}

    def add(self, name: str, scope: str, layer: AnyLayer, inputs: list[Output], origin: Origin) -> Output:
        """Raises `Mistake` if the layer does not fit its inputs, and `Tainted` if an earlier one hides the answer."""
        if len(self.nodes) + self.gaps >= MOST_LAYERS:
            raise too_much(f"the model has over {MOST_LAYERS:,} layers", "check the loops' counts", origin.span)
        names, shapes, fields, believed_shapes, follows_input = zip(*map(_FLOW, inputs), strict=True)
        if None in shapes:
            raise Tainted
        believed = self._believed(layer, inputs) if any(believed_shapes) else None
        try:
            facts, params, buffers = self._resolve(layer, shapes)
        except Mistake:
            if believed is None:
                raise
            self.gaps += 1
            return Output(name, believed)
        field = None if None in fields else field_after(facts, fields, shapes)
        rows, cols = field or ONE_PIXEL
        self._allowance.operations -= 2 * len(inputs) * (len(rows.intervals) + len(cols.intervals))
        self.fixed_size |= facts.pins_size
        node = Node.trusted(
            name=name,
            layer=layer,
            inputs=names,
            input_shapes=shapes,
            scope=scope,
            shape=facts.shape,
            params=params,
            buffers=buffers,
            macs=facts.macs,
            receptive_field=(rows.size, cols.size),
        )
        self.nodes.append(node)
        self.origins.append(origin)
        return Output(
            name,
            facts.shape,
            field,
            any(follows_input) and type(layer) not in _FORGET_INPUT_SIZE,
            before=inputs[0],
            believed=None if believed == facts.shape else believed,
        )

    def gap(self, name: str, layer: Layer | None = None) -> Output:
        """Stands for a step that could not be made. Some layers say their shape whatever came before."""
        self.gaps += 1
        return Output(name, (layer.units,) if isinstance(layer, Fc) else getattr(layer, "shape", None))

    def _resolve(self, layer: Layer, shapes: tuple[Shape, ...]) -> _Resolved:
        key = (id(layer), shapes)  # equal layers are one object, which lives as long as the check
        if key not in self._resolved:
            facts = layer.resolve(*shapes)
            if max(facts.shape) > LARGEST:
                raise number_too_large()
            self._resolved[key] = _Resolved(facts, facts.params, sum(map(prod, facts.buffers.values())))
        return self._resolved[key]

    def _believed(self, layer: Layer, inputs: list[Output]) -> Shape | None:
        try:
            return self._resolve(layer, tuple(output.believed or output.shape or () for output in inputs)).facts.shape
        except Mistake:
            return None
