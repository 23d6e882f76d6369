"""Runs generated text as a module that tracebacks, `inspect`, TorchScript and pickle can all find."""

import hashlib
import linecache
import sys
import threading
from types import ModuleType
from typing import Any, SupportsIndex

from torch import nn

_LOADING = threading.Lock()


def load_class(text: str, name: str) -> type[nn.Module]:
    module_name = f"cnnspec_compiled_{hashlib.sha256(text.encode()).hexdigest()[:24]}"
    with _LOADING:
        if module_name not in sys.modules:
            sys.modules[module_name] = _run(text, module_name)
    found: type[nn.Module] = vars(sys.modules[module_name])[name]
    return found


def _run(text: str, module_name: str) -> ModuleType:
    module = ModuleType(module_name)
    module.__file__ = file = f"{module_name}.py"
    # With no modification time, linecache keeps the entry although there is no such file.
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    exec(compile(text, file, "exec", dont_inherit=True), vars(module))

    def reduce_with_text(self: nn.Module, protocol: SupportsIndex) -> Any:
        if type(self).__module__ != module_name:
            return object.__reduce_ex__(self, protocol)
        return blank_instance, (text, type(self).__name__), self.__getstate__()  # type: ignore[no-untyped-call]

    for value in vars(module).values():
        if isinstance(value, type) and value.__module__ == module_name:
            value.__reduce_ex__ = reduce_with_text  # type: ignore[assignment]
    return module


def blank_instance(text: str, name: str) -> nn.Module:
    """Pickles name this function, so that they load in a process that has never run `text`."""
    return object.__new__(load_class(text, name))
