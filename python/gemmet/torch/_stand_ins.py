"""The calls that rules make, in PyTorch's own functions.

They give the gradients that gemmet's backward passes cannot: those that will be differentiated
again, and those of a batched or wrapped dout. Each takes the call's arguments as a named tuple.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from .._torch.layouts import Layout
from .._torch.rules.products import is_linear


class StandIn(NamedTuple):
    # What it reads beyond gemmet's backward pass, as a Gradient's `saves`.
    saves: Callable[[Any], str]
    # Of the arguments, dout and the inputs that are wanted.
    gradients: Callable[[Any, Any, tuple[str, ...]], dict[str, Any]]


_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "relu": functional.relu,
    "clipped_relu": lambda x, ceiling: functional.hardtanh(x, 0, ceiling),
    "leaky_relu": functional.leaky_relu,
    "elu": functional.elu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "silu": functional.silu,
    "swish": lambda x, beta: x * torch.sigmoid(beta * x),
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "hardswish": functional.hardswish,
    "hardsigmoid": functional.hardsigmoid,
}


def _activate(a: Any, x: Any) -> Any:
    if a.activation is None:
        return x
    if a.activation == "relu" and a.out is not None:  # Its inputs may not have been saved.
        return torch.where(a.out <= 0, 0, x)
    name, *parameters = (a.activation,) if isinstance(a.activation, str) else a.activation
    return _ACTIVATIONS[name](x, *parameters)


def _plus(x: Any, term: Any) -> Any:
    return x if term is None else x + term


def _matmul(a: Any) -> Any:
    product = _plus(a.a @ a.b * a.alpha, a.bias)
    if a.gate is not None:
        return _activate(a, _plus(a.a @ a.gate, a.gate_bias)) * product
    return _activate(a, _plus(product, a.residual))


def _of_rank(name: str, x: Any) -> Any:
    return getattr(functional, f"{name}{x.dim() - 2}d")


def _conv(a: Any) -> Any:
    y = _of_rank("conv", a.x)(a.x, a.w, a.bias, a.stride, a.padding, a.dilation, a.groups)
    return _activate(a, _plus(y, a.residual))


def _conv_transpose(a: Any) -> Any:
    placement = (a.stride, a.padding, a.output_padding, a.groups, a.dilation)
    y = _of_rank("conv_transpose", a.x)(a.x, a.w, a.bias, *placement)
    return _activate(a, _plus(y, a.residual))


def _wide(*tensors: Any) -> list[Any]:
    """In one dtype of 32 bits or more, as gemmet mixes dtypes that PyTorch does not."""
    dtype = torch.promote_types(tensors[0].dtype, torch.float32)
    return [None if each is None else each.to(dtype) for each in tensors]


def _layer_norm(a: Any) -> Any:
    x, scale, bias = _wide(a.x, a.scale, a.bias)
    return functional.layer_norm(x, x.shape[a.axis :], scale, bias, a.epsilon)


def _rms_norm(a: Any) -> Any:
    x, scale = _wide(a.x, a.scale)
    return functional.rms_norm(x, x.shape[a.axis :], scale, a.epsilon)


def _group_norm(a: Any) -> Any:
    x, scale, bias = _wide(a.x, a.scale, a.bias)
    return _activate(a, functional.group_norm(x.contiguous(), a.groups, scale, bias, a.epsilon))


def _batch_norm(a: Any) -> Any:
    """The running statistics of a training call are not saved, so they are not updated again."""
    tensors = _wide(a.x, a.mean, a.variance, a.scale, a.bias)
    y = functional.batch_norm(*tensors, training=a.mean is None, eps=a.epsilon)
    return _activate(a, _plus(y, a.residual))


def _attention(a: Any) -> Any:
    q, k, v = _wide(a.q, a.k, a.v)
    mask = a.mask if a.mask is None or a.mask.dtype is torch.bool else a.mask.to(q.dtype)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=a.causal is not None, scale=a.scale, enable_gqa=True
        )


def _cross_entropy(a: Any) -> Any:
    logits, weight = _wide(a.logits, a.weight)
    options = {name: getattr(a, name) for name in ("ignore_index", "reduction", "label_smoothing")}
    return functional.cross_entropy(logits, a.targets, weight, **options)


def _max_pool(a: Any) -> Any:
    return _of_rank("max_pool", a.x)(a.x, a.window, a.stride, a.padding, a.dilation, a.ceil_mode)


def _avg_pool(a: Any) -> Any:
    """In channels-last, PyTorch 2.11's gradient on a GPU ignores the padding."""
    options = (a.stride, a.padding, a.ceil_mode, a.count_padding)
    return _of_rank("avg_pool", a.x)(*_wide(a.x.contiguous()), a.window, *options)


def _resize(a: Any) -> Any:
    if a.mode == "nearest":
        return functional.interpolate(a.x, a.size)
    mode = ("linear", "bilinear", "trilinear")[a.x.dim() - 3]
    return functional.interpolate(a.x, a.size, mode=mode, align_corners=a.align_corners)


def _differentiated(forward: Callable[[Any], Any], saves: Callable[[Any], str]) -> StandIn:
    def gradients(a: Any, dout: Any, wanted: tuple[str, ...]) -> dict[str, Any]:
        is_recorded = torch.is_grad_enabled()
        with torch.enable_grad():
            # What was not saved enters linearly, so zeros serve. Views end the search for paths.
            inputs = {}
            for name, value in zip(a._fields, a, strict=True):
                if type(value) is Layout:
                    inputs[name] = value.empty(dout.device).zero_().requires_grad_(name in wanted)
                elif name in wanted:
                    inputs[name] = value.view_as(value)
            out = forward(a._replace(**inputs)).to(dout.dtype).reshape(dout.shape)
        leaves = [inputs[name] for name in wanted]
        found = torch.autograd.grad(out, leaves, dout, create_graph=is_recorded)
        return dict(zip(wanted, found, strict=True))

    return StandIn(saves, gradients)


def _saving(names: str, forward: Callable[[Any], Any]) -> StandIn:
    return _differentiated(forward, lambda a: names)


def _product(names: str, forward: Callable[[Any], Any]) -> StandIn:
    """A curved activation's second derivative depends on all that went into it."""
    return _differentiated(
        forward, lambda a: "" if is_linear(a) or a.activation == "relu" else names
    )


def _softmax(a: Any, dout: Any, wanted: tuple[str, ...]) -> dict[str, Any]:
    y, dy = _wide(a.out, dout)
    return {"x": (y * (dy - (dy * y).sum(a.axis, keepdim=True))).to(dout.dtype)}


def _log_softmax(a: Any, dout: Any, wanted: tuple[str, ...]) -> dict[str, Any]:
    y, dy = _wide(a.out, dout)
    return {"x": (dy - y.exp() * dy.sum(a.axis, keepdim=True)).to(dout.dtype)}


STAND_INS = {
    "matmul": _product("a b bias residual", _matmul),
    "conv": _product("x w bias residual", _conv),
    "conv_transpose": _product("x w bias residual", _conv_transpose),
    "layer_norm": _saving("", _layer_norm),
    "rms_norm": _saving("", _rms_norm),
    "group_norm": _saving("", _group_norm),
    "batch_norm": _saving("", _batch_norm),
    "batch_norm_training": _saving("", _batch_norm),
    "attention": _saving("", _attention),
    "softmax": StandIn(lambda a: "", _softmax),
    "log_softmax": StandIn(lambda a: "", _log_softmax),
    "cross_entropy": _saving("", _cross_entropy),
    "max_pool": _saving("x", _max_pool),
    "avg_pool": _saving("", _avg_pool),
    "global_avg_pool": _saving("", lambda a: a.x.mean(tuple(range(2, a.x.dim())))),
    "resize": _saving("", _resize),
    "activate": _saving("", lambda a: _activate(a, a.x)),
    "multiply": _saving("", lambda a: a.a * a.b),
    "add": _saving("", lambda a: a.a + a.b),
}
