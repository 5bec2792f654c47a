"""Reductions over axes, and top_k. Each returns arrays, of rank 0 too, so none waits for a GPU."""

from collections.abc import Sequence
from typing import TypeAlias

from . import _native
from ._errors import InvalidArgument
from ._types import ArrayT, Shape

# None is all the axes, and an empty sequence is none of them.
Axes: TypeAlias = int | Sequence[int] | None


def sum(
    x: ArrayT, axis: Axes = None, *, keepdims: bool = False, out: ArrayT | None = None
) -> ArrayT:
    """Return the sum of x over the axes, which is 0 for no elements.

    The result has x's dtype, except that int32 gives int64. An out may also be float32 for a
    16-bit x, or int32 for int32.
    """
    return _native.sum(x, axis, keepdims, out)


def mean(
    x: ArrayT, axis: Axes = None, *, keepdims: bool = False, out: ArrayT | None = None
) -> ArrayT:
    """Return the mean of real floating-point x over the axes, which is NaN for no elements.

    The result has x's dtype. An out may also be float32 for a 16-bit x.
    """
    return _native.mean(x, axis, keepdims, out)


def amax(
    x: ArrayT, axis: Axes = None, *, keepdims: bool = False, out: ArrayT | None = None
) -> ArrayT:
    """Return the largest element over the axes, or NaN if there is one."""
    return _native.amax(x, axis, keepdims, out)


def amin(
    x: ArrayT, axis: Axes = None, *, keepdims: bool = False, out: ArrayT | None = None
) -> ArrayT:
    """Return the smallest element over the axes, or NaN if there is one."""
    return _native.amin(x, axis, keepdims, out)


def argmax(
    x: ArrayT, axis: int | None = None, *, keepdims: bool = False, out: ArrayT | None = None
) -> ArrayT:
    """Return the index of the first largest element along an axis. NaN is the largest.

    With no axis it is a flat, row-major index. The result is int64, and an out may be int32.
    """
    return _native.argmax(x, axis, keepdims, out)


def top_k(x: ArrayT, k: int, *, out: tuple[ArrayT, ArrayT] | None = None) -> tuple[ArrayT, ArrayT]:
    """Return the k largest elements along the last axis, the largest first, and their indices.

    NaN is the largest, and of equals the first leads. The indices are int64, and in an out may be
    int32.
    """
    if out is None:
        return _native.top_k(x, k, None, None)
    if not isinstance(out, (tuple, list)) or len(out) != 2 or out[0] is None or out[1] is None:
        raise InvalidArgument("out: must be a pair of arrays, for the values and the indices")
    return _native.top_k(x, k, *out)


def reduced_shape(x: Shape, axis: Axes = None, *, keepdims: bool = False) -> tuple[int, ...]:
    """Return the shape of `sum` and the like, of an array of shape x."""
    return _native.reduced_shape(x, axis, keepdims)


def top_k_shape(x: Shape, k: int) -> tuple[int, ...]:
    """Return the shape of `top_k`'s values and indices, for an array of shape x."""
    return _native.top_k_shape(x, k)
