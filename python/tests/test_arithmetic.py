"""Elementwise arithmetic, against NumPy and PyTorch."""

import itertools
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gemmet

BINARY = ["add", "subtract", "multiply", "divide", "maximum", "minimum"]
UNARY = {"exp": np.exp, "log": np.log, "sqrt": np.sqrt, "rsqrt": lambda x: 1 / np.sqrt(x)}


def check(kind, result, expected):
    assert_allclose(kind.get(result), np.asarray(expected), rtol=1e-14, strict=True)


@pytest.mark.parametrize("name", BINARY)
def test_arrays_broadcast_and_either_may_be_a_number(kind, draw, name):
    ours, numpys = getattr(gemmet, name), getattr(np, name)
    a, b = draw(2, 1, 5), draw(3, 1)
    check(kind, ours(kind.put(a), kind.put(b)), numpys(a, b))
    check(kind, ours(kind.put(a[0, 0, 0]), kind.put(b[0, 0])), numpys(a[0, 0, 0], b[0, 0]))
    for number in (0.3, -1, np.float32(0.5), np.int32(2), 10**30):
        check(kind, ours(kind.put(a), number), numpys(a, float(number)))
        check(kind, ours(number, kind.put(a)), numpys(float(number), a))


@pytest.mark.parametrize("name", BINARY)
def test_out_may_be_either_input(kind, draw, name):
    values = draw(4, 3), draw(4, 3)
    for which in (0, 1):
        arrays = [kind.put(each) for each in values]
        assert getattr(gemmet, name)(*arrays, out=arrays[which]) is arrays[which]
        check(kind, arrays[which], getattr(np, name)(*values))


@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_array(kind, draw, name):
    x = np.abs(draw(3, 7))
    own = kind.put(x)
    check(kind, getattr(gemmet, name)(own.T), UNARY[name](x.T))
    assert getattr(gemmet, name)(own, out=own) is own
    check(kind, own, UNARY[name](x))


@pytest.mark.parametrize("name", BINARY[:4])
def test_complex_operands(kind, draw, name):
    a, b = draw(6) + 1j * draw(6), draw(6) + 1j * draw(6)
    check(kind, getattr(gemmet, name)(kind.put(a), kind.put(b)), getattr(np, name)(a, b))
    check(kind, getattr(gemmet, name)(1 - 2j, kind.put(b)), getattr(np, name)(1 - 2j, b))


@pytest.mark.parametrize("number", [2**53 + 1, -(2**63) + 1, np.int64(2**62 + 1)])
def test_an_integer_keeps_every_bit(kind, number):
    zero_and_two = kind.put(np.array([0, 2], np.int64))
    assert kind.get(gemmet.add(zero_and_two, number)).tolist() == [number, int(number) + 2]
    assert kind.get(gemmet.subtract(number, zero_and_two[:1])).tolist() == [number]


def test_integer_division_truncates(kind):
    a, b = kind.put(np.int32([7, -7, 5])), kind.put(np.int32([2, 2, 0]))
    assert_array_equal(kind.get(gemmet.divide(a, b)), np.int32([3, -3, 0]), strict=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("name", [*BINARY, *UNARY])
def test_results_are_pytorchs(torch, draw, name, dtype):
    inputs = [torch.tensor(draw(5, 9)).to(getattr(torch, dtype)) for _ in range(2)]
    inputs[0][0, :3] = torch.tensor([0, torch.inf, torch.nan])
    inputs = inputs[: 1 if name in UNARY else 2]
    expected = getattr(torch, name)(*inputs)
    torch.testing.assert_close(getattr(gemmet, name)(*inputs), expected, equal_nan=True)


def test_channels_last_gives_channels_last(draw):
    x = draw(2, 6, 6, 3).transpose(0, 3, 1, 2)
    results = [gemmet.multiply(2, x), gemmet.exp(x)]
    for bias in (draw(3, 1, 1), draw(1, 3, 1, 1)):
        results += [gemmet.add(x, bias), gemmet.add(bias, x)]
    for result in results:
        assert result.transpose(0, 2, 3, 1).flags.c_contiguous


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_result_keeps_the_order_in_memory(draw, torch, order):
    x = draw(2, 3, 4).transpose(order)
    for result in (gemmet.add(x[0, 0], x), gemmet.exp(x)):
        assert result.strides == x.strides
    assert_array_equal(gemmet.add(x[0, 0], x), x[0, 0] + x)
    tensor = torch.from_numpy(x)
    assert gemmet.multiply(tensor, 2).stride() == tensor.stride()


def test_a_broadcast_dimension_has_no_say_in_the_order(draw):
    assert gemmet.exp(np.broadcast_to(draw(5), (4, 5))).flags.c_contiguous


@pytest.mark.parametrize(
    "number", [10**400, Fraction(10**400), Fraction(1, 10**400), Decimal("-1e400")]
)
def test_a_number_beyond_f64_is_refused(number):
    with pytest.raises(gemmet.InvalidArgument, match=r"^b: is outside the range of f64"):
        gemmet.add(np.ones(2), number)


def test_a_wide_zero_or_infinity_is_taken():
    for number in (Fraction(0), Decimal("inf"), np.longdouble(0), np.float32("-inf")):
        assert gemmet.add(np.ones(1), number) == 1 + float(number)


def test_what_is_neither_an_array_nor_a_number_is_named():
    with pytest.raises(gemmet.InvalidArgument, match=r"^a: .* or a number, not MaskedArray"):
        gemmet.add(np.ma.array([1.0, 2.0]), 1)


def test_pytorch_is_told_of_writes_and_its_tracers_see_the_work(torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    x = torch.ones(3)
    version = x._version
    gemmet.add(1, x, out=x)
    assert x._version > version
    for call in (lambda x: gemmet.add(1, x), lambda x: gemmet.exp(x)):
        assert torch.equal(make_fx(call)(x)(2 * x), call(2 * x))
    leaf = torch.ones(3, requires_grad=True)
    gemmet.subtract(1, leaf).sum().backward()
    assert leaf.grad.tolist() == [-1, -1, -1]


def test_broadcast_shape():
    for a, b in [((2, 1, 5), (3, 1)), ((), ()), ((), (4,)), ((0, 1), (1, 3))]:
        assert gemmet.broadcast_shape(a, b) == np.broadcast_shapes(a, b)


A = np.ones((4, 4))
INTEGERS = np.ones(4, np.int64)


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("a", lambda out: gemmet.add([1.0], A, out=out)),
        ("a", lambda out: gemmet.add(np.ma.array(A), A, out=out)),
        ("a", lambda out: gemmet.maximum(A + 0j, A + 0j)),
        ("a", lambda out: gemmet.add(-(2**63) - 1, INTEGERS)),
        ("b", lambda out: gemmet.add(A, None, out=out)),
        ("b", lambda out: gemmet.add(1, 2)),
        ("b", lambda out: gemmet.add(1, 2, out=out)),
        ("b", lambda out: gemmet.add(A, A[:3], out=out)),
        ("b", lambda out: gemmet.add(A, np.float32(A), out=out)),
        ("b", lambda out: gemmet.add(A, 1j, out=out)),
        ("b", lambda out: gemmet.add(A, 10**400, out=out)),
        ("b", lambda out: gemmet.multiply(INTEGERS, 0.5)),
        ("b", lambda out: gemmet.add(np.int32(INTEGERS), 2**31)),
        ("b", lambda out: gemmet.broadcast_shape((2,), (3,))),
        ("out", lambda out: gemmet.add(A[0], 1, out=out)),
        ("out", lambda out: gemmet.add(out.T, A, out=out)),
        ("x", lambda out: gemmet.exp(2.0, out=out)),
        ("x", lambda out: gemmet.sqrt(INTEGERS)),
    ],
)
def test_a_wrong_call_names_its_argument_and_writes_nothing(argument, call):
    out = np.full((4, 4), 7.0)
    with pytest.raises(gemmet.Error, match=f"^{argument}: "):
        call(out)
    assert_array_equal(out, 7)
