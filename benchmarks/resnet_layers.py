"""Time ResNet-50's layers, with bias and ReLU, against torch.cudnn_convolution_relu.

Both sides run in this process, on f16 NHWC tensors, as interleaved CUDA graphs.
PyTorch has cudnn.benchmark on, so it runs the fastest engine that it has measured.

    PYTHONPATH=build/python python3 benchmarks/resnet_layers.py
"""

import statistics
import sys
from collections.abc import Callable
from typing import NamedTuple

import torch
from racing import CACHE_BYTES, race

import gemmet

MOST_SETS = 256
MOST_ERROR = 1e-3


class Layer(NamedTuple):
    channels: int
    size: int
    filters: int
    window: int
    stride: int


class Operands(NamedTuple):
    x: torch.Tensor
    w: torch.Tensor
    bias: torch.Tensor


LAYERS = [
    Layer(3, 224, 64, 7, 2),
    Layer(64, 56, 64, 3, 1),
    Layer(64, 56, 256, 1, 1),
    Layer(256, 56, 64, 1, 1),
    Layer(128, 28, 128, 3, 1),
    Layer(256, 14, 256, 3, 1),
    Layer(1024, 14, 256, 1, 1),
    Layer(512, 7, 512, 3, 1),
]

Convolve = Callable[[Operands], torch.Tensor]


def random_nhwc(*shape: int) -> torch.Tensor:
    values = torch.rand(*shape, device="cuda", dtype=torch.half) * 2 - 1
    return values.contiguous(memory_format=torch.channels_last)


def operand_sets(layer: Layer, batch: int) -> list[Operands]:
    """Enough copies of the operands to exceed the L2 cache."""

    def one() -> Operands:
        return Operands(
            random_nhwc(batch, layer.channels, layer.size, layer.size),
            random_nhwc(layer.filters, layer.channels, layer.window, layer.window),
            random_nhwc(1, layer.filters, 1, 1).flatten(),
        )

    out_bytes = 2 * batch * layer.filters * (layer.size // layer.stride) ** 2
    set_bytes = out_bytes + sum(tensor.nbytes for tensor in one())
    return [one() for _ in range(min(MOST_SETS, 4 + CACHE_BYTES // set_bytes))]


def by_torch(layer: Layer) -> Convolve:
    stride, padding = [layer.stride] * 2, [layer.window // 2] * 2
    return lambda operands: torch.cudnn_convolution_relu(*operands, stride, padding, [1, 1], 1)


def by_gemmet(layer: Layer) -> Convolve:
    def convolve(operands: Operands) -> torch.Tensor:
        x, w, bias = operands
        padding = layer.window // 2
        return gemmet.conv(x, w, bias=bias, activation="relu", stride=layer.stride, padding=padding)

    return convolve


def relative_error(convolve: Convolve, layer: Layer, operands: Operands) -> float:
    x, w, bias = (tensor.double() for tensor in operands)
    right = torch.conv2d(x, w, bias, layer.stride, layer.window // 2).relu()
    return float((convolve(operands).double() - right).norm() / right.norm())


def main() -> None:
    torch.backends.cudnn.benchmark = True
    print(torch.cuda.get_device_name(), "cuDNN", torch.backends.cudnn.version())
    print(f"{'batch':>5} {'layer':<24} {'gemmet us':>10} {'torch us':>10} {'speedup':>8}")
    speedups = []
    for batch in (1, 64):
        for layer in LAYERS:
            sets = operand_sets(layer, batch)
            sides = [by_gemmet(layer), by_torch(layer)]
            errors = [relative_error(side, layer, sets[0]) for side in sides]
            if not all(error < MOST_ERROR for error in errors):
                sys.exit(f"wrong result for {layer} at batch {batch}: errors {errors}")
            own, vendor = race(sides, sets)
            speedups.append(vendor / own)
            times = f"{own:>10.1f} {vendor:>10.1f} {vendor / own:>7.2f}x"
            print(f"{batch:>5} {tuple(layer)!s:<24} {times}")
    print(f"Geomean speedup: {statistics.geometric_mean(speedups):.2f}x")


if __name__ == "__main__":
    main()
