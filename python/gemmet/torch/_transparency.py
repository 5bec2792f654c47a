"""Whether a module's forward may be handed Deferreds, and may later be left out for a Program.

It may if its bytecode, and its descendants', can do nothing but compute with data, call PyTorch's
functions and call children. So it assigns no attribute or global, catches no exception, and can
name no container, class or foreign function. Any doubt makes it opaque, which only forgoes fusion.
"""

import builtins
import functools
import math
import types
from typing import Any

from torch import Tensor, nn

from .._torch import private
from ._bytecode import Opaque, is_pytorchs, reach
from ._repeatable import is_data, is_known
from ._words import words

_BUILTINS = frozenset(
    getattr(builtins, name)
    for name in words(
        "abs all any bool enumerate float getattr hasattr int len list max min range"
        " reversed round sum super tuple zip"
    )
)
# Methods of the containers that the code itself makes, and of those that hold modules.
_METHODS = frozenset(("append", "extend", "items", "keys", "values"))
# Python calls these without naming them.
_IMPLIED = words(
    "__call__ __getattr__ __getattribute__ __getitem__ __iter__ __len__ __bool__ __contains__"
    " __eq__ _call_impl"
)
_CONTAINERS = (object, nn.Module, nn.Sequential, nn.ModuleList, nn.ModuleDict)


def _is_trusted(value: Any) -> bool:
    if isinstance(value, type) and issubclass(value, Exception):
        return True
    if not isinstance(value, (type, types.FunctionType, types.BuiltinFunctionType)):
        return False
    return (
        value in _BUILTINS
        or (private.reaches_modes(value) and is_known(value.__name__))
        or value.__module__ in (math.__name__, nn.modules.utils.__name__)
    )


class Transparency:
    """The proof for a module and its descendants. It raises Opaque if there is none."""

    def __init__(self, root: nn.Module) -> None:
        self._modules = list(root.modules())
        self._bindings: dict[Any, tuple[Any, str, Any]] = {}
        self._seen: set[Any] = set()
        self._foreign: set[str] = set()
        # The functions that were found as attributes, which a signature knows by their addresses.
        self.functions: list[Any] = []
        for module in self._modules:
            kinds = [kind for kind in type(module).__mro__ if kind not in _CONTAINERS]
            if any(name in vars(each) for each in (module, *kinds) for name in _IMPLIED):
                raise Opaque
            for kind in kinds:
                self._bind(_space(kind), "__call__")
            self.functions.append(type(module))
            self._visit_own(module, "forward")
        for name in self._foreign:
            self._check_foreign(name)
        # The names of Python's modules and classes on which it rests, with their values.
        self.bindings = list(self._bindings.values())
        del self._modules, self._seen

    def still_holds(self) -> bool:
        return all(_value(space, name) is value for space, name, value in self.bindings)

    def _bind(self, space: Any, name: str) -> Any:
        self._bindings[id(space), name] = space, name, _value(space, name)
        return _value(space, name)

    def _class_values(self, module: nn.Module, name: str) -> list[Any]:
        """All that `self.name` or `super().name` could find in a class."""
        kinds = [
            kind for kind in type(module).__mro__[:-1] if (kind, name) != (nn.Module, "forward")
        ]
        # A name that a class lacks is bound too, as it may get one later.
        spaces = [_space(kind) for kind in kinds if kind is not nn.Module or name in vars(kind)]
        return [value for space in spaces if (value := self._bind(space, name)) is not None]

    def _visit_own(self, module: nn.Module, name: str) -> None:
        if (module, name) in self._seen:
            return
        self._seen.add((module, name))
        for value in self._class_values(module, name):
            self._visit(value, module, isinstance(value, types.FunctionType))
        value = vars(module).get(name)
        if isinstance(value, types.MethodType) and value.__self__ is module:
            self.functions.append(value.__func__)
            self._visit(value.__func__, module, True)
        elif not is_data(value):
            self.functions.append(value)
            self._visit(value, module)

    def _visit(self, value: Any, module: nn.Module, is_method: bool = False) -> None:
        if is_data(value, frozenset()) or _is_trusted(value):
            return
        if isinstance(value, staticmethod):
            self._visit(value.__func__, module)
        elif type(value) is functools.partial:
            for each in (value.func, *value.args, *value.keywords.values()):
                self._visit(each, module)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value, module, is_method)
        else:
            raise Opaque

    def _visit_function(self, function: Any, module: nn.Module, is_method: bool) -> None:
        if (function, module, is_method) in self._seen:
            return
        self._seen.add((function, module, is_method))
        if not is_pytorchs(function):
            self._bind(function, "__code__")  # IPython's autoreload replaces that.
        found = reach(function, vars(module) if is_method else None)
        values = [*found.values, *(self._bind(space, name) for space, name in found.names)]
        for value in values:
            if not isinstance(value, types.ModuleType):
                self._visit(value, module)
        for name in found.own:
            self._visit_own(module, name)
        self._foreign |= found.foreign

    def _check_foreign(self, name: str) -> None:
        """An attribute of something that may be a tensor or any of the modules."""
        is_usual = name in _METHODS or (hasattr(Tensor, name) and is_known(name))
        if any(
            name in vars(each)
            for each in (*self._modules[0].parameters(), *self._modules[0].buffers())
        ):
            raise Opaque
        for module in self._modules:
            if not hasattr(module, name):
                continue
            values = [vars(module).get(name)]
            if not (is_usual and any(name in vars(kind) for kind in _CONTAINERS)):
                values += self._class_values(module, name)
            if not all(map(is_data, values)):
                raise Opaque
        is_owned = any(hasattr(module, name) for module in self._modules)
        if not is_usual and (hasattr(Tensor, name) or not is_owned):
            raise Opaque


def _value(space: Any, name: str) -> Any:
    return getattr(space, name) if isinstance(space, types.FunctionType) else space.get(name)


@functools.lru_cache(maxsize=1024)
def _space(kind: Any) -> Any:
    """One view of a class's names, as each call of vars() makes another."""
    return vars(kind)
