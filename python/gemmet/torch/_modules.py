"""How a model's modules enter the Scope when they are called."""

import sys
import weakref
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from .._errors import InvalidArgument
from .._torch import private
from .._types import Precision
from ._calls import Policy
from ._scope import Scope
from ._tape import Tape, unwrapped
from ._transparency import ABSENT, holders, is_inert, names_read

ModuleT = TypeVar("ModuleT", bound=nn.Module)

# The attribute by which a deep copy learns of its original's Entry.
_HEIR = "_gemmet"
# Any mode turns off their fused paths, which alone take nested tensors.
_FAST_PATHS = (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention)


class Entry:
    """It stands where Module.compile() puts its own function: around the hooks and forward.

    Each module has one, so that a part is accelerated when it is called alone, as checkpointing
    does. PyTorch leaves that place out of copies and pickles.
    """

    def __init__(self, module: nn.Module, policy: Policy) -> None:
        self.module, self.policy = weakref.ref(module), policy
        self.has_fast_path = isinstance(module, _FAST_PATHS)
        # One of PyTorch's own leaves makes a single call, which nothing could join.
        is_own = type(module).__module__.startswith("torch.nn.")
        self.is_worth_a_tape = not is_own or any(True for _ in module.children())
        # What the last search found, and what it assumed.
        self.is_transparent = False
        self.forward: Any = None
        self.attributes: list[tuple[str, Any]] = []
        self.children: list[tuple[Any, list[Any]]] = []

    def __deepcopy__(self, memo: dict[int, Any]) -> "Entry | None":
        twin = memo.get(id(self.module()))
        if twin is None:
            return None
        entry = Entry.__new__(Entry)
        vars(entry).update(vars(self), module=weakref.ref(twin), forward=None, children=[])
        vars(twin)[private.CALL_OVERRIDE] = entry
        return entry

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle is of the plain model, and loads where there is no gemmet."""
        return type(None), ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return private.call_module(self.module(), args, kwargs)
        # DataParallel's replicas share their original's attributes, so the caller says who it is.
        module = private.calling_module(sys._getframe(1))
        scope = private.top_function_mode()
        if self.has_fast_path and _wants_fast_path(module, args):
            return _outside(scope, module, args, kwargs)
        if type(scope) is Scope and scope.policy.precision == self.policy.precision:
            if scope.tape is not None or scope.saved_tensor_hooks == private.saved_tensor_hooks():
                return self._within(scope, module, args, kwargs)
        elif type(scope) is Scope and scope.tape is not None:
            scope.tape.play()
            args, kwargs = unwrapped(args), unwrapped(kwargs)
        with Scope(self.policy) as scope:
            return self._within(scope, module, args, kwargs)

    def _within(self, scope: Scope, module: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        tape = scope.tape
        if tape is not None:
            if self._is_transparent(module):
                return module.forward(*args, **kwargs)
            tape.play()
            scope.tape = None
            try:
                return private.call_module(module, unwrapped(args), unwrapped(kwargs))
            finally:
                scope.tape = tape
        if not (
            self.is_worth_a_tape and self._is_transparent(module) and _may_wait(scope, args, kwargs)
        ):
            return private.call_module(module, args, kwargs)
        tape = scope.tape = Tape(scope.policy)
        try:
            result = module.forward(*args, **kwargs)
            tape.play()
            return unwrapped(result)
        finally:
            scope.tape = None

    def _is_transparent(self, module: Any) -> bool:
        if self.forward is not type(module).forward:
            self._search(module)
        if not self.is_transparent or private.has_hooks(module) or module is not self.module():
            return False
        return self._is_unchanged(module) or self._search(module)

    def _is_unchanged(self, module: Any) -> bool:
        own = module.__dict__
        for name, value in self.attributes:
            if own.get(name, ABSENT) is not value:
                return False
        for children, entries in self.children:
            if private.call_overrides(children) != entries:
                return False
        return True

    def _search(self, module: Any) -> bool:
        if module is not self.module():
            return False
        names, own = names_read(module), vars(module)
        self.forward = type(module).forward
        # A number or a flag, such as `training`, stays one.
        settings = (bool, int, float, str, Tensor)
        self.attributes = [
            (name, own.get(name, ABSENT))
            for name in names or ()
            if not isinstance(own.get(name), settings)
            and (name in own or hasattr(type(module), name))
        ]
        children = map(private.children_of, holders(module))
        self.children = [(each, private.call_overrides(each)) for each in children]
        entries = [entry for _, each in self.children for entry in each]
        self.is_transparent = names is not None and all(type(each) is Entry for each in entries)
        return self.is_transparent


for _function in (Entry._is_transparent, Tape.play, Tape.offer):
    private.hide_from_dynamo(_function)


def _may_wait(scope: Scope, args: Any, kwargs: dict[str, Any]) -> bool:
    return is_inert(args) and all(map(is_inert, kwargs.values())) and scope.refusal() is None


def _wants_fast_path(module: Any, args: Any) -> bool:
    """The encoder makes nested tensors of padded ones. Its layers enter the Scope again."""
    first = unwrapped(args[0]) if args else None
    return isinstance(module, nn.TransformerEncoder) or bool(getattr(first, "is_nested", False))


def _outside(scope: Any, module: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if type(scope) is not Scope:
        return private.call_module(module, args, kwargs)
    if scope.tape is not None:
        scope.tape.play()
    args, kwargs = unwrapped(args), unwrapped(kwargs)
    with private.without_top_function_mode():
        return _outside(private.top_function_mode(), module, args, kwargs)


def _check(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise InvalidArgument(f"model: must be a torch.nn.Module, not {type(model).__name__}")


def accelerate(model: ModuleT, precision: Precision | None = None) -> ModuleT:
    """Run the model's products, convolutions, attention, norms and pooling on gemmet, and return it.

    Nothing is compiled or copied. `precision` is for float32 products and convolutions on a GPU,
    which by default follow PyTorch's TF32 flags. A deep copy is accelerated too, and a pickle is not.
    """
    _check(model)
    policy = Policy(precision)
    for module in model.modules():
        is_compiled = type(vars(module).get(private.CALL_OVERRIDE)) not in (Entry, type(None))
        if not is_compiled and not private.is_scripted_or_compiled(module):
            entry = Entry(module, policy)
            vars(module).update({private.CALL_OVERRIDE: entry, _HEIR: entry})
    return model


def restore(model: ModuleT) -> ModuleT:
    """Undo `accelerate`, and return the model."""
    _check(model)
    for module in model.modules():
        vars(module).pop(_HEIR, None)
        if type(vars(module).get(private.CALL_OVERRIDE)) is Entry:
            del vars(module)[private.CALL_OVERRIDE]
    return model
