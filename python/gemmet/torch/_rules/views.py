"""Views of a product's result, through which later work can still join it."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from .._calls import Call, Policy
from .operands import require


def _listed(sizes: Sequence[Any]) -> list[Any]:
    """They come one by one, or as a sequence."""
    given = list(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], (tuple, list)) else sizes)
    require(all(type(each) in (int, torch.SymInt) for each in given))
    return given


def resolved_shape(sizes: Sequence[Any], old: Sequence[int]) -> list[int]:
    shape, count = _listed(sizes), prod(old)
    unknown = [dim for dim, size in enumerate(shape) if size < 0]
    if len(unknown) == 1 and shape[unknown[0]] == -1:
        shape[unknown[0]] = count // -prod(shape)
    require(prod(shape) == count and all(size > 0 for size in shape))
    return shape


def joins_reshape(policy: Policy, call: Call, *sizes: Any) -> Call:
    require(call.function == "matmul" and call.dims is None)
    twin = call.replace()
    twin.view = resolved_shape(sizes, call.shape)
    return twin


def joins_permute(policy: Policy, call: Call, *order: Any) -> Call:
    require(call.function == "matmul" and call.dims is None)
    twin = call.replace()
    twin.dims = _listed(order)
    require(sorted(twin.dims) == list(range(len(call.seen_shape()))))
    return twin


def inwards(call: Call, x: Any) -> Any:
    """x, which is as the caller sees the result, as the function sees it."""
    if call.dims is not None:
        x = x.permute([call.dims.index(dim) for dim in range(len(call.dims))])
    if call.view is not None:
        require(call.policy.is_traced or x.is_contiguous())
        x = x.reshape(call.shape)
    return x
