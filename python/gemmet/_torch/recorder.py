"""Autograd: runs a forward call, and saves what its backward pass reads."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .._errors import Unsupported
from . import library, private, refusals
from .backward import Backward
from .description import Description
from .layouts import layout_of
from .schema import SEQUENCES

_REAL = frozenset((torch.float16, torch.bfloat16, torch.float32, torch.float64))
# Runs the forward call, and gives the arrays that it wrote by name.
Run = Callable[..., Mapping[str, Any]]


class Recorder:
    def __init__(self, description: Description) -> None:
        assert description.gradient is not None
        self.description, self.rule = description, description.gradient
        self.inputs = self.rule.inputs.split()
        self.outputs = self.rule.outputs.split()
        self.input_slots = [description.slots[name] for name in self.inputs]
        self.sequences = [slot for slot, _ in description.of_kind(*SEQUENCES)]
        self.gradients = Backward(description)
        self.apply = library.autograd_function(description.name, self._forward, self._backward)
        self.wanted = cache(self._wanted)
        self.plan = cache(self._plan)

    def __call__(self, arguments: list[Any], run: Run) -> dict[str, Any]:
        """The outputs by name: each Out, and the others that the arguments ask for."""
        if private.is_transforming():
            refusals.refuse_transforms(zip(self.description.kinds, arguments, strict=True))
            raise Unsupported(f"{self.description.name} cannot record a gradient under torch.func")
        names: list[str] = []
        inputs = [arguments[slot] for slot in self.input_slots]
        outputs = self.apply((arguments, run, names), *inputs)
        return dict(zip(names, outputs, strict=True))

    def _wanted(self, needs_grad: tuple[bool, ...]) -> tuple[str, ...]:
        return tuple(name for name, needs in zip(self.inputs, needs_grad[1:], strict=True) if needs)

    def _plan(self, saves: str) -> tuple[frozenset[int], frozenset[int]]:
        """The slots of the outputs to keep, and of the inputs that need not be."""
        slots = {self.description.slots[name] for name in saves.split()}
        return frozenset(slots - {*self.input_slots}), frozenset({*self.input_slots} - slots)

    def _checked_tensors(self, arguments: list[Any]) -> dict[int, Any]:
        """The inputs that are tensors, by slot."""
        tensors = {}
        for slot, name in self.description.inputs:
            value = arguments[slot]
            if value is None or type(value) is int:
                continue
            if not isinstance(value, Tensor):
                refusals.refuse_foreign(name, value)
                continue
            tensors[slot] = value
            if name not in self.inputs:
                if value.requires_grad:
                    refusals.refuse_gradient(self.description.name, name)
            elif value.dtype not in _REAL and (value.requires_grad or name == self.inputs[0]):
                raise Unsupported(
                    f"{name}: {self.description.name} has no gradients for {value.dtype};"
                    " detach its arguments, or use torch.no_grad()"
                )
        return tensors

    def _forward(self, context: Any, call: Any, *inputs: Any) -> tuple[Any, ...]:
        arguments, run, names = call
        description, saves = self.description, self.rule.saves
        tensors = self._checked_tensors(arguments)
        wanted = self.wanted(context.needs_input_grad)
        if not isinstance(saves, str):
            saves = saves(description.named(arguments), wanted)
        kept, unread = self.plan(saves)
        for slot, name in description.outputs:
            if arguments[slot] is not None or (slot, name) in description.outs:
                names.append(name)
            elif slot in kept:
                arguments[slot] = True
        made = run(*arguments)

        # The context must hold no tensor but through save_for_backward, or hooks would miss it.
        saved = {}
        for slot, name in description.outputs:
            arguments[slot] = None
            if slot in kept:
                saved[slot] = made[name]
        for slot, tensor in tensors.items():
            if slot in unread:
                arguments[slot] = layout_of(tensor)
            else:
                saved[slot], arguments[slot] = tensor, None
        for slot in self.sequences:
            if arguments[slot] is not None and type(arguments[slot]) is not int:
                arguments[slot] = _snapshot(arguments[slot])
        context.save_for_backward(*saved.values())
        context.call = arguments, tuple(saved), names, wanted
        if len(names) == 1:
            return (made[names[0]],)
        context.mark_non_differentiable(*[made[name] for name in names if name not in self.outputs])
        context.set_materialize_grads(False)
        context.first_output = layout_of(made[self.outputs[0]])
        return tuple(made[name] for name in names)

    def _backward(self, context: Any, *douts: Any) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise library.refuse_second_derivative(f"gemmet.{self.description.name}")
        arguments, slots, names, wanted = context.call
        arguments = arguments.copy()
        for slot, tensor in zip(slots, context.saved_tensors, strict=True):
            arguments[slot] = tensor
        if len(names) > 1:
            first, *rest = [douts[names.index(name)] for name in self.outputs if name in names]
            if first is None:
                if not rest or rest[0] is None:
                    return (None,) * (1 + len(self.inputs))
                first = context.first_output.empty(rest[0].device).zero_()
            douts = (first, *rest)
        if douts[0] is not None and douts[0].is_sparse:  # As from a sparse embedding.
            douts = (douts[0].to_dense(), *douts[1:])
        gradients = self.gradients(arguments, douts, wanted)
        return (None, *map(gradients.get, self.inputs))


def _snapshot(value: Any) -> Any:
    """A copy of an option that its caller cannot change."""
    if isinstance(value, (list, tuple)):
        return tuple([each if type(each) is int else _snapshot(each) for each in value])
    return value if isinstance(value, (str, torch.SymInt)) else deepcopy(value)
