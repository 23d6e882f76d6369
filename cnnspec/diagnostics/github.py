"""A diagnostic as a workflow command, which GitHub Actions shows beside its line in a pull request."""

from cnnspec.diagnostics.places import checkout_path, place_in_a_file, whole_message
from cnnspec.diagnostics.record import Diagnostic
from cnnspec.diagnostics.text import printable

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def annotation(diagnostic: Diagnostic) -> str:
    properties: dict[str, object] = {"title": f"cnnspec ({diagnostic.code})"}
    if span := place_in_a_file(diagnostic):
        end_line, end_column = span.source.locate(max(span.start, span.end - 1))
        properties |= {"file": checkout_path(span).as_posix(), "line": span.line, "endLine": end_line}
        if end_line == span.line:  # GitHub takes no columns across lines
            properties |= {"col": span.column, "endColumn": end_column}
    written = ",".join(f"{key}={str(value).translate(_IN_PROPERTY)}" for key, value in properties.items())
    message = f"{printable(str(diagnostic.span))}: {whole_message(diagnostic)}"  # the log shows no properties
    return f"::{diagnostic.severity} {written}::{message.translate(_IN_MESSAGE)}"
