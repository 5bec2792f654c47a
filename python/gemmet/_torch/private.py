"""Every use of PyTorch's private interfaces. It is tested on 2.11 and on the newest release."""

import inspect
from collections.abc import Callable, Iterable
from functools import cache, partial, wraps
from typing import Any

import torch
from torch.nn.modules import module as _modules
from torch.utils import _python_dispatch
from torch.utils._device import DeviceContext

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


def base_of(tensor: Any) -> Any:
    """The tensor of which it is a view, or None."""
    return tensor._base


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


# It is None unless this thread is within a compiled function, such as between its graphs.
dynamo_callback = _C._dynamo.eval_frame.get_eval_frame_callback


def hide_from_dynamo(function: Any, hides_callees: bool = True) -> None:
    """Its frames are not compiled. torch.compiler.disable would import Dynamo."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    callees = skip if hides_callees else frames._FrameAction.DEFAULT
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, callees))


# Settings and choices of PyTorch's that gemmet.torch follows.

# As an operator's precision, followed by "matmul" or "conv": that flag, when the call runs.
FLAGGED = "as_torch_"


def flagged_precision(kind: str) -> str:
    is_tf32 = _C._get_fp32_precision_getter("cuda", kind) == "tf32"
    return "tf32" if is_tf32 and (kind == "matmul" or _C._get_cudnn_enabled()) else "strict"


def conv_settings() -> tuple[Any, ...]:
    """All that the next function reads beside its arguments."""
    return _C._get_cudnn_enabled(), _C._get_mkldnn_enabled()


def is_conv_channels_last(x: Any, w: Any, bias: Any, *options: Any) -> bool:
    backend = _C._select_conv_backend(x, w, bias, *options)
    return _C._conv_determine_backend_memory_format(x, w, backend) is not torch.contiguous_format


@cache
def group_norm_keeps_format(device: Any, rank: int) -> bool:
    """Releases and devices differ, so it is tried."""
    image = torch.empty((2,) * rank, dtype=torch.float32, device=device).movedim(-1, 1)
    return not torch.group_norm(image, 1).is_contiguous()


def attention_settings() -> tuple[Any, ...]:
    """All that the next function reads beside its arguments."""
    return (
        _C._get_flash_sdp_enabled(),
        _C._get_mem_efficient_sdp_enabled(),
        _C._get_cudnn_sdp_enabled(),
        _C._get_math_sdp_enabled(),
        _C._get_deterministic_algorithms(),
    )


def attention_kernel(q: Any, k: Any, v: Any, mask: Any, causal: bool, scale: Any, gqa: bool) -> str:
    choice = torch._fused_sdp_choice(q, k, v, mask, 0.0, causal, scale=scale, enable_gqa=gqa)
    return _ATTENTION_KERNELS[choice]


_ATTENTION_KERNELS: dict[int, str] = {
    int(kernel): name for name, kernel in _C._SDPBackend.__members__.items()
}


def autocast_settings() -> list[Any]:
    return [
        torch.is_autocast_enabled(each) and torch.get_autocast_dtype(each) for each in AUTOCAST_KEYS
    ]


is_capturing = torch.cuda.is_current_stream_capturing


# Modes, and what else may be watching a call.

without_dispatch_modes = _python_dispatch._disable_current_modes
without_torch_function = _C.DisableTorchFunction
without_top_function_mode = torch.overrides._pop_mode_temporarily


def top_function_mode() -> Any:
    depth = _C._len_torch_function_stack()
    return _C._get_function_stack_at(depth - 1) if depth else None


def has_function_mode_but(kind: type) -> bool:
    """The mode that sets a default device is only concerned with factories."""
    modes = map(_C._get_function_stack_at, range(_C._len_torch_function_stack()))
    return any(type(mode) not in (kind, DeviceContext) for mode in modes)


def has_overrides(values: Iterable[Any]) -> bool:
    """Whether one is of a class that takes over PyTorch's functions."""
    kinds = {type(each) for each in values} - {torch.Tensor}
    plain = _C._disabled_torch_function_impl
    return any(getattr(kind, "__torch_function__", plain) is not plain for kind in kinds)


def reaches_modes(function: Any) -> bool:
    """Whether it is one of PyTorch's functions of tensors, each call of which a mode sees."""
    name = getattr(function, "__name__", "")
    if any(getattr(owner, name, None) is function for owner in (_C._VariableFunctions, _C._nn)):
        return True
    return (
        inspect.isfunction(function)
        and str(function.__module__).partition(".")[0] == "torch"
        and "handle_torch_function" in function.__code__.co_names
    )


def saved_tensor_hooks() -> Any:
    """The pair that is in force, or None. Checkpointing sets one."""
    return _C._autograd._top_saved_tensors_default_hooks(True)


def checkpoint_of(hooks: Any) -> tuple[Any, bool]:
    """The checkpoint whose hooks these are, if they are one's, and whether it is recomputing."""
    if getattr(hooks[0], "__module__", None) != "torch.utils.checkpoint":
        return None, False
    pack = inspect.unwrap(hooks[0])
    shared = dict(zip(pack.__code__.co_freevars, pack.__closure__ or (), strict=True))
    if "target_frame_ref" in shared:
        return shared["target_frame_ref"].cell_contents(), True
    return shared["frame"].cell_contents if "frame" in shared else None, False


def is_recording() -> bool:
    """Whether autograd records calls."""
    return bool(torch.is_grad_enabled() and not torch.is_inference_mode_enabled())


def transformer() -> str | None:
    """What is transforming this thread's calls, by rules that gemmet's operators lack."""
    if is_transforming():
        return "torch.func"
    return "forward-mode AD" if may_have_tangents() else None


def watcher() -> str | None:
    """What must see PyTorch's own operators, if anything must."""
    if _C._len_torch_dispatch_stack():
        return tracer()
    return "torch.jit.trace" if is_jit_tracing() else transformer()


def is_tracing_tensor(value: Any) -> bool:
    from torch._subclasses.fake_tensor import FakeTensor
    from torch._subclasses.functional_tensor import FunctionalTensor

    return type(value) in (FakeTensor, FunctionalTensor)


def is_likely(condition: Any) -> bool:
    """A condition on sizes, at those that are being traced. It adds no guard."""
    if isinstance(condition, bool):
        return condition
    return bool(condition.node.has_hint() and condition.node.hint)


# Modules.

PLAIN = frozenset((torch.Tensor, torch.nn.Parameter))
HAS_SYMBOLS = "_has_symbolic_sizes_strides"
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_GLOBAL_HOOKS = [getattr(_modules, f"_global{name}") for name in _HOOKS]
# Module.__call__ calls this attribute, if it is set, in place of `call_module`.
CALL_OVERRIDE = "_compiled_call_impl"
# The attributes that torch.jit.script passes over.
UNSCRIPTED = "__jit_ignored_attributes__"
# What native/signature.cpp reads: the dictionaries of parameters, buffers and children,
MEMBERS = ("_parameters", "_buffers", "_modules")
# and the settings of which any call's plan depends, or under which there may be none.
SIGNED_PROBES = (
    torch.is_grad_enabled,
    torch.is_inference_mode_enabled,
    torch.get_default_dtype,
    is_any_autocast_enabled,
    is_jit_tracing,
    is_transforming,
    _C._len_torch_dispatch_stack,
    partial(getattr, forward_ad, DUAL_LEVEL),
    *(hooks.__len__ for hooks in _GLOBAL_HOOKS),
)


def call_module(module: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return module._call_impl(*args, **kwargs)


def has_hooks(module: Any) -> bool:
    return any(_GLOBAL_HOOKS) or any(getattr(module, name) for name in _HOOKS)


def is_scripted_or_compiled(module: Any) -> bool:
    return any(
        kind.__name__ in ("ScriptModule", "OptimizedModule") for kind in type(module).__mro__
    )


# The compiler. These import Dynamo and Inductor.


def register_backend(name: str, backend: Callable[..., Any]) -> None:
    from torch._dynamo.backends import registry

    # Once Dynamo has found the package's entry point it registers that, and refuses a twin.
    if name not in registry._BACKENDS:
        registry.register_backend(backend, name)


def lower_to_kernel(operator: Any, kernel: Callable[..., Any]) -> None:
    """Makes the Python that Inductor writes call the kernel itself."""
    from torch._inductor import lowering, select_algorithm
    from torch._inductor.virtualized import V

    # Left to itself, Inductor would print all that feeds a new operator, for a log that is off.
    # In a deep graph that takes for ever.
    strides = lowering.tag_to_layout_constraint(torch.Tag.needs_exact_strides)
    lowering.make_fallback(operator, layout_constraint=strides, warn=False)
    fallback, name = lowering.lowerings[operator], operator.name().replace("::", "_")
    setattr(select_algorithm.extern_kernels, name, kernel)

    @wraps(fallback)
    def lower(*args: Any, **kwargs: Any) -> Any:
        first = len(V.graph.operations)
        result = fallback(*args, **kwargs)
        # Its arguments that are written come by keyword, which a kernel does not take.
        if not (V.graph.cpp_wrapper or operator._schema.is_mutable):
            for each in V.graph.operations[first:]:
                if getattr(each, "op_overload", None) is operator:
                    each.python_kernel_name = f"extern_kernels.{name}"
        return result

    lowering.lowerings[operator] = lower


def checkpointed_parts(module: Any) -> list[Any]:
    """The graphs of the functions that a graph runs under torch.utils.checkpoint."""
    calls = module.graph.find_nodes(
        op="call_function", target=torch.ops.higher_order.tag_activation_checkpoint
    )
    return [getattr(module, name) for name in {node.args[0].target for node in calls}]


def copy_each(targets: list[Any], sources: list[Any]) -> None:
    """Inductor makes one kernel of them."""
    with torch.no_grad():
        torch._foreach_copy_(targets, sources)


def are_laid_out_alike(one: Any, other: Any) -> bool:
    """Of a tracer's tensors, for all the sizes that they may have."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

    if not isinstance(other, torch.Tensor) or one.dtype is not other.dtype:
        return False
    layouts = [(*each.shape, *each.stride()) for each in (one, other)]
    return bool(one.dim() == other.dim() and statically_known_true(sym_eq(*layouts)))


def set_argument(node: Any, place: int, value: Any) -> None:
    """Of a node in AOTAutograd's graph, which also has a record of its arguments' strides."""
    node.update_arg(place, value)
    if "eager_input_vals" in node.meta:
        args, kwargs = node.meta["eager_input_vals"]
        node.meta["eager_input_vals"] = (
            (*args[:place], value.meta["val"], *args[place + 1 :]),
            kwargs,
        )


Passes = list[Callable[[Any], None]]


class Inductor:
    """With torch.compile's mode and options."""

    def __init__(self, mode: str | None, options: dict[str, Any]) -> None:
        from torch._inductor import config

        self._inner = torch._TorchCompileInductorWrapper(mode, options, None)
        settings = self._inner.config
        self.freezes = settings.get("freezing", config.freezing)
        self.may_change_layouts = settings.get("layout_optimization", config.layout_optimization)

    def compile(self, module: Any, inputs: list[Any], first: Passes, last: Passes) -> Any:
        """The passes see the forward and backward graphs as one. A user's own displace them."""
        from torch._inductor import config
        from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files

        class Pass(CustomGraphPass):  # type: ignore[misc]
            def __init__(self, functions: Passes) -> None:
                self.functions = functions

            def __call__(self, graph: Any) -> None:
                for function in self.functions:
                    function(graph)

            def uuid(self) -> Any:
                return get_hash_for_files(tuple(map(inspect.getfile, self.functions)))

        for name, functions in (("joint_custom_pre_pass", first), ("joint_custom_post_pass", last)):
            if not self._inner.config.get(name, getattr(config, name)):
                self._inner.config[name] = Pass(functions)
        return self._inner(module, inputs)
