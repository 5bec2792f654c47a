"""How a model's modules enter the Scope when they are called."""

import sys
import weakref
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
from ._programs import replayed, traced
from ._scope import Scope, outside_scopes
from ._tape import Tape, unwrapped
from ._tracer import STALE
from ._transparency import Transparency, is_data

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
        if twin is None:
            return None
        entry = vars(twin)[private.CALL_OVERRIDE] = Entry(twin, self.policy)
        return entry

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle is of the plain model, and loads where there is no gemmet."""
        return type(None), ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return private.call_module(self.module(), args, kwargs)
        # DataParallel's replicas share their original's attributes, so the caller says who it is.
        module = sys._getframe(1).f_locals["self"]
        scope = private.top_function_mode()
        is_within = type(scope) is Scope
        if is_within and scope.tape is not None:
            return module.forward(*args, **kwargs)
        if module.training not in self.opaque_in and not (
            scope.has_mode_below if is_within else scope and private.has_function_mode_but(Scope)
        ):
            signed, result = replayed(None, module, (args, kwargs))
            if result is STALE:
                result = self._fused(signed, module, args, kwargs)
            if result is not STALE:
                return result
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
            return traced(signed, self.policy, partial(_taped, module, args, kwargs), proof)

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


def _taped(module: Any, args: Any, kwargs: dict[str, Any], policy: Policy) -> Any:
    tape = Tape(policy)
    with Scope(policy, tape):
        result = module.forward(*args, **kwargs)
    tape.play()
    return unwrapped(result)


private.hide_from_dynamo(Entry._fused)
private.hide_from_dynamo(replayed)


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
            vars(module).update({private.CALL_OVERRIDE: entry, _MARK: (entry, precision)})
    return model


def restore(model: ModuleT) -> ModuleT:
    """Undo `accelerate`, and return the model."""
    _check(model)
    for module in model.modules():
        vars(module).pop(_MARK, None)
        if type(vars(module).get(private.CALL_OVERRIDE)) is Entry:
            del vars(module)[private.CALL_OVERRIDE]
    return model
