"""From text to a tree, and back."""

from cnnspec.syntax.parser import parse

__all__ = ["parse"]
