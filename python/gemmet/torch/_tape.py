"""Calls that are put off, so that what follows a product can join it.

Eager code gives no notice of its next call, nor of whether it will use a result twice. So while
only transparent code runs, calls are recorded, and it is given Deferreds for their results. Any
other call plays the tape. A result whose Deferred has gone by then, and which one step alone
reads, need never be stored.
"""

import weakref
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._torch import private
from ._calls import Policy, settled
from ._deferred import CONVOLUTIONS, Deferred, Step
from ._rules import RULES, formulas, plan
from ._words import words

# These read no elements, and so need not wait for the tape.
_QUERIES = frozenset(
    [getattr(Tensor, name) for name in ("size", "dim", "stride", "numel", "is_floating_point")]
    + [getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "is_cuda")]
)
# Nor do these, of tensors that are no Deferreds: steps write only results and running statistics.
_READERS = frozenset(
    getattr(Tensor, name)
    for name in words("__getitem__ view reshape permute transpose unsqueeze expand contiguous")
)
_OPTIONS = frozenset((type(None), bool, int, float, str, torch.dtype, torch.Size))
# Without a Deferred among their operands, these can start a formula.
_OPENINGS = frozenset(formulas.PIECES)
_MAX_STEPS = 64


def _is_operand(value: Any) -> bool:
    kind = type(value)
    if kind in _OPTIONS:
        return True
    if kind in private.PLAIN:
        return bool(value.is_floating_point())
    return kind is tuple and _OPTIONS.issuperset(map(type, value))


def _is_plain_cast(function: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """As in a formula. Those by which Module.to and Module.float convert buffers must not wait."""
    if function is Tensor.float:
        return type(args[0]) is Deferred
    given = (*args[1:], *kwargs.values())
    return len(given) == 1 and type(given[0]) is torch.dtype and given[0].is_floating_point


def _memories(values: Any) -> set[int]:
    """The ids of the tensors among them, or of those that they are views of."""
    with private.without_torch_function():
        tensors = [each for each in values if type(each) in private.PLAIN]
        return {id(each if (base := private.base_of(each)) is None else base) for each in tensors}


def _is_fresh(value: Any) -> bool:
    """Whether it is a step's own new tensor, which no Call that waits can be about to read."""
    if type(value) is not Step or value.uses > 0:
        return False
    return RULES[value.target].name != ""  # Views and casts, which may be aliases, have no name.


class Tape:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        # The mode that records on it, which must not see what it plays.
        self.scope: Callable[[], Any] = type(None)
        self.steps: deque[Step] = deque()
        # How many steps have written in place. A formula cannot span one.
        self.epoch = 0
        self.has_landmark = False
        # The ids of the running statistics that steps will update.
        self.updated: set[int] = set()

    def offer(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """A Deferred for a call, or else None once all that the call must follow has run."""
        if function in _QUERIES:
            return None
        if function in _READERS and Deferred not in map(type, args) and not self.updated:
            return None
        result = self.record(function, args, kwargs)
        if result is None and self.steps and not _counts_batches(function, args):
            self.play()
        return result

    def record(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Deferred | None:
        rule = RULES.get(function)
        if (
            rule is None
            or not args
            or "out" in kwargs
            or not all(map(_is_operand, kwargs.values()))
        ):
            return None
        first = args[0]
        if not rule.may_wait:
            is_idle = function is functional.dropout and type(first) is Deferred
            is_idle = is_idle and 0 <= kwargs["p"] <= 1 and not (kwargs["p"] and kwargs["training"])
            return first if is_idle else None
        if rule.is_minor and not self.steps and function not in _OPENINGS:
            return None
        if function in (Tensor.to, Tensor.float) and not _is_plain_cast(function, args, kwargs):
            return None
        if self._must_play_first(function, args, kwargs):
            self.play()
        operands = self._operands(args)
        mutates = rule.mutates(args, kwargs)
        if operands is None or (mutates and not _is_fresh(operands[0])):
            return None
        return self._append(Step(function, operands, kwargs, mutates), first)

    def _must_play_first(self, function: Any, args: Any, kwargs: dict[str, Any]) -> bool:
        if self.updated and not self.updated.isdisjoint(_memories((*args, *kwargs.values()))):
            return True
        if function is functional.batch_norm and kwargs["training"]:
            read = (each for step in self.steps for each in (*step.args, *step.kwargs.values()))
            if not _memories(args[1:3]).isdisjoint(_memories(read)):
                return True
        # Nothing joins a convolution from before it, and a short tape keeps the device busy.
        is_fed = function in CONVOLUTIONS and type(args[0]) is Deferred
        is_fed = is_fed and args[0]._step.value is None
        return is_fed or len(self.steps) >= _MAX_STEPS

    def _operands(self, args: Any) -> list[Any] | None:
        operands = []
        for value in args:
            if type(value) is Deferred:
                if value._step.value is None and value._tape is self:
                    operands.append(value._step)
                    continue
                value = value._tensor()
            if not _is_operand(value):
                return None
            operands.append(value)
        return operands

    def _append(self, step: Step, first: Any) -> Deferred:
        for operand in step.args:
            if type(operand) is Step:
                operand.uses += 1
        if step.mutates:  # The same Deferred now stands for the new value.
            self.epoch += 1
            result: Deferred = first
            result._step.handle, result._step = type(None), step
        else:
            result = Deferred(self, step)
        step.handle, step.epoch = weakref.ref(result), self.epoch
        if step.target is functional.batch_norm and step.kwargs["training"]:
            self.updated |= _memories(step.args[1:3])
        self.has_landmark = self.has_landmark or step.target in formulas.LANDMARKS
        self.steps.append(step)
        return result

    def play(self) -> None:
        """Runs the steps in order. One that may yet be joined stays a Call until it is read."""
        if self.has_landmark:
            self._replace_formulas()
        steps, self.steps, self.has_landmark = self.steps, deque(), False
        self.updated.clear()
        is_on_top = private.top_function_mode() is self.scope() is not None
        with private.without_top_function_mode() if is_on_top else nullcontext():
            while steps:
                step = steps.popleft()
                args = [each.value if type(each) is Step else each for each in step.args]
                step.args = None
                value = plan(self.policy, RULES[step.target], step.target, args, step.kwargs)
                may_wait = step.uses == 1 and step.handle() is None
                step.value = value if may_wait else settled(value)
                del args, value  # So that a result is freed after its last use.

    def _replace_formulas(self) -> None:
        replaced: set[Step] = set()
        for last in reversed(self.steps):

            def is_inner(step: Step, uses: int, epoch: int = last.epoch) -> bool:
                return step.uses == uses and step.handle() is None and step.epoch == epoch

            if last in replaced or (match := formulas.recognise(last, is_inner)) is None:
                continue
            replaced.update(match.inner)
            changes = [(step.args, -1) for step in (last, *match.inner)] + [(match.args, 1)]
            for operands, change in changes:
                for operand in operands:
                    if type(operand) is Step:
                        operand.uses += change
            last.target, last.args, last.kwargs = match.formula, match.args, {}
        self.steps = deque(step for step in self.steps if step not in replaced)


def _counts_batches(function: Any, args: Any) -> bool:
    """Adding a number to a tensor of integers, as batch norm does. No step reads such a tensor."""
    if function is not Tensor.add_ or len(args) != 2 or type(args[0]) is not Tensor:
        return False
    return type(args[1]) is int and args[0].dtype is torch.int64
