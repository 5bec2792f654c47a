"""BLAS on vectors and matrices of any strides, real and complex.

Level 1, from asum to swap, takes arrays of any rank, and x and y have one shape.

A reduction returns a Python number, and so waits for the device. Given an `out` of one element, it
writes there instead, does not wait, and can be captured. That element has x's dtype, or float32 for
16-bit types. It is real for asum and nrm2, and int64 for iamax.
"""

from typing import Any, Literal, overload

from . import _native
from ._types import Array, ArrayT, Scalar

__all__ = [
    "asum",
    "axpy",
    "copy",
    "dot",
    "dotc",
    "gemv",
    "ger",
    "iamax",
    "nrm2",
    "scal",
    "swap",
    "syrk",
    "trsm",
]


@overload
def asum(x: Array) -> float: ...
@overload
def asum(x: Array, *, out: ArrayT) -> ArrayT: ...
def asum(x: Array, *, out: Array | None = None) -> object:
    """Return the sum of |real part| + |imaginary part|."""
    return _native.asum(x, out)


@overload
def nrm2(x: Array) -> float: ...
@overload
def nrm2(x: Array, *, out: ArrayT) -> ArrayT: ...
def nrm2(x: Array, *, out: Array | None = None) -> object:
    """Return the Euclidean norm. No square in it overflows or underflows."""
    return _native.nrm2(x, out)


@overload
def iamax(x: Array) -> int | None: ...
@overload
def iamax(x: Array, *, out: ArrayT) -> ArrayT: ...
def iamax(x: Array, *, out: Array | None = None) -> object:
    """Return the index of the first NaN, or else of the first largest |real| + |imaginary|.

    It is a flat, row-major index, as in `numpy.argmax`. An empty x gives None, or -1 in out.
    """
    return _native.iamax(x, out)


@overload
def dot(x: Array, y: Array) -> Any: ...
@overload
def dot(x: Array, y: Array, *, out: ArrayT) -> ArrayT: ...
def dot(x: Array, y: Array, *, out: Array | None = None) -> object:
    """Return the sum of x[i] * y[i]: a float, or a complex if they are."""
    return _native.dot(x, y, out, False)


@overload
def dotc(x: Array, y: Array) -> Any: ...
@overload
def dotc(x: Array, y: Array, *, out: ArrayT) -> ArrayT: ...
def dotc(x: Array, y: Array, *, out: Array | None = None) -> object:
    """Return the sum of conj(x[i]) * y[i]."""
    return _native.dot(x, y, out, True)


def axpy(alpha: Scalar, x: Array, y: ArrayT) -> ArrayT:
    """Add alpha * x to y, and return y."""
    return _native.axpy(alpha, x, y)


def scal(alpha: Scalar, x: ArrayT) -> ArrayT:
    """Multiply x by alpha, and return x. By 0 it still multiplies, so NaN stays."""
    return _native.scal(alpha, x)


def copy(x: Array, y: ArrayT) -> ArrayT:
    """Copy x into y, and return y."""
    return _native.copy_vector(x, y)


def swap(x: Array, y: Array) -> None:
    """Exchange the elements of x and y."""
    _native.swap(x, y)


def gemv(
    a: ArrayT, x: Array, *, out: ArrayT | None = None, alpha: Scalar = 1, beta: Scalar = 0
) -> ArrayT:
    """Return alpha * a @ x + beta * out."""
    return _native.gemv(a, x, out, alpha, beta)


def ger(x: Array, y: Array, a: ArrayT, *, alpha: Scalar = 1) -> ArrayT:
    """Add alpha * outer(x, y) to a, and return a."""
    return _native.ger(x, y, a, alpha)


def syrk(
    a: Array,
    c: ArrayT,
    *,
    triangle: Literal["lower", "upper"] = "lower",
    alpha: Scalar = 1,
    beta: Scalar = 0,
) -> ArrayT:
    """Set one triangle of c to that of alpha * a @ a.T + beta * c, and return c."""
    return _native.syrk(a, c, triangle, alpha, beta)


def trsm(
    a: Array,
    b: ArrayT,
    *,
    side: Literal["left", "right"] = "left",
    triangle: Literal["lower", "upper"] = "lower",
    unit_diagonal: bool = False,
    alpha: Scalar = 1,
) -> ArrayT:
    """Overwrite b with the x of a @ x = alpha * b (left) or x @ a = alpha * b, and return b.

    Only one triangle of a is read, and with `unit_diagonal` not its diagonal.
    """
    return _native.trsm(a, b, side, triangle, unit_diagonal, alpha)
