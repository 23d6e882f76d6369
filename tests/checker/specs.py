"""Short ways to write a spec in a test."""

import cnnspec
from cnnspec.checker import check
from cnnspec.diagnostics import Source
from cnnspec.diagnostics.text import render


def text(steps, input="8x8x4", before=""):
    return f"{before}\nmodel m {{\n  input({input})\n  {steps}\n}}\n"


def net(steps, input="8x8x4", before=""):
    return cnnspec.loads(text(steps, input, before))


def shape(steps, input="8x8x4", before=""):
    return net(steps, input, before).output_shapes[0]


def names(steps, input="8x8x4", before=""):
    return [node.name for node in net(steps, input, before).layers]


def diagnostics(spec):
    return check(Source("m.cnn", spec)).diagnostics


def codes(steps, input="8x8x4", before=""):
    return [found.code for found in diagnostics(text(steps, input, before))]


def message(steps, input="8x8x4", before=""):
    """The one diagnostic, as the terminal shows it."""
    (found,) = diagnostics(text(steps, input, before))
    return render(found)
