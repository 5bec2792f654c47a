"""Scaled dot-product attention."""

from . import _native
from ._types import Array, ArrayT, Causal, Shape


def attention(
    q: ArrayT,
    k: Array,
    v: Array,
    *,
    out: ArrayT | None = None,
    scale: float | None = None,
    causal: Causal | bool | None = None,
    window: tuple[int | None, int | None] | None = None,
    mask: Array | None = None,
    softcap: float | None = None,
    sinks: Array | None = None,
    lengths: Array | None = None,
    page_table: Array | None = None,
    query_starts: Array | None = None,
    key_starts: Array | None = None,
    logsumexp: Array | None = None,
    tune: bool = True,
    deterministic: bool = True,
) -> ArrayT:
    """Return softmax(scale * q k^T) v, without storing the scores.

    q is [B, Hq, Lq, D], k is [B, Hkv, Lk, D] and v is [B, Hkv, Lk, Dv]. Each key head serves
    Hq / Hkv neighbouring query heads. The result is [B, Hq, Lq, Dv], in q's order in memory. A
    query that keeps no key gives 0, and what is left out of k and v may hold anything.

    scale: by default 1 / sqrt(D).
    causal: with "top_left" the first query attends to one key, and with "bottom_right" the last
        attends to them all. True is taken only where the two agree.
    window: (before, after), the keys kept on each side of a query's own place. None has no bound.
    mask: boolean, true to keep a key; or added to the scores. It broadcasts to [B, Hq, Lq, Lk].
    softcap: a scaled score s becomes softcap * tanh(s / softcap), before the mask is added.
    sinks: [Hq], a logit that joins the softmax's sum alone.
    lengths: [B], how many leading keys each sequence has.
    page_table: [B, pages]. k and v are then [all pages, Hkv, page size, D].
    query_starts, key_starts: [B + 1], where sequences begin that lie end to end in a batch of 1.
    logsumexp: [B, Hq, Lq], of float32 or for float64 of that, receives the log of each sum.
    tune: False exempts this call from autotuning.
    deterministic: False lets the gradient use atomics, whose last bits can differ between runs.

    Indices are int32 or int64 on q's device, and are read when the work runs.
    """
    return _native.attention(
        q,
        k,
        v,
        out,
        scale,
        causal,
        window,
        mask,
        softcap,
        sinks,
        lengths,
        page_table,
        query_starts,
        key_starts,
        logsumexp,
        tune,
        deterministic,
    )


def attention_shape(
    q: Shape,
    k: Shape,
    v: Shape,
    *,
    page_table: Shape | None = None,
    query_starts: Shape | None = None,
    key_starts: Shape | None = None,
) -> tuple[int, ...]:
    """Return the shape of `attention` of arrays of these shapes."""
    return _native.attention_shape(q, k, v, page_table, query_starts, key_starts)
