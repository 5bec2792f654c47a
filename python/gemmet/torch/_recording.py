"""Autograd for a Call in eager mode.

What to save and which gradients to make is settled once, as a Program repeats the same call. The
operators' own Recorder decides that anew each time, which would take longer than PyTorch's node.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._errors import Error, Unsupported, is_of_earlier_call
from .._torch import library, private
from .._torch.layouts import dense_strides, layout_of, stacked_order
from .._torch.operators import OPERATORS
from ._stand_ins import STAND_INS


def launch(kernel: Callable[..., Any], *arguments: Any) -> Any:
    """A capture may hold a call that its warm-up lacked, for which PyTorch is not warm either."""
    try:
        return kernel(*arguments)
    except Unsupported:
        if not (torch.cuda.is_initialized() and private.is_capturing()):
            raise
    _native.plan_under_capture(True)
    try:
        return kernel(*arguments)
    finally:
        _native.plan_under_capture(False)


def snapshot(x: Any) -> Any:
    """A copy that is broadcast where x is."""
    if 0 not in x.stride():
        return x.clone()
    return x[tuple(slice(1 if step == 0 else None) for step in x.stride())].clone().expand(x.shape)


def _linked_snapshot(x: Any) -> Any:
    """A second derivative reaches x through it."""
    with torch.enable_grad():
        return snapshot(x)


def _dense(shape: Any, order: Any, dtype: Any) -> tuple[Any, Any, Any]:
    shape = tuple(shape)
    return shape, dense_strides(shape, tuple(order or range(len(shape)))), dtype


class Recording:
    """It holds no tensor."""

    def __init__(self, function: str, arguments: list[Any], copied: Any, lent: Any) -> None:
        self.description = description = OPERATORS[function].description
        self.kernel, self.stand_in = OPERATORS[function].kernel, STAND_INS[function]
        self.backward = getattr(_native.backward, function)
        rule, slots, a = description.gradient, description.slots, description.named(arguments)
        assert rule is not None
        tensors = {name: slot for slot, name in description.inputs if isinstance(a[slot], Tensor)}
        inputs = [name for name in rule.inputs.split() if name in tensors]
        self.wanted = tuple(name for name in inputs if a[slots[name]].requires_grad)
        self.wanted_slots = [slots[name] for name in self.wanted]
        saves = rule.saves if isinstance(rule.saves, str) else rule.saves(a, self.wanted)
        read = {*saves.split(), *self.stand_in.saves(a).split()}
        self.kept = [(slot, name) for slot, name in description.outputs if name in read]
        self.saved_inputs = [
            slot for name, slot in tensors.items() if name in read or name not in inputs
        ]
        # Their places among the saved inputs.
        self.copied, self.lent = (
            [place for place, slot in enumerate(self.saved_inputs) if a._fields[slot] in names]
            for names in (copied, lent)
        )
        self.saved_slots = [*self.saved_inputs, *(slot for slot, _ in self.kept)]
        # The backward call's arguments, with a Layout for each input that it does not read.
        self.arguments = [None if isinstance(each, Tensor) else each for each in arguments]
        self.unread = []
        for slot in (slots[name] for name in inputs if name not in read):
            layout = self.arguments[slot] = layout_of(a[slot])
            self.unread.append((slot, tuple(layout.shape), (0,) * len(layout.shape), layout.dtype))
        self._plan_gradients(a, rule)

    def _plan_gradients(self, a: Any, rule: Any) -> None:
        """Each is dout itself, a slice of a stack, or a new tensor in its input's order."""
        equals = rule.equals(a) if rule.equals else {}
        self.keys = [f"d{name}" for name in self.wanted]
        self.stack, self.stacked, self.made = None, [], []
        if rule.stacked and {*rule.stacked} <= {*self.wanted}:
            parts = [getattr(a, name) for name in rule.stacked]
            if (order := stacked_order(parts)) is not None:
                self.stack = _dense((len(parts), *parts[0].shape), order, parts[0].dtype)
                self.stacked = [f"d{name}" for name in rule.stacked]
        for place, name in enumerate(self.wanted):
            shape, dtype, order = layout_of(getattr(a, name))
            if equals.get(name) == "out" and shape == a.out.shape and dtype is a.out.dtype:
                self.keys[place] = "dout"
            elif self.keys[place] not in self.stacked:
                self.made.append((self.keys[place], *_dense(shape, order, dtype)))

    def gradients(self, arguments: list[Any], dout: Any) -> list[Any]:
        arrays = {"dout": dout}
        if self.stack is not None:
            shape, strides, dtype = self.stack
            parts = dout.new_empty_strided(shape, strides, dtype=dtype).unbind()
            arrays.update(zip(self.stacked, parts, strict=True))
        for key, shape, strides, dtype in self.made:
            arrays[key] = dout.new_empty_strided(shape, strides, dtype=dtype)
        for slot, shape, zeros, dtype in self.unread:
            arguments[slot] = dout.new_empty_strided(shape, zeros, dtype=dtype)
        if len(arrays) > 1:
            launch(self.backward, arrays, *arguments)
        return [arrays[key] for key in self.keys]


def _forward(context: Any, recording: Recording, arguments: list[Any], *inputs: Any) -> Any:
    for slot, _ in recording.kept:
        if arguments[slot] is None:
            arguments[slot] = True
    made = launch(recording.kernel, *arguments)
    saved = [arguments[slot] for slot in recording.saved_inputs]
    for place in recording.copied:
        saved[place] = _linked_snapshot(saved[place])
    if recording.lent and private.saved_tensor_hooks() is not None:  # Then no version is checked.
        for place in recording.lent:
            saved[place] = _linked_snapshot(saved[place])
    context.set_materialize_grads(False)
    context.save_for_backward(*saved, *[made[name] for _, name in recording.kept])
    context.recording = recording
    return made["out"]


def _backward(context: Any, dout: Any) -> tuple[Any, ...]:
    recording = context.recording
    if dout is None:
        return (None,) * (2 + len(recording.wanted))
    if dout.is_sparse:  # As from a sparse embedding.
        dout = dout.to_dense()
    arguments = recording.arguments.copy()
    for slot, tensor in zip(recording.saved_slots, context.saved_tensors, strict=True):
        arguments[slot] = tensor
    if not torch.is_grad_enabled() and type(dout) is Tensor and _native.is_usual([dout]):
        try:
            return None, None, *recording.gradients(arguments.copy(), dout)
        except Error as error:
            if is_of_earlier_call(error):
                raise
    named = recording.description.named(arguments)
    found = recording.stand_in.gradients(named, dout, recording.wanted)
    return None, None, *map(found.get, recording.wanted)


_apply = library.autograd_function("call", _forward, _backward)


def record(recording: Recording, arguments: list[Any]) -> Any:
    return _apply(recording, arguments, *[arguments[slot] for slot in recording.wanted_slots])
