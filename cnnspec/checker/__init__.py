"""From a tree to a checked network: evaluate, unroll, infer shapes and apply budgets."""

from cnnspec.checker.api import check, check_file, load, loads
from cnnspec.checker.overrides import Overrides
from cnnspec.checker.report import Report

__all__ = ["Overrides", "Report", "check", "check_file", "load", "loads"]
