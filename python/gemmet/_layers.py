"""Pooling, resizing, activations, copies, softmax and the loss."""

from typing import Literal

from . import _native
from ._types import Activation, Array, ArrayT, Causal, Padding, Reduction, Scalar, Sizes


def max_pool(
    x: ArrayT,
    window: Sizes,
    *,
    out: ArrayT | None = None,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    indices: Array | None = None,
    taps: Array | None = None,
) -> ArrayT:
    """Return the maximum of each window of x, which is [N, C, spatial...], as PyTorch does.

    The window is PyTorch's kernel_size, and is the default stride. `padding` is as in `conv`.
    `indices`, of int32 or int64 and the result's shape, receives each maximum's flat index within
    its channel's plane. Of several NaNs that is the first, where PyTorch gives the last.
    `taps`, of uint8, receives its row-major place within a window of up to 256 taps.
    """
    return _native.max_pool(x, window, out, stride, padding, dilation, ceil_mode, indices, taps)


def avg_pool(
    x: ArrayT,
    window: Sizes,
    *,
    out: ArrayT | None = None,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_padding: bool = True,
) -> ArrayT:
    """Return the mean of each window of x, which is [N, C, spatial...], as PyTorch does."""
    return _native.avg_pool(x, window, out, stride, padding, ceil_mode, count_padding)


def global_max_pool(
    x: ArrayT, *, out: ArrayT | None = None, indices: Array | None = None
) -> ArrayT:
    """Return the maximum of each channel of each image, as [N, C, 1...]. out may be [N, C]."""
    return _native.global_max_pool(x, out, indices)


def global_avg_pool(x: ArrayT, *, out: ArrayT | None = None) -> ArrayT:
    """Return the mean of each channel of each image, as [N, C, 1...]. out may be [N, C]."""
    return _native.global_avg_pool(x, out)


def resize(
    x: ArrayT,
    size: Sizes,
    *,
    out: ArrayT | None = None,
    mode: Literal["nearest", "linear"] = "nearest",
    align_corners: bool = False,
) -> ArrayT:
    """Return x, which is [N, C, spatial...], resampled to `size` as by PyTorch's interpolate.

    "linear" is linear, bilinear or trilinear, with no antialiasing. With `align_corners` its corner
    pixels' centres coincide, and not the images' edges.
    """
    return _native.resize(x, size, out, mode, align_corners)


def activate(
    x: ArrayT,
    activation: Activation,
    *,
    out: ArrayT | None = None,
    alpha: Scalar = 1,
    beta: Scalar = 0,
) -> ArrayT:
    """Return alpha * activation(x) + beta * out. out may be x.

    The activations are "identity", "relu", "clipped_relu", "elu", "sigmoid", "tanh", "swish" or
    "silu", "gelu", "gelu_tanh", "leaky_relu", "hardswish" and "hardsigmoid". A pair such as
    ("elu", 0.5) sets the ceiling of "clipped_relu" (6), the alpha of "elu" (1), the beta of "swish"
    (1) or the negative slope of "leaky_relu" (0.01).
    """
    return _native.activate(x, activation, out, alpha, beta)


def copy(x: Array, out: ArrayT) -> ArrayT:
    """Copy x into out, between any strides and dtypes, rounding once to nearest even.

    Integers and E4M3 saturate. Complex to real is refused: copy `x.real`. AMD converts nothing. A
    copy between the host and a GPU waits until it is done.
    """
    return _native.copy(x, out)


def fill(value: Scalar, out: ArrayT) -> ArrayT:
    """Set each element of out to value, as `copy` would convert it."""
    return _native.fill(value, out)


def pack_channels(x: ArrayT, width: int, *, out: ArrayT | None = None) -> ArrayT:
    """Copy [N, C, spatial...] into [N, ceil(C / width), spatial..., width], padded with zeros."""
    return _native.pack_channels(x, width, out)


def unpack_channels(x: Array, out: ArrayT) -> ArrayT:
    """Undo `pack_channels`. out's shape says how many channels there are."""
    return _native.unpack_channels(x, out)


def softmax(
    x: ArrayT,
    axis: int = -1,
    *,
    out: ArrayT | None = None,
    scale: Scalar = 1,
    causal: Causal | None = None,
    lengths: Array | None = None,
) -> ArrayT:
    """Return exp(scale * x) over its sum along an axis. out may be x.

    Entries that `causal` or the rows' `lengths` mask are not read, and give 0. Queries run along
    the dimension before the axis. With "top_left" the first attends to one key, and with
    "bottom_right" the last attends to them all.
    """
    return _native.softmax(x, axis, out, scale, causal, lengths)


def log_softmax(
    x: ArrayT,
    axis: int = -1,
    *,
    out: ArrayT | None = None,
    scale: Scalar = 1,
    causal: Causal | None = None,
    lengths: Array | None = None,
) -> ArrayT:
    """Return the logarithm of `softmax`. Masked entries give minus infinity."""
    return _native.log_softmax(x, axis, out, scale, causal, lengths)


def cross_entropy(
    logits: ArrayT,
    targets: Array,
    *,
    out: ArrayT | None = None,
    weight: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0,
    reduction: Reduction = "mean",
    logsumexp: Array | None = None,
    dlogits: Array | None = None,
) -> ArrayT:
    """Return the loss -log(softmax(logits)[target]), with PyTorch's options.

    logits are [N, classes, ...] or [classes]. targets have that shape without the classes, and are
    indices as in `gather`. `weight` is [classes]. 16-bit logits may have an `out` of float32.

    `logsumexp`, of the targets' shape in float32 or for float64 in that, receives each row's.
    `dlogits` receives the gradient of the result's sum, and may be the logits themselves.
    """
    return _native.cross_entropy(
        logits, targets, out, weight, ignore_index, label_smoothing, reduction, logsumexp, dlogits
    )
