"""The layouts of results and gradients. The rules for results mirror the extension's."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from . import private

# Dimensions from the outermost in memory, or None for row-major.
Order = tuple[int, ...] | None


class Layout(NamedTuple):
    """That of a dense tensor."""

    shape: Sequence[int]
    dtype: Any
    order: Order = None

    def empty(self, device: Any) -> Any:
        if self.order is None:
            return torch.empty(size=self.shape, dtype=self.dtype, device=device)
        return torch.empty_permuted(self.shape, self.order, dtype=self.dtype, device=device)

    def agrees_with(self, other: "Layout") -> bool:
        if self is other:
            return True
        sizes = (own == theirs for own, theirs in zip(self.shape, other.shape, strict=True))
        is_alike = self.dtype is other.dtype and self.order == other.order
        return is_alike and len(self.shape) == len(other.shape) and all(map(_is_sure, sizes))


def _is_sure(condition: Any) -> bool:
    """Whether it holds for all the sizes that a graph will serve. It adds no guard."""
    if isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return bool(statically_known_true(condition))


def holds(condition: Any, otherwise: bool) -> bool:
    """A condition on sizes, or `otherwise` if it depends on data that a tracer does not have."""
    if isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_or_true

    return bool((guard_or_true if otherwise else guard_or_false)(condition))


def _memory_order(shape: Sequence[int], strides: Sequence[int]) -> Order:
    """By falling stride. A dimension that is broadcast or has one element keeps its place."""
    steps = [
        step if holds(size > 1, True) else 0 for size, step in zip(shape, strides, strict=True)
    ]
    order = list(range(len(shape)))
    for outer in range(len(order)):
        if holds(steps[order[outer]] == 0, False):
            continue
        for inner in range(outer + 1, len(order)):
            if holds(steps[order[inner]] > steps[order[outer]], False):
                order[outer], order[inner] = order[inner], order[outer]
    return None if order == sorted(order) else tuple(order)


@lru_cache(maxsize=1024)
def _known_layout(shape: Sequence[int], strides: Sequence[int], dtype: Any) -> Layout:
    return Layout(shape, dtype, _memory_order(shape, strides))


@lru_cache(maxsize=1024)
def dense_strides(shape: tuple[int, ...], order: tuple[int, ...]) -> tuple[int, ...]:
    """`order` lists the dimensions from the outermost in memory."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim] = step
        step *= shape[dim]
    return tuple(strides)


def layout_of(x: Any) -> Layout:
    """That of a dense tensor like x, in x's order in memory."""
    if private.is_symbolic(x):
        return Layout(x.shape, x.dtype, _memory_order(x.shape, x.stride()))
    return _known_layout(x.shape, x.stride(), x.dtype)


def spacing_of(tensors: Sequence[Any]) -> Any:
    """The step from each one's first element to the next's, if they are alike and evenly spaced."""
    first = tensors[0]
    spacing = tensors[1].storage_offset() - first.storage_offset()
    for place, each in enumerate(tensors):
        if each.dim() != first.dim() or each.dtype is not first.dtype:
            return None
        own = (*each.shape, *each.stride(), each.storage_offset())
        wanted = (*first.shape, *first.stride(), first.storage_offset() + place * spacing)
        if not all(_is_sure(one == other) for one, other in zip(own, wanted, strict=True)):
            return None
    return spacing if holds(spacing > 0, False) else None


def stacked_order(tensors: Sequence[Any]) -> Sequence[int] | None:
    """That of a stack of them, if they lie as its slices would."""
    if (spacing := spacing_of(tensors)) is None:
        return None
    shape, strides = (len(tensors), *tensors[0].shape), (spacing, *tensors[0].stride())
    return _memory_order(shape, strides) or tuple(range(len(shape)))


def image_layout(x: Any, shape: Sequence[int] | None = None, dtype: Any = None) -> Layout:
    """Channels-last if x is, and else row-major. By default it has x's shape and dtype."""
    shape = x.shape if shape is None else shape
    is_channels_last = (
        x.dim() >= 3
        and holds(x.stride(1) == 1, False)
        and holds(x.shape[1] > 1, True)
        and any(holds(size > 1, True) for size in x.shape[2:])
    )
    order = (0, *range(2, len(shape)), 1) if is_channels_last else None
    return Layout(shape, dtype or x.dtype, order)


def statistics_layout(x: Any, shape: Sequence[int]) -> Layout:
    return Layout(shape, torch.float64 if x.dtype is torch.float64 else torch.float32)
