"""How arrays come in and go out, and how a wrong call is refused."""

import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gemmet
from gemmet import blas


def test_strided_views_are_used_in_place(kind, draw):
    values = draw(8, 12)
    whole = kind.put(values)
    gemmet.matmul(whole[:4:2, :6:2], whole[:4, 6:9].T, out=whole[4::2, 1::3])
    values[4::2, 1::3] = values[:4:2, :6:2] @ values[:4, 6:9].T
    assert_allclose(kind.get(whole), values)


def test_negative_and_zero_strides(draw):
    a, b = draw(4, 5)[::-1, ::-1], np.broadcast_to(draw(3), (5, 3))
    out = np.zeros((4, 3))[::-1]
    assert_allclose(gemmet.matmul(a, b, out=out), a @ b)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_dtypes_that_numpy_lacks(draw, name):
    dtype = getattr(pytest.importorskip("ml_dtypes"), name)
    values = draw(6, 9).astype(np.float32)
    narrow = gemmet.copy(values, np.empty((9, 6), dtype).T)
    assert_array_equal(narrow.astype(float), values.astype(dtype).astype(float))
    product = gemmet.matmul(narrow, narrow.T, out=np.empty((6, 6), np.float32))
    assert_allclose(product, narrow.astype(float) @ narrow.T.astype(float), atol=1e-5)


def test_the_dtype_of_a_product_of_bytes():
    a = np.full((2, 3), 100, np.int8)
    exact = gemmet.matmul(a, a.T)
    assert (exact.dtype, exact[0, 0]) == (np.int32, 30000)
    scaled = gemmet.matmul(a, a.T, a_scale=np.float32([[0.5], [2]]), b_scale=np.float32([0.1]))
    assert scaled.dtype == np.float32
    assert_allclose(scaled, [[1500, 1500], [6000, 6000]], rtol=1e-6)
    assert gemmet.matmul(a, a.T, bias=np.zeros(2, np.float16)).dtype == np.float16


def test_channels_last_gives_channels_last(draw):
    x = draw(2, 6, 6, 3).transpose(0, 3, 1, 2)
    assert gemmet.conv(x, draw(4, 3, 3, 3)).transpose(0, 2, 3, 1).flags.c_contiguous
    assert gemmet.conv(x.copy(), draw(4, 3, 3, 3)).flags.c_contiguous


def test_any_other_array_with_dlpack():
    values = np.arange(4.0)

    class Foreign:
        def __dlpack__(self, **options):
            return values.__dlpack__(**options)

        def __dlpack_device__(self):
            return values.__dlpack_device__()

    assert blas.asum(Foreign()) == 6
    assert_array_equal(gemmet.activate(Foreign(), ("clipped_relu", 2)), [0, 1, 2, 2])


def test_no_reference_is_kept():
    a = np.ones((2, 2))
    before = sys.getrefcount(a)
    gemmet.matmul(a, a, bias=a)
    with pytest.raises(gemmet.Error):
        gemmet.matmul(a, a, out=a)
    assert sys.getrefcount(a) == before


A = np.ones((4, 4))
IMAGE = np.ones((1, 1, 4, 4))
UNALIGNED = np.zeros(129, np.uint8)[1:].view(np.float64).reshape(4, 4)
RAGGED = np.zeros((4, 4), [("value", np.float64), ("tag", np.int8)])["value"]


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("a", lambda out: gemmet.matmul([[1.0]], A, out=out)),
        ("a", lambda out: gemmet.matmul(None, A, out=out)),
        ("a", lambda out: gemmet.matmul(np.ma.array(A), A, out=out)),
        ("a", lambda out: gemmet.matmul(A.astype(">f8"), A, out=out)),
        ("a", lambda out: gemmet.matmul(A.astype(object), A, out=out)),
        ("a", lambda out: gemmet.matmul(UNALIGNED, A, out=out)),
        ("a", lambda out: gemmet.matmul(RAGGED, A, out=out)),
        ("a", lambda out: gemmet.matmul(np.ones((1,) * 9), A, out=out)),
        ("b", lambda out: gemmet.matmul(A, A[:3], out=out)),
        ("b", lambda out: gemmet.matmul(A, A.astype(np.float32), out=out)),
        ("out", lambda out: gemmet.matmul(A, A, out=out[:3])),
        ("out", lambda out: gemmet.matmul(out, A, out=out)),
        ("out", lambda out: gemmet.matmul(A, A, out=np.broadcast_to(out, (4, 4)))),
        ("alpha", lambda out: gemmet.matmul(A, A, out=out, alpha="2")),
        ("alpha", lambda out: gemmet.matmul(A, A, out=out, alpha=A)),
        ("alpha", lambda out: gemmet.matmul(A, A, out=out, alpha=1j)),
        ("alpha", lambda out: gemmet.matmul(A, A, out=out, alpha=10**400)),
        ("beta", lambda out: gemmet.matmul(A, A, beta=1)),
        ("bias", lambda out: gemmet.matmul(A, A, out=out, bias=A[0, :3])),
        ("bias", lambda out: gemmet.matmul(np.int8(A), np.int8(A), bias=A)),
        ("activation", lambda out: gemmet.matmul(A, A, out=out, activation="rleu")),
        ("activation", lambda out: gemmet.activate(A, ("relu", 1), out=out)),
        ("activation", lambda out: gemmet.activate(A, np.tanh, out=out)),
        ("precision", lambda out: gemmet.matmul(A, A, out=out, precision="fast")),
        ("tune", lambda out: gemmet.matmul(A, A, out=out, tune="no")),
        ("stride", lambda out: gemmet.conv(IMAGE, IMAGE, stride=0)),
        ("stride", lambda out: gemmet.conv(IMAGE, IMAGE, stride=1.5)),
        ("stride", lambda out: gemmet.conv(IMAGE, IMAGE, stride=[1] * 20)),
        ("padding", lambda out: gemmet.conv(IMAGE, IMAGE, padding="full")),
        ("padding", lambda out: gemmet.conv(IMAGE, IMAGE, padding=[(1, 1, 1), 1])),
        ("groups", lambda out: gemmet.conv(IMAGE, IMAGE, groups=2**70)),
        ("window", lambda out: gemmet.max_pool(IMAGE, None)),
        ("axis", lambda out: gemmet.softmax(A, 2**40, out=out)),
        ("axis", lambda out: gemmet.softmax(A, 2, out=out)),
        ("causal", lambda out: gemmet.softmax(A, causal=True, out=out)),
        ("out", lambda out: blas.asum(A[0], out=out)),
        ("out", lambda out: blas.gemv(A, A[0], out=out[0, :3])),
        ("out", lambda out: gemmet.pack_channels(IMAGE, 4, out=out)),
    ],
)
def test_a_wrong_call_names_its_argument_and_writes_nothing(argument, call):
    out = np.full((4, 4), 7.0)
    with pytest.raises(gemmet.Error, match=f"^{argument}: ") as refusal:
        call(out)
    assert isinstance(refusal.value, ValueError)
    assert_array_equal(out, 7)


def test_an_error_can_cross_to_another_process():
    with pytest.raises(gemmet.InvalidArgument) as refusal:
        gemmet.matmul(A, A[:3])
    assert repr(pickle.loads(pickle.dumps(refusal.value))) == repr(refusal.value)
