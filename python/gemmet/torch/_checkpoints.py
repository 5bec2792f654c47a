"""A checkpointed function must save the same tensors in both its runs.

A mode that watches PyTorch's calls keeps them from gemmet, and may cover one run and not the other.
"""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.overrides import TorchFunctionMode

from .._torch import private
from ._scope import Scope, outside_scopes

# By checkpoint: whether its first run was watched.
_WAS_WATCHED: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()


class _Watcher(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **kwargs or {})


@contextmanager
def _watched() -> Iterator[None]:
    with outside_scopes(), _Watcher():
        yield


def as_first_run(hooks: Any) -> Any:
    """A context in which calls go where they did then, or None if they will anyway."""
    checkpoint, is_second_run = private.checkpoint_of(hooks)
    if checkpoint is None:
        return None
    is_watched = private.watcher() is not None or private.has_function_mode_but(Scope)
    if _WAS_WATCHED.setdefault(checkpoint, is_watched) == is_watched or not is_second_run:
        return None
    return private.without_dispatch_modes() if is_watched else _watched()
