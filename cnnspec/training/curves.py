"""The loss and accuracy of each epoch, as a picture."""

from collections.abc import Iterator, Sequence
from html import escape
from io import BytesIO
from math import ceil, floor, log10
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from cnnspec.diagnostics import CallError
from cnnspec.files import write_whole
from cnnspec.training.checkpoint import Epoch

_WIDTH, _HEIGHT = 880, 340
_PANEL_WIDTH, _TOP, _BOTTOM = 350, 50, 290
_INK, _GRID, _TRAINING, _HELD_OUT = "#333333", "#e3e3e3", "#0072b2", "#d55e00"
_FONT_SIZE, _DOT = 13, 3
_DRAWN_SCALE, _PNG_SCALE = 4, 2  # Pillow does not smooth lines, so they are drawn larger and scaled down.


class _Line(NamedTuple):
    points: list[tuple[float, float]]
    colour: str
    is_curve: bool = False


class _Text(NamedTuple):
    x: float
    y: float
    text: str
    anchor: str = "middle"
    colour: str = _INK


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in (".svg", ".png"):
        raise CallError(f"cannot write {path}: the curves are drawn as .svg or .png")


def save_curves(path: Path, history: Sequence[Epoch]) -> None:
    check_plot_path(path)
    losses, accuracies, held_out_losses, held_out_accuracies = zip(*history, strict=True)
    marks = [*_panel("Loss", 65, losses, held_out_losses), *_panel("Accuracy", 505, accuracies, held_out_accuracies)]
    write_whole(path, _svg(marks) if path.suffix.lower() == ".svg" else _png(marks))


def _ticks(low: float, high: float, finest: float) -> list[float]:
    """Round numbers that enclose `low` and `high`."""
    rough = max((high - low) / 5, finest)
    step = next(step for factor in (1, 2, 5, 10) if (step := factor * 10.0 ** floor(log10(rough))) >= rough)
    last = max(1, ceil(high / step - 1e-9))
    return [count * step for count in range(min(floor(low / step + 1e-9), last - 1), last + 1)]


def _panel(
    title: str, left: int, training: Sequence[float], held_out: Sequence[float | None]
) -> Iterator[_Line | _Text]:
    curves = {"training": (list(training), _TRAINING)}
    if measured := [value for value in held_out if value is not None]:
        curves["held out"] = (measured, _HELD_OUT)
    values = [*training, *measured]
    levels, epochs, right = (
        _ticks(min(values), max(values), max(1e-4, max(values) / 1e4)),
        len(training),
        left + _PANEL_WIDTH,
    )

    def x(epoch: float) -> float:
        return left + _PANEL_WIDTH * (epoch - 0.5) / epochs

    def y(value: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (value - levels[0]) / (levels[-1] - levels[0])

    yield _Text(left, _TOP - 24, title, "start")
    yield _Text((left + right) / 2, _BOTTOM + 36, "epoch")
    for level in levels:
        yield _Line([(left, y(level)), (right, y(level))], _GRID)
        yield _Text(left - 8, y(level), f"{level:.5g}", "end")
    yield from (_Text(x(tick), _BOTTOM + 16, f"{tick:.0f}") for tick in _ticks(0, epochs, 1) if 1 <= tick <= epochs)
    for place, (name, (curve, colour)) in enumerate(reversed(curves.items())):
        yield _Text(right - 70 * place, _TOP - 24, name, "end", colour)
        yield _Line([(x(epoch), y(value)) for epoch, value in enumerate(curve, 1)], colour, is_curve=True)


def _dots(line: _Line) -> list[tuple[float, float]]:
    return line.points if line.is_curve and len(line.points) <= 40 else []


def _svg(marks: list[_Line | _Text]) -> str:
    elements = [f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>']
    for mark in marks:
        if isinstance(mark, _Text):
            place = f'x="{mark.x:.1f}" y="{mark.y:.1f}" dy="0.35em" text-anchor="{mark.anchor}"'
            elements.append(f'<text {place} fill="{mark.colour}">{escape(mark.text)}</text>')
            continue
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in mark.points)
        elements.append(
            f'<polyline points="{points}" fill="none" stroke="{mark.colour}" stroke-width="{1 + mark.is_curve}"/>'
        )
        elements += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{_DOT}" fill="{mark.colour}"/>' for x, y in _dots(mark)]
    size = f'width="{_WIDTH}" height="{_HEIGHT}" viewBox="0 0 {_WIDTH} {_HEIGHT}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="{_FONT_SIZE}">'
    return "\n".join([opening, *elements, "</svg>\n"])


def _png(marks: list[_Line | _Text]) -> bytes:
    scale = _DRAWN_SCALE
    image = Image.new("RGB", (_WIDTH * scale, _HEIGHT * scale), "white")
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(_FONT_SIZE * scale)
    for mark in marks:
        if isinstance(mark, _Text):
            anchor = {"start": "lm", "middle": "mm", "end": "rm"}[mark.anchor]
            pen.text((mark.x * scale, mark.y * scale), mark.text, mark.colour, font, anchor)
            continue
        pen.line([(x * scale, y * scale) for x, y in mark.points], mark.colour, (1 + mark.is_curve) * scale, "curve")
        for x, y in _dots(mark):
            pen.circle((x * scale, y * scale), _DOT * scale, mark.colour)
    image.reduce(_DRAWN_SCALE // _PNG_SCALE).save(content := BytesIO(), "PNG")
    return content.getvalue()
