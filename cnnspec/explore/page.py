"""Puts the template, the style, the scripts and the data into one file."""

import json
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

from cnnspec.diagnostics import CallError

_SCRIPTS = ("drawing.js", "inside.js", "verdict.js", "kernel.js", "main.js")


def render(content: dict[str, Any]) -> str:
    try:
        data = json.dumps(content, separators=(",", ":"), allow_nan=False)
    except ValueError as error:
        raise CallError("the network gives NaN or infinity: check the weights and the inputs") from error
    return Template(_read("page.html")).substitute(
        title=escape(content["model"]),
        style=_read("style.css"),
        # Without a literal `<`, no name can close the script element. The scripts set names only as text.
        data=data.replace("<", "\\u003c"),
        script="\n".join(map(_read, _SCRIPTS)),
    )


def _read(name: str) -> str:
    return files("cnnspec.explore").joinpath(name).read_text(encoding="utf-8")
