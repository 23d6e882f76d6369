"""Keeps count of what a spec asks for, so that no text can make the checker hang."""

from cnnspec.diagnostics import Mistake, Span

MOST_LAYERS = 50_000
MOST_PASSES = 1_000_000
MOST_ITEMS = 1_000_000
MOST_OPERATIONS = 10_000_000

# What things cost, in operations: about the time that evaluating one name takes.
LAYER_COST = 40
SCOPE_COST = 40
MISTAKE_COST = 1_000


class Abandon(Exception):
    """Ends the check at once: past a limit, going on would only hit it again."""

    def __init__(self, mistake: Mistake) -> None:
        self.mistake = mistake


class Allowance:
    def __init__(self, operations: int = MOST_OPERATIONS) -> None:
        self.operations = operations
        self.passes = MOST_PASSES
        self.items = MOST_ITEMS

    def spend(self, operations: int, span: Span) -> None:
        self.operations -= operations
        if self.operations < 0:
            way_out = "look for a loop or a recursive block that runs more often than you meant"
            raise too_much(f"checking takes over {MOST_OPERATIONS:,} operations", way_out, span)

    def take_passes(self, count: int, span: Span) -> None:
        self.passes -= count
        if self.passes < 0:
            raise too_much(f"the loops make over {MOST_PASSES:,} passes in all", "loop less often", span)

    def take_items(self, count: int, span: Span) -> None:
        self.items -= count
        if self.items < 0:
            raise too_much(f"the lists hold over {MOST_ITEMS:,} items in all", "use shorter lists", span)


def too_much(message: str, way_out: str, span: Span) -> Abandon:
    return Abandon(Mistake("too-large", message, way_out, span=span))
