"""Factors for each output channel, folded into the weights of a product or a convolution.

Nothing is kept between calls, as a write through `.data` leaves no trace by which a stale copy
could be known. Only a compiler that has been told to freeze the weights folds them once.
"""

from math import prod
from typing import Any

import torch

from ... import _native
from ..._torch import private
from .._calls import Call, Policy
from .._tracer import whole
from .norms import check_batch_norm
from .operands import check, is_dense_image, require

# On a GPU, the two launches take as long as a pass over this many bytes.
_LAUNCH_BYTES = 4 << 20
# A layer scale is folded if the result is this many times the size of the weights.
_LEAST_GAIN = 8
_ZEROS: dict[tuple[int, Any, Any], Any] = {}


def _folds(policy: Policy, call: Call, *factors: Any) -> bool:
    if not (call.takes("residual") and call.takes("activation")) or call.needs_grad():
        return False
    if torch.is_grad_enabled() and private.any_requires_grad(*factors):
        return False
    if policy.is_frozen:
        return True
    w = call.arguments[1]
    if w.dtype is torch.float16:  # A scaled weight could leave its narrow range.
        return False
    spared = (prod(call.shape) - 2 * w.numel()) * w.itemsize
    return private.is_likely(spared > (_LAUNCH_BYTES if w.is_cuda else 0))


def _zeros(count: int, dtype: Any, device: Any) -> Any:
    """They are never freed, as a graph may have their address."""
    key = (count, dtype, device)
    if key not in _ZEROS:
        require(device.type == "cpu" or not torch.cuda.is_current_stream_capturing())
        # The copy is done when it returns, so any stream may read it.
        _ZEROS.setdefault(key, torch.zeros(count, dtype=dtype, device="cpu").to(device))
    return _ZEROS[key]


@whole
def _launched(w: Any, bias: Any, mean: Any, variance: Any, *affine: Any) -> tuple[Any, Any]:
    """Each is a batch norm itself: the filters' with no mean and no shift."""
    scale, shift, eps = affine
    count, size = w.shape[0], w.numel() // w.shape[0]
    filters, terms = torch.empty_like(w), w.new_empty(count)
    planes = [each.as_strided((1, count, size), (count * size, size, 1)) for each in (w, filters)]
    run = _native.kernels.batch_norm
    run(planes[0], _zeros(count, mean.dtype, w.device), variance, planes[1], scale, None, eps)
    bias = _zeros(count, w.dtype, w.device) if bias is None else bias
    run(bias[None], mean, variance, terms[None], scale, shift, eps)
    return filters, terms


def _traced(w: Any, bias: Any, mean: Any, variance: Any, *affine: Any) -> tuple[Any, Any]:
    scale, shift, eps = affine
    wide = torch.promote_types(w.dtype, torch.float32)
    factor = torch.rsqrt(variance.to(wide) + eps)
    if scale is not None:
        factor = factor * scale
    terms = (-mean.to(wide) if bias is None else bias - mean.to(wide)) * factor
    if shift is not None:
        terms = terms + shift
    return (w * factor.view(-1, *[1] * (w.dim() - 1))).to(w.dtype), terms.to(w.dtype)


def joins_batch_norm(
    policy: Policy, call: Call, running_mean: Any, running_var: Any, weight: Any = None,
    bias: Any = None, training: bool = False, momentum: float = 0.1, eps: float = 1e-5,
) -> Call | None:  # fmt: skip
    if training or call.function != "conv" or not _folds(policy, call, weight, bias):
        return None
    w, statistics = call["w"], (running_mean, running_var, weight, bias, eps)
    check_batch_norm(policy, w.transpose(0, 1), *statistics)
    if not policy.is_traced and not is_dense_image(w):
        return None
    w, terms = (_traced if policy.is_traced else _launched)(w, call["bias"], *statistics)
    return call.replace(w=w, bias=terms)


def scaled(policy: Policy, call: Call, factor: Any) -> Call | None:
    """A product times a factor for each column, as in a layer scale."""
    if call.function != "matmul" or call["b"].dim() != 2 or not _folds(policy, call, factor):
        return None
    # A frozen copy is memory that Inductor would not take, as it leaves such a factor alone.
    require(private.is_likely(prod(call.shape) >= _LEAST_GAIN * call["b"].numel()))
    check(policy, factor)
    shape, columns = call.seen_shape(), call.shape[-1]
    if call.view is not None and call.view[-1] != columns:
        return None
    place = (len(shape) - 1 if call.dims is None else call.dims.index(len(shape) - 1)) - len(shape)
    if factor.dtype is not call.dtype or not -place <= factor.dim() <= len(shape):
        return None
    if factor.numel() != columns or factor.shape[place] != columns:
        return None
    factor, bias = factor.reshape(columns), call["bias"]
    return call.replace(b=call["b"] * factor, bias=None if bias is None else bias * factor)
