"""What would lose a derivative, or escape a tracer."""

from collections.abc import Iterable, Sequence
from numbers import Number
from typing import Any, NoReturn

import torch

from .._errors import InvalidArgument, Unsupported
from . import private
from .description import Description

ADVICE = "detach it, or use torch.no_grad()"


def refuse_transforms(named: Iterable[tuple[str, Any]]) -> None:
    """Forward-mode AD and torch.func, for which there are no rules."""
    if not (private.is_transforming() or private.may_have_tangents()):
        return
    for name, value in named:
        if not isinstance(value, torch.Tensor):
            continue
        if transform := private.transform_of(value):
            raise InvalidArgument(
                f"{name}: is wrapped by {transform}, which gemmet has no rule for"
            )
        if private.forward_ad.unpack_dual(value).tangent is not None:
            raise InvalidArgument(f"{name}: has a forward-mode tangent, which gemmet would lose")


def refuse_gradient(function: str, name: str) -> NoReturn:
    raise InvalidArgument(f"{name}: requires grad, and {function} has no gradient for it; {ADVICE}")


def refuse_writing(function: str, name: str) -> NoReturn:
    raise InvalidArgument(
        f"{name}: {function} cannot record a gradient through an array that it is given to write,"
        f" and an argument requires grad; leave {name} out, or use torch.no_grad()"
    )


def refuse_gradients(description: Description, arguments: Sequence[Any]) -> None:
    """For a call that records none. One whose outputs are all indices loses nothing."""
    rule = description.gradient
    if not torch.is_grad_enabled() or (rule is not None and not rule.outputs):
        return
    for name, value in zip(description.kinds, arguments, strict=True):
        if isinstance(value, torch.Tensor) and value.requires_grad:
            if rule is None:
                refuse_gradient(description.name, name)
            given = (name for slot, name in description.outputs if arguments[slot] is not None)
            refuse_writing(description.name, next(given, "out"))


def refuse_meta_beside_real(description: Description, arguments: Sequence[Any]) -> None:
    """No work would be done, and a real output would keep what it held."""
    tensors = {
        name: arguments[slot]
        for slot, name in (*description.inputs, *description.outputs)
        if isinstance(arguments[slot], torch.Tensor)
        and (description.kinds[name] != "Number" or arguments[slot].dim() > 0)
    }
    on_meta = [name for name, tensor in tensors.items() if tensor.is_meta]
    if 0 < len(on_meta) < len(tensors):
        raise InvalidArgument(f"{on_meta[0]}: is a meta tensor, beside others that are not")


def refuse_foreign(name: str, value: Any) -> None:
    """An array that is no tensor, which neither autograd nor a tracer could follow."""
    if hasattr(value, "__dlpack__") and not isinstance(value, (torch.Tensor, Number)):
        raise InvalidArgument(
            f"{name}: must be a tensor in a call that PyTorch records, not {type(value).__name__}"
        )


def refuse_tracer(function: str, tracer: str | None, advice: str = "") -> NoReturn:
    watcher = tracer or "fake, meta or wrapper tensors"
    raise Unsupported(f"{function} cannot run under {watcher}, which would miss its work{advice}")
