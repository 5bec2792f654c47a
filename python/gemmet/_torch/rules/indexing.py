"""gather and rope."""

from functools import partial
from typing import Any

import torch

from ... import _native
from ..description import Description, Gradient
from ..layouts import Layout, layout_of


def _table_gradient(is_sine: bool, a: Any, dout: Any, backward: Any) -> Any:
    """That of cos or sin, where a pair (p, q) became (p cos - q sin, p sin + q cos)."""
    table = a.sin if is_sine else a.cos
    half, wide = table.shape[1], torch.promote_types(dout.dtype, torch.float32)

    def pairs(x: Any) -> tuple[Any, Any]:
        x = x[..., : 2 * half].to(wide)
        return (x[..., ::2], x[..., 1::2]) if a.interleaved else (x[..., :half], x[..., half:])

    (p, q), (dp, dq) = pairs(a.x), pairs(dout)
    terms = (dq * p - dp * q if is_sine else dp * p + dq * q).sum(1)
    positions = a.positions
    if positions is None:
        positions = torch.arange(terms.shape[1], device=terms.device)
    sums = torch.zeros_like(table, dtype=wide)
    # Unlike index_add, it repeats bit for bit.
    return _native.scatter(terms, positions.expand(terms.shape[:2]), sums, 0, True).to(table.dtype)


DESCRIPTIONS = [
    Description(
        "gather",
        "Tensor x, Tensor indices, Out out, int axis",
        lambda a: {
            "out": Layout(_native.gather_shape(a.x.shape, a.indices.shape, a.axis), a.x.dtype)
        },
        Gradient("x"),
    ),
    Description(
        "rope",
        "Tensor x, Tensor cos, Tensor sin, Out out, Tensor? positions, bool interleaved",
        lambda a: {"out": layout_of(a.x)},
        Gradient(
            "x cos sin",
            lambda a, wanted: "cos sin" if wanted == ("x",) else "x cos sin",
            composed={
                "cos": partial(_table_gradient, False),
                "sin": partial(_table_gradient, True),
            },
        ),
    ),
]
