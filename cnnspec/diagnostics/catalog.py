"""What each diagnostic code means, with a bad and a fixed example."""

import tomllib
from functools import cache
from pathlib import Path
from textwrap import indent
from typing import NamedTuple


class Entry(NamedTuple):
    summary: str
    detail: str
    bad: str
    fixed: str
    bad_file: str


@cache
def catalog() -> dict[str, Entry]:
    entries = {}
    for code, entry in tomllib.loads(Path(__file__).with_name("codes.toml").read_text(encoding="utf-8")).items():
        bad, fixed = (_in_a_model(entry[key]) if entry.get("steps") else entry[key] for key in ("bad", "fixed"))
        entries[code] = Entry(entry["summary"], entry.get("detail", ""), bad, fixed, entry.get("bad_file", ""))
    return entries


def _in_a_model(steps: str) -> str:
    return f"model net {{\n  input(8x8x4)\n{indent(steps, '  ')}\n}}"
