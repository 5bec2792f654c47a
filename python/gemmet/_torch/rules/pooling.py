"""Pooling and resizing."""

from math import prod
from typing import Any

import torch

from ... import _native
from ..._types import Shape
from ..autocast import in_float32
from ..description import Description, Gradient
from ..layouts import Layout, image_layout
from ..schema import as_list


def _pooled(a: Any, shape: Shape) -> dict[str, Layout]:
    dtypes = {"out": a.x.dtype, "indices": torch.int64, "taps": torch.uint8}
    return {name: image_layout(a.x, shape, dtype) for name, dtype in dtypes.items()}


def _global_results(a: Any) -> dict[str, Layout]:
    return _pooled(a, _native.global_pool_shape(a.x.shape))


def _max_pool_results(a: Any) -> dict[str, Layout]:
    placement = (a.stride, a.padding, a.dilation, a.ceil_mode)
    return _pooled(a, _native.max_pool_shape(a.x.shape, a.window, *placement))


def _max_pool_saves(a: Any, wanted: tuple[str, ...]) -> str:
    """A byte for each maximum, unless the window has too many taps."""
    sizes = as_list(a.window)
    try:
        count = sizes[0] ** (a.x.dim() - 2) if len(sizes) == 1 else prod(sizes)
        return "taps" if count <= 256 else "indices"
    except (TypeError, ArithmeticError):
        return "indices"  # The call will name what is wrong.


DESCRIPTIONS = [
    Description(
        "max_pool",
        "Tensor x, Sizes window, Out out, Sizes? stride, Padding padding, Sizes dilation,"
        " bool ceil_mode, Side indices, Side taps",
        _max_pool_results,
        Gradient("x", _max_pool_saves),
        in_float32("x", "max_pool{}d"),
    ),
    Description(
        "avg_pool",
        "Tensor x, Sizes window, Out out, Sizes? stride, Padding padding, bool ceil_mode,"
        " bool count_padding",
        lambda a: _pooled(
            a, _native.avg_pool_shape(a.x.shape, a.window, a.stride, a.padding, a.ceil_mode)
        ),
        Gradient("x"),
        in_float32("x", "avg_pool{}d"),
    ),
    Description(
        "global_max_pool",
        "Tensor x, Out out, Side indices",
        _global_results,
        Gradient("x", "indices"),
        in_float32("x", "adaptive_max_pool{}d"),
    ),
    Description(
        "global_avg_pool",
        "Tensor x, Out out",
        _global_results,
        Gradient("x"),
        in_float32("x", "adaptive_avg_pool{}d"),
    ),
    Description(
        "resize",
        "Tensor x, Sizes size, Out out, str mode, bool align_corners",
        lambda a: {"out": image_layout(a.x, _native.resize_shape(a.x.shape, a.size))},
        Gradient("x"),
        in_float32("x", "upsample_nearest{}d"),
    ),
]
