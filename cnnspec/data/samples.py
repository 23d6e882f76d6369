"""Images, folders and .npy files as one stream of batches, read a little ahead and never all at once."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnnspec.data.arrays import open_array
from cnnspec.data.images import SUFFIXES, check_takes_images, find_images, load_image
from cnnspec.diagnostics import CallError
from cnnspec.ir import Input

INPUT_SUFFIXES = SUFFIXES | {".npy"}

_MOST_READERS = 8


class Origin(NamedTuple):
    path: Path
    row: int | None = None
    """Its place in an array of several samples."""

    def __str__(self) -> str:
        return str(self.path) if self.row is None else f"{self.path}[{self.row}]"


class Batch(NamedTuple):
    origins: list[Origin]
    x: NDArray[Any]


class Samples:
    """Every array's shape is checked at once. An image is not opened until its batch is near."""

    def __init__(self, paths: Iterable[str | os.PathLike[str]], spec: Input, keep_float64: bool = True) -> None:
        self.spec = spec
        self.files = find_images(paths, INPUT_SUFFIXES)
        self.count = 0
        types = set()
        for file in self.files:
            if _is_array(file):
                array = open_array(file, spec)
                self.count += len(array)
                types.add(array.dtype.str[1:])
            else:
                check_takes_images(spec)
                self.count += 1
                types.add("f4")
        if not self.count:
            raise CallError(f"{self.files[0]} holds no samples")
        self.dtype = np.dtype(np.float64 if keep_float64 and types == {"f8"} else np.float32)

    def batches(self, size: int, unreadable: Callable[[CallError], None]) -> Iterator[Batch]:
        """An image that cannot be read goes to `unreadable` and, unless that raises, is left out."""
        stream = self._each(2 * size, unreadable)
        while taken := list(islice(stream, size)):
            origins, samples = zip(*taken, strict=True)
            yield Batch(list(origins), np.stack(samples))

    def _each(self, ahead: int, unreadable: Callable[[CallError], None]) -> Iterator[tuple[Origin, NDArray[Any]]]:
        images = (file for file in self.files if not _is_array(file))
        with ThreadPoolExecutor(min(_MOST_READERS, os.cpu_count() or 1)) as readers:
            started = (readers.submit(load_image, file, self.spec) for file in images)
            reading: deque[Future[NDArray[np.float32]]] = deque(islice(started, ahead))
            for file in self.files:
                if _is_array(file):
                    array = np.asarray(open_array(file, self.spec))
                    for row, x in enumerate(array):
                        origin = Origin(file, row if len(array) > 1 else None)
                        yield origin, x if x.dtype == self.dtype else self._converted(x, origin)
                    continue
                reading.extend(islice(started, 1))
                try:
                    yield Origin(file), reading.popleft().result()
                except CallError as error:
                    unreadable(error)

    def _converted(self, x: NDArray[Any], origin: Origin) -> NDArray[Any]:
        try:
            with np.errstate(over="raise"):
                return x.astype(self.dtype)
        except FloatingPointError:
            raise CallError(f"{origin} holds numbers too large for {self.dtype}, in which this runs") from None


def _is_array(file: Path) -> bool:
    return file.suffix.lower() == ".npy"
