"""Where a code host should show a diagnostic."""

import os
from pathlib import Path

from cnnspec.diagnostics.record import Diagnostic, Span
from cnnspec.diagnostics.text import footnotes, printable


def place_in_a_file(diagnostic: Diagnostic) -> Span | None:
    """Its own place, unless that is in the zoo or on standard input: then the nearest use that is in a file."""
    return next(filter(is_in_a_file, (diagnostic.span, *(frame.span for frame in diagnostic.calls))), None)


def is_in_a_file(span: Span) -> bool:
    return os.path.isfile(span.source.path)  # noqa: PTH113  (Path's raises for a name too long)


def checkout_path(span: Span) -> Path:
    """From the root of the checkout on GitHub, and elsewhere from the working folder; absolute if it is outside."""
    root = Path(os.environ.get("GITHUB_WORKSPACE", ".")).resolve()
    file = Path(span.source.path).resolve()
    return file.relative_to(root) if file.is_relative_to(root) else file


def whole_message(diagnostic: Diagnostic) -> str:
    """All that the terminal shows but the excerpt, which a code host has already."""
    lines = (diagnostic.message, diagnostic.label, *footnotes(diagnostic))
    return "\n".join(printable(line) for line in lines if line)
