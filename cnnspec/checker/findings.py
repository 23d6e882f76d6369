"""Collects diagnostics: each independent one, once."""

from dataclasses import replace
from typing import NamedTuple

from cnnspec.checker.limits import too_much
from cnnspec.diagnostics import Diagnostic, Frame, Mistake, Span

_MOST_ERRORS = 200


class Use(NamedTuple):
    """A use of a block, and the use that it lies in."""

    span: Span
    block: str
    path: str
    outer: "Use | None"


class Findings:
    def __init__(self) -> None:
        self.diagnostics: list[Diagnostic] = []
        self.errors = 0
        self._seen: set[object] = set()

    def add(self, diagnostic: Diagnostic) -> None:
        """A loop repeats a mistake with other numbers, and a block repeats it in other uses: neither is news."""
        place = (diagnostic.code, diagnostic.span)
        guises = {(place, diagnostic.message), (place, tuple(frame.span for frame in diagnostic.calls))}
        is_new = self._seen.isdisjoint(guises)
        self._seen |= {*guises, place}
        if is_new:
            self.diagnostics.append(diagnostic)
            self.errors += diagnostic.severity == "error"
            if self.errors == _MOST_ERRORS:
                raise too_much(f"stopped after {_MOST_ERRORS} errors", "mend these, and check again", diagnostic.span)

    def error(self, mistake: Mistake, span: Span, use: Use | None = None, passes: tuple[int, ...] = ()) -> None:
        diagnostic = replace(mistake.at(span), calls=frames(use))
        if passes:
            which = f"in pass {' of pass '.join(str(index + 1) for index in reversed(passes))}"
            diagnostic = replace(diagnostic, label=f"{which}: {mistake.label}" if mistake.label else which)
        self.add(diagnostic)

    def error_if_new(self, mistake: Mistake, span: Span) -> None:
        """For what reading the text shows, where running it may already have said more."""
        if (mistake.code, mistake.span or span) not in self._seen:
            self.add(mistake.at(span))

    def warning(self, mistake: Mistake, span: Span, use: Use | None = None) -> None:
        if (mistake.code, span) not in self._seen and len(self.diagnostics) < _MOST_ERRORS:
            self.add(replace(mistake.at(span), severity="warning", calls=frames(use)))


def frames(use: Use | None) -> tuple[Frame, ...]:
    chain = []
    while use:
        chain.append(Frame(use.span, f"block {use.block} ({use.path})"))
        use = use.outer
    return tuple(chain)
