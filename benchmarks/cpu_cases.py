"""The cases of cpu_race.py: each is one call of gemmet's, and the same work in PyTorch."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from training_cases import resnet_block, transformer_block, with_gradients

import gemmet

DTYPES = {"f32": torch.float, "f64": torch.double, "bf16": torch.bfloat16, "int8": torch.int8}
LAYOUTS = ("nchw", "nhwc")

# m, n, k
PRODUCTS = [
    (1, 768, 768), (1, 4096, 4096), (4, 3072, 1024), (16, 2048, 2048), (64, 64, 64),
    (128, 3072, 768), (256, 256, 256), (197, 1000, 333), (1024, 1024, 1024), (2048, 2048, 2048),
]  # fmt: skip
FUSED_PRODUCTS = [(1, 1000, 2048), (32, 1024, 1024), (512, 3072, 768), (4096, 256, 64)]
# Batch, m, n, k
BATCHES = [(20000, 3, 3, 3), (10000, 5, 5, 5), (2000, 16, 16, 16), (96, 128, 128, 64)]
# Batch, channels, side, filters, window, stride, groups
CONVOLUTIONS = {
    "ordinary": [
        (1, 64, 56, 64, 3, 1, 1), (1, 256, 14, 256, 3, 1, 1), (1, 512, 7, 512, 3, 1, 1),
        (8, 128, 28, 128, 3, 1, 1), (4, 128, 56, 128, 3, 2, 1), (4, 48, 35, 64, 5, 1, 1),
    ],
    "1x1": [
        (1, 64, 56, 256, 1, 1, 1), (1, 2048, 7, 512, 1, 1, 1), (8, 256, 14, 1024, 1, 1, 1),
        (4, 256, 56, 512, 1, 2, 1), (8, 24, 56, 144, 1, 1, 1), (1, 64, 128, 1, 1, 1, 1),
    ],
    "one pixel": [(1, 2048, 1, 128, 1, 1, 1), (1, 512, 1, 512, 3, 1, 1)],
    "stem": [(1, 3, 224, 64, 7, 2, 1), (8, 3, 224, 32, 3, 2, 1)],
    "depthwise": [
        (1, 32, 112, 32, 3, 1, 32), (8, 144, 56, 144, 3, 2, 144), (8, 480, 14, 480, 3, 1, 480),
        (1, 960, 7, 960, 5, 1, 960), (4, 96, 56, 96, 7, 1, 96), (64, 512, 4, 512, 3, 1, 512),
        (1, 128, 28, 128, 17, 1, 128),
    ],
    "grouped": [
        (1, 128, 56, 128, 3, 1, 32), (8, 512, 14, 512, 3, 1, 32), (4, 120, 56, 120, 3, 2, 5),
        (8, 240, 28, 240, 1, 1, 3),
    ],
}  # fmt: skip
# Batch, channels, side, window, stride, padding
POOLS = [(1, 64, 112, 3, 2, 1), (8, 128, 56, 2, 2, 0), (8, 192, 28, 3, 1, 1), (8, 512, 14, 2, 2, 0)]
# Batch, channels, side
IMAGES = [(1, 64, 112), (8, 256, 28), (32, 2048, 7), (64, 512, 2), (8, 24, 56)]
# Rows, and their length
ROWS = [(1, 4096), (8192, 63), (2364, 197), (512, 768), (512, 4096), (16, 50257), (50000, 5)]


@dataclass(frozen=True)
class Case:
    kind: str
    name: str
    operands: Callable[[], list[torch.Tensor]]
    # Each takes the operands, and returns a new tensor or a tuple of them.
    by_gemmet: Callable[..., Any]
    by_torch: Callable[..., Any]
    # Beyond the relative error of its dtype.
    more_error: float = 0


def drawn(dtype: str, layout: str, *shapes: tuple[int, ...]) -> list[torch.Tensor]:
    """Random tensors. "nhwc" lays out those of rank 4, and "nt" transposes the second's memory."""
    if dtype == "int8":
        tensors = [torch.randint(-128, 128, shape, dtype=torch.int8) for shape in shapes]
    else:
        tensors = [torch.rand(shape).sub_(0.5).to(DTYPES[dtype]) for shape in shapes]
    if layout == "nt":
        tensors[1] = tensors[1].view(shapes[1][::-1]).t()
    if layout == "nhwc":
        return [x.to(memory_format=torch.channels_last) if x.dim() == 4 else x for x in tensors]
    return tensors


def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch._int_mm(a, b) if a.dtype == torch.int8 else a @ b


def products() -> Iterator[Case]:
    for dtype, layout in itertools.product(DTYPES, ("nn", "nt")):
        for m, n, k in PRODUCTS:
            operands = partial(drawn, dtype, layout, (m, k), (k, n))
            yield Case(f"matmul {dtype}", f"{layout} {m}x{n}x{k}", operands, gemmet.matmul, product)
    for dtype, (m, n, k) in itertools.product(("f32", "f64", "bf16"), FUSED_PRODUCTS):
        yield Case(
            "matmul bias relu",
            f"{dtype} nt {m}x{n}x{k}",
            partial(drawn, dtype, "nt", (m, k), (k, n), (n,)),
            lambda a, b, bias: gemmet.matmul(a, b, bias=bias, activation="relu"),
            lambda a, b, bias: torch.addmm(bias, a, b).relu_(),
        )
    for dtype, (batch, m, n, k) in itertools.product(("f32", "f64", "bf16"), BATCHES):
        operands = partial(drawn, dtype, "nn", (batch, m, k), (batch, k, n))
        name = f"{dtype} {batch} of {m}x{n}x{k}"
        yield Case("matmul batched", name, operands, gemmet.matmul, torch.bmm)


def convolution(kind: str, dtype: str, layout: str, sizes: tuple[int, ...]) -> Case:
    n, c, side, k, window, stride, groups = sizes
    options: dict[str, Any] = {"stride": stride, "padding": window // 2, "groups": groups}
    return Case(
        f"conv {kind}",
        f"{dtype} {layout} {n}x{c}x{side}x{side} k{k} {window}x{window}/{stride} g{groups}",
        partial(drawn, dtype, layout, (n, c, side, side), (k, c // groups, window, window), (k,)),
        lambda x, w, bias: gemmet.conv(x, w, bias=bias, activation="relu", **options),
        lambda x, w, bias: functional.conv2d(x, w, bias, **options).relu_(),
    )


def convolutions() -> Iterator[Case]:
    for (kind, layers), layout in itertools.product(CONVOLUTIONS.items(), LAYOUTS):
        for sizes in layers:
            yield convolution(kind, "f32", layout, sizes)
    for layers, layout in itertools.product(CONVOLUTIONS.values(), LAYOUTS):
        yield convolution("bf16", "bf16", layout, layers[0])


def max_pool_with_indices(x: torch.Tensor, window: int, stride: int, padding: int) -> Any:
    shape = gemmet.max_pool_shape(x.shape, window, stride=stride, padding=padding)
    layout = torch.contiguous_format if x.is_contiguous() else torch.channels_last
    indices = torch.empty(shape, dtype=torch.long, memory_format=layout)
    return gemmet.max_pool(x, window, stride=stride, padding=padding, indices=indices), indices


def pools() -> Iterator[Case]:
    functions: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
        "max": (gemmet.max_pool, functional.max_pool2d),
        "indices": (max_pool_with_indices, partial(functional.max_pool2d, return_indices=True)),
        "average": (gemmet.avg_pool, functional.avg_pool2d),
    }
    problems = [*(("f32", sizes) for sizes in POOLS), ("bf16", POOLS[0])]
    for (kind, (own, theirs)), layout in itertools.product(functions.items(), LAYOUTS):
        for dtype, (n, c, side, window, stride, padding) in problems:
            yield Case(
                f"pool {kind}",
                f"{dtype} {layout} {n}x{c}x{side}x{side} {window}x{window}/{stride}",
                partial(drawn, dtype, layout, (n, c, side, side)),
                partial(own, window=window, stride=stride, padding=padding),
                partial(theirs, kernel_size=window, stride=stride, padding=padding),
            )
    images = [*(("f32", sizes) for sizes in IMAGES[:3]), ("bf16", (1, 5, 500))]
    for layout, (dtype, (n, c, side)) in itertools.product(LAYOUTS, images):
        yield Case(
            "pool global",
            f"{dtype} {layout} {n}x{c}x{side}x{side}",
            partial(drawn, dtype, layout, (n, c, side, side)),
            gemmet.global_avg_pool,
            lambda x: functional.adaptive_avg_pool2d(x, 1),
        )


def with_statistics(dtype: str, layout: str, shape: tuple[int, ...]) -> list[torch.Tensor]:
    x, mean, variance, scale, bias = drawn(dtype, layout, shape, *[shape[1:2]] * 4)
    return [x, mean, variance + 1, scale, bias]


def norms() -> Iterator[Case]:
    images = [*(("f32", sizes) for sizes in IMAGES), ("bf16", IMAGES[1])]
    for layout, (dtype, (n, c, side)) in itertools.product(LAYOUTS, images):
        yield Case(
            "norm batch",
            f"{dtype} {layout} {n}x{c}x{side}x{side}",
            partial(with_statistics, dtype, layout, (n, c, side, side)),
            lambda x, mean, var, w, bias: gemmet.batch_norm(x, mean, var, scale=w, bias=bias),
            functional.batch_norm,
        )
    functions: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
        "layer": (
            lambda x, scale, bias: gemmet.layer_norm(x, scale=scale, bias=bias),
            lambda x, scale, bias: torch.layer_norm(x, scale.shape, scale, bias),
        ),
        "rms": (
            lambda x, scale, _: gemmet.rms_norm(x, scale=scale),
            lambda x, scale, _: torch.rms_norm(x, scale.shape, scale, 1e-5),
        ),
        "softmax": (lambda x, *_: gemmet.softmax(x), lambda x, *_: torch.softmax(x, -1)),
    }
    rows = [*(("f32", sizes) for sizes in ROWS), ("bf16", ROWS[3]), ("f64", ROWS[3])]
    for (kind, sides), (dtype, (count, length)) in itertools.product(functions.items(), rows):
        operands = partial(drawn, dtype, "nn", (count, length), (length,), (length,))
        yield Case(f"norm {kind}", f"{dtype} {count}x{length}", operands, *sides)


def blocks() -> Iterator[Case]:
    """Forward and backward together."""
    images = [resnet_block(8, 256, 56, 56), resnet_block(16, 1024, 14, 14)]
    tokens = [transformer_block(4, 256, 768), transformer_block(2, 1024, 256)]
    for block, layout in [*itertools.product(images, LAYOUTS), *((one, "") for one in tokens)]:
        yield Case(
            f"training {block.name.split()[0]}",
            f"f32 {block.name.split()[1]} {layout}",
            partial(block.operands, torch.float, "cpu", layout == "nhwc"),
            partial(with_gradients, block.by_gemmet),
            partial(with_gradients, block.by_torch),
            # A ReLU's input that rounds to the other side of 0 changes a whole gradient there.
            more_error=5e-3 if block in images else 0,
        )


def all_cases() -> list[Case]:
    return [*products(), *convolutions(), *pools(), *norms(), *blocks()]
