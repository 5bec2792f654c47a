"""Registration with PyTorch's dispatcher, as torch.ops.gemmet.

torch.library.custom_op would do the same, with wrappers that take longer than a small call.
"""

from collections.abc import Callable
from typing import Any

import torch

from .._errors import Unsupported
from . import private

_LIBRARY = torch.library.Library("gemmet", "DEF")
# A result's strides follow from its inputs', which Inductor must therefore keep.
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
Kernel = Callable[..., Any]
# By operator.
KERNELS: dict[Any, Kernel] = {}


def define(name: str, fields: str, returns: str, kernel: Kernel, fake: Kernel) -> Any:
    _LIBRARY.define(f"{name}({fields}) -> {returns}", tags=_TAGS)
    implement(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"gemmet::{name}", fake, lib=_LIBRARY)
    operator = getattr(torch.ops.gemmet, name).default
    KERNELS[operator] = kernel
    return operator


def implement(name: str, kernel: Kernel, key: str) -> None:
    """The kernel for Autograd first takes the dispatcher's keys."""
    private.hide_from_dynamo(kernel)
    _LIBRARY.impl(name, kernel, key, with_keyset=key == "Autograd")


def refuse_second_derivative(function: str) -> Unsupported:
    return Unsupported(f"{function} has no second derivative, which create_graph=True asks for")


def forbid_gradients(name: str, operator: Any, function: str) -> None:
    """Makes the results of a backward operator raise if they are differentiated."""

    def forward(context: Any, keys: Any, *fields: Any) -> Any:
        return tuple(private.below_autograd(operator, keys, fields))

    def backward(context: Any, *douts: Any) -> None:
        raise refuse_second_derivative(function)

    def autograd(keys: Any, *fields: Any) -> Any:
        if private.may_have_tangents():
            raise Unsupported(f"{function} has no forward-mode derivative")
        if torch.is_grad_enabled() and private.any_requires_grad(*fields):
            return list(apply(keys, *fields))
        return private.below_autograd(operator, keys, fields)

    apply = autograd_function(name, forward, backward)
    implement(name, autograd, "Autograd")


def autograd_function(name: str, forward: Kernel, backward: Kernel) -> Kernel:
    """The `apply` of an autograd.Function, whose grad_fn is named after the operator."""
    private.hide_from_dynamo(backward)
    title = "Gemmet" + name.title().replace("_", "")
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return private.quick_apply(type(title, (torch.autograd.Function,), methods))
