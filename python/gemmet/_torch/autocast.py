"""Autocast's policies, which are PyTorch's for each kind of operation.

Which of its operators PyTorch runs in float32 varies by device and release, so a policy names its
peer and asks. A peer's {} stands for the number of x's spatial dimensions.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import torch

from . import private
from .description import Autocast, Description

_CASTABLE = (torch.float16, torch.bfloat16, torch.float32)


def _is_castable(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in _CASTABLE


def _castable(a: Any, names: str) -> Iterator[Any]:
    return filter(_is_castable, (getattr(a, name) for name in names.split()))


def lowered(names: str, unless_float32: str = "") -> Autocast:
    """To autocast's dtype. The kernels take the others in float32 too, which spares a cast."""

    def policy(a: Any, device_type: str) -> dict[str, Any]:
        if not _is_castable(a[0]):
            return {}
        others = [
            name
            for name in unless_float32.split()
            if getattr(getattr(a, name), "dtype", None) is not torch.float32
        ]
        return dict.fromkeys([*names.split(), *others], torch.get_autocast_dtype(device_type))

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

    def policy(a: Any, device_type: str) -> dict[str, Any]:
        tensors = list(_castable(a, names))
        dtypes = [each.dtype for each in tensors if each.dim() > 0] or [t.dtype for t in tensors]
        return dict.fromkeys(names.split(), reduce(torch.promote_types, dtypes)) if dtypes else {}

    return policy


def cast(description: Description, arguments: list[Any], device_type: str) -> bool:
    """Applies the policy to the arguments, in place, and returns whether any changed."""
    assert description.autocast is not None
    has_changed = False
    for name, dtype in description.autocast(description.named(arguments), device_type).items():
        slot = description.slots[name]
        if name == "out" and arguments[slot] is None:
            arguments[slot], has_changed = dtype, True
        elif _is_castable(arguments[slot]) and arguments[slot].dtype is not dtype:
            arguments[slot], has_changed = arguments[slot].to(dtype), True
    return has_changed
