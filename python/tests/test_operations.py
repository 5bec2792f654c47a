"""Each argument of each function reaches the library, on every kind of array."""

import inspect

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import gemmet
from gemmet import blas


def check(kind, result, expected):
    values = kind.get(result)
    assert values.shape == np.shape(expected)
    assert_allclose(values, expected, rtol=1e-11, atol=1e-12)


def test_matmul_fuses_its_epilogue(kind, draw):
    a, b, old, bias, residual = draw(2, 5, 7), draw(7, 3), draw(2, 5, 3), draw(3), draw(5, 3)
    out = kind.put(old)
    terms = {"bias": kind.put(bias), "residual": kind.put(residual), "activation": "relu"}
    result = gemmet.matmul(kind.put(a), kind.put(b), out=out, alpha=2, beta=-0.5, **terms)
    assert result is out
    check(kind, out, np.maximum(2 * a @ b - 0.5 * old + bias + residual, 0))


def test_matmul_takes_complex_and_array_scalars(kind, draw):
    a = draw(4, 4) + 1j * draw(4, 4)
    check(kind, gemmet.matmul(kind.put(a), kind.put(a), alpha=2j), 2j * a @ a)
    check(kind, gemmet.matmul(kind.put(a), kind.put(a), alpha=kind.put([3 + 0j])), 3 * a @ a)


def test_matmul_of_nothing(kind):
    a = kind.put(np.ones((3, 0)))
    check(kind, gemmet.matmul(a, a.T), np.zeros((3, 3)))
    check(kind, gemmet.matmul(a.T, a), np.zeros((0, 0)))


@pytest.mark.parametrize("mode", ["cross_correlation", "convolution"])
def test_conv(kind, draw, mode):
    x, w, bias, residual = draw(2, 4, 9, 8), draw(6, 2, 3, 2), draw(6), draw(2, 6, 5, 8)
    padded = np.pad(x, [(0, 0), (0, 0), (0, 2), (1, 1)]).reshape(2, 2, 2, 11, 10)
    windows = sliding_window_view(padded, (3, 3), (3, 4))[:, :, :, ::2, :, :, ::2]
    taps = (w if mode == "cross_correlation" else w[..., ::-1, ::-1]).reshape(2, 3, 2, 3, 2)
    sums = np.einsum("ngchwrs,gkcrs->ngkhw", windows, taps).reshape(2, 6, 5, 8)
    terms = {"bias": kind.put(bias), "residual": kind.put(residual), "activation": "tanh"}
    window = {"stride": (2, 1), "padding": [(0, 2), 1], "dilation": (1, 2), "groups": 2}
    result = gemmet.conv(kind.put(x), kind.put(w), mode=mode, alpha=0.5, **terms, **window)
    check(kind, result, np.tanh(0.5 * sums + bias[:, None, None] + residual))


def test_pooling(kind):
    x = kind.put([[[1.0, 5, 2, 4, 3]]])
    indices = kind.put(np.zeros((1, 1, 3), np.int64))
    check(kind, gemmet.max_pool(x, 2), [[[5, 4]]])
    check(kind, gemmet.max_pool(x, 2, ceil_mode=True, indices=indices), [[[5, 4, 3]]])
    check(kind, indices, [[[1, 3, 4]]])
    check(kind, gemmet.max_pool(x, 2, stride=1, padding=1, dilation=2), [[[5, 2, 5, 3, 4]]])
    check(kind, gemmet.avg_pool(x, 2, padding=1), [[[0.5, 3.5, 3.5]]])
    check(kind, gemmet.avg_pool(x, 2, padding=1, count_padding=False), [[[1, 3.5, 3.5]]])
    check(kind, gemmet.avg_pool(x, 2, stride=4, ceil_mode=True), [[[3, 3]]])
    check(kind, gemmet.global_avg_pool(x), [[[3]]])
    check(kind, gemmet.global_max_pool(x, indices=indices[..., 2:]), [[[5]]])
    check(kind, indices, [[[1, 3, 1]]])


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        (("clipped_relu", 0.5), lambda x: np.clip(x, 0, 0.5)),
        (("elu", 2), lambda x: np.where(x > 0, x, 2 * np.expm1(x))),
        (("swish", 3), lambda x: x / (1 + np.exp(-3 * x))),
    ],
)
def test_activate(kind, draw, activation, function):
    x = draw(3, 9)
    own = kind.put(x)
    check(kind, gemmet.activate(own, activation), function(x))
    check(kind, gemmet.activate(own, activation, out=own, alpha=2, beta=3), 2 * function(x) + 3 * x)


def test_copy_and_fill(kind):
    out = kind.put(np.zeros(4, np.int8))
    check(kind, gemmet.copy(kind.put([0.5, 1.5, 300, np.nan]), out), [0, 2, 127, 0])
    check(kind, gemmet.copy(np.arange(4), out), [0, 1, 2, 3])
    assert_array_equal(gemmet.copy(out, np.zeros(4)), [0, 1, 2, 3])
    check(kind, gemmet.fill(-7, out), [-7] * 4)


@pytest.mark.parametrize(
    "value", [2**53 + 1, -(2**63) + 1, np.int64(2**62 + 1), np.array(2**53 + 1)]
)
def test_fill_keeps_every_bit_of_an_integer(kind, value):
    assert (
        kind.get(gemmet.fill(value, kind.put(np.zeros(3, np.int64)))).tolist() == [int(value)] * 3
    )


def test_packed_channels(kind, draw):
    x = draw(2, 5, 3)
    packed = gemmet.pack_channels(kind.put(x), 4)
    check(kind, packed, np.pad(x, [(0, 0), (0, 3), (0, 0)]).reshape(2, 2, 4, 3).swapaxes(2, 3))
    check(kind, gemmet.unpack_channels(packed, kind.put(np.zeros_like(x))), x)


def test_softmax(kind, draw):
    x = draw(3, 5)

    def softmax(values, axis=-1):
        return np.exp(values) / np.exp(values).sum(axis, keepdims=True)

    def masked(mask):
        return softmax(np.where(mask, x, -np.inf))

    own = kind.put(x)
    check(kind, gemmet.softmax(own, 0, scale=2), softmax(2 * x, 0))
    check(kind, gemmet.log_softmax(own), np.log(softmax(x)))
    check(kind, gemmet.softmax(own, causal="top_left"), masked(np.tri(3, 5, 0, bool)))
    check(kind, gemmet.softmax(own, causal="bottom_right"), masked(np.tri(3, 5, 2, bool)))
    lengths = np.array([[2], [5], [1]])
    check(kind, gemmet.softmax(own, lengths=kind.put(lengths)), masked(np.arange(5) < lengths))


def test_row_norms(kind, draw):
    x, scale, bias = draw(2, 3, 4), draw(3, 4), draw(3, 4)
    centre = x.mean((1, 2), keepdims=True)
    deviation = np.sqrt(x.var((1, 2), keepdims=True) + 0.1)
    mean, inverse = kind.put(np.zeros((2, 1, 1))), kind.put(np.zeros((2, 1, 1)))
    options = {"scale": kind.put(scale), "axis": 1, "epsilon": 0.1}
    outputs = {"mean": mean, "inverse_deviation": inverse}
    result = gemmet.layer_norm(kind.put(x), bias=kind.put(bias), **options, **outputs)
    check(kind, result, (x - centre) / deviation * scale + bias)
    check(kind, mean, centre)
    check(kind, inverse, 1 / deviation)
    root = np.sqrt((x * x).mean((1, 2), keepdims=True) + 0.1)
    check(kind, gemmet.rms_norm(kind.put(x), **options), x / root * scale)


def test_batch_norm(kind, draw):
    x, mean, variance, scale, bias = draw(2, 3), draw(3), draw(3) ** 2, draw(3), draw(3)
    options = {"scale": kind.put(scale), "bias": kind.put(bias), "epsilon": 0.1}
    result = gemmet.batch_norm(kind.put(x), kind.put(mean), kind.put(variance), **options)
    check(kind, result, (x - mean) / np.sqrt(variance + 0.1) * scale + bias)


def test_reductions(kind):
    x, z = kind.put([3.0, -4, 0]), kind.put([1 + 2j, 3j])
    assert (blas.asum(x), blas.nrm2(x), blas.iamax(x), blas.dot(x, x)) == (7, 5, 1, 25)
    assert isinstance(blas.dot(x, x), float)
    assert (blas.dot(z, z), blas.dotc(z, z), blas.asum(z)) == (-12 + 4j, 14, 6)
    assert blas.iamax(x[:0]) is None
    check(kind, blas.nrm2(x, out=kind.put([0.0])), [5])
    check(kind, blas.iamax(x, out=kind.put([0])), [1])
    check(kind, blas.dotc(z, z, out=kind.put([0j])), [14])


def test_vector_updates(kind):
    x, y = kind.put([1.0, 2]), kind.put([10.0, 20])
    check(kind, blas.axpy(2, x, y), [12, 24])
    check(kind, blas.scal(-1, x), [-1, -2])
    blas.swap(x, y)
    check(kind, x, [12, 24])
    check(kind, y, [-1, -2])
    check(kind, blas.copy(x, y), [12, 24])


def test_matrix_routines(kind, draw):
    a, x, y, c = draw(3, 4), draw(4), draw(3), draw(3, 3) + 5 * np.eye(3)
    put = kind.put
    check(kind, blas.gemv(put(a), put(x)), a @ x)
    check(kind, blas.gemv(put(a), put(x), out=put(y), alpha=2, beta=3), 2 * a @ x + 3 * y)
    check(kind, blas.ger(put(y), put(x), put(a), alpha=2), a + 2 * np.outer(y, x))
    update = blas.syrk(put(a), put(c), triangle="upper", alpha=2, beta=3)
    check(kind, update, np.triu(2 * a @ a.T + 3 * c) + np.tril(c, -1))
    check(kind, blas.trsm(put(c), put(a), alpha=2), np.linalg.solve(np.tril(c), 2 * a))
    solution = blas.trsm(put(c), put(a.T), side="right", triangle="upper", unit_diagonal=True)
    check(kind, solution, a.T @ np.linalg.inv(np.triu(c, 1) + np.eye(3)))


@pytest.mark.parametrize("module", [gemmet, blas])
def test_every_name_is_documented(module):
    names = [name for name in module.__all__ if not name.startswith("_")]
    assert [name for name in names if not inspect.getdoc(getattr(module, name))] == []
