"""A mixture of experts: routing, and products by groups whose sizes are read when the work runs.

The CPU refuses an index that is out of range. On a GPU it reaches outside no array, and a later
call on that device raises InvalidArgument.
"""

from typing import NamedTuple

from . import _native
from ._errors import InvalidArgument
from ._packed import PackedWeights
from ._types import Activation, Array, ArrayT, Shape


class Routing(NamedTuple):
    """Rows sorted by group, for grouped_matmul. `tokens` serves as its `take` and its `put`."""

    ends: Array
    tokens: Array
    row_weights: Array | None = None


def route(
    choices: Array, groups: int, *, weights: Array | None = None, out: Routing | None = None
) -> Routing:
    """Sort tokens by group. `choices` is (tokens, top), as top_k's indices are, and each is a row.

    `weights`, of the same shape, become the row weights. Within a group the tokens ascend. A
    negative choice is dropped: the rows left over come last, with a token of -1 and a weight of 0.
    The new indices are int32, and in an out may be int64.
    """
    if out is not None and (
        not isinstance(out, (tuple, list)) or len(out) != 3 or out[0] is None or out[1] is None
    ):
        raise InvalidArgument("out: must be a Routing: ends, tokens, and row_weights or None")
    ends, tokens, row_weights = _native.route(choices, groups, weights, *(out or (None,) * 3))
    return Routing(ends, tokens, None if weights is None else row_weights)


def grouped_matmul(
    x: ArrayT,
    w: Array | PackedWeights,
    ends: Array,
    *,
    out: ArrayT | None = None,
    bias: Array | None = None,
    activation: Activation | None = None,
    gate: Array | PackedWeights | None = None,
    gate_bias: Array | None = None,
    take: Array | None = None,
    put: Array | None = None,
    row_weights: Array | None = None,
    residual: Array | None = None,
    out_rows: int | None = None,
    tune: bool = True,
) -> ArrayT:
    """Return activation(x[i] @ w[g] + bias[g]) for each row i of each group g.

    x is (rows, k), and w is (groups, k, n), or packed from (groups, n, k). `ends` has the running
    total of each group's rows. An empty group's weights are not read, and rows past the last end
    give 0. 16-bit inputs may have an `out` of float32.

    `gate` is a second stack like w, as in SwiGLU. A row is then activation(x[i] @ gate[g] +
    gate_bias[g]) * (x[i] @ w[g] + bias[g]).

    With `take`, row i reads x[take[i]]. It is multiplied by row_weights[i]. With `put` it is added
    to row put[i] of the result, or to none if that is negative, and the result has `out_rows` rows,
    or out's. `residual` is added last, and may be out.
    """
    return _native.grouped_matmul(
        x, w, ends, out, bias, activation, gate, gate_bias, take, put, row_weights, residual,
        out_rows, tune,
    )  # fmt: skip


def grouped_matmul_shape(x: Shape, w: Shape) -> tuple[int, ...]:
    """Return the shape of `grouped_matmul` of arrays of these shapes, with no take or put."""
    return _native.grouped_matmul_shape(x, w)
