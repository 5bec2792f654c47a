"""matmul's norm and gate, and gated_activate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gemmet


def check(kind, result, expected):
    assert_allclose(kind.get(result), expected, rtol=1e-11, atol=1e-12, strict=True)


def silu(x):
    return x / (1 + np.exp(-x))


def test_matmul_normalises_its_rows(kind, draw):
    a, b, scale, bias, residual = draw(2, 3, 8), draw(8, 5), draw(8), draw(8), draw(3, 5)
    rms = a / np.sqrt((a * a).mean(-1, keepdims=True) + 0.5) * scale
    norm = gemmet.InputNorm(kind.put(scale), epsilon=0.5)
    result = gemmet.matmul(kind.put(a), kind.put(b), norm=norm, residual=kind.put(residual))
    check(kind, result, rms @ b + residual)
    centred = (a - a.mean(-1, keepdims=True)) / np.sqrt(a.var(-1, keepdims=True) + 1e-5) + bias
    norm = gemmet.InputNorm(bias=kind.put(bias), centred=True)
    check(kind, gemmet.matmul(kind.put(a), kind.put(b), norm=norm), centred @ b)


def test_matmul_is_gated(kind, draw):
    a, weights, bias, gate_bias = draw(3, 8), draw(10, 8), draw(5), draw(5)
    both = kind.put(weights)
    result = gemmet.matmul(
        kind.put(a),
        both[5:].T,
        bias=kind.put(bias),
        activation="silu",
        gate=both[:5].T,
        gate_bias=kind.put(gate_bias),
    )
    check(kind, result, silu(a @ weights[:5].T + gate_bias) * (a @ weights[5:].T + bias))


def test_gated_activate_broadcasts_and_works_in_place(kind, draw):
    x, gate = draw(4, 6), draw(6)
    check(kind, gemmet.gated_activate(kind.put(x), kind.put(gate), "silu"), silu(gate) * x)
    own = kind.put(x)
    assert gemmet.gated_activate(own, own, "relu", out=own) is own
    check(kind, own, np.maximum(x, 0) * x)


def test_wrong_fusions_are_refused_by_name():
    a, one = np.ones((2, 2)), np.ones(1)
    with pytest.raises(gemmet.InvalidArgument, match=r"^norm: "):
        gemmet.matmul(a, a, norm="rms")
    with pytest.raises(gemmet.InvalidArgument, match=r"^norm\.scale: "):
        gemmet.matmul(a, a, norm=gemmet.InputNorm(a))
    # Every array that the call can be given.
    names = ["bias", "residual", "a_scale", "b_scale", "gate", "gate_bias"]
    rest = {"alpha": one, "beta": one, "norm": gemmet.InputNorm(a[0], a[0])}
    with pytest.raises(gemmet.InvalidArgument, match=r"^a_scale: "):
        gemmet.matmul(a, a, out=a.copy(), **dict.fromkeys(names, a), **rest)
