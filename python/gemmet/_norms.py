"""Norms of rows, of groups of channels, and of batches."""

from . import _native
from ._types import Activation, Array, ArrayT


def layer_norm(
    x: ArrayT,
    *,
    out: ArrayT | None = None,
    scale: Array | None = None,
    bias: Array | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    mean: Array | None = None,
    inverse_deviation: Array | None = None,
    residual: Array | None = None,
    sum: Array | None = None,
) -> ArrayT:
    """Return (x - mean) / sqrt(variance + epsilon) * scale + bias, row by row. out may be x.

    A row is `axis` and all dimensions after it. `mean` and `inverse_deviation` (PyTorch's rstd)
    receive one value per row.

    `residual` is added to x first. `sum` receives that, and may be either of them: the norm is then
    of what it holds. float32 may mix with one 16-bit dtype in any way, in `out` too.
    """
    return _native.layer_norm(
        x, out, scale, bias, axis, epsilon, mean, inverse_deviation, residual, sum
    )


def rms_norm(
    x: ArrayT,
    *,
    out: ArrayT | None = None,
    scale: Array | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    inverse_deviation: Array | None = None,
    residual: Array | None = None,
    sum: Array | None = None,
) -> ArrayT:
    """Return x / sqrt(mean(x ** 2) + epsilon) * scale. The options are as in `layer_norm`."""
    return _native.rms_norm(x, out, scale, axis, epsilon, inverse_deviation, residual, sum)


def group_norm(
    x: ArrayT,
    groups: int,
    *,
    out: ArrayT | None = None,
    scale: Array | None = None,
    bias: Array | None = None,
    epsilon: float = 1e-5,
    activation: Activation | None = None,
    mean: Array | None = None,
    inverse_deviation: Array | None = None,
) -> ArrayT:
    """Return activation((x - mean) / sqrt(variance + epsilon) * scale + bias). out may be x.

    x is [N, C, ...], and the statistics are those of each image's `groups` groups of neighbouring
    channels. scale and bias have one value per channel. `mean` and `inverse_deviation` receive the
    statistics, as [N, groups].
    """
    return _native.group_norm(
        x, groups, out, scale, bias, epsilon, activation, mean, inverse_deviation
    )


def batch_norm(
    x: ArrayT,
    mean: Array | None,
    variance: Array | None,
    *,
    out: ArrayT | None = None,
    scale: Array | None = None,
    bias: Array | None = None,
    epsilon: float = 1e-5,
    training: bool = False,
    momentum: float = 0.1,
    residual: Array | None = None,
    activation: Activation | None = None,
) -> ArrayT:
    """Return activation((x - mean) / sqrt(variance + epsilon) * scale + bias + residual).

    x is [N, C, ...], and out may be x. The residual broadcasts against it, and the other inputs
    have one value per channel.

    In `training` the batch's own statistics are used. mean and variance are then the running ones,
    and may be None. Each becomes (1 - momentum) * itself + momentum * the batch's, in place, and as
    in PyTorch the variance that is blended in is the unbiased one.
    """
    if training:
        return _native.batch_norm_training(
            x, mean, variance, out, scale, bias, epsilon, residual, activation, momentum
        )
    return _native.batch_norm(x, mean, variance, out, scale, bias, epsilon, residual, activation)
