"""Cutting one projection into q, k and v, with a backward pass that need not copy.

Attention lays out its three gradients in one tensor if its inputs lie so. PyTorch's own backward
pass of the cut would then copy them into another.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._torch import library, private
from ..._torch.layouts import spacing_of
from .._tracer import whole

CUTS = {
    getattr(owner, name): name for name in ("unbind", "split", "chunk") for owner in (torch, Tensor)
}


def _forward(context: Any, x: Any, call: Any) -> Any:
    function, args, kwargs, context.dim = call
    context.is_unbind = CUTS[function] == "unbind"
    return tuple(function(x, *args, **kwargs))


def _as_one(douts: Sequence[Any], dim: int, is_unbind: bool) -> Any:
    """Their stack or concatenation as a view, if there is one."""
    first, base = douts[0], private.base_of(douts[0])
    if base is None or any(private.base_of(each) is not base for each in douts):
        return None
    if (spacing := spacing_of(douts)) is None:
        return None
    shape, strides = list(first.shape), list(first.stride())
    if is_unbind:
        shape.insert(dim, len(douts))
        strides.insert(dim, spacing)
    elif spacing == shape[dim] * strides[dim]:
        shape[dim] *= len(douts)
    else:
        return None
    return base.as_strided(shape, strides, first.storage_offset())


def _backward(context: Any, *douts: Any) -> Any:
    joined = None if torch.is_grad_enabled() else _as_one(douts, context.dim, context.is_unbind)
    if joined is None:
        joined = (torch.stack if context.is_unbind else torch.cat)(douts, context.dim)
    return joined, None


_apply = library.autograd_function("cut", _forward, _backward)


@whole
def _recorded(x: Any, call: Any) -> Any:
    return _apply(x, call)


def cut(function: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    """As the function itself, which is one of CUTS."""
    parts = function(x, *args, **kwargs)
    is_plain = type(x) in private.PLAIN or private.is_tracing_tensor(x)
    if len(parts) != 3 or not (is_plain and x.requires_grad and torch.is_grad_enabled()):
        return parts
    place = 0 if CUTS[function] == "unbind" else 1
    dim = args[place] if place < len(args) else kwargs.get("dim", 0)
    if type(dim) is not int or private.transformer() is not None:
        return parts
    return _recorded(x, (function, args, kwargs, dim % x.dim()))
