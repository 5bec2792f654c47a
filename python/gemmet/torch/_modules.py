"""How a model's modules enter the Scope when they are called."""

import copy
import sys
import weakref
from collections import OrderedDict
from functools import partial
from typing import Any, TypeVar

from torch import nn
from torch.compiler import is_dynamo_compiling

from .. import _native
from .._errors import InvalidArgument
from .._torch import private
from .._types import Precision
from ._bytecode import Opaque
from ._calls import Policy
from ._checkpoints import as_first_run
from ._deferred import unwrapped
from ._programs import forget, replayed, traced
from ._repeatable import is_data
from ._scope import Scope, outside_scopes
from ._tape import Tape
from ._tracer import STALE
from ._transparency import Transparency

ModuleT = TypeVar("ModuleT", bound=nn.Module)

# By this attribute a deep copy learns of its original's Entry, and a signature of its precision.
_MARK = "_gemmet"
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
        # The values of `training` with which its code was found to be opaque.
        self.opaque_in: set[bool] = set()
        # The signature of the module alone when it was last examined, and what was found.
        self.examined: tuple[Any, Transparency | None] = ..., None

    def __deepcopy__(self, memo: dict[int, Any]) -> "Entry | None":
        twin = memo.get(id(self.module()))
        return None if twin is None else Entry(twin, self.policy)

    def __reduce__(self) -> tuple[Any, ...]:
        """A few of PyTorch's modules do pickle it."""
        return type(None), ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return private.call_module(self.module(), args, kwargs)
        # DataParallel's replicas share their original's attributes, so the caller says who it is.
        module = sys._getframe(1).f_locals["self"]
        if private.dynamo_callback() is not None:
            return private.call_module(module, args, kwargs)
        scope = private.top_function_mode()
        if type(scope) is Scope and scope.tape is not None:
            return module.forward(*args, **kwargs)
        if (hooks := private.saved_tensor_hooks()) is None:
            return self._run(scope, module, args, kwargs, None)
        with as_first_run(hooks) as unfused:
            return self._run(private.top_function_mode(), module, args, kwargs, unfused)

    def _run(
        self, scope: Any, module: Any, args: Any, kwargs: dict[str, Any], unfused: set[int] | None
    ) -> Any:
        is_within = type(scope) is Scope
        if not (
            module.training in self.opaque_in
            or (
                scope.has_mode_below
                if is_within
                else scope and private.has_function_mode_but(Scope)
            )
            or (unfused and id(module) in unfused)
        ):
            signed, result = replayed(None, module, (args, kwargs))
            if result is STALE:
                result = self._fused(signed, module, args, kwargs)
            if result is not STALE:
                return result
            if unfused is not None and self.examined[1] is None:
                unfused.add(id(module))
        if self.has_fast_path and _wants_fast_path(module, args):
            with outside_scopes():
                return private.call_module(module, args, kwargs)
        if is_within and scope.suits(self.policy):
            return private.call_module(module, args, kwargs)
        with outside_scopes(), Scope(self.policy):
            return private.call_module(module, args, kwargs)

    def _fused(self, signed: Any, module: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The result by a tape, or STALE if there may be none."""
        with outside_scopes():
            if private.watcher() is not None or (proof := self._proof(module)) is None:
                return STALE
            if signed is None or not is_data((*args, *kwargs.values())):
                return STALE
            result = traced(signed, self.policy, partial(_taped, module, args, kwargs), proof)
            if (state := _native.signature(module, None)) is None or state[0] != self.examined[0]:
                forget(signed)  # It has changed itself, as by a child's `to`.
            return result

    def _proof(self, module: Any) -> Transparency | None:
        state = _native.signature(module, None)
        key, proof = self.examined
        if (state and state[0]) == key and (proof is None or proof.still_holds()):
            return proof
        try:
            proof = Transparency(module)
        except Opaque:
            self.opaque_in.add(module.training)
            return None
        for each in module.modules():
            entry = vars(each).get(private.CALL_OVERRIDE, self)
            is_alike = type(entry) is Entry and entry.policy.precision == self.policy.precision
            if state is None or private.has_hooks(each) or not is_alike:
                proof = None
        self.examined = state and state[0], proof
        return proof


class _Heir:
    """It gives a deep copy an Entry of its own. In a pickle it is plain data."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Heir | None":
        if (entry := copy.deepcopy(self.entry, memo)) is None:
            return None
        vars(entry.module())[private.CALL_OVERRIDE] = entry
        return _Heir(entry)

    def __reduce__(self) -> tuple[Any, ...]:
        return OrderedDict, ()


def _taped(module: Any, args: Any, kwargs: dict[str, Any], policy: Policy) -> Any:
    tape = Tape(policy)
    try:
        with Scope(policy, tape):
            result = module.forward(*args, **kwargs)
    finally:
        tape.play()
    return unwrapped(result)


# All modules share these frames, which would be compiled again for each.
private.hide_from_dynamo(Entry.__call__, hides_callees=False)
private.hide_from_dynamo(private.call_module, hides_callees=False)


def _wants_fast_path(module: Any, args: Any) -> bool:
    """The encoder makes nested tensors of padded ones. Its layers enter the Scope again."""
    is_nested = bool(args and getattr(args[0], "is_nested", False))
    return is_nested or isinstance(module, nn.TransformerEncoder)


def _check(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise InvalidArgument(f"model: must be a torch.nn.Module, not {type(model).__name__}")


def accelerate(model: ModuleT, precision: Precision | None = None) -> ModuleT:
    """Make the model run its products, convolutions, attention, norms and pooling on gemmet.

    It returns the same model. `precision` is for float32 products and convolutions on a GPU, which
    by default follow PyTorch's TF32 flags. A deep copy is accelerated too, and a pickle is not.
    """
    _check(model)
    policy = Policy(precision)
    for module in model.modules():
        is_compiled = type(vars(module).get(private.CALL_OVERRIDE)) not in (Entry, type(None))
        if not is_compiled and not private.is_scripted_or_compiled(module):
            entry = Entry(module, policy)
            vars(module).update({private.CALL_OVERRIDE: entry, _MARK: (_Heir(entry), precision)})
            ignored = getattr(type(module), private.UNSCRIPTED, ())
            vars(module)[private.UNSCRIPTED] = [*ignored, private.CALL_OVERRIDE, _MARK]
    return model


def restore(model: ModuleT) -> ModuleT:
    """Undo `accelerate`, and return the model."""
    _check(model)
    for module in model.modules():
        if vars(module).pop(_MARK, None) is not None:
            del vars(module)[private.UNSCRIPTED]
        if type(vars(module).get(private.CALL_OVERRIDE)) is Entry:
            del vars(module)[private.CALL_OVERRIDE]
    return model
