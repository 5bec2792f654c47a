"""GEMMs and convolutions, with their epilogues."""

from typing import NamedTuple

from . import _native
from ._errors import InvalidArgument
from ._packed import PackedWeights
from ._types import Activation, Array, ArrayT, ConvMode, Padding, Precision, Scalar, Sizes


class InputNorm(NamedTuple):
    """A norm of each row of matmul's a: rms_norm, or if `centred`, layer_norm.

    scale and bias are [k], of a's dtype, or float32 beside 16 bits. An RMS norm has no bias.
    """

    scale: Array | None = None
    bias: Array | None = None
    epsilon: float = 1e-5
    centred: bool = False


def matmul(
    a: ArrayT,
    b: Array | PackedWeights,
    *,
    out: ArrayT | None = None,
    alpha: Scalar = 1,
    beta: Scalar = 0,
    bias: Array | None = None,
    residual: Array | None = None,
    activation: Activation | None = None,
    precision: Precision = "strict",
    deterministic: bool = True,
    tune: bool = True,
    a_scale: Array | None = None,
    b_scale: Array | None = None,
    norm: InputNorm | None = None,
    gate: Array | PackedWeights | None = None,
    gate_bias: Array | None = None,
    preactivation: Array | None = None,
) -> ArrayT:
    """Return activation(alpha * a @ b + beta * out + bias + residual).

    a is [..., m, k] and b is [..., k, n], of one dtype. Their batches broadcast, and bias and
    residual broadcast against the result. As in NumPy, a 1-D a is one row and a 1-D b is one
    column, and the result lacks that dimension. 16-bit inputs may have an `out` of float32.

    FP8 and int8 inputs take float32 scales that broadcast against [..., m, 1] and [..., 1, n].
    Their result has the dtype of out, bias or residual, or else float32. int8 with no scales
    and no epilogue gives the exact product in int32.

    With `norm`, a's rows are normalised first, and rounded to a's dtype. `gate` is a second matrix
    like b, as in SwiGLU. The result is then activation(alpha * a @ gate + gate_bias) *
    (alpha * a @ b + bias), with no beta or residual. Both take real floating-point inputs, as
    does `preactivation`, which receives what the activation is applied to. With a gate it has a
    first dimension of 2, for that and then the other factor.

    b may be PackedWeights [n, k], and the gate is then too. The product is by their transpose, and
    a is [..., k] of float16 or bfloat16, or on the CPU float32 too.

    `precision` "tf32" lets float32 inputs be rounded to TensorFloat-32, and "f32_split" lets tensor
    cores multiply them as accurately as "strict". `deterministic=False` allows kernels that
    accumulate with atomics, and `tune=False` exempts this call from autotuning.
    """
    if norm is None:
        norm_scale = norm_bias = epsilon = centred = None
    elif isinstance(norm, tuple) and len(norm) == 4:
        norm_scale, norm_bias, epsilon, centred = norm
    else:
        raise InvalidArgument(f"norm: must be an InputNorm, not {type(norm).__name__}")
    return _native.matmul(
        a, b, out, alpha, beta, bias, residual, activation, precision, deterministic, tune,
        a_scale, b_scale, norm is not None, norm_scale, norm_bias, epsilon, centred, gate,
        gate_bias, preactivation,
    )  # fmt: skip


def gated_activate(
    x: ArrayT, gate: Array, activation: Activation, *, out: ArrayT | None = None
) -> ArrayT:
    """Return activation(gate) * x. gate has x's dtype and broadcasts against it.

    `out` may be either of them.
    """
    return _native.gated_activate(x, gate, activation, out)


def conv(
    x: ArrayT,
    w: Array,
    *,
    out: ArrayT | None = None,
    bias: Array | None = None,
    residual: Array | None = None,
    activation: Activation | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    mode: ConvMode = "cross_correlation",
    alpha: Scalar = 1,
    beta: Scalar = 0,
    precision: Precision = "strict",
    deterministic: bool = True,
    tune: bool = True,
    preactivation: Array | None = None,
) -> ArrayT:
    """Return activation(alpha * conv(x, w) + beta * out + bias + residual).

    x is [N, C, spatial...] and w is [K, C / groups, spatial...], with one to three spatial
    dimensions, and bias has one value per filter. `padding` is a number, a number or a
    (before, after) pair per dimension, "valid" for none, or "same" for output sizes of
    ceil(size / stride). The mode "convolution" flips the filter. The last four options are
    matmul's.
    """
    return _native.conv(
        x, w, out, bias, residual, activation, stride, padding, dilation, groups, mode, alpha, beta,
        precision, deterministic, tune, preactivation,
    )  # fmt: skip


def conv_transpose(
    x: ArrayT,
    w: Array,
    *,
    out: ArrayT | None = None,
    bias: Array | None = None,
    residual: Array | None = None,
    activation: Activation | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    mode: ConvMode = "cross_correlation",
    alpha: Scalar = 1,
    beta: Scalar = 0,
    precision: Precision = "strict",
    deterministic: bool = True,
    tune: bool = True,
    preactivation: Array | None = None,
) -> ArrayT:
    """Return the transpose of `conv` as a map of x, with conv's epilogue and options.

    x is [N, C, spatial...] and w is [C, K / groups, spatial...]. `padding` is cut from each end of
    the result, and "same" gives sizes of size * stride. `output_padding` is added to the far end.
    """
    return _native.conv_transpose(
        x, w, out, bias, residual, activation, stride, padding, dilation, groups, mode, alpha, beta,
        precision, deterministic, tune, preactivation, output_padding,
    )  # fmt: skip


def set_tuning(enabled: bool) -> None:
    """Say whether every thread autotunes each new GEMM and convolution, once.

    Until this is called, GEMMET_TUNE decides. GEMMET_STORE names a file that keeps the results.
    """
    _native.set_tuning(enabled)
