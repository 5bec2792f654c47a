"""Pooling and resizing. Each rule has the signature of PyTorch's function."""

import operator
from collections.abc import Callable
from typing import Any

from ... import _native
from ..._torch.schema import as_list
from .._calls import Call, Policy
from .operands import LEFT_TO_INDUCTOR, check, image_strides, in_best_format, require, widened
from .products import sizes_of


def _image(policy: Policy, x: Any, rank: int, name: str) -> Any:
    check(policy, x)
    require(x.dim() == rank + 2, "an input with no batch")
    # Only in two dimensions do all of PyTorch's kernels lay out their results alike.
    require(rank == 2 or x.is_contiguous(), "an input that is not contiguous")
    return in_best_format(policy, widened(x, f"{name}{rank}d"))


def _windows(rank: int, kernel_size: Any, stride: Any, padding: Any) -> tuple[Any, Any, Any]:
    window, padding = sizes_of(kernel_size, rank), sizes_of(padding, rank)
    require(all(0 <= 2 * side <= size for side, size in zip(padding, window, strict=True)))
    return (
        window,
        sizes_of(stride, rank) if stride is not None and as_list(stride) else window,
        padding,
    )


def _call(policy: Policy, function: str, arguments: list[Any], shape: Any) -> Call:
    x = arguments[0]
    require(all(size > 0 for size in shape), "an empty tensor")
    return Call(function, arguments, shape, x.dtype, image_strides(policy, x, shape))


def max_pool(rank: int) -> Callable[..., Call]:
    def rule(
        policy: Policy, input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0,
        dilation: Any = 1, ceil_mode: bool = False, return_indices: bool = False,
    ) -> Call:  # fmt: skip
        require(return_indices is False, "indices")
        require(type(ceil_mode) is bool)
        x = _image(policy, input, rank, "max_pool")
        window, stride, padding = _windows(rank, kernel_size, stride, padding)
        options = (stride, padding, sizes_of(dilation, rank), ceil_mode)
        shape = _native.max_pool_shape(x.shape, window, *options)
        return _call(policy, "max_pool", [x, window, None, *options, None, None], shape)

    return rule


def avg_pool(rank: int) -> Callable[..., Call]:
    def rule(
        policy: Policy, input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0,
        ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: Any = None,
    ) -> Call:  # fmt: skip
        require(divisor_override is None, "a divisor")
        require(type(ceil_mode) is type(count_include_pad) is bool)
        x = _image(policy, input, rank, "avg_pool")
        window, *options = *_windows(rank, kernel_size, stride, padding), ceil_mode
        require(rank < 3 or all(map(operator.ge, x.shape[2:], window)))
        shape = _native.avg_pool_shape(x.shape, window, *options)
        return _call(policy, "avg_pool", [x, window, None, *options, count_include_pad], shape)

    return rule


def adaptive_avg_pool(rank: int) -> Callable[..., Call]:
    def rule(policy: Policy, input: Any, output_size: Any) -> Call:
        require(not policy.is_traced, LEFT_TO_INDUCTOR)
        x = _image(policy, input, rank, "adaptive_avg_pool")
        require(all(each == 1 for each in sizes_of(output_size, rank)), "a size other than 1")
        return _call(policy, "global_avg_pool", [x, None], (*x.shape[:2], *[1] * rank))

    return rule


def mean(policy: Policy, input: Any, dim: Any = None, keepdim: bool = False) -> Call:
    """Over an image's pixels, as in squeeze-and-excitation, it is global pooling."""
    check(policy, input)
    require(not policy.is_traced and input.dim() == 4 and type(dim) in (tuple, list))
    require(sorted(each + 4 * (each < 0) for each in dim) == [2, 3])
    shape = (*input.shape[:2], 1, 1)
    call = Call("global_avg_pool", [input, None], shape, input.dtype)
    call.view = None if keepdim else shape[:2]
    return call


def interpolate(
    policy: Policy, input: Any, size: Any = None, scale_factor: Any = None, mode: str = "nearest",
    align_corners: bool | None = None, recompute_scale_factor: Any = None, antialias: bool = False,
) -> Call:  # fmt: skip
    require(not policy.is_traced, LEFT_TO_INDUCTOR)
    check(policy, input)
    rank = input.dim() - 2
    require(align_corners is None or type(align_corners) is bool)
    require(1 <= rank <= 3 and (size is None) != (scale_factor is None))
    require(not antialias and not recompute_scale_factor, "antialiasing or a recomputed factor")
    is_nearest = mode == "nearest"
    require(is_nearest or mode == ("linear", "bilinear", "trilinear")[rank - 1], f"the mode {mode}")
    x = _image(policy, input, rank, f"upsample_{mode}")
    given = size if scale_factor is None else scale_factor
    each = as_list(given) if isinstance(given, (tuple, list)) else [given] * rank
    if scale_factor is not None:
        exact = [old * factor for old, factor in zip(x.shape[2:], each, strict=True)]
        require(all(new == int(new) for new in exact), "a factor that gives part of a pixel")
        each = [int(new) for new in exact]
    require(len(each) == rank)
    size = sizes_of(each, rank)
    if is_nearest:
        # PyTorch finds a source in float32, which other ratios can round to its neighbour.
        ratios = [divmod(new, old) for old, new in zip(x.shape[2:], size, strict=True)]
        require(align_corners is None)
        require(
            all(rest == 0 and ratio.bit_count() == 1 for ratio, rest in ratios),
            "a ratio that is no power of two",
        )
    arguments = [x, size, None, "nearest" if is_nearest else "linear", bool(align_corners)]
    return _call(policy, "resize", arguments, (*x.shape[:2], *size))
