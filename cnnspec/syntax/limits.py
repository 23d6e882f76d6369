"""The limits that hold for a spec's text and for the values computed from it."""

from cnnspec.diagnostics import Mistake

MOST_BYTES = 1 << 20
MOST_DEPTH = 100
LONGEST_NAME = 500
MOST_DIGITS = 30
LARGEST = 10**MOST_DIGITS


def file_too_large() -> Mistake:
    return Mistake("file-too-large", "the file is over 1 MiB", "write repeated steps as a block or a loop")


def number_too_large() -> Mistake:
    return Mistake(
        "number-too-large",
        "this number has a numerator or denominator beyond 10^30",
        "arithmetic is exact; use smaller numbers, or round on the way",
    )


def too_deep(what: str, way_out: str) -> Mistake:
    return Mistake("too-deep", f"{what} over {MOST_DEPTH} deep", way_out)
