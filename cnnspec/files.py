"""Finding the files that ship with cnnspec, and writing a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cnnspec.diagnostics import CallError


def shipped(folder: str) -> Path:
    """`grammar` or `specs`, which lie beside the package in a checkout and inside it in a wheel."""
    inside = Path(__file__).with_name(folder)
    return inside if inside.is_dir() else inside.parent.with_name(folder)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a scratch path with the same extension, which takes the place of `path` if the body succeeds."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise CallError(f"cannot write {path}: it is {'a folder' if target.is_dir() else 'not a regular file'}")
    scratch = target.with_name(f".{os.urandom(6).hex()}{target.suffix}")
    try:
        scratch.touch(exist_ok=False)
        mode = (target if target.exists() else scratch).stat().st_mode
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.chmod(mode)
        scratch.replace(target)
    except OSError as error:
        raise CallError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if scratch.exists():
            scratch.unlink()


def write_whole(path: str | os.PathLike[str], content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
