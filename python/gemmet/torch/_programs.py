"""The Programs that have been traced, by signature. Layers that are alike share one."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from .. import _native
from .._errors import Error, OutOfMemory, is_of_earlier_call
from .._torch import private
from . import _counts
from ._calls import Policy
from ._tracer import STALE, Program, Tracer

# A key grows with its module, and so does its Program. The oldest go first.
_MOST_KEY_BYTES = 8 << 20
# False for a signature that has been seen once, as each new length of a sequence may be, and None
# for one whose calls cannot be repeated.
_PROGRAMS: dict[Any, Program | bool | None] = {}
_key_bytes = 0


def _admit(key: Any) -> None:
    global _key_bytes
    _PROGRAMS[key] = False
    _key_bytes += len(key[1])
    if _key_bytes > _MOST_KEY_BYTES:
        keys = list(_PROGRAMS)
        for oldest in keys[: len(keys) // 2]:
            _PROGRAMS.pop(oldest, None)
        _key_bytes = sum(len(each[1]) for each in keys[len(keys) // 2 :])


def replayed(owner: Any, module: Any, arguments: Any) -> tuple[Any, Any]:
    """The signature, and the result of its Program or else STALE."""
    with private.without_torch_function():
        signed = _native.signature(module, arguments)
        if signed is None:
            return None, STALE
        key, tensors = (owner, signed[0]), signed[1]
        program = _PROGRAMS.get(key)
        if type(program) is Program:
            try:
                return (key, tensors), program.run(*tensors)
            except Error as error:
                # Run step by step, a call that gemmet refuses goes to PyTorch.
                if program.writes and type(error) is OutOfMemory:
                    raise torch.OutOfMemoryError(str(error)) from error
                if program.writes or is_of_earlier_call(error):
                    raise
                return None, STALE
        return (key, tensors), STALE


def forget(signed: Any) -> None:
    _PROGRAMS[signed[0]] = None


def traced(signed: Any, policy: Policy, work: Callable[[Policy], Any], assumed: Any = None) -> Any:
    """Does the work, and keeps a Program of it if its signature has been seen before.

    `assumed` is the Transparency of the code that the work runs, if it runs any.
    """
    if signed is None:
        return work(policy)
    key, tensors = signed
    with private.without_torch_function():
        is_on_gpu = any(each.is_cuda for each in tensors)
    if is_on_gpu and torch.cuda.is_current_stream_capturing():
        return work(policy)
    if _PROGRAMS.get(key) is None:
        if key not in _PROGRAMS:
            _admit(key)
        return work(policy)
    own = dataclasses.replace(policy, counts=defaultdict(int))
    try:
        with Tracer(tensors) as tracer:
            result = work(own)
    finally:
        _counts.add(own.counts)
    if is_on_gpu and tracer.writes:
        # A capture refuses a call that is new to gemmet, and by then it would be too late.
        tracer.guard(private.is_capturing)
    if private.is_any_autocast_enabled():
        tracer.guard(private.autocast_settings)
    for binding in assumed.bindings if assumed else ():
        tracer.guard_name(*binding)
    _PROGRAMS[key] = tracer.program(result, own.counts, assumed)
    return result
