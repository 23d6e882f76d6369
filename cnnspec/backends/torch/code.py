"""Python expressions as data, and their layout as `ruff format` leaves it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

WIDTH = 120
INDENT = "    "

Value: TypeAlias = object
"""A `Code`, `Call` or `Container`, or a literal: None, a number, a string, or a list or tuple of values."""

REQUIRED = object()


@dataclass(frozen=True)
class Code:
    """Text that is Python already."""

    text: str


class Argument(NamedTuple):
    """Left out of the text where it has its default."""

    name: str
    value: Value
    default: Value = REQUIRED
    positional: bool = False


@dataclass(frozen=True)
class Call:
    callee: str
    arguments: tuple[Argument, ...] = ()
    general: "Call | None" = None
    """The same layer as a class that covers more cases, for a block whose other uses need that one."""


class Member(NamedTuple):
    name: str
    value: Value
    comment: str = ""


@dataclass(frozen=True)
class Container:
    """An `nn.Sequential`, `nn.ModuleList`, `nn.ModuleDict` or `Group`."""

    callee: str
    members: tuple[Member, ...]

    @property
    def names(self) -> list[str]:
        return [member.name for member in self.members]


def call(callee: str, /, *options: tuple[str, Value, Value], **positional: Value) -> Call:
    """Positional arguments are named too, in case one becomes a parameter. An option is (name, value, default)."""
    arguments = [Argument(name, value, positional=True) for name, value in positional.items()]
    return Call(callee, (*arguments, *(Argument(*option) for option in options)))


def counts_from_zero(names: Sequence[str]) -> bool:
    return all(name == str(position) for position, name in enumerate(names))


class _Item(NamedTuple):
    before: str
    value: Value
    comment: str = ""


class _Brackets(NamedTuple):
    opening: str
    items: list[_Item]
    closing: str
    split: bool = False


def _brackets(value: Value) -> _Brackets | None:
    match value:
        case _Brackets():
            return value
        case Call():
            given = (argument for argument in value.arguments if argument.value != argument.default)
            items = [_Item("" if argument.positional else f"{argument.name}=", argument.value) for argument in given]
            return _Brackets(f"{value.callee}(", items, ")")
        case Container():
            return _Brackets(f"{value.callee}(", _contents(value), ")", split=bool(value.members))
        case list():
            return _Brackets("[", [_Item("", item) for item in value], "]")
        case tuple():
            return _Brackets("(", [_Item("", item) for item in value], ")")
    return None


def _contents(container: Container) -> list[_Item]:
    def items(before: str) -> list[_Item]:
        return [_Item(before.format(name), value, comment) for name, value, comment in container.members]

    if not container.members:
        return []
    if container.callee == "nn.ModuleList":
        return [_Item("", _Brackets("[", items(""), "]", split=True))]
    by_name = _Item("", _Brackets("{", items('"{}": '), "}", split=True))
    if container.callee in ("nn.ModuleDict", "Group"):
        return [by_name]
    if counts_from_zero(container.names):
        return items("")
    keywords = all(map(str.isidentifier, container.names))
    return [_Item("", _Brackets("OrderedDict(", items("{}=") if keywords else [by_name], ")", split=True))]


def one_line(value: Value) -> str:
    if brackets := _brackets(value):
        inside = ", ".join(item.before + one_line(item.value) for item in brackets.items)
        return brackets.opening + inside + brackets.closing
    return value.text if isinstance(value, Code) else repr(value).replace("'", '"').replace("e+", "e")


def _holds_container(value: Value) -> bool:
    brackets = _brackets(value)
    return brackets is not None and (brackets.split or any(_holds_container(item.value) for item in brackets.items))


def lay_out(indent: str, before: str, value: Value, after: str = "", comment: str = "") -> Iterator[str]:
    """The lines of `before VALUE after  # comment`: one if it fits, and otherwise one for each item."""
    if comment and not isinstance(value, Container):
        after += f"  # {comment}"
    brackets = _brackets(value)
    if not _holds_container(value):
        line = indent + before + one_line(value) + after
        if len(line) <= WIDTH or not brackets or not brackets.items:
            yield line
            return
    assert brackets
    yield indent + before + brackets.opening
    for item in brackets.items:
        yield from lay_out(indent + INDENT, item.before, item.value, ",", item.comment)
    yield indent + brackets.closing + after
