"""The `forward` of the model, or of one use of a block."""

from collections import Counter
from collections.abc import Iterator
from enum import Enum
from heapq import heappop, heappush
from typing import NamedTuple

from cnnspec.backends.torch.code import Argument, Call, Code, Value, call
from cnnspec.backends.torch.hazards import Hazards
from cnnspec.backends.torch.lowering import merge_expression
from cnnspec.backends.torch.naming import Names, attribute
from cnnspec.backends.torch.tree import Part
from cnnspec.ir import Network, Node
from cnnspec.ir.layers import Concat, Fc, Mul
from cnnspec.ir.shapes import show

# A variable of its own keeps a tensor alive to the end, so only this many results get one.
_MOST_LABELLED = 16


class Statement(NamedTuple):
    before: str
    value: Value
    comment: str = ""


class Forward(NamedTuple):
    parameters: tuple[str, ...]
    statements: list[Statement]
    results: tuple[str, ...]


def steps(part: Part, owner: str = "self", container: str = "") -> Iterator[tuple[Part, str]]:
    """What the class of `part` runs, each with the expression for its module."""
    for name, child in part.children.items():
        indexed = {"nn.ModuleList": f"{owner}[{name}]", "nn.ModuleDict": f'{owner}["{name}"]'}
        module = indexed.get(container) or attribute(owner, name)
        yield from [(child, module)] if child.is_step else steps(child, module, child.container)


class Opening(Enum):
    """How `forward` starts. The uses of a block must agree on it, or their later variables would differ."""

    REUSES_X = "x = f(x)"
    KEEPS_X = "out = f(x)"
    COPIES_X = "out = x; out = f(out)"

    @staticmethod
    def for_uses(parts: list[Part]) -> "Opening":
        if not any(sum(step.inputs.count(part.inputs[0]) for step, _ in steps(part)) > 1 for part in parts):
            return Opening.REUSES_X
        return Opening.KEEPS_X if len({next(steps(part))[1] for part in parts}) == 1 else Opening.COPIES_X


class _Variables:
    """Names results by liveness: `x`, `out`, `out2` are taken again as soon as their values are dead.

    So the uses of a block agree on their names, even where some have a step that others lack.
    """

    def __init__(self, inputs: list[str], reads: Counter[str]) -> None:
        self.names = Names(["x"])
        self.reads = reads
        self.of = {name: self.names.unique("skip") if position else "x" for position, name in enumerate(inputs)}
        self.ranks = {"x": 0}
        self.free: list[tuple[int, str]] = []
        self.labelled = 0

    def read(self, inputs: list[str]) -> list[str]:
        """Counts these reads, and gives the working variables that they leave dead, `x` last."""
        self.reads.subtract(inputs)
        dead = dict.fromkeys(self.of[name] for name in inputs if not self.reads[name])
        return sorted((variable for variable in dead if variable in self.ranks), key="x".__eq__)

    def write(self, name: str, dead: list[str], label: str | None) -> str:
        if not self.reads[name]:
            variable = "_"
        elif label is not None and self.labelled < _MOST_LABELLED:
            self.labelled += 1
            variable = self.names.for_variable(label, "out")
        elif dead:
            variable = dead.pop(0)
        elif self.free:
            variable = heappop(self.free)[1]
        else:
            variable = self.names.unique("out")
            self.ranks[variable] = len(self.ranks)
        self.of[name] = variable
        return variable

    def release(self, dead: list[str]) -> None:
        for variable in dead:
            heappush(self.free, (self.ranks[variable], variable))


def write_forward(part: Part, net: Network, hazards: Hazards, opening: Opening = Opening.REUSES_X) -> Forward:
    ordered = sorted(steps(part), key=lambda step: step[0].start)
    variables = _Variables(
        part.inputs, Counter([*(name for step, _ in ordered for name in step.inputs), *part.outputs])
    )
    parameters = tuple(variables.of.values())
    labelled = {name for step, _ in ordered for name in _told_apart(step)}
    labelled.update(part.outputs if len(part.outputs) > 1 else ())
    statements: list[Statement] = []
    for step, module in ordered:
        operands = [variables.of[name] for name in step.inputs]
        dead = variables.read(step.inputs)
        if opening != Opening.REUSES_X and not statements:
            dead = []
        comment = ", ".join(show(net.shapes[name]) for name in step.outputs)
        if step.node and step.path in hazards.checked:
            statements.append(_size_check(step.node, operands))
        total = (
            variables.of[hazards.overwritten[step.path]] if step.path in hazards.overwritten and step.is_merge else None
        )
        # In a block, `x` may be a projected shortcut in this use and the caller's tensor in the next.
        if total and variables.reads[step.path] and not (part.block and total == "x"):
            variables.of[step.path] = total
            operands.remove(total)
            statements.append(Statement(f"{total} += ", Code(operands[0]), comment))
            dead = [variable for variable in dead if variable != total]
        else:
            label = step.path.removeprefix(part.path)
            results = [variables.write(name, dead, label if name in labelled else None) for name in step.outputs]
            if opening == Opening.COPIES_X and not statements and (operands, results) == (["x"], ["out"]):
                statements.append(Statement("out = ", Code("x")))
                operands = ["out"]
            statements.append(Statement(f"{', '.join(results)} = ", _expression(step, module, operands), comment))
        variables.release(dead)
    return Forward(parameters, statements, tuple(variables.of[name] for name in part.outputs))


def _told_apart(step: Part) -> list[str]:
    """The inputs that read better under their own labels: a concat's branches, and a block's skips."""
    if step.block:
        return step.inputs[1:]
    return step.inputs if step.node and isinstance(step.node.layer, Concat) else []


def takes_flattened(part: Part) -> bool:
    """Whether it is an `fc` on a 1x1 image. `forward` flattens for it, so that it can stay an `nn.Linear`."""
    return part.node is not None and isinstance(part.node.layer, Fc) and len(part.node.input_shapes[0]) == 3


def _expression(step: Part, module: str, operands: list[str]) -> Value:
    if step.node and step.is_merge:
        return merge_expression(step.node, operands)
    if takes_flattened(step):
        operands = [f"{operands[0]}.flatten(1)"]
    return Call(module, tuple(Argument("", Code(operand), positional=True) for operand in operands))


def _size_check(node: Node, operands: list[str]) -> Statement:
    images = [Code(operand) for operand, shape in zip(operands, node.input_shapes, strict=True) if len(shape) == 3]
    return Statement("", call("check_sizes", ("or_1x1", isinstance(node.layer, Mul), False), images=images))
