"""conv_transpose, the channel norms, resize, cross_entropy and optional outputs, on every array."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gemmet


def check(kind, result, expected):
    assert_allclose(kind.get(result), np.asarray(expected), rtol=1e-11, atol=1e-12, strict=True)


def test_conv_transpose(kind):
    x, w = kind.put([[[1.0, 2]]]), kind.put([[[1.0, 10, 100]]])
    options = {"stride": 2, "padding": 1, "output_padding": 1}
    check(kind, gemmet.conv_transpose(x, w, **options), [[[10.0, 102, 20, 200]]])
    assert gemmet.conv_transpose_shape(x.shape, w.shape, **options) == (1, 1, 4)
    check(kind, gemmet.conv_transpose(x, w, stride=2, padding=2, dilation=2), [[[12.0, 0, 120]]])


def test_the_preactivation_is_kept(kind, draw):
    a, b = draw(1, 3, 4), draw(4, 2)
    kept = kind.put(np.zeros((1, 3, 2)))
    result = gemmet.matmul(kind.put(a), kind.put(b), activation="tanh", preactivation=kept)
    check(kind, kept, a @ b)
    check(kind, result, np.tanh(a @ b))
    kept, gate = kind.put(np.zeros((2, 1, 3, 2))), draw(4, 2)
    options = {"gate": kind.put(gate), "activation": "tanh", "preactivation": kept}
    check(kind, gemmet.matmul(kind.put(a), kind.put(b), **options), np.tanh(a @ gate) * (a @ b))
    check(kind, kept, np.stack([a @ gate, a @ b]))
    kept, w = kind.put(np.zeros((1, 3, 4))), draw(3, 3, 1)
    gemmet.conv(kind.put(a), kind.put(w), activation="relu", preactivation=kept)
    check(kind, kept, w[..., 0] @ a)


def normalised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def test_group_norm(kind, draw):
    x, scale, mean = draw(2, 6, 5), draw(6), kind.put(np.zeros((2, 3)))
    groups = x.reshape(2, 3, 10)
    result = gemmet.group_norm(kind.put(x), 3, scale=kind.put(scale), activation="tanh", mean=mean)
    check(kind, result, np.tanh(normalised(groups, 2).reshape(x.shape) * scale[:, None]))
    check(kind, mean, groups.mean(2))


def test_batch_norm_in_training_updates_the_running_statistics(kind, draw):
    x, residual = draw(4, 3, 5), draw(4, 3, 5)
    mean, variance = kind.put(np.ones(3)), kind.put(np.ones(3))
    options = {"training": True, "residual": kind.put(residual), "activation": "relu"}
    expected = np.maximum(normalised(x, (0, 2)) + residual, 0)
    check(kind, gemmet.batch_norm(kind.put(x), None, None, **options), expected)
    check(kind, gemmet.batch_norm(kind.put(x), mean, variance, momentum=0.25, **options), expected)
    check(kind, mean, 0.75 + 0.25 * x.mean((0, 2)))
    check(kind, variance, 0.75 + 0.25 * x.var((0, 2), ddof=1))


def test_resize(kind):
    x = kind.put([[[0.0, 6]]])
    check(kind, gemmet.resize(x, 4), [[[0.0, 0, 6, 6]]])
    check(kind, gemmet.resize(x, 4, mode="linear"), [[[0, 1.5, 4.5, 6]]])
    check(kind, gemmet.resize(x, [4], mode="linear", align_corners=True), [[[0.0, 2, 4, 6]]])
    assert gemmet.resize_shape((1, 2, 3, 4), (5, 6)) == (1, 2, 5, 6)


def test_max_pool_gives_its_taps(kind):
    taps = kind.put(np.zeros((1, 1, 2), np.uint8))
    gemmet.max_pool(kind.put([[[1.0, 5, 2, 0, 3, 4]]]), 3, taps=taps)
    assert kind.get(taps).tolist() == [[[1, 2]]]


def test_cross_entropy_writes_its_gradient_over_the_logits(kind, draw):
    x, targets = draw(3, 5), kind.put([4, -100, 0])
    chances = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    losses = -np.log(chances[[0, 1, 2], [4, 0, 0]]) * [1, 0, 1]
    logits = kind.put(x)
    check(kind, gemmet.cross_entropy(logits, targets, reduction="none"), losses)
    check(kind, gemmet.cross_entropy(logits, targets, dlogits=logits), losses.sum() / 2)
    check(kind, logits, (chances - np.eye(5)[[4, 0, 0]]) * [[0.5], [0], [0.5]])
    assert gemmet.cross_entropy_shape((2, 5, 3), reduction="none") == (2, 3)
    assert gemmet.cross_entropy_shape((2, 5)) == ()


X = np.ones((2, 4, 3))
TARGETS = np.zeros((2, 3), np.int64)


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("output_padding", lambda: gemmet.conv_transpose(X, np.ones((4, 1, 1)), output_padding=1)),
        ("groups", lambda: gemmet.group_norm(X, 3)),
        ("mean", lambda: gemmet.group_norm(X, 2, mean=True)),
        ("mean", lambda: gemmet.batch_norm(X, None, None)),
        ("momentum", lambda: gemmet.batch_norm(X, None, None, training=True, momentum=None)),
        ("size", lambda: gemmet.resize(X, (2, 2))),
        ("mode", lambda: gemmet.resize(X, 2, mode="cubic")),
        ("out", lambda: gemmet.resize(X, 2, out=X.copy())),
        ("reduction", lambda: gemmet.cross_entropy(X, TARGETS, reduction="max")),
        ("targets", lambda: gemmet.cross_entropy(X, TARGETS + 4)),
        ("deterministic", lambda: gemmet.attention(X[None], X[None], X[None], deterministic="no")),
    ],
)
def test_a_wrong_call_names_its_argument(argument, call):
    with pytest.raises(gemmet.InvalidArgument, match=f"^{argument}: "):
        call()
