"""The extension's shape functions again, for symbolic sizes.

The extension hands such calls to them, and Dynamo traces them. They check nothing, as the operator
itself will once the sizes are known.
"""

from typing import Any

import torch

from .._types import Shape
from .schema import as_list, padding_pairs


def _each(sizes: Any, count: int) -> list[Any]:
    given = as_list(sizes)
    return given * count if len(given) == 1 else given


def _windows(
    x: Shape, taps: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool = False
) -> list[int]:
    """How many windows there are along each spatial dimension."""
    rank = len(x) - 2
    steps = _each(stride, rank)
    if padding == "same":
        return [(x[2 + dim] + steps[dim] - 1) // steps[dim] for dim in range(rank)]
    counts = []
    for dim in range(rank):
        (before, after), step = _each(padding_pairs(padding), rank)[dim], steps[dim]
        span = (_each(taps, rank)[dim] - 1) * _each(dilation, rank)[dim] + 1
        count = (before + x[2 + dim] + after - span + (step - 1 if ceil_mode else 0)) // step + 1
        if ceil_mode and count > 1 and (count - 1) * step >= before + x[2 + dim]:
            count -= 1
        counts.append(count)
    return counts


def broadcast_shape(a: Shape, b: Shape) -> Shape:
    return tuple(torch.broadcast_shapes(a, b))


def matmul_shape(a: Shape, b: Shape) -> Shape:
    return (*broadcast_shape(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def grouped_matmul_shape(x: Shape, w: Shape) -> Shape:
    return (x[0], w[2])


def conv_shape(x: Shape, w: Shape, stride: Any, padding: Any, dilation: Any, groups: int) -> Shape:
    return (x[0], w[0], *_windows(x, w[2:], stride, padding, dilation))


def conv_transpose_shape(
    x: Shape, w: Shape, stride: Any, padding: Any, output_padding: Any, dilation: Any, groups: int
) -> Shape:
    rank = len(x) - 2
    sizes = []
    for dim in range(rank):
        size = x[2 + dim] * _each(stride, rank)[dim]
        if padding != "same":
            before, after = _each(padding_pairs(padding), rank)[dim]
            span = (w[2 + dim] - 1) * _each(dilation, rank)[dim] + 1
            size += span - _each(stride, rank)[dim] - before - after
            size += _each(output_padding, rank)[dim]
        sizes.append(size)
    return (x[0], w[1] * groups, *sizes)


def max_pool_shape(
    x: Shape, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> Shape:
    steps = window if stride is None or not as_list(stride) else stride
    return (x[0], x[1], *_windows(x, window, steps, padding, dilation, ceil_mode))


def avg_pool_shape(x: Shape, window: Any, stride: Any, padding: Any, ceil_mode: bool) -> Shape:
    return max_pool_shape(x, window, stride, padding, 1, ceil_mode)


def global_pool_shape(x: Shape) -> Shape:
    return statistics_shape(x, 2)


def resize_shape(x: Shape, size: Any) -> Shape:
    return (x[0], x[1], *_each(size, len(x) - 2))


def packed_channels_shape(x: Shape, width: int) -> Shape:
    return (x[0], (x[1] + width - 1) // width, *x[2:], width)


def statistics_shape(x: Shape, axis: int) -> Shape:
    return (*x[:axis], *[1] * len(x[axis:]))


def cross_entropy_shape(logits: Shape, reduction: str) -> Shape:
    return (logits[0], *logits[2:]) if reduction == "none" and len(logits) > 1 else ()


def attention_shape(
    q: Shape, k: Shape, v: Shape, page_table: Any, query_starts: Any, key_starts: Any
) -> Shape:
    if query_starts is not None:
        batch: Shape = (1,)
    elif key_starts is not None:
        batch = (key_starts[0] - 1,)
    elif page_table is not None:
        batch = broadcast_shape(q[:1], page_table[:1])
    else:
        batch = broadcast_shape(q[:1], broadcast_shape(k[:1], v[:1]))
    return (*batch, q[1], q[2], v[3])


def gather_shape(x: Shape, indices: Shape, axis: int) -> Shape:
    return (*x[:axis], *indices, *x[axis:][1:])


def reduced_shape(x: Shape, axis: Any, keepdims: bool) -> Shape:
    dims = range(len(x))
    reduced = list(dims) if axis is None else [dim % len(x) for dim in as_list(axis)]
    return tuple(1 if dim in reduced else x[dim] for dim in dims if keepdims or dim not in reduced)


def top_k_shape(x: Shape, k: int) -> Shape:
    return (*x[:-1], k)


FORMULAS = {name: formula for name, formula in globals().items() if name.endswith("_shape")}
