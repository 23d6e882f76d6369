"""Mistakes of people who come from Keras or PyTorch: the spec, the whole message, and the spec as it says to mend it.

After changing a message, run with UPDATE_SNAPSHOTS=1 and read the diff.
"""

import os
import re
from pathlib import Path

import pytest

from cnnspec.checker import check
from cnnspec.diagnostics import Source
from cnnspec.diagnostics.text import render

CASE = re.compile(r"^=== (.*?)\n(.*?)^--- says\n(.*?)^--- mended\n(.*?)\n(?====|\Z)", re.DOTALL | re.MULTILINE)
CASES = [
    pytest.param(path, *case, id=f"{path.stem}: {case[0]}")
    for path in sorted(Path(__file__).with_name("mistakes").glob("*.txt"))
    for case in CASE.findall(path.read_text(encoding="utf-8"))
]


def test_there_are_at_least_forty():
    assert len(CASES) >= 40


@pytest.mark.parametrize(("path", "title", "spec", "says", "mended"), CASES)
def test_message(path, title, spec, says, mended):
    report = check(Source("net.cnn", spec))
    said = "".join(f"{render(diagnostic)}\n" for diagnostic in report.diagnostics)
    if os.environ.get("UPDATE_SNAPSHOTS"):
        head = f"=== {title}\n{spec}--- says\n"
        path.write_text(path.read_text(encoding="utf-8").replace(head + says, head + said), encoding="utf-8")
        says = said
    assert not report.ok
    assert said == says
    assert check(Source("net.cnn", mended)).diagnostics == ()
