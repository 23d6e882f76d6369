"""Safe, unique Python names from the words of a spec."""

import keyword
import re
from collections.abc import Iterable

from cnnspec.backends.torch.preamble import library
from cnnspec.ir.names import GENERATED_GLOBALS


class Names:
    """One namespace. Classes start with a capital and variables do not, so that no variable hides a class."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {*keyword.kwlist, *GENERATED_GLOBALS, *library(), "self", "torch", "float", "l", "I", "O", *taken}
        self._numbers: dict[str, int] = {}

    def for_class(self, word: str) -> str:
        name = "".join(piece[0].upper() + piece[1:] for piece in _pieces(word))
        return self.unique(name if name[:1].isalpha() else f"Block{name}")

    def for_variable(self, word: str, fallback: str = "value") -> str:
        pieces = _pieces(word.lower())
        return self.unique("_".join(pieces if pieces and pieces[0][0].isalpha() else [fallback, *pieces]))

    def unique(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._numbers[stem] = self._numbers.get(stem, 1) + 1
            name = f"{stem}{'_' * stem[-1].isdigit()}{self._numbers[stem]}"
        self._taken.add(name)
        return name


def _pieces(word: str) -> list[str]:
    return re.findall("[A-Za-z0-9]+", word)


def attribute(owner: str, name: str) -> str:
    return f"{owner}.{name}" if name.isidentifier() else f'getattr({owner}, "{name}")'
