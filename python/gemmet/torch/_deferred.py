"""What transparent code is given in place of a tensor that has not been computed yet."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.nn import functional

from ._rules import RULES
from ._words import words

if TYPE_CHECKING:
    from ._tape import Tape

CONVOLUTIONS = frozenset((functional.conv1d, functional.conv2d, functional.conv3d))


class Step:
    """One call. Its args have Steps in place of Deferreds."""

    __slots__ = ("args", "epoch", "handle", "kwargs", "mutates", "target", "uses", "value")

    def __init__(self, target: Any, args: Any, kwargs: dict[str, Any], mutates: bool) -> None:
        self.target, self.args, self.kwargs, self.mutates = target, args, kwargs, mutates
        self.uses = self.epoch = 0
        self.value: Any = None
        self.handle: Callable[[], Deferred | None] = type(None)


class Deferred:
    """Stands for a tensor. Whatever is asked of it that cannot wait plays the tape."""

    __slots__ = ("__weakref__", "_step", "_tape")

    def __init__(self, tape: "Tape", step: Step) -> None:
        self._tape, self._step = tape, step

    def _tensor(self) -> Any:
        if self._step.value is None:
            self._tape.play()
        return self._step.value

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tensor(), name)

    def dim(self) -> Any:
        """A batch norm asks this of a convolution's result."""
        step = self._step
        is_known = step.value is None and step.target in CONVOLUTIONS
        return (step.args[0] if is_known else self._tensor()).dim()

    ndim = property(dim)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*unwrapped(args), **unwrapped(kwargs or {}))


def _recorded_method(name: str, function: Any) -> Callable[..., Any]:
    def method(self: Deferred, *args: Any, **kwargs: Any) -> Any:
        result = self._tape.record(function, (self, *args), kwargs)
        if result is None:
            return getattr(self._tensor(), name)(*unwrapped(args), **unwrapped(kwargs))
        return result

    return method


def _played_method(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self._tensor(), name)(*unwrapped(args))


def _give_methods() -> None:
    """Python looks up operators on the class, so __getattr__ does not see them."""
    binary = words("add sub mul truediv floordiv mod pow matmul and or xor lshift rshift")
    others = "neg pos abs invert lt le gt ge eq ne bool int float index len iter getitem setitem"
    names = [side + name for name in binary for side in ("", "r", "i")] + [*words(others)]
    for name in (f"__{each}__" for each in (*names, "contains", "repr", "format", "reversed")):
        if hasattr(Tensor, name):
            setattr(Deferred, name, _played_method(name))
    recorded = {name: getattr(Tensor, name) for name in dir(Tensor)}
    recorded.update(__matmul__=Tensor.matmul, __truediv__=Tensor.div)
    for name in ("add", "mul"):
        recorded[f"__{name}__"] = getattr(Tensor, name)
        recorded[f"__r{name}__"] = getattr(Tensor, name)  # A tensor on the left is asked first.
        recorded[f"__i{name}__"] = getattr(Tensor, f"{name}_")
    for name, function in recorded.items():
        if callable(function) and function in RULES:
            setattr(Deferred, name, _recorded_method(name, function))


_give_methods()


def unwrapped(value: Any) -> Any:
    """With tensors for its Deferreds. Lists and dictionaries are changed in place."""
    kind = type(value)
    if kind is Deferred:
        return value._tensor()
    if kind is tuple:
        return tuple([unwrapped(each) for each in value])
    if kind is list or kind is dict:
        for key, each in enumerate(value) if kind is list else value.items():
            value[key] = unwrapped(each)
    return value
