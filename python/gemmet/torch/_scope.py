"""The torch function mode by which PyTorch's calls reach the rules."""

import types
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
from ._rules import RULES, plan
from ._tape import Tape, unwrapped

_MULTI_HEAD = functional.multi_head_attention_forward


def _undispatched(function: Any) -> Any:
    """A twin that runs its own body, where the function would hand the whole call to a mode."""
    names = function.__globals__ | {"has_torch_function": lambda tensors: False}
    return types.FunctionType(function.__code__, names, None, function.__defaults__)


_multi_head_body = _undispatched(_MULTI_HEAD)


class Scope(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        # It has one while transparent code runs.
        self.tape: Tape | None = None
        self.saved_tensor_hooks = private.saved_tensor_hooks()
        self.has_mode_below = not policy.is_traced and private.has_function_mode_but(Scope)

    def refusal(self) -> str | None:
        """Why all calls must now stay with PyTorch, if they must."""
        if self.policy.is_traced:
            return None
        if private.saved_tensor_hooks() != self.saved_tensor_hooks:
            # Its second run will be outside this scope, and must save the same tensors.
            return "code that is checkpointed, outside an accelerated module"
        return "a torch function mode" if self.has_mode_below else private.watcher()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if kwargs is None:
            kwargs = {}
        if is_dynamo_compiling():
            return func(*args, **kwargs)
        if self.tape is not None:
            if (deferred := self.tape.offer(func, args, kwargs)) is not None:
                return deferred
            args, kwargs = unwrapped(args), unwrapped(kwargs)
        if func in RULES or func is _MULTI_HEAD:
            return self._run(func, args, kwargs)
        return func(*args, **kwargs)

    def _run(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function is _MULTI_HEAD:
            return multi_head_attention(self, *args, **kwargs)
        rule = RULES[function]
        if rule.plans is None:
            return function(*args, **kwargs)
        if (reason := self.refusal()) is None:
            return settled(plan(self.policy, rule, function, args, kwargs))
        if not rule.is_minor:
            self.policy.counts[rule.name, reason] += 1
        return function(*args, **kwargs)


private.hide_from_dynamo(Scope._run)


def multi_head_attention(scope: Scope, *args: Any, **kwargs: Any) -> Any:
    if scope.refusal() is not None or private.has_overrides((*args, *kwargs.values())):
        return _MULTI_HEAD(*args, **kwargs)
    with Scope(scope.policy):
        out, weights = _multi_head_body(*args, **kwargs)
    query, key, value = args[:3]
    is_inference = not (kwargs.get("training", True) or out.requires_grad)
    if is_inference and query is key is value and query.dim() == 3 and not scope.policy.is_traced:
        # Any mode turns off the module's fast path, whose result has the batch outermost.
        if query.transpose(0, 1).is_contiguous() and not torch.is_autocast_enabled():
            out = out.transpose(0, 1).contiguous().transpose(0, 1)
    return out, weights


@contextmanager
def accelerated(precision: Precision | None = None) -> Iterator[None]:
    """Run this thread's calls on gemmet, as `accelerate` does a model's. It is a decorator too.

    Each call runs by itself, unless it is in a module that has been accelerated.
    """
    with Scope(Policy(precision)):
        yield
