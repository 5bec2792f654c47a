"""Element-wise functions: as epilogues of a Call, and alone where PyTorch's kernel is a slow one.

A function that `joins` takes a Call among its operands, and gives a Call that does both, or None.
"""

from collections.abc import Callable
from typing import Any

import torch

from ..._torch import private
from ..._torch.layouts import dense_strides, layout_of
from ..._types import Activation
from .._calls import Call, Policy, settled
from . import folding
from .operands import channels_last_strides, check, in_best_format, is_dense_image, require
from .views import inwards

# Below this, a kernel is done sooner than the host can plan the next.
_LARGE_BYTES = 4 << 20
_PRODUCTS = ("matmul", "conv", "conv_transpose")

# Each gives gemmet's activation for the options of one of PyTorch's.
Naming = Callable[..., Activation]


def named(name: Activation) -> Naming:
    return lambda inplace=False: name


def gelu(*, approximate: str = "none") -> Activation:
    return "gelu_tanh" if {"none": False, "tanh": True}[approximate] else "gelu"


def hardtanh(min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Activation:
    require(min_val == 0 and max_val > 0)
    return ("clipped_relu", float(max_val))


def leaky_relu(negative_slope: float = 0.01, inplace: bool = False) -> Activation:
    require(negative_slope >= 0)
    return ("leaky_relu", float(negative_slope))


def elu(alpha: float = 1.0, inplace: bool = False) -> Activation:
    require(alpha >= 0)
    return ("elu", float(alpha))


def swish(beta: float = 1.0) -> Activation:
    require(type(beta) is float)
    return ("swish", beta)


def joins_activation(naming: Naming) -> Callable[..., Call | None]:
    def joins(policy: Policy, call: Call, *args: Any, **kwargs: Any) -> Call | None:
        activation = naming(*args, **kwargs)
        if not call.takes("activation"):
            return None
        if activation != "relu" and call.function in _PRODUCTS and call.needs_grad():
            # Only a plain product stores its preactivation for nothing. With frozen weights it
            # would save an input that PyTorch lets go.
            if call.function != "matmul" or not call.takes("residual"):
                return None
            if not call["b"].requires_grad:
                return None
        return call.replace(activation=activation)

    return joins


def _like(x: Any, function: str, arguments: list[Any]) -> Call:
    """With a result in x's order in memory."""
    call = Call(function, arguments, x.shape, x.dtype)
    if not x.is_contiguous():
        order = layout_of(x).order
        strides = order and dense_strides(x.shape, order)
        call.strides = channels_last_strides(x.shape) if is_dense_image(x) else strides
    return call


def is_large(x: Any) -> bool:
    """A tracer's tensors are of other classes, so element-wise work is left to the compiler."""
    return bool(type(x) in private.PLAIN and x.is_cuda and x.numel() * x.itemsize >= _LARGE_BYTES)


def activation(naming: Naming, always: bool = False) -> Callable[..., Call]:
    """`always` is for a formula, which PyTorch runs as several passes."""

    def rule(policy: Policy, x: Any, *args: Any, **kwargs: Any) -> Call:
        require((always and not policy.is_traced) or is_large(x))
        check(policy, x)
        require(all(x.stride()))
        name = naming(*args, **kwargs)
        # PyTorch saves their results, and so leaves x free to be written.
        require(
            name not in ("sigmoid", "tanh") or not (x.requires_grad and torch.is_grad_enabled())
        )
        return _like(x, "activate", [x, name, None, 1, 0])

    return rule


def broadcast(function: str) -> Callable[..., Call]:
    """PyTorch vectorises a binary function only if its operands have the same strides."""

    def rule(policy: Policy, a: Any, b: Any) -> Call:
        require(isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor))
        if b.numel() > a.numel() and sum(size > 1 for size in a.shape) <= 1:
            a, b = b, a  # One dimension says nothing of the result's order.
        require(is_large(a) and b.numel() < a.numel() and b.is_cuda)
        check(policy, a, b)
        require(a.dtype is b.dtype and all(a.stride()) and b.dim() <= a.dim())
        return _like(a, function, [a, b, None])

    return rule


def _is_open(value: Any) -> bool:
    return type(value) is Call and value.takes("residual") and value.takes("activation")


def joins_add(policy: Policy, a: Any, b: Any, *, is_in_place: bool = False) -> Call | None:
    is_first = _is_open(a)
    if not is_first and (is_in_place or not _is_open(b)):
        return None
    call: Call = a if is_first else b
    other = settled(b if is_first else a)
    check(policy, other)
    if other.dtype is not call.dtype or other.shape != call.seen_shape():
        return None
    if other.device != call.arguments[0].device:
        return None
    residual = inwards(call, other)
    if policy.is_traced:
        is_rows = call.function == "matmul"
        residual = residual.contiguous() if is_rows else in_best_format(policy, residual)
    else:
        # PyTorch lays out a sum like its first operand.
        is_alike = residual.stride() == call.strides or (
            not call.strides and residual.is_contiguous()
        )
        require(is_first or is_alike)
    summed = call.replace(residual=residual)
    if call.function not in _PRODUCTS:  # A norm finds its activation's input again.
        summed.lent += ("residual",)
    return summed


def joins_add_in_place(policy: Policy, a: Any, b: Any) -> Call | None:
    return joins_add(policy, a, b, is_in_place=True)


def _gated(gate: Any, up: Any) -> Call | None:
    """activation(x @ gate) * (x @ up), as in SwiGLU."""
    if not (_is_open(up) and gate.function == up.function == "matmul"):
        return None
    if gate["activation"] is None or not (gate.takes("residual") and gate.takes("gate")):
        return None
    if any(each.view is not None or each.dims is not None for each in (gate, up)):
        return None
    if gate.source is not up.source or gate["b"].shape != up["b"].shape or up["b"].dim() != 2:
        return None
    if gate["alpha"] != 1 or up["alpha"] != 1 or gate.dtype is not up.dtype:
        return None
    call: Call = up.replace(gate=gate["b"], gate_bias=gate["bias"], activation=gate["activation"])
    call.names += gate.names
    return call


def joins_multiply(policy: Policy, a: Any, b: Any) -> Call | None:
    if type(a) is Call and type(b) is Call:
        return _gated(a, b) or _gated(b, a)
    return folding.scaled(policy, *((a, b) if type(a) is Call else (b, a)))


def joins_multiply_in_place(policy: Policy, a: Any, b: Any) -> Call | None:
    return joins_multiply(policy, a, b) if type(a) is Call else None


def joins_dropout(
    policy: Policy, call: Call, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Call | None:
    return call.replace() if 0 <= p <= 1 and (p == 0 or not training) else None
