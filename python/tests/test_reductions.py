"""Reductions over axes and top_k, against NumPy and PyTorch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gemmet


@pytest.mark.parametrize("name", ["sum", "mean", "amax", "amin"])
@pytest.mark.parametrize("keepdims", [False, True])
def test_axes_are_as_numpy_takes_them(kind, draw, name, keepdims):
    x = draw(3, 4, 5)
    for axis in (None, 0, -1, np.int64(1), (0, 2), (-1, 0, 1), ()):
        expected = np.asarray(getattr(np, name)(x, axis, keepdims=keepdims))
        result = getattr(gemmet, name)(kind.put(x), axis, keepdims=keepdims)
        assert_allclose(kind.get(result), expected, atol=1e-14, strict=True)
        assert gemmet.reduced_shape(x.shape, axis, keepdims=keepdims) == expected.shape


@pytest.mark.parametrize("keepdims", [False, True])
def test_argmax_finds_the_first_in_row_major_order(kind, draw, keepdims):
    x = np.round(draw(30, 40))
    for nans in (0, 3):
        x.flat[500 : 500 + 41 * nans : 41] = np.nan
        for axis in (None, 0, -1):
            result = gemmet.argmax(kind.put(x).T, axis, keepdims=keepdims)
            expected = np.asarray(np.argmax(x.T, axis, keepdims=keepdims))
            assert_array_equal(kind.get(result), expected, strict=True)


def test_results_may_be_wider_or_narrower(kind):
    halves = kind.put(np.full((2, 4), 60000, np.float16))
    out = kind.put(np.zeros(2, np.float32))
    assert gemmet.sum(halves, 1, out=out) is out
    assert_array_equal(kind.get(out), 240000)
    assert_array_equal(kind.get(gemmet.mean(halves)), np.asarray(60000, np.float16), strict=True)
    integers = kind.put(np.full(4, 2**30, np.int32))
    assert_array_equal(kind.get(gemmet.sum(integers)), np.asarray(2**32), strict=True)
    assert kind.get(gemmet.argmax(integers, out=kind.put(np.int32(7)))) == 0


@pytest.mark.parametrize("k", [0, 3, 50])
def test_top_k_is_a_stable_sort(kind, draw, k):
    x = np.round(3 * draw(2, 3, 50)).astype(np.float32)
    order = np.argsort(-x, axis=-1, kind="stable")[..., :k]
    values, indices = gemmet.top_k(kind.put(x), k)
    assert_array_equal(kind.get(indices), order, strict=True)
    assert_array_equal(kind.get(values), np.take_along_axis(x, order, -1), strict=True)
    assert gemmet.top_k_shape(x.shape, k) == order.shape

    out = values, kind.put(np.zeros(order.shape, np.int32))
    assert gemmet.top_k(kind.put(x), k, out=out)[1] is out[1]
    assert_array_equal(kind.get(out[1]), order)


def test_bfloat16_agrees_with_pytorch(torch):
    x = torch.randn(5, 3000, generator=torch.Generator().manual_seed(1)).bfloat16()
    torch.testing.assert_close(gemmet.mean(x, 1), x.mean(1))
    assert torch.equal(gemmet.argmax(x, 1), x.argmax(1))
    assert torch.equal(gemmet.top_k(x, 40)[0], x.topk(40).values)


def test_no_elements(kind):
    x = kind.put(np.zeros((0, 3)))
    assert_array_equal(kind.get(gemmet.sum(x, 0)), np.zeros(3), strict=True)
    assert np.isnan(kind.get(gemmet.mean(x)))
    with pytest.raises(gemmet.InvalidArgument, match=r"^x: .*amax of no elements"):
        gemmet.amax(x, 0)


X = np.ones((2, 3))


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("axis", lambda: gemmet.sum(X, 2)),
        ("axis", lambda: gemmet.sum(X, (1, -1))),
        ("axis", lambda: gemmet.mean(X, 0.5)),
        ("axis", lambda: gemmet.argmax(X, (0, 1))),
        ("keepdims", lambda: gemmet.amax(X, keepdims="yes")),
        ("out", lambda: gemmet.amin(X, 0, out=np.ones(2))),
        ("k", lambda: gemmet.top_k(X, 4)),
        ("k", lambda: gemmet.top_k(X, 1.0)),
        ("out", lambda: gemmet.top_k(X, 2, out=np.ones((2, 2)))),
        ("values", lambda: gemmet.top_k(X, 1, out=(np.ones((2, 2)), np.ones((2, 2), int)))),
        ("indices", lambda: gemmet.top_k(X, 2, out=(np.ones((2, 2)), np.ones((2, 2))))),
    ],
)
def test_wrong_arguments_are_refused_by_name(name, call):
    with pytest.raises(gemmet.InvalidArgument, match=f"^{name}: "):
        call()
