"""The result of a sweep: which values pass, what they cost, and why the others fail."""

import textwrap
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

from cnnspec.analysis.costs import BYTE_METRICS, show_bytes
from cnnspec.checker.budgets import METRICS
from cnnspec.diagnostics.text import printable
from cnnspec.diagnostics.wording import listed
from cnnspec.gate.ranges import Value, runs, spell_value
from cnnspec.gate.sweep import Trial
from cnnspec.ir.shapes import show
from cnnspec.views.table import Column, Table, csv_text

_MOST_ROWS = 20
_MOST_REASONS = 8


def trials_text(names: Sequence[str], trials: Sequence[Trial], columns: int = 80, everything: bool = False) -> str:
    def paragraph(lines: Sequence[str]) -> str:
        first, *rest = map(printable, lines)
        wrapped = (textwrap.fill(line, columns, initial_indent="  ", subsequent_indent="    ") for line in rest)
        return "\n".join([first, *wrapped])

    passing = [trial for trial in trials if trial.error is None]
    most_lines, most_runs = (len(trials), len(trials)) if everything else (_MOST_ROWS, 24)
    sections = [paragraph([f"{len(passing):,} of {len(trials):,} pass", *_told(names, passing, most_lines, most_runs)])]
    if passing:
        sections.append(_table(names, passing, everything).text())
    reasons = _by_reason(trials)
    for alike in reasons if everything else reasons[:_MOST_REASONS]:
        error = alike[0].error
        assert error
        place = error.calls[-1].span if error.calls else error.span
        heading = f"{len(alike):,} {'fails' if len(alike) == 1 else 'fail'} with {error.code} at {place}"
        example = f"at {_settings(names, alike[0].values)}: {error.message}"
        told = _told(names, alike, most_lines if everything else 3, most_runs if everything else 6)
        sections.append(paragraph([heading, *told, example]))
    if not everything and (rest := sum(map(len, reasons[_MOST_REASONS:]))):
        sections.append(f"{rest:,} more fail at other places; --all shows them")
    return "\n\n".join(sections)


def _by_reason(trials: Sequence[Trial]) -> list[list[Trial]]:
    reasons: dict[object, list[Trial]] = {}
    for trial in trials:
        if error := trial.error:
            places = (str(error.span), *(str(frame.span) for frame in error.calls[-1:]))
            reasons.setdefault((error.code, places), []).append(trial)
    return sorted(reasons.values(), key=len, reverse=True)


def _told(names: Sequence[str], trials: Sequence[Trial], most_lines: int, most_runs: int) -> Iterator[str]:
    """Each line is a sweep of its own, over values that go together."""
    groups: list[tuple[tuple[Value, ...], ...]] = [tuple((value,) for value in trial.values) for trial in trials]
    for axis in reversed(range(len(names))):
        merged: dict[tuple[tuple[Value, ...], ...], list[Value]] = {}
        for group in groups:
            merged.setdefault(group[:axis] + group[axis + 1 :], []).extend(group[axis])
        groups = [(*others[:axis], tuple(values), *others[axis:]) for others, values in merged.items()]
    for group in groups[:most_lines]:
        yield " ".join(f"{name}={_cut(runs(values), most_runs)}" for name, values in zip(names, group, strict=True))
    if len(groups) > most_lines:
        yield f"... and {len(groups) - most_lines:,} more lines"


def _cut(told: Sequence[str], most: int) -> str:
    return ",".join(told if len(told) <= most else [*told[: most - 1], "...", told[-1]])


def _settings(names: Sequence[str], values: Sequence[Value]) -> str:
    return " ".join(f"{name}={spell_value(value)}" for name, value in zip(names, values, strict=True))


def _table(names: Sequence[str], trials: Sequence[Trial], everything: bool) -> Table:
    rows = [
        [
            *map(spell_value, trial.values),
            listed(map(show, trial.outputs), most=2),
            *(f"{trial.costs[metric]:,}" for metric in ("params", "macs")),
            *(show_bytes(trial.costs[metric]) for metric in BYTE_METRICS),
        ]
        for trial in trials
    ]
    titles = [*names, "output", "params", "MACs", "size", "memory"]
    if not everything and len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS // 2 : -_MOST_ROWS // 2] = [["..."] * len(titles)]
    return Table(list(map(Column, titles)), rows)


def trials_csv(names: Sequence[str], trials: Sequence[Trial]) -> str:
    rows = [
        [
            *map(spell_value, trial.values),
            "false" if trial.error else "true",
            " ".join(map(show, trial.outputs)),
            *map(trial.costs.get, METRICS),
            *((trial.error.code, trial.error.message) if trial.error else ("", "")),
        ]
        for trial in trials
    ]
    results = ["ok", "outputs", *METRICS, "code", "message"]
    return csv_text([*(f"{name} (set)" if name in results else name for name in names), *results], rows)


def trials_json(path: str, names: Sequence[str], trials: Sequence[Trial]) -> dict[str, Any]:
    results = [
        {
            "values": {n: float(v) if isinstance(v, Fraction) else v for n, v in zip(names, trial.values, strict=True)},
            "ok": trial.error is None,
            "outputs": trial.outputs,
            **{metric: trial.costs.get(metric) for metric in METRICS},
            "error": trial.error and trial.error.as_json(),
        }
        for trial in trials
    ]
    return {"version": 1, "path": path, "results": results}
