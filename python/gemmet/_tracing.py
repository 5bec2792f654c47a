"""PyTorch's tracers. Each would record a result's `empty`, and miss the work that fills it."""

from types import ModuleType
from typing import Any

_MODES = {
    "ProxyTorchDispatchMode": "make_fx or torch.export",
    "FunctionalTensorMode": "torch.export or AOTAutograd",
}


class TorchTracing:
    def __init__(self, module: ModuleType) -> None:
        self.module = module
        # PyTorch is retiring torch.jit, and bool() is False.
        self.is_jit_tracing = getattr(module._C, "_is_tracing", bool)
        # Every call asks these C functions. Only if one is true does it ask `tracer`.
        self.probes = (
            self.is_jit_tracing,
            module._C._len_torch_dispatch_stack,
            module._C._is_torch_function_mode_enabled,  # Pre-dispatch tracing pushes such a mode.
        )

    def tracer(self) -> str | None:
        """The name of what sees this thread's operations, if anything does."""
        native = self.module._C
        if self.is_jit_tracing():
            return "torch.jit.trace"
        if native._dispatch_tls_is_dispatch_key_included(
            native.DispatchKey.PreDispatch
        ) and not native._dispatch_tls_is_dispatch_key_excluded(native.DispatchKey.PreDispatch):
            return "make_fx or torch.export"
        depth = native._len_torch_dispatch_stack()
        if depth == 0:
            return None
        mode = type(native._get_dispatch_stack_at(depth - 1)).__name__
        return _MODES.get(mode, f"the dispatch mode {mode}")

    def transform_of(self, tensor: Any) -> str | None:
        """The transform of torch.func that has wrapped a tensor, if one has."""
        functorch = self.module._C._functorch
        if not functorch.is_functorch_wrapped_tensor(tensor):
            return None
        if functorch.is_batchedtensor(tensor):
            return "torch.func.vmap"
        if functorch.is_gradtrackingtensor(tensor):
            return "torch.func.grad or jvp"
        return "torch.func.functionalize"
