"""The torch function mode by which PyTorch's calls reach the rules."""

import types
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .._torch import private
from .._types import Precision
from ._calls import Policy, settled
from ._deferred import unwrapped
from ._programs import replayed, traced
from ._rules import RULES, plan
from ._rules.elementwise import is_large
from ._rules.parts import CUTS, cut
from ._tape import Tape
from ._tracer import STALE

_MULTI_HEAD = functional.multi_head_attention_forward
_TAKEN = frozenset([_MULTI_HEAD, *CUTS, *(function for function in RULES if RULES[function].plans)])


def _undispatched(function: Any) -> Any:
    """A twin that runs its own body, where the function would hand the whole call to a mode."""
    names = function.__globals__ | {"has_torch_function": lambda tensors: False}
    return types.FunctionType(function.__code__, names, None, function.__defaults__)


_multi_head_body = _undispatched(_MULTI_HEAD)


class Scope(TorchFunctionMode):  # type: ignore[misc]
    """It has a tape if only transparent code runs in it."""

    def __init__(self, policy: Policy, tape: Tape | None = None) -> None:
        super().__init__()
        self.policy, self.tape = policy, tape
        self.saved_tensor_hooks = private.saved_tensor_hooks()
        is_eager = tape is None and not policy.is_traced
        self.has_mode_below = is_eager and private.has_function_mode_but(Scope)
        if tape is not None:
            tape.scope = weakref.ref(self)

    def suits(self, policy: Policy) -> bool:
        """Whether a module with that policy may run in it."""
        return bool(
            policy.precision == self.policy.precision
            and private.saved_tensor_hooks() == self.saved_tensor_hooks
        )

    def refusal(self) -> str | None:
        """Why all calls must now stay with PyTorch, if they must."""
        if private.saved_tensor_hooks() != self.saved_tensor_hooks:
            # Its second run will be outside this scope, and must save the same tensors.
            return "code that is checkpointed, outside an accelerated module"
        return "a torch function mode" if self.has_mode_below else None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if kwargs is None:
            kwargs = {}
        if self.tape is None:
            if is_dynamo_compiling() or func not in _TAKEN:
                return func(*args, **kwargs)
            return self._run(func, args, kwargs)
        if (deferred := self.tape.offer(func, args, kwargs)) is not None:
            return deferred
        args, kwargs = unwrapped(args), unwrapped(kwargs)
        if func in RULES:
            return settled(plan(self.policy, RULES[func], func, args, kwargs))
        if func in CUTS:
            return _cut(func, args, kwargs)
        return func(*args, **kwargs)

    def _run(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function is _MULTI_HEAD:
            return multi_head_attention(self, *args, **kwargs)
        if function in CUTS:
            return _cut(function, args, kwargs)
        rule, policy = RULES[function], self.policy
        if rule.is_minor and not any(map(is_large, args)):
            return function(*args, **kwargs)

        def work(policy: Policy) -> Any:
            return settled(plan(policy, rule, function, args, kwargs))

        if policy.is_traced:
            return work(policy)
        if (reason := self.refusal()) is None:
            signed, result = replayed(function, None, (args, kwargs, policy.precision))
            if result is not STALE:
                return result
            if (reason := private.watcher()) is None:
                with outside_scopes():
                    return traced(signed, policy, work)
        if not rule.is_minor:
            policy.counts[rule.name, reason] += 1
        with outside_scopes():
            return function(*args, **kwargs)


private.hide_from_dynamo(Scope.__torch_function__)


def _cut(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    is_worth_it = private.is_recording() and args and is_large(args[0]) and not private.watcher()
    return cut(function, *args, **kwargs) if is_worth_it else function(*args, **kwargs)


@contextmanager
def outside_scopes() -> Iterator[None]:
    """So that a call that one Scope has dealt with is not offered to the next."""
    if type(private.top_function_mode()) is not Scope:
        yield
        return
    with private.without_top_function_mode(), outside_scopes():
        yield


def multi_head_attention(scope: Scope, *args: Any, **kwargs: Any) -> Any:
    if private.has_overrides((*args, *kwargs.values())) or (
        not scope.policy.is_traced and (scope.refusal() or private.watcher())
    ):
        return _MULTI_HEAD(*args, **kwargs)
    with Scope(scope.policy):
        out, weights = _multi_head_body(*args, **kwargs)
    if not scope.policy.is_traced and not out.requires_grad and _suits_fast_path(args, kwargs):
        out = out.transpose(0, 1).contiguous().transpose(0, 1)
    return out, weights


def _suits_fast_path(args: Any, kwargs: dict[str, Any]) -> bool:
    """Any mode turns off that of MultiheadAttention, whose result has the batch outermost."""
    query, key, value = args[:3]
    if kwargs.get("training", True) or torch.is_autocast_enabled():
        return False
    return query is key is value and query.dim() == 3 and query.transpose(0, 1).is_contiguous()


@contextmanager
def accelerated(precision: Precision | None = None) -> Iterator[None]:
    """Run this thread's calls on gemmet, as `accelerate` does a model's. It is a decorator too.

    Each call runs by itself, unless it is in a module that has been accelerated.
    """
    with Scope(Policy(precision)):
        yield
