"""Element-wise arithmetic. Nothing is promoted: the result has its arrays' dtype."""

from . import _native
from ._types import ArrayT, Shape


def add(a: ArrayT | complex, b: ArrayT | complex, *, out: ArrayT | None = None) -> ArrayT:
    """Return a + b. The arrays share a dtype and broadcast, and either operand may be a number."""
    return _native.add(a, b, out)


def subtract(a: ArrayT | complex, b: ArrayT | complex, *, out: ArrayT | None = None) -> ArrayT:
    """Return a - b, with operands as in `add`."""
    return _native.subtract(a, b, out)


def multiply(a: ArrayT | complex, b: ArrayT | complex, *, out: ArrayT | None = None) -> ArrayT:
    """Return a * b, with operands as in `add`."""
    return _native.multiply(a, b, out)


def divide(a: ArrayT | complex, b: ArrayT | complex, *, out: ArrayT | None = None) -> ArrayT:
    """Return a / b, with operands as in `add`.

    An integer quotient is truncated toward zero, unlike NumPy's, and is 0 where b is 0.
    """
    return _native.divide(a, b, out)


def maximum(a: ArrayT | float, b: ArrayT | float, *, out: ArrayT | None = None) -> ArrayT:
    """Return the larger of a and b, or NaN if either is, with real operands as in `add`."""
    return _native.maximum(a, b, out)


def minimum(a: ArrayT | float, b: ArrayT | float, *, out: ArrayT | None = None) -> ArrayT:
    """Return the smaller of a and b, or NaN if either is, with real operands as in `add`."""
    return _native.minimum(a, b, out)


def exp(x: ArrayT, *, out: ArrayT | None = None) -> ArrayT:
    """Return e ** x, for real floating-point x. out may be x."""
    return _native.exp(x, out)


def log(x: ArrayT, *, out: ArrayT | None = None) -> ArrayT:
    """Return the natural logarithm of x, which is real floating point. out may be x."""
    return _native.log(x, out)


def sqrt(x: ArrayT, *, out: ArrayT | None = None) -> ArrayT:
    """Return the square root of x, which is real floating point. out may be x."""
    return _native.sqrt(x, out)


def rsqrt(x: ArrayT, *, out: ArrayT | None = None) -> ArrayT:
    """Return 1 / sqrt(x), for real floating-point x. out may be x."""
    return _native.rsqrt(x, out)


def broadcast_shape(a: Shape, b: Shape) -> tuple[int, ...]:
    """Return the shape of `add` and the like, of arrays of these shapes. A number's is ()."""
    return _native.broadcast_shape(a, b)
