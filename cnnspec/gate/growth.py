"""Limits on how much a model may grow from one version to the next."""

from fractions import Fraction
from typing import NamedTuple

from cnnspec.analysis.costs import BYTE_METRICS
from cnnspec.checker.budgets import METRICS
from cnnspec.diagnostics import CallError, Mistake
from cnnspec.diagnostics.wording import listed
from cnnspec.ir import Network
from cnnspec.syntax.numbers import number_in
from cnnspec.syntax.tree import Bytes


class GrowthLimit(NamedTuple):
    metric: str
    amount: int | Fraction
    is_percent: bool
    written: str

    @staticmethod
    def read(text: str) -> "GrowthLimit":
        """`params=5%`, `macs=100M`, `memory=1MiB`."""
        metric, _, written = (part.strip() for part in text.partition("="))
        problem = f"cannot use --max-growth {text}"
        if (metric := metric.lower()) not in METRICS:
            raise CallError(f"{problem}: write METRIC=AMOUNT, where the metric is {listed(METRICS, 'or')}")
        is_percent = written.endswith("%")
        try:
            amount = number_in(written.removesuffix("%").strip())
        except Mistake as mistake:
            raise CallError(f"{problem}: {mistake}; {mistake.help}") from None
        if isinstance(amount, Bytes) and metric in BYTE_METRICS and not is_percent:
            amount = amount.amount
        if amount is None or isinstance(amount, Bytes):
            raise CallError(f"{problem}: give a share or an amount, as in params=5%, macs=100M or memory=1MiB")
        return GrowthLimit(metric, amount, is_percent, written)

    def breach(self, old: Network, new: Network) -> str | None:
        before, after = getattr(old, self.metric), getattr(new, self.metric)
        if after - before <= (Fraction(before * self.amount, 100) if self.is_percent else self.amount):
            return None
        share = f" ({(after - before) / before:.2%})" if before else ""
        return f"{self.metric} grew by {after - before:,}{share}, but may grow by at most {self.written}"
