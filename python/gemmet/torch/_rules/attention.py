"""Attention, softmax and the loss. Each rule has the signature of PyTorch's function."""

from collections.abc import Callable
from typing import Any

import torch

from ... import _native
from ..._torch import private
from ..._torch.layouts import dense_strides, layout_of
from .._calls import Call, Policy
from .._tracer import asked, spoil
from .operands import (
    LEFT_TO_INDUCTOR,
    check,
    check_kind,
    is_autocast,
    is_widened,
    lowered,
    require,
    require_dtype,
)

_TOKENS_OUTSIDE_HEADS = (0, 2, 1, 3)
_FLASH_ALIGNMENT = 8


def attention(
    policy: Policy, query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0.0,
    is_causal: bool = False, *, scale: float | None = None, enable_gqa: bool = False,
    has_own_order: bool = True,
) -> Call:  # fmt: skip
    require(dropout_p == 0, "dropout")
    check(policy, query, key, value)
    mask = attn_mask
    if mask is not None:
        check_kind(policy, mask)
        require(not is_causal and 2 <= mask.dim() <= 4)
    if mask is None or mask.dtype is torch.bool:
        q, k, v = lowered(query, key, value)
    else:
        check(policy, mask)
        q, k, v, mask = lowered(query, key, value, mask)
    require(q.dim() == k.dim() == v.dim() == 4, "other than four dimensions")
    batch, heads, queries, _ = q.shape
    require(k.shape[0] == batch and k.shape[:3] == v.shape[:3], "broadcast keys")
    require(enable_gqa or k.shape[1] == heads, "broadcast keys")
    require(k.numel() > 0 and v.numel() > 0, "an empty tensor")
    require(type(is_causal) is type(enable_gqa) is bool)
    require(scale is None or type(scale) in (int, float))
    arguments = [
        q, k, v, None, scale, "top_left" if is_causal else None, None, mask, None, None, None, None,
        None, None, None, True, True,
    ]  # fmt: skip
    shape = (batch, heads, queries, v.shape[3])
    call = Call("attention", arguments, shape, q.dtype)
    kernel = "MATH"
    if has_own_order and not policy.is_traced:
        options = (mask, is_causal, scale, enable_gqa)
        kernel = asked(private.attention_kernel, private.attention_settings, q, k, v, *options)
    call.copied = ("q", "k", "v", "mask")
    if kernel != "MATH" or (policy.is_traced and has_own_order):
        is_converted = mask is not None and (mask.dtype is torch.bool or mask.requires_grad)
        call.copied = ("mask",) * is_converted
    if kernel != "MATH":
        require(all(q.stride()), "broadcast queries")
        order = _TOKENS_OUTSIDE_HEADS if kernel == "EFFICIENT_ATTENTION" else layout_of(q).order
        call.strides = order and dense_strides(shape, order)
        if kernel == "FLASH_ATTENTION" and q.is_cuda and shape[3] % _FLASH_ALIGNMENT:
            # It pads each head, and gives a slice.
            padded = (*shape[:3], shape[3] + -shape[3] % _FLASH_ALIGNMENT)
            call.strides = dense_strides(padded, (0, 1, 2, 3))
    elif torch.is_grad_enabled() and not (policy.is_traced and has_own_order):
        # gemmet saves the result, which PyTorch's plain products leave free to be written.
        call.finish = lambda out: out.clone() if out.requires_grad else out
    return call


def softmax(function: str) -> Callable[..., Call]:
    def rule(
        policy: Policy, input: Any, dim: int, dtype: Any = None, *, _stacklevel: int = 3
    ) -> Call:
        require(not policy.is_traced, LEFT_TO_INDUCTOR)
        check(policy, input)
        require(type(dim) is int and input.dim() > 0 and isinstance(dtype, torch.dtype | None))
        if dtype is None and is_widened(input, f"{function}.int"):
            dtype = torch.float32
        x = input if dtype is None else input.to(dtype)
        check(policy, x)
        return Call(function, [x, dim, None, 1, None, None], x.shape, x.dtype)

    return rule


def cross_entropy(
    policy: Policy, input: Any, target: Any, weight: Any = None, size_average: Any = None,
    ignore_index: int = -100, reduce: Any = None, reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Call:  # fmt: skip
    spoil()  # PyTorch names a target that is out of range, if the call falls to it.
    check(policy, input, weight)
    check_kind(policy, target)
    require(target.dtype is torch.int64, "targets that are probabilities")
    require(size_average is None and reduce is None and reduction in ("mean", "sum", "none"))
    require(weight is None or not weight.requires_grad, "weights that require grad")
    require(type(label_smoothing) in (int, float) and type(ignore_index) is int)
    require(input.dim() > 0)
    require(target.shape == _native.cross_entropy_shape(input.shape, "none"))
    dtype = torch.float32 if is_autocast(input) else input.dtype
    require_dtype(dtype, weight)
    arguments = [input, target, None, weight, ignore_index, label_smoothing, reduction, None, None]
    call = Call("cross_entropy", arguments, target.shape if reduction == "none" else (), dtype)
    call.lent = ("logits",)
    return call


def cross_entropy_of_widened(logits: Any, view: Any, *args: Any, **kwargs: Any) -> Any:
    return torch.nn.functional.cross_entropy(logits.float().reshape(view), *args, **kwargs)


def of_widened(policy: Policy, logits: Any, view: Any, *args: Any, **kwargs: Any) -> Call:
    """The kernel widens 16 bits as it reads them."""
    check(policy, logits)
    require(logits.dtype is not torch.float64)
    call = cross_entropy(policy, logits.reshape(view), *args, **kwargs)
    require(call["weight"] is None)
    call.dtype = torch.float32
    return call
