"""The registered operators of one function: NAME, which is functional, and NAME_into."""

from functools import partial
from typing import Any

import torch

from .. import _native
from . import autocast, library, packed, private, refusals
from .description import Description
from .recorder import Recorder
from .schema import OUTPUTS, Schema

_BYTE = torch.uint8


def _run_kernel(description: Description, arguments: list[Any]) -> dict[str, Any]:
    for slot, _ in description.weights:
        arguments[slot] = packed.resolve(arguments[slot])
    made: dict[str, Any] = description.run(getattr(_native.kernels, description.name), arguments)
    return made


class Functional:
    """It takes a dtype for each optional output that is wanted, and returns all the outputs, with
    an empty tensor for each of the others. What the function updates, it returns anew."""

    def __init__(self, description: Description, recorder: Recorder | None) -> None:
        self.description, self.recorder = description, recorder
        self.names = [name for _, name in description.outputs]
        self.updated = description.of_kind("Updated")
        dtype = "ScalarType? {0}_dtype"
        self.schema = Schema(
            description.kinds, {"Out": dtype, "Side": dtype, "Updated": "Tensor? {0}"}
        )
        returns = ", ".join(f"Tensor {name}" for name in self.names)
        name = description.name
        self.operator = library.define(
            name, self.schema.text, f"({returns})", self.kernel, self.fake
        )
        library.implement(name, self.autograd, "Autograd")
        if description.autocast is not None:
            for device_type, key in private.AUTOCAST_KEYS.items():
                library.implement(name, self._autocast_kernel(device_type), key)

    def __call__(self, arguments: list[Any]) -> dict[str, Any]:
        return self._by_name(self.operator(*self.schema.encode(arguments)))

    def _by_name(self, outputs: Any) -> dict[str, Any]:
        return dict(zip(self.names, outputs if len(self.names) > 1 else [outputs], strict=True))

    def _in_order(self, made: dict[str, Any]) -> Any:
        if len(self.names) == 1:
            return made[self.names[0]]
        if len(made) == len(self.names):
            return tuple([made[name] for name in self.names])
        like = next(iter(made.values()))
        return tuple(
            [made[name] if name in made else like.new_empty(0, dtype=_BYTE) for name in self.names]
        )

    def kernel(self, *fields: Any) -> Any:
        arguments = self.schema.decode(fields)
        for slot, _ in self.updated:
            if arguments[slot] is not None:
                arguments[slot] = arguments[slot].clone()
        return self._in_order(_run_kernel(self.description, arguments))

    def fake(self, *fields: Any) -> Any:
        description, arguments = self.description, self.schema.decode(fields)
        refusals.refuse_meta_beside_real(description, arguments)
        layouts = description.layouts(arguments)
        device = next(field.device for field in fields if isinstance(field, torch.Tensor))
        made = {}
        for slot, name in description.outputs:
            wish = arguments[slot]
            if isinstance(wish, torch.Tensor):
                made[name] = torch.empty_like(wish)
            elif wish is not None:
                made[name] = layouts[name]._replace(dtype=wish).empty(device)
            elif (slot, name) in description.outs and name in layouts:
                made[name] = layouts[name].empty(device)
        return self._in_order(made)

    def autograd(self, keys: Any, *fields: Any) -> Any:
        needs_grad = torch.is_grad_enabled() and private.any_requires_grad(*fields)
        if needs_grad or private.may_have_tangents():
            arguments = self.schema.decode(fields)
            refusals.refuse_transforms(zip(self.description.kinds, arguments, strict=True))
            if needs_grad and self.recorder is not None:
                return self._in_order(self.recorder(arguments, partial(self._recorded, keys)))
            refusals.refuse_gradients(self.description, arguments)
        return private.below_autograd(self.operator, keys, fields)

    def _recorded(self, keys: Any, *given: Any) -> dict[str, Any]:
        arguments = list(given)
        for slot, name in self.description.outputs:
            if arguments[slot] is True:
                arguments[slot] = self.description.layouts(arguments)[name].dtype
        fields = self.schema.encode(arguments)
        return self._by_name(private.below_autograd(self.operator, keys, fields))

    def _autocast_kernel(self, device_type: str) -> library.Kernel:
        def kernel(*fields: Any) -> Any:
            with private.without_autocast(device_type):
                arguments = self.schema.decode(fields)
                autocast.cast(self.description, arguments, device_type)
                return self.operator(*self.schema.encode(arguments))

        return kernel


class Writer:
    """It writes the arrays that it is given, returns nothing, and has no gradient."""

    def __init__(self, description: Description) -> None:
        self.description = description
        self.schema = Schema(description.kinds, dict.fromkeys(OUTPUTS, "Tensor({0}!)? {0}"))
        name = f"{description.name}_into"
        self.operator = library.define(name, self.schema.text, "()", self.kernel, self.fake)
        library.implement(name, self.autograd, "Autograd")

    def __call__(self, arguments: list[Any]) -> None:
        self.operator(*self.schema.encode(arguments))

    def kernel(self, *fields: Any) -> None:
        _run_kernel(self.description, self.schema.decode(fields))

    def fake(self, *fields: Any) -> None:
        refusals.refuse_meta_beside_real(self.description, self.schema.decode(fields))

    def autograd(self, keys: Any, *fields: Any) -> None:
        if private.any_requires_grad(*fields) or private.may_have_tangents():
            arguments = self.schema.decode(fields)
            refusals.refuse_transforms(zip(self.description.kinds, arguments, strict=True))
            refusals.refuse_gradients(self.description, arguments)
        private.below_autograd(self.operator, keys, fields)
