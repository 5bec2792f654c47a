"""A call of gemmet that stands for some of PyTorch's, and has not run yet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from .._errors import Error, InvalidArgument, OutOfMemory, is_of_earlier_call
from .._torch import private
from .._torch.operators import OPERATORS
from .._types import Precision
from ._counts import COUNTS, Counts
from ._recording import Recording, record, snapshot
from ._tracer import asked, current, effect, spoil, whole

# The function of a Call that gemmet cannot run unless more joins it.
PROVISIONAL = ""


class Declined(Exception):
    """The call stays with PyTorch, for the reason that is this exception's text."""


@dataclass
class Policy:
    """How calls are planned."""

    # For float32 products and convolutions. None follows PyTorch's TF32 flags.
    precision: Precision | None = None
    # Whether a compiler is tracing, which then takes the element-wise work that is left.
    is_traced: bool = False
    # Whether that compiler evaluates whatever depends on parameters alone, once.
    is_frozen: bool = False
    # Whether images are moved to channels-last, as that compiler can undo it for nothing.
    moves_channels: bool = False
    # Whether its graph writes any tensor in place.
    has_writes: bool = False
    counts: Counts = field(default_factory=lambda: COUNTS)
    # Pairs of a tensor and its new value, if the graph's end writes them.
    updates: list[tuple[Any, Any]] | None = None

    def __post_init__(self) -> None:
        if self.precision is not None and self.precision not in get_args(Precision):
            names = ", ".join(map(repr, get_args(Precision)))
            raise InvalidArgument(f"precision: must be None, {names}, not {self.precision!r}")


class Call:
    """`function` is the extension's, and `arguments` are its own, with None for out.

    out is made with `shape`, `strides` (None for row-major) and `dtype`. The caller sees it
    reshaped to `view` and then permuted by `dims`, where those are given.
    """

    __slots__ = (
        "after", "arguments", "copied", "dims", "dtype", "finish", "function", "lent", "names",
        "otherwise", "policy", "result", "shape", "source", "strides", "view",
    )  # fmt: skip
    # Whoever plans it sets these.
    policy: Policy
    # It takes the reason for a refusal, and runs the last step apart, or the only one by PyTorch.
    otherwise: Callable[[str], Any]

    def __init__(
        self,
        function: str,
        arguments: list[Any],
        shape: Sequence[int],
        dtype: Any,
        strides: Sequence[int] | None = None,
    ) -> None:
        self.function, self.arguments = function, arguments
        self.shape, self.dtype, self.strides = shape, dtype, strides
        self.view: Sequence[int] | None = None
        self.dims: Sequence[int] | None = None
        # PyTorch's operations that it stands for.
        self.names: tuple[str, ...] = ()
        # The first input, before autocast made a copy of it.
        self.source = arguments[0]
        self.result: Any = None
        # Inputs that autograd must save, and PyTorch's own would not, so that a model may write
        # them. The first are saved as copies. The others are large and seldom written: autograd
        # raises if they are, and they are copied only where it could not tell.
        self.copied: tuple[str, ...] = ()
        self.lent: tuple[str, ...] = ()
        # What is last done to the result, such as giving it PyTorch's strides.
        self.finish: Callable[[Any], Any] | None = None
        # In a compiled graph this takes the operator's outputs, by name.
        self.after: Callable[[dict[str, Any]], None] | None = None

    def __getitem__(self, name: str) -> Any:
        return self.arguments[OPERATORS[self.function].description.slots[name]]

    def takes(self, name: str) -> bool:
        """Whether the function has this option, and it is free."""
        if self.function == PROVISIONAL:
            return False
        slot = OPERATORS[self.function].description.slots.get(name)
        return slot is not None and self.arguments[slot] is None

    def replace(self, **changes: Any) -> "Call":
        twin = Call(self.function, self.arguments.copy(), self.shape, self.dtype, self.strides)
        twin.view, twin.dims, twin.names = self.view, self.dims, self.names
        twin.source, twin.after = self.source, self.after
        twin.copied, twin.lent = self.copied, self.lent
        for name, value in changes.items():
            twin.arguments[OPERATORS[self.function].description.slots[name]] = value
        return twin

    def needs_grad(self) -> bool:
        return bool(private.is_recording() and private.any_requires_grad(*self.arguments))

    def seen_shape(self) -> tuple[int, ...]:
        shape = self.shape if self.view is None else self.view
        return tuple(shape) if self.dims is None else tuple(shape[dim] for dim in self.dims)

    def run(self) -> Any:
        if self.function == PROVISIONAL:
            return self.otherwise("")
        try:
            out = self._traced() if self.policy.is_traced else self._launched()
        except Error as error:
            if self.policy.is_traced or is_of_earlier_call(error):
                raise
            spoil()  # A refusal may pass.
            reason = "no memory for scratch" if type(error) is OutOfMemory else str(error)
        else:
            for name in self.names:
                self.policy.counts[name, None] += 1
            if self.view is not None:
                out = out.reshape(self.view)
            if self.dims is not None:
                out = out.permute(self.dims)
            return out if self.finish is None else self.finish(out)
        return self.otherwise(reason)

    def _launched(self) -> Any:
        operator, like, arguments = OPERATORS[self.function], self.arguments[0], [*self.arguments]
        options = {} if like.dtype is self.dtype else {"dtype": self.dtype}
        if self.strides is None:
            out = like.new_empty(tuple(self.shape), **options)
        else:
            out = like.new_empty_strided(tuple(self.shape), self.strides, **options)
        arguments[operator.out_slot] = out
        if self.function == "batch_norm_training" and (tracer := current()) is not None:
            tracer.writes = True
        if self.needs_grad():
            return _recorded(
                asked(Recording, None, self.function, arguments, self.copied, self.lent), arguments
            )
        effect(operator.kernel, *arguments)
        return out

    def _traced(self) -> Any:
        operator, arguments = OPERATORS[self.function], self.arguments.copy()
        arguments[operator.out_slot] = self.dtype
        if self.policy.has_writes and self.needs_grad():
            for slot in map(operator.description.slots.__getitem__, self.copied + self.lent):
                if arguments[slot] is not None:  # Inductor drops a copy that is not needed.
                    arguments[slot] = snapshot(arguments[slot])
        assert operator.functional is not None
        made = operator.functional(arguments)
        if self.after is not None:
            self.after(made)
        return made["out"]


_recorded = whole(record)


def settled(value: Any) -> Any:
    """A Call's result, for which it runs once, or any other value itself."""
    if type(value) is not Call:
        return value
    if value.result is None:
        value.result = value.run()
        del value.arguments, value.otherwise, value.source  # So that its inputs can be freed.
    return value.result
