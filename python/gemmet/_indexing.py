"""Operations that read indices: int32 or int64 arrays on the device, read when the work runs.

The CPU refuses an index that is out of range. On a GPU it reaches outside no array, and a later
call on that device raises InvalidArgument.
"""

from . import _native
from ._types import Array, ArrayT, Shape


def gather(x: ArrayT, indices: Array, *, axis: int = 0, out: ArrayT | None = None) -> ArrayT:
    """Return the slices of x along `axis` that `indices` name, as an embedding or `np.take` does.

    A negative index is out of range.
    """
    return _native.gather(x, indices, out, axis)


def scatter(x: Array, indices: Array, out: ArrayT, *, axis: int = 0, add: bool = False) -> ArrayT:
    """Write x's slices to the places along out's `axis` that `indices` name, and return out.

    A negative index skips its slice, and of equal indices the last wins. With `add`, all are added
    to what out holds, with one rounding and the same bits each run.
    """
    return _native.scatter(x, indices, out, axis, add)


def gather_shape(x: Shape, indices: Shape, *, axis: int = 0) -> tuple[int, ...]:
    """Return the shape of `gather` of arrays of these shapes."""
    return _native.gather_shape(x, indices, axis)


def rope(
    x: ArrayT,
    cos: Array,
    sin: Array,
    *,
    positions: Array | None = None,
    interleaved: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return x, of shape (B, heads, L, D), with rotary position embedding. out may be x.

    cos and sin are (positions, R / 2), and places from R on pass through. `positions` broadcasts
    against (B, L), and is by default 0 to L - 1. Pairs are places i and i + R / 2, or neighbours if
    `interleaved`.
    """
    return _native.rope(x, cos, sin, out, positions, interleaved)


def rope_and_append(
    q: ArrayT,
    k: Array,
    v: Array,
    cos: Array,
    sin: Array,
    k_cache: Array,
    v_cache: Array,
    *,
    positions: Array | None = None,
    interleaved: bool = False,
    page_table: Array | None = None,
    query_starts: Array | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return `rope` of q, write `rope` of k into k_cache, and copy v into v_cache. out may be q.

    A token's position is also its place among its sequence's keys. A negative one marks padding,
    which appends nothing and gives 0. The caches, `page_table` and `query_starts` are as
    `attention` takes them. With `query_starts` and no positions, each sequence counts from 0.
    """
    return _native.rope_and_append(
        q, k, v, cos, sin, k_cache, v_cache, out, positions, interleaved, page_table, query_starts
    )
