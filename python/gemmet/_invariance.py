"""Results that do not depend on the batch."""

from . import _native


def set_batch_invariant(enabled: bool) -> None:
    """Say whether a row's bits must depend only on that row and the weights.

    It holds for the later calls of every thread, stream and device. A call that cannot keep the
    promise raises Unsupported.
    """
    _native.set_batch_invariant(enabled)


def is_batch_invariant() -> bool:
    """Return what `set_batch_invariant` was last given, which at first is False."""
    return _native.is_batch_invariant()
