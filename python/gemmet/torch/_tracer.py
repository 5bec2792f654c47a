"""Writes down the calls that were made for some tensors, as a function that makes them again.

Planning takes longer than PyTorch's own dispatch does. So it is done once for each signature, under
a Tracer, and later calls run the straight-line Program that comes of it.
"""

import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._torch import private
from ._counts import COUNTS, Counts
from ._recording import launch
from ._repeatable import QUERIES, VIEWS, is_repeatable, is_result, may_write

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# What a Program returns if a setting that it assumed has changed. It has then done nothing.
STALE = object()


class Program(NamedTuple):
    # Of the signature's tensors.
    run: Callable[..., Any]
    # Whether it may have written something by the time that it fails.
    writes: bool
    # Objects that the signature knows by their addresses, which no others may then take.
    kept: Any


class _Unrepeatable(Exception):
    pass


class _Line(NamedTuple):
    target: str
    call: str
    made: list[str]
    read: list[str]
    is_optional: bool


class Tracer(TorchFunctionMode):  # type: ignore[misc]
    """It goes beneath the Scope, and sees what that passes on or plans."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        super().__init__()
        self.is_spoilt = self.writes = False
        self._constants: dict[str, Any] = {"STALE": STALE, "COUNTS": COUNTS}
        # By id. They are weak, so that tracing takes no more memory than running.
        self._names: dict[int, tuple[Any, str]] = {}
        self._count = 0
        self._guards: dict[Any, str] = {}
        self._lines: list[_Line] = []
        self._inputs = [self._named(each) for each in tensors]

    def _named(self, tensor: Any) -> str:
        self._count += 1
        self._names[id(tensor)] = weakref.ref(tensor), f"t{self._count}"
        return f"t{self._count}"

    def _constant(self, value: Any) -> str:
        if value is None or type(value) in (bool, int):
            return repr(value)
        return self._object(value)

    def _object(self, value: Any) -> str:
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name

    def _source(self, value: Any, read: list[str]) -> str:
        if isinstance(value, Tensor):
            reference, name = self._names.get(id(value), (type(None), ""))
            if reference() is not value:
                raise _Unrepeatable
            read.append(name)
            return name
        if type(value) is dict:
            items = (f"{self._constant(key)}: {self._source(value[key], read)}" for key in value)
            return "{" + ", ".join(items) + "}"
        if type(value) in (tuple, list):  # Python folds a tuple of constants.
            text = "".join(f"{self._source(each, read)}, " for each in value)
            return f"({text})" if type(value) is tuple else f"[{text}]"
        if type(value) is slice and any(
            isinstance(each, Tensor) for each in (value.start, value.stop, value.step)
        ):
            raise _Unrepeatable
        return self._constant(value)

    def guard(self, probe: Callable[..., Any], *args: Any) -> None:
        """The Program is stale once this gives another answer."""
        if (probe, args) not in self._guards:
            call = f"{self._constant(probe)}({', '.join(map(self._constant, args))})"
            self._guards[probe, args] = f"{call} != {self._constant(probe(*args))}"

    def guard_name(self, space: Any, name: str, value: Any) -> None:
        """The same, once a name of a module, a class or a function is bound to another object."""
        found = f"{self._constant(space)}.get({self._constant(name)})"
        if inspect.isfunction(space):
            found = f"{self._constant(space)}.{name}"
        self._guards[id(space), name] = f"{found} is not {self._object(value)}"

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        kwargs = kwargs or {}
        if name in QUERIES or (name == "_assert" and not isinstance(args[0], Tensor)):
            return func(*args, **kwargs)
        self.is_spoilt |= not is_repeatable(name, args, kwargs)
        self.writes |= may_write(name, kwargs)
        return self.trace(func, args, kwargs, name in VIEWS)

    def _call(self, function: Any, args: Any, kwargs: Any, read: list[str]) -> str:
        try:
            texts = [self._source(each, read) for each in args]
            texts += [f"{key}={self._source(each, read)}" for key, each in kwargs.items()]
        except _Unrepeatable:
            self.is_spoilt = True
            return ""
        return f"{self._constant(function)}({', '.join(texts)})"

    def trace_effect(self, function: Any, args: Any) -> None:
        read: list[str] = []
        self._lines.append(_Line("", self._call(function, args, {}, read), [], read, False))
        function(*args)

    def trace(self, function: Any, args: Any, kwargs: Any, is_optional: bool = False) -> Any:
        read: list[str] = []
        call = self._call(function, args, kwargs, read)
        result = function(*args, **kwargs)
        outs = result if type(result) in (tuple, list) else [result]
        self.is_spoilt |= not outs or not all(type(each) in private.PLAIN for each in outs)
        if not self.is_spoilt:
            made = [self._named(each) for each in outs]
            target = "".join(f"{name}, " for name in made) if outs is result else made[0]
            self._lines.append(_Line(target, call, made, read, is_optional))
        return result

    def program(self, result: Any, counts: Counts, kept: Any = None) -> Program | None:
        """One that gives such a result, and adds these counts."""
        live: list[str] = []
        if not is_result(result):
            return None
        try:
            body = [f"return {self._source(result, live)}"]
        except _Unrepeatable:
            return None
        if self.is_spoilt:
            return None
        body += [f"COUNTS[{self._constant(key)}] += {calls}" for key, calls in counts.items()]
        needed = {*live, *self._inputs}
        for line in reversed(self._lines):
            if line.is_optional and needed.isdisjoint(line.made):
                continue
            if dead := {*line.made, *line.read} - needed:
                body.append(f"del {', '.join(dead)}")
            needed.update(line.read)
            body.append(f"{line.target} = {line.call}" if line.target else line.call)
        body += [f"if {condition}: return STALE" for condition in self._guards.values()]
        text = "\n    ".join([f"def program({', '.join(self._inputs)}):", *reversed(body)])
        # The text holds only names that were made here, keywords of PyTorch's, and integers.
        exec(compile(text, "<gemmet.torch program>", "exec"), self._constants)
        run = self._constants.pop("program")
        private.hide_from_dynamo(run)
        return Program(run, self.writes, kept)


def current() -> Tracer | None:
    mode = private.top_function_mode()
    return mode if type(mode) is Tracer else None


def guard(probe: Callable[..., Any], *args: Any) -> None:
    """Says that the plan which is being made depends on this setting."""
    if (tracer := current()) is not None:
        tracer.guard(probe, *args)


def spoil() -> None:
    """Says that the plan which is being made must not be repeated."""
    if (tracer := current()) is not None:
        tracer.is_spoilt = True


def whole(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """A function that a Tracer writes down as one call."""

    @functools.wraps(function)
    def traced(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        if (tracer := current()) is None:
            return function(*args, **kwargs)
        with private.without_torch_function():
            return tracer.trace(function, args, kwargs)

    return traced


def effect(kernel: Callable[..., Any], *args: Any) -> None:
    """Calls a function of the extension that writes one of its arguments."""
    if (tracer := current()) is None:
        launch(kernel, *args)
        return
    with private.without_torch_function():
        tracer.trace_effect(kernel, args)


def asked(question: Callable[..., Result], setting: Callable[[], Any] | None, *args: Any) -> Result:
    """The answer to a question of tensors' shapes and strides, which may depend on a setting."""
    if setting is not None:
        guard(setting)
    with private.without_torch_function():
        return question(*args)
