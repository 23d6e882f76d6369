"""A look inside a network, as one HTML page that needs nothing else."""

from cnnspec.explore.content import Choices, gather
from cnnspec.explore.page import render

__all__ = ["Choices", "gather", "render"]
