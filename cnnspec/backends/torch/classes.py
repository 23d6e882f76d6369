"""The text of one class, from the members and statements of each use that it stands for."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from cnnspec.backends.torch.code import INDENT, Argument, Call, Code, Member, Value, lay_out, one_line
from cnnspec.backends.torch.forward import Forward, Statement
from cnnspec.backends.torch.merging import Guarded, Merger, TooDifferent, align
from cnnspec.backends.torch.naming import Names
from cnnspec.backends.torch.signature import Signature
from cnnspec.backends.torch.tree import Part
from cnnspec.ir import Network
from cnnspec.ir.names import MODULE_ATTRIBUTES

_BODY = INDENT * 2
_MOST_PARAMETERS = 14


class Use(NamedTuple):
    part: Part
    members: list[Member]
    forward: Forward | None
    """None where the class is an `nn.Sequential`."""

    @property
    def structure(self) -> tuple[object, ...]:
        """Uses that agree in this can always share a class."""
        if self.forward is None:
            return (len(self.members),)
        parameters, statements, results = self.forward
        return (*(member.name for member in self.members), parameters, *map(_text, statements), results)


class ClassBody:
    """Raises `TooDifferent`, unless `forced`, where the uses had better not share a class."""

    def __init__(self, uses: Sequence[Use], net: Network, forced: bool = False) -> None:
        self.signature = Signature([use.part for use in uses], net)
        self._example = max(range(len(uses)), key=lambda number: len(uses[number].structure))
        self.example = uses[self._example].part
        self._flags: dict[frozenset[int], str] = {}
        self._tested: set[str] = set()
        self._attributes = Names([*MODULE_ATTRIBUTES, *(member.name for use in uses for member in use.members)])
        self._init: list[Guarded] = []

        merger = Merger(self.signature, self._example)
        members = {number: use.members for number, use in enumerate(uses)}
        forwards = {number: use.forward for number, use in enumerate(uses) if use.forward}
        self.base = "nn.Module" if forwards else "nn.Sequential"
        self._init += merger.members(members) if forwards else merger.chain(members)
        forward = self._forward(forwards) if forwards else []
        self.methods = [method for method in (self._constants(), self._constructor(), forward) if method]
        if len(self.signature) > _MOST_PARAMETERS and not forced:
            raise TooDifferent

    def _constants(self) -> list[str]:
        """TorchScript skips a branch, whose members may be missing, only if its flag is declared constant."""
        flags = list(self._flags.values())
        if len(flags) == 1:
            return [f'{INDENT}__constants__ = ("{flags[0]}",)']
        return list(lay_out(INDENT, "__constants__ = ", tuple(flags))) if flags else []

    def _constructor(self) -> list[str]:
        if not self._init and not self._flags:
            return []
        everyone = self.signature.everyone
        statements = [Guarded(Statement("", Code("super().__init__()")), everyone, "")] * (self.base == "nn.Module")
        for _, group in groupby(self._init, key=lambda guarded: guarded.uses):
            run = list(group)
            absent = (guarded.place for guarded in run if guarded.statement.before and guarded.place in self._tested)
            statements += [Guarded(Statement(f"self.{name} = ", None), everyone, name) for name in absent] + run
        for uses, flag in self._flags.items():
            condition = Code(self.signature.condition(flag.removeprefix("use_"), uses))
            statements.append(Guarded(Statement(f"self.{flag} = ", condition), everyone, flag))
        body = list(self._lines(statements, lambda guarded: self.signature.condition(guarded.place, guarded.uses)))
        return [*_header("__init__", self.signature.declarations(), "None"), *body]

    def _forward(self, forwards: dict[int, Forward]) -> list[str]:
        if len({(forward.parameters, len(forward.results)) for forward in forwards.values()}) > 1:
            raise TooDifferent
        parameters, _, results = forwards[self._example]
        statements = []
        for row in align({number: _ending_in(results, forward) for number, forward in forwards.items()}, _text):
            statement = row.get(self._example) or next(iter(row.values()))._replace(comment="")
            statements.append(Guarded(statement, frozenset(row), "skip" if "+" in _text(statement) else "branch"))
        last = Statement("return ", Code(results[0]) if len(results) == 1 else tuple(map(Code, results)))
        ending = [(guarded.statement.before, guarded.uses) for guarded in statements[-1:]]
        if ending == [(f"{', '.join(results)} = ", self.signature.everyone)]:
            last = statements.pop().statement._replace(before="return ")
        statements.append(Guarded(last, self.signature.everyone, ""))

        assigned = Counter(guarded.statement.before for guarded in self._init)
        witnesses = {
            guarded.uses: guarded.place
            for guarded in reversed(self._init)
            if guarded.statement.before and assigned[guarded.statement.before] == 1
        }

        def test(guarded: Guarded) -> str:
            if guarded.uses in witnesses:
                self._tested.add(witnesses[guarded.uses])
                return f"self.{witnesses[guarded.uses]} is not None"
            if guarded.uses not in self._flags:
                self._flags[guarded.uses] = self._attributes.unique(f"use_{guarded.place}")
            return f"self.{self._flags[guarded.uses]}"

        returns = "Tensor" if len(results) == 1 else f"tuple[{', '.join(['Tensor'] * len(results))}]"
        return [
            *_header("forward", [f"{name}: Tensor" for name in parameters], returns),
            *self._lines(statements, test),
        ]

    def _lines(self, statements: list[Guarded], test: Callable[[Guarded], str]) -> Iterator[str]:
        everyone = self.signature.everyone
        for uses, group in groupby(statements, key=lambda guarded: guarded.uses):
            run = list(group)
            if uses != everyone:
                yield f"{_BODY}if {test(run[0])}:"
            for (before, value, comment), _, _ in run:
                yield from lay_out(_BODY + INDENT * (uses != everyone), before, value, comment=comment)

    def text(self, name: str, docstring: Sequence[str]) -> str:
        first, *more = docstring
        described = [f'{INDENT}"""{first}', "", *(INDENT + line for line in more), f'{INDENT}"""']
        paragraphs = [described if more else [f'{INDENT}"""{first}"""'], *self.methods]
        return f"class {name}({self.base}):\n" + "\n\n".join(map("\n".join, paragraphs))


def _ending_in(results: tuple[str, ...], forward: Forward) -> list[Statement]:
    """Its statements, and one more if they leave its results in other variables."""
    renaming = Statement(f"{', '.join(results)} = ", Code(", ".join(forward.results)))
    return forward.statements if forward.results == results else [*forward.statements, renaming]


def _text(statement: Statement) -> str:
    return statement.before + one_line(statement.value)


def _header(method: str, parameters: list[str], returns: str) -> Iterator[str]:
    declared: Value = Call(method, tuple(Argument("", Code(text), positional=True) for text in ["self", *parameters]))
    return lay_out(INDENT, "def ", declared, f" -> {returns}:")
