"""A checkpointed function must save the same tensors in both its runs.

A mode keeps calls from gemmet, and a hook keeps them from being fused. Either may be there for one
run and not for the other.
"""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from torch.overrides import TorchFunctionMode

from .._torch import private
from ._scope import Scope, outside_scopes


@dataclass
class _FirstRun:
    is_watched: bool
    # The ids of the modules whose calls were not fused.
    unfused: set[int] = field(default_factory=set)


_FIRST_RUNS: weakref.WeakKeyDictionary[Any, _FirstRun] = weakref.WeakKeyDictionary()


class _Watcher(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **kwargs or {})


@contextmanager
def as_first_run(hooks: Any) -> Iterator[set[int] | None]:
    """In it, calls go where they did then. It gives the modules that were not fused."""
    checkpoint, is_second_run = private.checkpoint_of(hooks)
    if checkpoint is None:
        yield None
        return
    is_watched = private.watcher() is not None or private.has_function_mode_but(Scope)
    first = _FIRST_RUNS.setdefault(checkpoint, _FirstRun(is_watched))
    if first.is_watched == is_watched or not is_second_run:
        yield first.unfused
    elif is_watched:
        with private.without_dispatch_modes():
            yield first.unfused
    else:
        with outside_scopes(), _Watcher():
            yield first.unfused
