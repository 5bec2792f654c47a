"""What follows NumPy and PyTorch: vectors in matmul, ranks, paddings, activations and shapes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gemmet
from gemmet import blas


def check(kind, result, expected):
    assert_allclose(kind.get(result), np.asarray(expected), rtol=1e-11, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("left", "right"),
    [((5,), (5,)), ((3, 5), (5,)), ((5,), (5, 4)), ((2, 3, 5), (5,)), ((5,), (2, 1, 5, 4))],
)
def test_matmul_takes_vectors_as_numpy_does(kind, draw, left, right):
    a, b = draw(*left), draw(*right)
    product = np.asarray(a @ b)
    assert gemmet.matmul_shape(left, right) == product.shape
    check(kind, gemmet.matmul(kind.put(a), kind.put(b)), product)
    bias = draw(*product.shape[-1:])
    result = gemmet.matmul(kind.put(a), kind.put(b), bias=kind.put(bias), activation="tanh")
    check(kind, result, np.tanh(product + bias))


@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x.swapaxes(0, 2), lambda x: x[1:, ::2, :3]]
)
def test_level_1_takes_any_rank_and_strides(kind, draw, view):
    whole = draw(3, 4, 5)
    x = view(whole)
    y = draw(*x.shape)
    own_whole, own_y = kind.put(whole), kind.put(y)
    own_x = view(own_whole)
    assert blas.asum(own_x) == pytest.approx(np.abs(x).sum())
    assert blas.nrm2(own_x) == pytest.approx(np.linalg.norm(x))
    assert blas.iamax(own_x) == np.abs(x).argmax()
    assert blas.dot(own_x, own_y) == pytest.approx(np.vdot(x, y))
    check(kind, blas.axpy(2, own_x, own_y), 2 * x + y)
    blas.swap(blas.scal(3, own_x), own_y)
    check(kind, own_y, 3 * x)
    x[...] = 2 * x + y
    check(kind, own_whole, whole)
    check(kind, blas.copy(own_x, own_y), x)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize("dilation", [1, (3, 2)])
def test_named_padding_is_pytorchs(kind, torch, draw, padding, dilation):
    x, w = draw(2, 3, 11, 8), draw(4, 3, 4, 3)
    options = {"padding": padding, "dilation": dilation}
    expected = torch.nn.functional.conv2d(torch.tensor(x), torch.tensor(w), **options).numpy()
    check(kind, gemmet.conv(kind.put(x), kind.put(w), **options), expected)
    assert gemmet.conv_shape(x.shape, w.shape, **options) == expected.shape


def test_same_padding_with_a_stride(kind):
    x = kind.put([[[1.0, 5, 2, 4, 3]]])
    ones = kind.put(np.ones((1, 1, 3)))
    check(kind, gemmet.conv(x, ones, stride=2, padding="same"), [[[6.0, 11, 7]]])
    check(kind, gemmet.max_pool(x, 2, padding="same"), [[[5.0, 4, 3]]])
    check(kind, gemmet.max_pool(x, 2, padding="valid"), [[[5.0, 4]]])
    check(kind, gemmet.avg_pool(x, 2, padding="same"), [[[3, 3, 1.5]]])
    check(kind, gemmet.avg_pool(x, 2, padding="same", count_padding=False), [[[3.0, 3, 3]]])


@pytest.mark.parametrize(
    "activation", ["silu", "leaky_relu", ("leaky_relu", 0.2), "hardswish", "hardsigmoid"]
)
def test_activations_are_pytorchs(kind, torch, activation):
    name, *parameter = (activation,) if isinstance(activation, str) else activation
    x = np.linspace(-5, 5, 41)[:, None]
    expected = getattr(torch.nn.functional, name)(torch.tensor(x), *parameter).numpy()
    check(kind, gemmet.activate(kind.put(x), activation), expected)
    check(kind, gemmet.matmul(kind.put(x), kind.put([[1.0]]), activation=activation), expected)


def test_shapes_are_those_of_the_results(draw):
    x, w = draw(2, 6, 11, 8), draw(4, 3, 3, 2)
    window = {"stride": (2, 3), "padding": [(0, 1), 1]}
    calls = [
        (gemmet.conv, gemmet.conv_shape, [w], window | {"dilation": 2, "groups": 2}),
        (gemmet.max_pool, gemmet.max_pool_shape, [3], window | {"dilation": 2, "ceil_mode": True}),
        (gemmet.avg_pool, gemmet.avg_pool_shape, [3], window | {"ceil_mode": True}),
        (gemmet.max_pool, gemmet.max_pool_shape, [(2, 3)], {}),
        (gemmet.global_avg_pool, gemmet.global_pool_shape, [], {}),
        (gemmet.pack_channels, gemmet.packed_channels_shape, [4], {}),
    ]
    for function, shape_of, rest, options in calls:
        shapes = [getattr(each, "shape", each) for each in rest]
        assert shape_of(x.shape, *shapes, **options) == function(x, *rest, **options).shape
    assert gemmet.statistics_shape(x.shape) == (2, 6, 11, 1)
    assert gemmet.statistics_shape([2, 6, 11], axis=1) == (2, 1, 1)


def test_likely_mistakes_are_explained():
    x = np.ones((1, 1, 4, 4))
    with pytest.raises(gemmet.InvalidArgument, match=r"^x: must be a shape, not an array"):
        gemmet.conv_shape(x, x.shape)
    with pytest.raises(gemmet.InvalidArgument, match=r"^padding: .* one word for all dimensions"):
        gemmet.conv(x, x, padding=("same", "same"))


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("a", lambda: gemmet.matmul_shape((), (3,))),
        ("a", lambda: gemmet.matmul_shape((-2, 3), (3, 4))),
        ("a", lambda: gemmet.matmul_shape(np.ones((2, 3)), (3, 4))),
        ("b", lambda: gemmet.matmul_shape((2, 3), (4,))),
        ("x", lambda: gemmet.conv_shape((1, 1, -4), (1, 1, 1))),
        ("w", lambda: gemmet.conv_shape((1, 1, 4), None)),
        ("x", lambda: gemmet.max_pool_shape((), 2)),
        ("padding", lambda: gemmet.avg_pool_shape((1, 1, 4), 2, padding="full")),
        ("x", lambda: gemmet.global_pool_shape((1,) * 9)),
        ("x", lambda: gemmet.statistics_shape((-1, 3))),
        ("axis", lambda: gemmet.statistics_shape((2, 3), 2)),
        ("x", lambda: gemmet.packed_channels_shape((1, -3, 2), 4)),
        ("width", lambda: gemmet.packed_channels_shape((1, 3, 2), 0)),
        ("activation", lambda: gemmet.activate(np.ones(1), ("hardswish", 1))),
        ("activation", lambda: gemmet.activate(np.ones(1), ("silu", 2))),
        ("negative_slope", lambda: gemmet.activate(np.ones(1), ("leaky_relu", np.inf))),
    ],
)
def test_a_wrong_call_names_its_argument(argument, call):
    with pytest.raises(gemmet.InvalidArgument, match=f"^{argument}: "):
        call()
