"""Act once a module has been imported, without being the one that imports it."""

import importlib
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Loader:
    """A module's own loader, followed by an action."""

    def __init__(self, spec: ModuleSpec, action: Callable[[], None]) -> None:
        self._spec, self._loader, self._action = spec, spec.loader, action

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self.__getattr__("exec_module")(module)
        self._action()


class _Finder:
    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name, self._action = name, action

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec, self._action)  # type: ignore[assignment]
                return spec
        return None


def import_after(first: str, then: str) -> None:
    """Import the module `then` as soon as `first` has been imported, which may be now."""

    def follow() -> None:
        try:
            importlib.import_module(then)
        except Exception as error:  # The import that this one follows must not fail for it.
            warnings.warn(f"gemmet could not load {then}: {error!r}", RuntimeWarning, stacklevel=2)

    if sys.modules.get(first) is not None:
        follow()
    else:
        sys.meta_path.insert(0, _Finder(first, follow))
