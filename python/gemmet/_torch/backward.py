"""A backward pass, by the extension directly or as the operator NAME_backward."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import _native
from . import library, packed
from .description import Description
from .layouts import Layout, layout_of, stacked_order
from .schema import OUTPUTS, Schema


def _layout(value: Any) -> Layout:
    return value if type(value) is Layout else layout_of(value)


class Backward:
    """Its operator takes the outputs' gradients, the forward call's arguments with the outputs that
    it reads, and for each input the order in memory of its gradient, or None for no gradient.

    An order of one more dimension asks for a stack of the `stacked` gradients.
    """

    def __init__(self, description: Description) -> None:
        assert description.gradient is not None
        self.description, self.rule = description, description.gradient
        self.upstream = [f"d{name}" for name in self.rule.outputs.split()]
        self.inputs = [name for name in self.rule.inputs.split() if name not in self.rule.composed]
        self.stack_size = len(self.rule.stacked)
        if not self.inputs:
            return
        self.native: Callable[..., None] = getattr(_native.backward, description.name)
        self.schema = Schema(description.kinds, dict.fromkeys(OUTPUTS, "Tensor? {0}"))
        fields = [
            *(f"Tensor{'?' * (place > 0)} {name}" for place, name in enumerate(self.upstream)),
            self.schema.text,
            *(f"int[]? {name}_order" for name in self.inputs),
        ]
        name = f"{description.name}_backward"
        self.operator = library.define(name, ", ".join(fields), "Tensor[]", self.kernel, self.fake)
        library.forbid_gradients(name, self.operator, f"gemmet.{description.name}")

    def _allocate(self, arguments: Sequence[Any], orders: Sequence[Any]) -> dict[str, Any]:
        gradients = {}
        for name, order in zip(self.inputs, orders, strict=True):
            if order is not None:
                like = arguments[self.description.slots[name]]
                shape = like.shape if len(order) == like.dim() else (self.stack_size, *like.shape)
                gradients[name] = torch.empty_permuted(
                    shape, order, dtype=like.dtype, device=like.device
                )
        return gradients

    def _unstacked(self, gradients: dict[str, Any], arguments: Sequence[Any]) -> dict[str, Any]:
        first = gradients.get(self.inputs[0]) if self.stack_size else None
        if first is None or first.dim() == arguments[0].dim():
            return gradients
        return gradients | dict(zip(self.rule.stacked, first.unbind(), strict=True))

    def _decode(self, fields: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        arguments = self.schema.decode(fields[len(self.upstream) : -len(self.inputs)])
        return arguments, self._allocate(arguments, fields[-len(self.inputs) :])

    def fake(self, *fields: Any) -> list[Any]:
        return list(self._decode(fields)[1].values())

    def kernel(self, *fields: Any) -> list[Any]:
        arguments, gradients = self._decode(fields)
        arrays = dict(zip(self.upstream, fields, strict=False))
        for name, gradient in self._unstacked(gradients, arguments).items():
            arrays["d" + name] = gradient
        self.description.run(self.native, arguments, arrays)
        return list(gradients.values())

    def __call__(
        self, arguments: list[Any], douts: Sequence[Any], wanted: Sequence[str]
    ) -> dict[str, Any]:
        """The gradients by input. Among the arguments, a Layout stands for one that is not read."""
        slots, dout = self.description.slots, douts[0]
        for slot, _ in self.description.weights:
            if packed.is_packed(arguments[slot]):
                arguments[slot] = packed.unpacked(arguments[slot], dout)
        a = self.description.named(arguments)
        equals = self.rule.equals(a) if self.rule.equals else {}
        gradients, twins, computed = {}, {}, []
        for name in wanted:
            twin = equals.get(name, "")
            if name in self.rule.composed:
                gradients[name] = self.rule.composed[name](a, dout, self)
            elif twin == "out" and _layout(a[slots[name]]).agrees_with(layout_of(dout)):
                gradients[name] = dout
            elif twin in wanted and _layout(a[slots[name]]).agrees_with(_layout(a[slots[twin]])):
                twins[name] = twin
            else:
                computed.append(name)
        if not computed:
            return gradients
        for slot, _ in self.description.inputs:
            unread = arguments[slot]
            if type(unread) is Layout:
                zeros = (0,) * len(unread.shape)
                arguments[slot] = dout.new_empty_strided(unread.shape, zeros, dtype=unread.dtype)
        compute = self._directly if _native.is_usual([*douts, *arguments]) else self._by_operator
        gradients.update(compute(arguments, douts, {name: a[slots[name]] for name in computed}))
        for name, twin in twins.items():
            gradients[name] = gradients[twin]
        return gradients

    def _stacked_order(self, inputs: dict[str, Any]) -> Sequence[int] | None:
        names = self.rule.stacked
        if not names or any(name not in inputs for name in names):
            return None
        return stacked_order([inputs[name] for name in names])

    def _directly(
        self, arguments: list[Any], douts: Sequence[Any], inputs: dict[str, Any]
    ) -> dict[str, Any]:
        arrays = dict(zip(self.upstream, douts, strict=False))
        gradients = {}
        for name, like in inputs.items():
            is_layout = type(like) is Layout
            made = like.empty(douts[0].device) if is_layout else torch.empty_like(like)
            gradients[name] = arrays["d" + name] = made
        self.native(arrays, *arguments)
        return gradients

    def _by_operator(
        self, arguments: list[Any], douts: Sequence[Any], inputs: dict[str, Any]
    ) -> dict[str, Any]:
        orders = {}
        stacked = self._stacked_order(inputs)
        if stacked is not None:
            orders[self.inputs[0]] = list(stacked)
        for name, like in inputs.items():
            if stacked is None or name not in self.rule.stacked:
                shape, _, order = _layout(like)
                orders[name] = list(order or range(len(shape)))
        absent = [None] * (len(self.upstream) - len(douts))
        fields = (*douts, *absent, *self.schema.encode(arguments), *map(orders.get, self.inputs))
        return self._unstacked(dict(zip(orders, self.operator(*fields), strict=True)), arguments)
