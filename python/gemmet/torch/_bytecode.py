"""What a Python function can name, from its bytecode."""

import builtins
import dis
import functools
import inspect
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from ._words import words

# With these it could leave a trace of itself, or notice when an error is raised.
_FORBIDDEN = words(
    "STORE_ATTR DELETE_ATTR STORE_GLOBAL DELETE_GLOBAL IMPORT_NAME PUSH_EXC_INFO SETUP_FINALLY"
    " SETUP_WITH MATCH_CLASS LOAD_BUILD_CLASS"
)
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "JUMP_FORWARD", "JUMP_ABSOLUTE")
_FILLERS = ("EXTENDED_ARG", "TO_BOOL", "NOP")
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>")
_ITERATORS = words("reversed zip enumerate range keys values items")
_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))


class Opaque(Exception):
    """The code might do more than compute."""


@dataclass
class Reach:
    # Its defaults, and what it closes over.
    values: list[Any]
    # Globals, and attributes of Python's modules, each with the dictionary that holds it.
    names: list[tuple[dict[str, Any], str]] = field(default_factory=list)
    # Attributes of `self`, and of anything else.
    own: set[str] = field(default_factory=set)
    foreign: set[str] = field(default_factory=set)


@functools.lru_cache(maxsize=1024)
def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _loads(each: dis.Instruction, name: str | None) -> bool:
    """Whether it leaves that variable on top of the stack. One instruction may load two."""
    last = each.argval[-1] if isinstance(each.argval, tuple) and each.argval else each.argval
    return ("LOAD_FAST" in each.opname or each.opname == "LOAD_DEREF") and last == name


def _outcome(jump: dis.Instruction, flag: Any) -> bool | None:
    """Whether a jump on this value is taken, if that can be told."""
    if not jump.opname.startswith("POP_JUMP") or type(flag) not in (bool, type(None)):
        return None
    outcomes = {"NOT_NONE": flag is not None, "NONE": flag is None, "TRUE": bool(flag)}
    return (outcomes | {"FALSE": not flag}).get(jump.opname.partition("_IF_")[2])


def _paths(code: types.CodeType, me: str | None, flags: Any) -> Iterator[list[dis.Instruction]]:
    """Runs of instructions with no jump into them. Those under a false `self.flag` are left out."""
    instructions = _instructions(code)
    if any(each.opname == "PUSH_EXC_INFO" for each in instructions):  # No jump leads to a handler.
        raise Opaque
    places = {each.offset: place for place, each in enumerate(instructions)}
    starts, done = [0], set()
    while starts:
        if (start := starts.pop()) in done:
            continue
        done.add(start)
        run: list[dis.Instruction] = []
        for place in range(start, len(instructions)):
            each = instructions[place]
            if each.is_jump_target and place > start:
                starts.append(place)
                break
            is_taken = None
            if each.opcode in _JUMPS:
                if len(run) > 1 and _loads(run[-2], me) and run[-1].opname == "LOAD_ATTR":
                    is_taken = _outcome(each, flags.get(run[-1].argval, ...))
                if is_taken is not False:
                    starts.append(places[each.argval])
            if each.opname not in _FILLERS:
                run.append(each)
            if is_taken or each.opname in _ENDS:
                break
        yield run


def _may_keep_iterator(code: types.CodeType) -> bool:
    """Whether it makes more than it loops over. One that is returned would hide Deferreds."""
    names = [(each.opname, each.argval) for each in _instructions(code)]
    made = sum(
        kind in ("LOAD_GLOBAL", *_ATTRIBUTE_LOADS) and name in _ITERATORS for kind, name in names
    )
    used = sum(
        first.startswith("CALL") and second == "GET_ITER"
        for (first, _), (second, _) in pairwise(names)
    )
    return made > used


def _scan(function: Any, code: types.CodeType, me: str | None, flags: Any, found: Reach) -> None:
    if _may_keep_iterator(code) and not is_pytorchs(function):
        raise Opaque
    for run in _paths(code, me, flags):
        is_named = False  # Whether the last instruction loaded a global, or a Python module's name.
        owner = None  # The Python module whose attribute must be loaded next.
        for before, each in zip([None, *run], run, strict=False):
            name, was_owned = each.argval, owner is not None
            if each.opname in _FORBIDDEN or (owner and each.opname not in _ATTRIBUTE_LOADS):
                raise Opaque
            if each.opname.startswith("STORE_") and _rebinds(
                each, (me, *function.__code__.co_freevars)
            ):
                raise Opaque
            if owner is not None or each.opname == "LOAD_GLOBAL":
                space = vars(owner) if owner is not None else function.__globals__
                if owner is None and name not in space:
                    space = vars(builtins)
                if name not in space:
                    raise Opaque
                found.names.append((space, name))
                owner = space[name] if isinstance(space[name], types.ModuleType) else None
                if name in ("getattr", "hasattr"):
                    _scan_getattr(run[run.index(each) + 1 :], me, found)
            elif each.opname == "LOAD_SUPER_ATTR" and me is not None:
                found.own.add(name)
            elif each.opname in (*_ATTRIBUTE_LOADS, "LOAD_SUPER_ATTR"):
                (found.own if before and _loads(before, me) else found.foreign).add(name)
            elif each.opname == "IS_OP" and not (
                is_named or "CONST" in getattr(before, "opname", "")
            ):
                raise Opaque  # A Deferred is not its tensor.
            elif isinstance(name, types.CodeType):
                if name.co_name not in _COMPREHENSIONS:  # It could be run after the tape has ended.
                    raise Opaque
                _scan(function, name, me if me in name.co_freevars else None, flags, found)
            is_named = was_owned or each.opname == "LOAD_GLOBAL"
        if owner is not None:
            raise Opaque


def _rebinds(store: dis.Instruction, names: tuple[str | None, ...]) -> bool:
    stored = store.argval[:1] if "LOAD" in store.opname else store.argval
    stored = stored if isinstance(stored, tuple) else (stored,)
    return any(each is not None and each in names for each in stored)


def _scan_getattr(rest: list[dis.Instruction], me: str | None, found: Reach) -> None:
    """Only of `self`, and of a name that is written out."""
    if len(rest) < 3 or not _loads(rest[0], me) or rest[1].opname != "LOAD_CONST":
        raise Opaque
    if not rest[2].opname.startswith(("LOAD_CONST", "CALL", "PRECALL")):
        raise Opaque
    found.own.add(rest[1].argval)


def is_pytorchs(function: Any) -> bool:
    """By its globals, as a wrapper may have copied its `__module__`."""
    return str(function.__globals__.get("__name__")).partition(".")[0] == "torch"


def reach(function: Any, attributes: dict[str, Any] | None) -> Reach:
    """`attributes` are those of the object of which it is a method, if it is one."""
    code = function.__code__
    if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
        raise Opaque
    found = Reach([*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()])
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        # A closure's variable can change unseen, unless it is one of PyTorch's own.
        if name != "__class__":
            if not is_pytorchs(function):
                raise Opaque
            found.values.append(cell.cell_contents)
    me = code.co_varnames[0] if attributes is not None and code.co_argcount > 0 else None
    _scan(function, code, me, attributes or {}, found)
    return found
