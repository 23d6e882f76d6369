"""Diagnostics as a SARIF 2.1.0 log, for code scanning."""

import os
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from cnnspec.diagnostics.catalog import catalog
from cnnspec.diagnostics.places import checkout_path, is_in_a_file, place_in_a_file, whole_message
from cnnspec.diagnostics.record import Diagnostic, Span

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"


def sarif_log(diagnostics: Sequence[Diagnostic]) -> dict[str, Any]:
    codes = sorted({diagnostic.code for diagnostic in diagnostics})
    rules = [_rule(code) for code in codes]
    run = {
        "tool": {"driver": {"name": "cnnspec", "version": version("cnnspec"), "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "results": [_result(diagnostic, codes.index(diagnostic.code)) for diagnostic in diagnostics],
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _rule(code: str) -> dict[str, Any]:
    entry = catalog()[code]
    about = f"{entry.summary} {entry.detail}".strip()
    return {
        "id": code,
        "shortDescription": _text(entry.summary),
        "fullDescription": _text(about),
        "help": _text(f"{about}\n\nWrong:\n{entry.bad}\n\nFixed:\n{entry.fixed}"),
    }


def _result(diagnostic: Diagnostic, rule: int) -> dict[str, Any]:
    result: dict[str, Any] = {
        "ruleId": diagnostic.code,
        "ruleIndex": rule,
        "level": diagnostic.severity,
        "message": _text(whole_message(diagnostic)),
        "locations": [_location(place_in_a_file(diagnostic) or diagnostic.span)],
    }
    if calls := [frame for frame in diagnostic.calls if is_in_a_file(frame.span)]:
        result["relatedLocations"] = [
            {"id": index, "message": _text(f"in {what}"), **_location(span)} for index, (span, what) in enumerate(calls)
        ]
    if (fix := diagnostic.fix) and is_in_a_file(fix.span):
        replacement = {"deletedRegion": _region(fix.span), "insertedContent": {"text": fix.replacement}}
        result["fixes"] = [{"artifactChanges": [{"artifactLocation": _file(fix.span), "replacements": [replacement]}]}]
    return result


def _text(text: str) -> dict[str, str]:
    """In a message, `{0}` is a placeholder and `[words](target)` a link."""
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}


def _location(span: Span) -> dict[str, Any]:
    return {"physicalLocation": {"artifactLocation": _file(span), "region": _region(span)}}


def _file(span: Span) -> dict[str, str]:
    if not is_in_a_file(span):
        return {"uri": quote(os.fsencode(span.source.path))}
    path = checkout_path(span)
    return {"uri": path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))}


def _region(span: Span) -> dict[str, int]:
    end_line, end_column = span.source.locate(span.end)
    return {"startLine": span.line, "startColumn": span.column, "endLine": end_line, "endColumn": end_column}
