"""A model's layers as plain data, and how they are collected from a forward pass."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

Shape = tuple[int, ...]


class Layer(NamedTuple):
    op: str
    shapes: tuple[Shape, ...]
    options: tuple[tuple[str, Any], ...] = ()

    def __str__(self) -> str:
        def text(value: Any) -> str:
            return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)

        options = (f"{name}={text(value)}" for name, value in self.options)
        return " ".join([self.op, *map(text, self.shapes), *options])

    @property
    def has_layouts(self) -> bool:
        is_spatial = self.op in ("conv", "batch_norm") or self.op.endswith("pool")
        return is_spatial and len(self.shapes[0]) == 4


def layer(op: str, *tensors: torch.Tensor | None, **options: Any) -> Layer:
    shapes = tuple(tuple(tensor.shape) for tensor in tensors if tensor is not None)
    return Layer(op, shapes, tuple(options.items()))


def sizes(value: int | Shape, x: torch.Tensor) -> Shape:
    return (value,) * (x.dim() - 2) if isinstance(value, int) else tuple(value)


def conv(
    x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor | None = None, stride: int = 1,
    padding: int | str = 0, dilation: int = 1, groups: int = 1,
) -> Layer:  # fmt: skip
    return layer(
        "conv",
        x,
        w,
        bias,
        stride=sizes(stride, x),
        padding=padding if isinstance(padding, str) else sizes(padding, x),
        dilation=sizes(dilation, x),
        groups=groups,
    )


def rows_of(x: torch.Tensor) -> torch.Tensor:
    return x.reshape(-1, x.shape[-1])


def linear(x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor | None = None) -> Layer:
    return layer("linear", rows_of(x), w, bias)


def matmul(a: torch.Tensor, b: torch.Tensor) -> Layer:
    is_transposed = b.stride(-1) != 1
    return layer("matmul", a, b.mT if is_transposed else b, transposed=is_transposed)


def pool(
    op: str, x: torch.Tensor, window: int, stride: int | None, padding: int, **options: Any
) -> Layer:
    geometry = {"window": window, "stride": stride or window, "padding": padding}
    return layer(op, x, **{k: sizes(v, x) for k, v in geometry.items()}, **options)


def max_pool(
    x: torch.Tensor, kernel_size: int, stride: int | None = None, padding: int = 0,
    dilation: int = 1, ceil_mode: bool = False, return_indices: bool = False,
) -> Layer:  # fmt: skip
    return pool("max_pool", x, kernel_size, stride, padding, dilation=dilation, ceil_mode=ceil_mode)


def avg_pool(
    x: torch.Tensor, kernel_size: int, stride: int | None = None, padding: int = 0,
    ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: None = None,
) -> Layer:  # fmt: skip
    options = {"ceil_mode": ceil_mode, "count_padding": count_include_pad}
    return pool("avg_pool", x, kernel_size, stride, padding, **options)


def layer_norm(x: torch.Tensor, *_: Any, **__: Any) -> Layer:
    return layer("layer_norm", rows_of(x), rows_of(x)[0], rows_of(x)[0])


def batch_norm(x: torch.Tensor, mean: torch.Tensor | None, *_: Any, **__: Any) -> Layer | None:
    # Without running statistics it standardises a layer's weights, which inference does once.
    return None if mean is None else layer("batch_norm", x, mean, mean, mean, mean)


def softmax(x: torch.Tensor, dim: int, *_: Any, **__: Any) -> Layer:
    return layer("softmax", x, axis=dim)


def activation(name: str) -> Callable[..., Layer]:
    return lambda x, *_, **__: layer("activate", x.flatten(), activation=name)


ACTIVATIONS = ("relu", "silu", "gelu", "hardswish", "leaky_relu")

# By the name of PyTorch's function. Each takes that function's arguments.
DESCRIBERS: dict[str, Callable[..., Layer | None]] = {
    "conv1d": conv,
    "conv2d": conv,
    "linear": linear,
    "addmm": lambda bias, x, w: layer("addmm", x, w, bias),
    "matmul": matmul,
    "max_pool2d": max_pool,
    "avg_pool2d": avg_pool,
    "adaptive_avg_pool2d": lambda x, size: (
        layer("global_avg_pool", x) if math.prod(sizes(size, x)) == 1 else None
    ),
    "batch_norm": batch_norm,
    "layer_norm": layer_norm,
    "softmax": softmax,
    **{name: activation(name) for name in ACTIVATIONS},
}


class Collector(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Notes each distinct layer that runs under it."""

    def __init__(self) -> None:
        self.layers: dict[Layer, None] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        describe = DESCRIBERS.get(func.__name__)
        if describe and (found := describe(*args, **(kwargs or {}))):
            self.layers[found] = None
        return func(*args, **(kwargs or {}))
