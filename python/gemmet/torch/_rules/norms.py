"""The norms. Each rule has the signature of PyTorch's function."""

from functools import partial
from typing import Any

import torch

from ..._torch import private
from ..._torch.schema import as_list
from .._calls import Call, Policy
from .._tracer import asked
from .operands import (
    HALVES,
    LEFT_TO_INDUCTOR,
    cast,
    channels_last_strides,
    check,
    in_best_format,
    is_dense_image,
    is_widened,
    require,
    require_dtype,
    suggests_channels_last,
)


def _check_parameters(x: Any, shape: Any, may_be_wide: bool, *parameters: Any) -> None:
    """They share a dtype, which is x's, or if `may_be_wide` float32 beside 16 bits."""
    dtype = None
    for each in parameters:
        if each is not None:
            require(each.shape == shape)
            if dtype is None:
                is_wide = may_be_wide and each.dtype is torch.float32 and x.dtype in HALVES
                dtype = each.dtype if is_wide else x.dtype
            require_dtype(dtype, each)


def _rows(policy: Policy, name: str, x: Any, shape: Any, *parameters: Any) -> tuple[int, Any]:
    """The axis at which a row starts, and the result's dtype."""
    check(policy, x, *parameters)
    shape = shape if type(shape) is tuple else tuple(as_list(shape))
    require(all(type(size) in (int, torch.SymInt) for size in shape))
    require(0 < len(shape) <= x.dim() and x.shape[-len(shape) :] == shape)
    is_wide = is_widened(x, name)
    _check_parameters(x, shape, is_wide or (x.is_cpu and name == "layer_norm"), *parameters)
    return -len(shape), torch.float32 if is_wide else x.dtype


def layer_norm(
    policy: Policy, input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None,
    eps: float = 1e-5, cudnn_enable: bool = True,
) -> Call:  # fmt: skip
    axis, dtype = _rows(policy, "layer_norm", input, normalized_shape, weight, bias)
    require(eps >= 0)
    x = input.contiguous() if policy.is_traced else input
    arguments = [x, None, weight, bias, axis, eps, None, None, None, None]
    call = Call("layer_norm", arguments, input.shape, dtype)
    call.copied = ("x",) * (dtype is not x.dtype)
    return call


def _rms_norm(
    policy: Policy, x: Any, weight: Any, axis: int, eps: float, dtype: Any, is_written: bool = False
) -> Call:
    """Where PyTorch widens x, it saves that copy."""
    require(eps >= 0)
    require(policy.is_traced or x.is_contiguous(), "an input that is not contiguous")
    call = Call("rms_norm", [x, None, weight, axis, eps, None, None, None], x.shape, dtype)
    call.copied = ("x",) * (x.dtype in HALVES and (is_written or x.is_cpu or dtype is not x.dtype))
    return call


def rms_norm(
    policy: Policy, input: Any, normalized_shape: Any, weight: Any = None, eps: float | None = None
) -> Call:
    axis, dtype = _rows(policy, "rms_norm", input, normalized_shape, weight)
    if eps is None:
        eps = torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    return _rms_norm(policy, input, weight, axis, eps, dtype)


def written_rms_norm(policy: Policy, x: Any, weight: Any, eps: float, dtype: Any = None) -> Call:
    """One of the formulas that normalise in float32, round to `dtype` and then scale."""
    check(policy, x, weight)
    require(x.dtype is not torch.float64, "float64 that is normalised in float32")
    require(x.dim() > 0 and weight.shape == x.shape[-1:] and type(eps) is float)
    require(weight.dtype is x.dtype and (dtype or torch.float32) is x.dtype, "mixed dtypes")
    return _rms_norm(policy, x, weight, -1, eps, x.dtype, is_written=True)


def group_norm(
    policy: Policy, input: Any, num_groups: int, weight: Any = None, bias: Any = None,
    eps: float = 1e-5, cudnn_enabled: bool = True,
) -> Call:  # fmt: skip
    check(policy, input, weight, bias)
    x = input
    if is_widened(x, "group_norm"):
        x, weight, bias = cast(torch.float32, x, weight, bias)
    require(x.dim() > 1 and type(num_groups) is int and eps >= 0)
    require(x.numel() > num_groups * num_groups, "too few elements")
    _check_parameters(x, x.shape[1:2], x.is_cpu, weight, bias)
    arguments = [in_best_format(policy, x), num_groups, None, weight, bias, eps, None, None, None]
    call = Call("group_norm", arguments, x.shape, x.dtype)
    call.lent = ("x",) * (not x.is_contiguous())
    is_channels_last = not policy.is_traced and suggests_channels_last(x)
    if is_channels_last and asked(private.group_norm_keeps_format, None, x.device, x.dim()):
        call.strides = channels_last_strides(x.shape)
    return call


def batch_norm(
    policy: Policy, input: Any, running_mean: Any, running_var: Any, weight: Any = None,
    bias: Any = None, training: bool = False, momentum: float = 0.1, eps: float = 1e-5,
) -> Call:  # fmt: skip
    require(training or not policy.is_traced, LEFT_TO_INDUCTOR)
    x, mean, variance = input, running_mean, running_var
    check_batch_norm(policy, x, mean, variance, weight, bias, eps)
    require(policy.is_traced or is_dense_image(x), "an input that is not dense")
    require(type(training) is bool)
    if mean is not None and not policy.is_traced and (training or torch.is_grad_enabled()):
        # PyTorch's own kernels leave their version counters alone, and models rely on that.
        mean, variance = mean.data, variance.data
    arguments = [in_best_format(policy, x), mean, variance, None, weight, bias, eps, None, None]
    if training:
        require(x.numel() > x.shape[1] and type(momentum) in (int, float))
        arguments += [momentum, None, None]
    else:
        require(mean is not None)
    function = "batch_norm_training" if training else "batch_norm"
    if not policy.is_traced:
        return Call(function, arguments, x.shape, x.dtype, x.stride())
    wide = torch.promote_types(x.dtype, torch.float32)
    call = Call(function, arguments, x.shape, x.dtype).replace(
        mean=None, variance=None, batch_mean=wide, inverse_deviation=wide
    )
    if mean is not None:
        count = x.numel() // x.shape[1]
        call.after = partial(_update, policy, mean, variance, momentum, eps, count)
    return call


def _update(
    policy: Policy, mean: Any, variance: Any, momentum: float, eps: float, count: int, made: Any
) -> None:
    """The running statistics, by element-wise work for the compiler."""
    biased = (made["inverse_deviation"].pow(-2) - eps).clamp_min(0)
    for running, own in ((mean, made["batch_mean"]), (variance, biased * count / (count - 1))):
        blend = (running.to(own.dtype) * (1 - momentum) + own * momentum).to(running.dtype)
        if policy.updates is None:
            running.copy_(blend)
        else:
            policy.updates.append((running, blend))


def check_batch_norm(
    policy: Policy, x: Any, mean: Any, variance: Any, weight: Any, bias: Any, eps: float
) -> None:
    check(policy, x, mean, variance, weight, bias)
    require(x.dim() > 1 and eps > 0 and (mean is None) == (variance is None))
    require(not private.any_requires_grad(mean, variance), "statistics that require grad")
    _check_parameters(x, x.shape[1:2], True, mean, variance, weight, bias)
