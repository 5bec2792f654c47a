"""What Dynamo traces in place of the extension's functions. It is imported once Dynamo is.

A call enters Dynamo's graph whole. The extension then diverts it, as its tensors are fake, and
AOTAutograd records the operators.
"""

from collections.abc import Callable
from typing import Any

import torch

from .. import _native
from .._packed import PackedWeights
from . import packed
from .operators import OPERATORS
from .shapes import FORMULAS

_TRACEABLE = (torch.Tensor, int, float, complex, str, tuple, list)


@torch.fx.node.has_side_effect  # type: ignore[untyped-decorator]
def gemmet_call(name: str, *given: Any) -> Any:
    arguments = list(given)
    for slot, _ in OPERATORS[name].description.weights:
        arguments[slot] = packed.resolve(arguments[slot])
    return getattr(_native, name)(*arguments)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_the_graph(name: str, *arguments: Any) -> Any:
    return getattr(_native, name)(*arguments)


def _substitute(name: str, needed_slot: int | None) -> Callable[..., Any]:
    """With None in `needed_slot`, the call returns a number, which no graph can hold."""

    def call(*arguments: Any) -> Any:
        traced = []
        for value in arguments:
            if isinstance(value, PackedWeights) and value._token is not None:
                value = value._token
            if value is not None and not isinstance(value, _TRACEABLE):
                return _outside_the_graph(name, *arguments)
            traced.append(value)
        if needed_slot is not None and arguments[needed_slot] is None:
            return _outside_the_graph(name, *arguments)
        return gemmet_call(name, *traced)

    return call


def _register() -> None:
    substitute = torch.compiler.substitute_in_graph
    torch.compiler.allow_in_graph(gemmet_call)
    for name, operator in OPERATORS.items():
        if operator.writer is not None:
            slot = (
                operator.description.slots["out"] if operator.gives_number(operator.nones) else None
            )
            substitute(getattr(_native, name), skip_signature_check=True)(_substitute(name, slot))
    for name, formula in FORMULAS.items():
        native = getattr(_native, name)
        substitute(native, can_constant_fold_through=True, skip_signature_check=True)(formula)


_register()
