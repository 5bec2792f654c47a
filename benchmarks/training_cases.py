"""Layers and blocks whose forward and backward passes are timed together, on any device."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import gemmet

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    name: str
    # Of the floating-point inputs, which all get a gradient.
    shapes: Sequence[Shape]
    by_gemmet: Callable[..., Tensor]
    by_torch: Callable[..., Tensor]
    # If there are classes, a target for each row follows the inputs.
    classes: int = 0

    def operands(self, dtype: torch.dtype, device: str, is_nhwc: bool = True) -> list[Tensor]:
        """The inputs, and last the gradient of the output."""
        inputs = [torch.randn(shape, dtype=dtype, device=device) for shape in self.shapes]
        for weights in inputs[1:]:
            weights /= (weights.numel() // len(weights)) ** 0.5
        if is_nhwc:
            inputs = [
                x.to(memory_format=torch.channels_last) if x.dim() == 4 else x for x in inputs
            ]
        if self.classes:
            inputs.append(torch.randint(self.classes, self.shapes[0][:1], device=device))
        return [*inputs, torch.randn_like(self.by_torch(*inputs))]


def with_gradients(forward: Callable[..., Tensor], *operands: Tensor) -> tuple[Tensor, ...]:
    *given, dout = operands
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in given]
    out = forward(*inputs)
    return out.detach(), *torch.autograd.grad(out, [x for x in inputs if x.requires_grad], dout)


def title(kind: str, shape: Shape) -> str:
    return f"{kind} {'x'.join(map(str, shape))}"


def layer_norm(*shape: int) -> Layer:
    return Layer(
        title("layer_norm", shape),
        [shape, shape[1:], shape[1:]],
        lambda x, scale, bias: gemmet.layer_norm(x, scale=scale, bias=bias),
        lambda x, scale, bias: functional.layer_norm(x, shape[1:], scale, bias),
    )


def rms_norm(*shape: int) -> Layer:
    return Layer(
        title("rms_norm", shape),
        [shape, shape[1:]],
        lambda x, scale: gemmet.rms_norm(x, scale=scale),
        lambda x, scale: functional.rms_norm(x, shape[1:], scale, 1e-5),
    )


def cross_entropy(*shape: int) -> Layer:
    name = title("cross_entropy", shape)
    return Layer(name, [shape], gemmet.cross_entropy, functional.cross_entropy, classes=shape[1])


def own_batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, residual: Tensor | None = None
) -> Tensor:
    return gemmet.batch_norm(
        x, None, None, scale=scale, bias=bias, training=True, residual=residual, activation="relu"
    )


def their_batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, residual: Tensor | None = None
) -> Tensor:
    out = functional.batch_norm(x, None, None, scale, bias, training=True)
    return (out if residual is None else out.add_(residual)).relu_()


def batch_norm(*shape: int) -> Layer:
    shapes = [shape, shape[1:2], shape[1:2]]
    return Layer(title("batch_norm, ReLU", shape), shapes, own_batch_norm, their_batch_norm)


def group_norm(*shape: int) -> Layer:
    return Layer(
        title("group_norm, SiLU", shape),
        [shape, shape[1:2], shape[1:2]],
        lambda x, scale, bias: gemmet.group_norm(x, 32, scale=scale, bias=bias, activation="silu"),
        lambda x, scale, bias: functional.silu(functional.group_norm(x, 32, scale, bias)),
    )


def max_pool(*shape: int, window: int = 3, stride: int = 2) -> Layer:
    padding = (window - 1) // 2
    return Layer(
        title(f"max_pool {window}, stride {stride},", shape),
        [shape],
        lambda x: gemmet.max_pool(x, window, stride=stride, padding=padding),
        lambda x: functional.max_pool2d(x, window, stride, padding),
    )


def avg_pool(*shape: int) -> Layer:
    sides = partial(gemmet.avg_pool, window=2), partial(functional.avg_pool2d, kernel_size=2)
    return Layer(title("avg_pool 2,", shape), [shape], *sides)


def resize(*shape: int) -> Layer:
    size = (2 * shape[2], 2 * shape[3])
    return Layer(
        title("resize, linear,", shape),
        [shape],
        lambda x: gemmet.resize(x, size, mode="linear"),
        lambda x: functional.interpolate(x, size, mode="bilinear"),
    )


def grouped(*shape: int, window: int, stride: int = 1, each: int = 1) -> Layer:
    """`each` is a group's channels."""
    groups, padding = shape[1] // each, window // 2
    kind = "depthwise" if each == 1 else f"groups of {each},"
    return Layer(
        title(f"{kind} {window}x{window}, stride {stride},", shape),
        [shape, (shape[1], each, window, window)],
        lambda x, w: gemmet.conv(x, w, stride=stride, padding=padding, groups=groups),
        lambda x, w: functional.conv2d(x, w, None, stride, padding, 1, groups),
    )


def softmax(*shape: int) -> Layer:
    return Layer(title("softmax", shape), [shape], gemmet.softmax, lambda x: x.softmax(-1))


def swiglu(*shape: int) -> Layer:
    return Layer(
        title("gated SiLU", shape),
        [shape, shape],
        lambda x, gate: gemmet.gated_activate(x, gate, "silu"),
        lambda x, gate: functional.silu(gate) * x,
    )


def linear(rows: int, k: int, n: int) -> Layer:
    return Layer(
        title("matmul, bias, GELU", (rows, n, k)),
        [(rows, k), (n, k), (n,)],
        lambda x, w, bias: gemmet.matmul(x, w.T, bias=bias, activation="gelu"),
        lambda x, w, bias: functional.gelu(functional.linear(x, w, bias)),
    )


def gated_linear(rows: int, k: int, n: int) -> Layer:
    linear = functional.linear
    return Layer(
        title("matmul, SiLU gate", (rows, n, k)),
        [(rows, k), (n, k), (n, k)],
        lambda x, w, gate: gemmet.matmul(x, w.T, gate=gate.T, activation="silu"),
        lambda x, w, gate: functional.silu(linear(x, gate)) * linear(x, w),
    )


def product_layers() -> Iterator[Layer]:
    """The first halves of the MLPs of BERT, ViT-S, ConvNeXt-T and ViT-H, and of three Llamas."""
    yield from (linear(4096, 768, 3072), linear(25216, 384, 1536), linear(200704, 96, 384))
    yield from (linear(8224, 1280, 5120), linear(512, 768, 3072))
    yield from (gated_linear(4096, 4096, 14336), gated_linear(8192, 2048, 8192))
    yield gated_linear(8192, 576, 1536)


def memory_bound_layers() -> Iterator[Layer]:
    yield layer_norm(16384, 768)
    yield rms_norm(16384, 4096)
    yield cross_entropy(8192, 50257)
    yield batch_norm(128, 256, 56, 56)
    yield group_norm(8, 320, 128, 128)
    yield max_pool(128, 64, 112, 112)
    yield grouped(128, 96, 56, 56, window=7)
    yield grouped(128, 144, 56, 56, window=3)


def held_out_layers() -> Iterator[Layer]:
    """No kernel or rule was fitted to these."""
    yield from (layer_norm(12608, 1152), layer_norm(200704, 96), rms_norm(4096, 5120))
    yield from (cross_entropy(4096, 128256), cross_entropy(256, 1000), softmax(49152, 577))
    yield from (batch_norm(64, 1024, 14, 14), batch_norm(96, 24, 112, 112))
    yield from (group_norm(16, 1280, 16, 16), group_norm(2, 128, 512, 512))
    yield from (max_pool(32, 128, 112, 112, window=2), avg_pool(64, 256, 28, 28))
    yield from (resize(16, 256, 64, 64), swiglu(4096, 11008), linear(12608, 768, 3072))
    yield from (grouped(96, 240, 28, 28, window=5), grouped(64, 96, 112, 112, window=3, stride=2))
    yield from (grouped(128, 768, 7, 7, window=7), grouped(64, 256, 28, 28, window=3, each=8))
    yield grouped(64, 432, 14, 14, window=3, each=48)


def resnet_block(*shape: int) -> Layer:
    """A bottleneck."""
    wide, narrow = shape[1], shape[1] // 4
    filters = [(narrow, wide, 1, 1), (narrow, narrow, 3, 3), (wide, narrow, 1, 1)]

    def forward(
        conv: Callable[..., Tensor], norm: Callable[..., Tensor], x: Tensor, *weights: Tensor
    ) -> Tensor:
        out = x
        for first in (0, 3, 6):
            w, scale, bias = weights[first : first + 3]
            out = norm(
                conv(out, w, padding=w.shape[2] // 2), scale, bias, x if first == 6 else None
            )
        return out

    return Layer(
        title("ResNet", shape),
        [shape, *(one for w in filters for one in (w, w[:1], w[:1]))],
        partial(forward, gemmet.conv, own_batch_norm),
        partial(forward, functional.conv2d, their_batch_norm),
    )


def transformer_block(batch: int, tokens: int, width: int) -> Layer:
    """As in GPT-2, with heads of 64."""

    def heads(qkv: Tensor) -> tuple[Tensor, ...]:
        return tuple(x.unflatten(-1, (-1, 64)).transpose(1, 2) for x in qkv.split(width, -1))

    def by_gemmet(x: Tensor, *w: Tensor) -> Tensor:
        qkv = gemmet.matmul(gemmet.layer_norm(x, scale=w[0], bias=w[1]), w[2].T, bias=w[3])
        attended = gemmet.attention(*heads(qkv), causal=True).transpose(1, 2).flatten(2)
        x = gemmet.matmul(attended, w[4].T, bias=w[5], residual=x)
        normed = gemmet.layer_norm(x, scale=w[6], bias=w[7])
        hidden = gemmet.matmul(normed, w[8].T, bias=w[9], activation="gelu")
        return gemmet.matmul(hidden, w[10].T, bias=w[11], residual=x)

    def by_torch(x: Tensor, *w: Tensor) -> Tensor:
        qkv = functional.linear(functional.layer_norm(x, [width], *w[0:2]), *w[2:4])
        q, k, v = heads(qkv)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + functional.linear(attended.transpose(1, 2).flatten(2), *w[4:6])
        hidden = functional.linear(functional.layer_norm(x, [width], *w[6:8]), *w[8:10])
        return x + functional.linear(functional.gelu(hidden), *w[10:12])

    norm: list[Shape] = [(width,), (width,)]
    sizes = [(3, 1), (1, 1), (4, 1), (1, 4)]
    qkv, out, up, down = ([(n * width, k * width), (n * width,)] for n, k in sizes)
    shapes = [(batch, tokens, width), *norm, *qkv, *out, *norm, *up, *down]
    return Layer(title("transformer", (batch, tokens, width)), shapes, by_gemmet, by_torch)
