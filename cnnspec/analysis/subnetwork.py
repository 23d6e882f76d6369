"""The part of a network that leads to some of its layers."""

from collections.abc import Iterable

from cnnspec.analysis.costs import measure
from cnnspec.diagnostics import CallError
from cnnspec.diagnostics.wording import nearest
from cnnspec.ir import INPUT, Network, Node
from cnnspec.ir.names import prefixes


def output_of(net: Network, name: str) -> str:
    """The layer that a name stands for: itself, `input`, or the last step of a group or block."""
    known = {scope.path: scope.output for scope in net.scopes} | {layer: layer for layer in net.shapes}
    if name not in known:
        likely = nearest(name, known)
        way_out = f"did you mean {likely}?" if likely else "`cnnspec summary` lists the layers"
        raise CallError(f"{net.name} has no layer {name!r}: {way_out}")
    return known[name]


def up_to(net: Network, names: Iterable[str]) -> Network:
    """The same network with these outputs, and without the layers that they do not need or any budgets."""
    outputs = tuple(output_of(net, name) for name in names)
    needed = {INPUT, *outputs}
    for node in reversed(net.layers):
        if node.name in needed:
            needed.update(node.inputs)
    layers = tuple(node for node in net.layers if node.name in needed)
    inside: dict[str, list[Node]] = {}
    for node in layers:
        for prefix in prefixes(node.name):
            inside.setdefault(prefix, []).append(node)
    scopes = tuple(
        scope.model_copy(
            update={
                "input": scope.input if scope.input in needed else kept[0].inputs[0],
                "output": scope.output if scope.output in needed else kept[-1].name,
            }
        )
        for scope in net.scopes
        if (kept := inside.get(scope.path))
    )
    # Not `model_copy`, which would carry the cached lookups along.
    return Network.model_construct(
        name=net.name,
        input=net.input,
        layers=layers,
        outputs=outputs,
        scopes=scopes,
        budgets=(),
        memory=measure("memory", layers, outputs),
        fixed_size=net.fixed_size,
    )
