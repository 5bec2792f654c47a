"""The shapes of results, for allocating an `out` in advance. Each takes shapes, not arrays."""

from . import _native
from ._types import Padding, Reduction, Shape, Sizes


def matmul_shape(a: Shape, b: Shape) -> tuple[int, ...]:
    """Return the shape of `matmul` of arrays of these shapes."""
    return _native.matmul_shape(a, b)


def conv_shape(
    x: Shape,
    w: Shape,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> tuple[int, ...]:
    """Return the shape of `conv` of arrays of these shapes."""
    return _native.conv_shape(x, w, stride, padding, dilation, groups)


def conv_transpose_shape(
    x: Shape,
    w: Shape,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> tuple[int, ...]:
    """Return the shape of `conv_transpose` of arrays of these shapes."""
    return _native.conv_transpose_shape(x, w, stride, padding, output_padding, dilation, groups)


def max_pool_shape(
    x: Shape,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> tuple[int, ...]:
    """Return the shape of `max_pool` of an array of shape x, and of its indices."""
    return _native.max_pool_shape(x, window, stride, padding, dilation, ceil_mode)


def avg_pool_shape(
    x: Shape,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
) -> tuple[int, ...]:
    """Return the shape of `avg_pool` of an array of shape x."""
    return _native.avg_pool_shape(x, window, stride, padding, ceil_mode)


def global_pool_shape(x: Shape) -> tuple[int, ...]:
    """Return the shape of `global_max_pool` or `global_avg_pool`: [N, C, 1...]."""
    return _native.global_pool_shape(x)


def resize_shape(x: Shape, size: Sizes) -> tuple[int, ...]:
    """Return the shape of `resize` of an array of shape x."""
    return _native.resize_shape(x, size)


def cross_entropy_shape(logits: Shape, *, reduction: Reduction = "mean") -> tuple[int, ...]:
    """Return the shape of `cross_entropy`: the targets' with no reduction, and else ()."""
    return _native.cross_entropy_shape(logits, reduction)


def statistics_shape(x: Shape, axis: int = -1) -> tuple[int, ...]:
    """Return the shape of `layer_norm`'s mean and inverse_deviation: x with 1 from axis on."""
    return _native.statistics_shape(x, axis)


def packed_channels_shape(x: Shape, width: int) -> tuple[int, ...]:
    """Return the shape of `pack_channels`: [N, ceil(C / width), spatial..., width]."""
    return _native.packed_channels_shape(x, width)
