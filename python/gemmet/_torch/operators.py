"""The calls that the extension diverts. Importing this module registers torch.ops.gemmet."""

from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._errors import InvalidArgument
from .._imports import import_after
from . import autocast, private, refusals
from .description import Description
from .dispatched import Functional, Writer
from .recorder import Recorder
from .rules import DESCRIPTIONS


def _deliver(name: str, value: Any, target: Any) -> None:
    """Copies an output into the caller's array, which may lack its trailing ones."""
    rank = target.dim()
    if value.shape[:rank] != target.shape or any(size != 1 for size in value.shape[rank:]):
        raise InvalidArgument(f"{name}: has shape {tuple(target.shape)}, not {tuple(value.shape)}")
    target.copy_(value if rank == value.dim() else value.reshape(target.shape))


class Operator:
    """Runs a diverted call, or returns NotImplemented for the extension to run it after all.

    With no tracer it skips the dispatcher, which would cost more than all else here.
    """

    def __init__(self, description: Description) -> None:
        self.description = description
        rule = description.gradient
        self.recorder = Recorder(description) if rule is not None and rule.outputs else None
        self.functional = (
            Functional(description, self.recorder) if description.is_functional else None
        )
        self.writer = Writer(description) if description.outputs else None
        self.kernel = getattr(_native.kernels, description.name)
        self.out_slot = description.outs[0][0] if description.outs else -1
        self.sides = description.of_kind("Side", "Updated")
        self.nones = [None] * len(description.kinds)
        # Only a call with no out is cast. Every call has a first argument.
        slot = description.slots["out"] if description.autocast is not None else 0
        _native.skip_autocast_beside(getattr(_native, description.name), slot)

    def __call__(
        self, arguments: list[Any], is_unusual: bool, is_autocast: bool, needs_grad: bool
    ) -> Any:
        description = self.description
        arguments += self.nones[len(arguments) :]
        is_functional = self.functional is not None and arguments[description.outs[0][0]] is None
        if is_unusual and self._is_traced(arguments):
            return self._traced(arguments, is_functional, needs_grad)
        is_cast = is_autocast and self._cast(arguments)
        if not needs_grad:
            if not is_cast:
                return NotImplemented
            self._set_aside(arguments, False, False)  # The kernel would take True for a wish.
            return self._returned(self.kernel(*arguments))
        if not is_functional or self.recorder is None:
            refusals.refuse_gradients(description, arguments)
            return NotImplemented
        late = self._set_aside(arguments, True, False) if self.sides else {}
        return self._returned(self.recorder(arguments, self.kernel), late)

    def _is_traced(self, arguments: list[Any]) -> bool:
        refusals.refuse_transforms(zip(self.description.kinds, arguments, strict=True))
        if private.is_jit_tracing():
            refusals.refuse_tracer(self.description.name, "torch.jit.trace")
        return private.tracer() is not None or any(
            isinstance(each, Tensor) and (each.is_meta or private.dispatches(type(each)))
            for each in arguments
        )

    def _cast(self, arguments: list[Any]) -> bool:
        first = arguments[0]
        if self.description.autocast is None or not isinstance(first, Tensor):
            return False
        device_type = "cuda" if first.is_cuda else "cpu"
        return bool(torch.is_autocast_enabled(device_type)) and autocast.cast(
            self.description, arguments, device_type
        )

    def _set_aside(self, arguments: list[Any], needs_grad: bool, is_traced: bool) -> dict[str, Any]:
        """Takes out the optional outputs that must be made anew, and then copied into.

        The copy gives them their place in autograd's graph, by PyTorch's rules for in-place work.
        """
        late = {}
        for slot, name in self.sides:
            target = arguments[slot]
            if target is None:
                continue
            if not isinstance(target, Tensor):
                raise InvalidArgument(f"{name}: must be a tensor, not {type(target).__name__}")
            is_updated = self.description.kinds[name] == "Updated"
            is_late = is_traced
            if needs_grad and self.recorder is not None and name in self.recorder.outputs:
                # One with no history and no aliases that autograd knows of is as good as new.
                is_shared = sum(each is target for each in arguments) > 1
                is_late = is_late or target.requires_grad or private.is_view(target) or is_shared
            elif needs_grad and target.requires_grad:
                refusals.refuse_gradient(self.description.name, name)
            elif needs_grad and target.is_floating_point() and not is_updated:
                refusals.refuse_writing(self.description.name, name)
            if is_late:
                late[name] = target
                arguments[slot] = target if is_updated else target.dtype
        return late

    def _returned(self, made: dict[str, Any], late: dict[str, Any] | None = None) -> Any:
        if late:
            for name, target in late.items():
                _deliver(name, made[name], target)
        outs = self.description.outs or self.description.outputs[:1]
        return made[outs[0][1]] if len(outs) == 1 else tuple(made.get(name) for _, name in outs)

    def _traced(self, arguments: list[Any], is_functional: bool, needs_grad: bool) -> Any:
        description = self.description
        for slot, name in (*description.inputs, *description.outputs):
            refusals.refuse_foreign(name, arguments[slot])
        if is_functional and self.functional is not None:
            late = self._set_aside(arguments, needs_grad, True)
            return self._returned(self.functional(arguments), late)
        if self.writer is None or self.gives_number(arguments):
            advice = "; give it an out" if self.writer is not None else ""
            refusals.refuse_tracer(description.name, private.tracer(), advice)
        for slot, name in description.outs[:1]:
            if arguments[slot] is None:
                arguments[slot] = description.layouts(arguments)[name].empty(arguments[0].device)
        self.writer(arguments)
        return self._returned({name: arguments[slot] for slot, name in description.outputs})

    def gives_number(self, arguments: list[Any]) -> bool:
        """Whether it is a reduction of BLAS with no out."""
        outs = self.description.outs
        return self.description.results is None and bool(outs) and arguments[outs[0][0]] is None


private.hide_from_dynamo(Operator.__call__)
OPERATORS = {description.name: Operator(description) for description in DESCRIPTIONS}
import_after("torch._dynamo", "gemmet._torch.dynamo")
import_after("torch._inductor.compile_fx", "gemmet._torch.inductor")
