"""Every use of PyTorch's private interfaces. It is tested on 2.11 and on the newest release."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

_C = torch._C
_MODES = {
    "ProxyTorchDispatchMode": "make_fx or torch.export",
    "FunctionalTensorMode": "torch.export or AOTAutograd",
}
AUTOCAST_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}

# PyTorch is retiring torch.jit, and bool() is False.
is_jit_tracing = getattr(_C, "_is_tracing", bool)
# Every call asks these C functions, and is diverted if one is true.
PROBES = (
    is_jit_tracing,
    _C._len_torch_dispatch_stack,
    _C._is_torch_function_mode_enabled,  # Pre-dispatch tracing pushes such a mode.
)
is_any_autocast_enabled = _C._is_any_autocast_enabled
# There are no tangents while this attribute of the module is negative.
forward_ad = torch.autograd.forward_ad
DUAL_LEVEL = "_current_level"

is_transforming = _C._are_functorch_transforms_active
any_requires_grad = _C._any_requires_grad
# The public way makes a Stream object, which takes longer than a whole call.
raw_stream = getattr(_C, "_cuda_getCurrentRawStream", None)


def version_incrementer() -> Callable[[tuple[Any, ...]], None]:
    """A function of tensors, so that autograd notices when one that it saved is overwritten."""

    def one_by_one(tensors: tuple[Any, ...]) -> None:
        for tensor in tensors:
            torch.autograd.graph.increment_version(tensor)

    quick: Callable[[tuple[Any, ...]], None] = _C._increment_version
    try:
        quick(())
    except (TypeError, RuntimeError):  # Older releases take one tensor.
        return one_by_one
    return quick


def tracer() -> str | None:
    """The name of what sees this thread's operators, if anything does."""
    key = _C.DispatchKey.PreDispatch
    if (
        _C._is_torch_function_mode_enabled()
        and _C._dispatch_tls_is_dispatch_key_included(key)
        and not _C._dispatch_tls_is_dispatch_key_excluded(key)
    ):
        return "make_fx or torch.export"
    depth = _C._len_torch_dispatch_stack()
    if depth == 0:
        return None
    mode = type(_C._get_dispatch_stack_at(depth - 1)).__name__
    return _MODES.get(mode, f"the dispatch mode {mode}")


def transform_of(tensor: Any) -> str | None:
    """The transform of torch.func that has wrapped a tensor, if one has."""
    if not _C._functorch.is_functorch_wrapped_tensor(tensor):
        return None
    if _C._functorch.is_batchedtensor(tensor):
        return "torch.func.vmap"
    if _C._functorch.is_gradtrackingtensor(tensor):
        return "torch.func.grad or jvp"
    return "torch.func.functionalize"


def may_have_tangents() -> bool:
    return bool(getattr(forward_ad, DUAL_LEVEL) >= 0)


def dispatches(kind: Any) -> bool:
    """Whether a class of tensors runs operators in a way of its own, as fake tensors do."""
    return kind.__torch_dispatch__ is not _C._disabled_torch_dispatch_impl


def is_symbolic(tensor: Any) -> bool:
    return bool(tensor._has_symbolic_sizes_strides)


def is_view(tensor: Any) -> bool:
    return bool(tensor._is_view())


def mark_static(tensor: Any) -> None:
    """Keeps Inductor's CUDA graphs from copying it. The public way would import Dynamo."""
    tensor._dynamo_static_input_type = "unguarded"


def quick_apply(function: Any) -> Callable[..., Any]:
    """An autograd.Function's `apply`, without the Python that prepares for torch.func."""
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply
    return apply


def below_autograd(operator: Any, keys: Any, fields: Any) -> Any:
    with _C._AutoDispatchBelowAutograd():
        return operator.redispatch(keys & _C._after_autograd_keyset, *fields)


def without_autocast(device_type: str) -> Any:
    key = getattr(_C.DispatchKey, AUTOCAST_KEYS[device_type])
    return _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(key))


@cache
def is_autocast(operator: str, device_type: str) -> bool:
    """Whether this release has an autocast rule for one of its own operators on a device."""
    name = f"aten::{operator}"
    return bool(
        _C._dispatch_has_kernel(name)
        and _C._dispatch_has_kernel_for_dispatch_key(name, AUTOCAST_KEYS[device_type])
    )


def hide_from_dynamo(function: Any) -> None:
    """Neither it nor what it calls is compiled. torch.compiler.disable would import Dynamo."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
