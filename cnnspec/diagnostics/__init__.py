"""One record for everything cnnspec has to say about a spec, and the errors that carry it."""

from cnnspec.diagnostics.errors import CallError, SpecError, require
from cnnspec.diagnostics.record import Diagnostic, Fix, Frame, Mistake, Source, Span

__all__ = ["CallError", "Diagnostic", "Fix", "Frame", "Mistake", "Source", "Span", "SpecError", "require"]
