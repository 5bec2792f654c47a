"""Autocast's policies, which are PyTorch's for each kind of operation.

Which of its operators PyTorch runs in float32 varies by device and release, so a policy names its
peer and asks. A peer's {} stands for the number of x's spatial dimensions.
"""

from functools import reduce
from typing import Any

import torch

from . import private
from .description import Autocast, Description

_CASTABLE = (torch.float16, torch.bfloat16, torch.float32)


def _is_castable(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in _CASTABLE


def lowered(names: str, unless_float32: str = "") -> Autocast:
    """To autocast's dtype. The kernels take the others in float32 too, which spares a cast."""
    always, others = names.split(), unless_float32.split()

    def policy(a: Any, device_type: str) -> dict[str, Any]:
        if not _is_castable(a[0]):
            return {}
        dtype = torch.get_autocast_dtype(device_type)
        casts = dict.fromkeys(always, dtype)
        for name in others:
            if getattr(getattr(a, name), "dtype", torch.float32) is not torch.float32:
                casts[name] = dtype
        return casts

    return policy


def in_float32(names: str, peer: str | None = None) -> Autocast:
    """If "out" is named and x is not, the kernel widens x as it reads it."""
    casts = dict.fromkeys(names.split(), torch.float32)

    def policy(a: Any, device_type: str) -> dict[str, Any]:
        applies = _is_castable(a[0]) and (
            peer is None or private.is_autocast(peer.format(a[0].dim() - 2), device_type)
        )
        return casts if applies else {}

    return policy


def promoted(names: str) -> Autocast:
    """To the widest. PyTorch always promotes these, and autocast relies on that."""
    operands = names.split()

    def policy(a: Any, device_type: str) -> dict[str, Any]:
        tensors = [getattr(a, name) for name in operands]
        if not all(map(_is_castable, tensors)) or len({each.dtype for each in tensors}) == 1:
            return {}
        dtypes = [each.dtype for each in tensors if each.dim() > 0] or [t.dtype for t in tensors]
        return dict.fromkeys(operands, reduce(torch.promote_types, dtypes))

    return policy


def cast(description: Description, arguments: list[Any], device_type: str) -> bool:
    """Applies the policy to the arguments, in place, and returns whether any changed."""
    assert description.autocast is not None
    has_changed = False
    for name, dtype in description.autocast(description.named(arguments), device_type).items():
        slot = description.slots[name]
        value = arguments[slot]
        if value is None:
            if name == "out":
                arguments[slot], has_changed = dtype, True
        elif _is_castable(value) and value.dtype is not dtype:
            arguments[slot], has_changed = value.to(dtype=dtype), True
    return has_changed
