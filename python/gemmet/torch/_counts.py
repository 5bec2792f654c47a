"""What ran on gemmet, what stayed with PyTorch, and why."""

from collections import defaultdict
from typing import TextIO

# By operation, and by the reason that it stayed with PyTorch or else None.
Counts = dict[tuple[str, str | None], int]
COUNTS: Counts = defaultdict(int)


def add(more: Counts) -> None:
    for key, calls in more.items():
        COUNTS[key] += calls


def counts() -> Counts:
    """Return the calls so far, by operation and by why they stayed with PyTorch, or else None.

    A compiled call counts once, when it is compiled, and a captured one when it is captured.
    """
    return dict(COUNTS)


def reset_counts() -> None:
    """Forget the calls so far."""
    COUNTS.clear()


def report(file: TextIO | None = None) -> None:
    """Print `counts()` as a table, to `file` or else to standard output."""
    rows = sorted(counts().items(), key=lambda row: -row[1])
    if not rows:
        print("gemmet has seen no calls.", file=file)
    width = max((len(name) for (name, _), _ in rows), default=0)
    for title, has_reason in (("Ran on gemmet", False), ("Stayed with PyTorch", True)):
        own = [row for row in rows if (row[0][1] is not None) == has_reason]
        if own:
            print(f"{title}:", file=file)
        for (name, reason), calls in own:
            print(f"  {name:{width}} {calls:8}  {reason or ''}".rstrip(), file=file)
