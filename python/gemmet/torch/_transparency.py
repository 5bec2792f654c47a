"""Whether a module's forward may be handed Deferreds in place of tensors.

It may if its bytecode can do nothing with one but call PyTorch's functions on it, pass it to a
child, or return it. So it assigns no attribute or global, catches no exception, and can name no
container, class or foreign function. Any doubt makes it opaque, which only forgoes fusion.
"""

import builtins
import dis
import functools
import inspect
import math
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._torch import private

_PLAIN = (bool, int, float, complex, str, range, slice, torch.dtype, torch.device)
_FORBIDDEN = frozenset(
    "STORE_ATTR DELETE_ATTR STORE_GLOBAL DELETE_GLOBAL IMPORT_NAME PUSH_EXC_INFO SETUP_FINALLY"
    " SETUP_WITH MATCH_CLASS LOAD_BUILD_CLASS".split()
)
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_BUILTINS = frozenset(
    getattr(builtins, name)
    for name in "abs all any bool enumerate float getattr hasattr int len list max min range"
    " reversed round sum super tuple zip".split()
)
# Methods of the containers that the code itself makes, and of those that hold modules.
_METHODS = frozenset(("append", "extend", "items", "keys", "values"))
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
ABSENT = object()


class Opaque(Exception):
    pass


def is_inert(value: Any) -> bool:
    """Whether it is data in which nothing can be stored."""
    if value is None or isinstance(value, (Tensor, *_PLAIN)):
        return True
    return isinstance(value, tuple) and all(map(is_inert, value))


def _is_trusted(value: Any) -> bool:
    if isinstance(value, type) and issubclass(value, Exception):
        return True
    if not isinstance(value, (type, types.FunctionType, types.BuiltinFunctionType)):
        return False
    return (
        value in _BUILTINS
        or private.reaches_modes(value)
        or value.__module__ in (math.__name__, nn.modules.utils.__name__)
    )


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


class _Reach(NamedTuple):
    """What a function names."""

    values: list[Any]
    attributes: set[str]
    # Strings, which getattr could take for attributes.
    strings: set[str]


@functools.lru_cache(maxsize=1024)
def _reach(function: Any) -> _Reach | None:
    if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
        return None
    reach = _Reach([*(function.__defaults__ or ())], set(), set())
    reach.values.extend((function.__kwdefaults__ or {}).values())
    shared = function.__code__.co_freevars
    for name, cell in zip(shared, function.__closure__ or (), strict=True):
        if name != "__class__":
            reach.values.append(cell.cell_contents)
    for code in _codes(function.__code__):
        owner: Any = None  # The Python module whose attribute is loaded next.
        for each in dis.get_instructions(code):
            name = each.argval
            if each.opname in _FORBIDDEN or (each.opname == "STORE_DEREF" and name in shared):
                return None
            if each.opname == "EXTENDED_ARG":
                continue
            if owner is not None and each.opname in _ATTRIBUTE_LOADS:
                value = vars(owner).get(name, ABSENT)
            elif owner is not None:
                return None
            elif each.opname == "LOAD_GLOBAL":
                value = function.__globals__.get(name, getattr(builtins, name, ABSENT))
            else:
                if each.opname in _ATTRIBUTE_LOADS:
                    reach.attributes.add(name)
                elif each.opname == "LOAD_CONST" and isinstance(name, str):
                    reach.strings.add(name)
                continue
            owner = value if isinstance(value, types.ModuleType) else None
            if owner is None:
                reach.values.append(value)
    return reach


def holders(module: nn.Module) -> list[nn.Module]:
    """The module, and the containers through which it can reach its grandchildren."""
    found = [module]
    for each in found:
        found += [child for child in each.children() if isinstance(child, _CONTAINERS)]
    return found


class _Search:
    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.children = [child for each in holders(module) for child in each.children()]
        self.functions: set[Any] = set()
        self.names: set[str] = set()

    def visit(self, value: Any) -> None:
        if is_inert(value) or _is_trusted(value):
            return
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType) and value.__self__ is self.module:
            self.visit(value.__func__)
        elif isinstance(value, functools.partial):
            self._visit_all((value.func, *value.args, *value.keywords.values()))
        elif isinstance(value, staticmethod):
            self.visit(value.__func__)
        else:
            raise Opaque

    def _visit_all(self, values: Iterable[Any]) -> None:
        for value in values:
            self.visit(value)

    def _visit_function(self, function: Any) -> None:
        if function in self.functions:
            return
        self.functions.add(function)
        if (reach := _reach(function)) is None:
            raise Opaque
        self._visit_all(reach.values)
        for name in reach.attributes:
            self.visit_attribute(name, True)
        for name in reach.strings:
            self.visit_attribute(name, False)

    def visit_attribute(self, name: str, must_exist: bool) -> None:
        self.names.add(name)
        own = _definitions(self.module, name)
        self._visit_all(own)
        if own or not must_exist or name in _METHODS or hasattr(Tensor, name):
            return
        # It is a child, a parameter or a child's setting.
        owners = [each for each in (self.module, *self.children) if hasattr(each, name)]
        if not all(is_inert(value) for each in owners for value in _definitions(each, name)):
            raise Opaque


def _definitions(module: nn.Module, name: str) -> list[Any]:
    """All that `self.name` or `super().name` could be, but for children, parameters and buffers."""
    spaces = [vars(module), *(vars(kind) for kind in type(module).__mro__ if kind is not nn.Module)]
    return [space[name] for space in spaces if name in space]


def names_read(module: nn.Module) -> set[str] | None:
    """The attributes that its forward may read, or None if it is opaque."""
    search = _Search(module)
    if any(type(child).__call__ is not nn.Module.__call__ for child in search.children):
        return None
    try:
        search.visit_attribute("forward", True)
    except (Opaque, ValueError):  # A closure's cell may be empty.
        return None
    return search.names
