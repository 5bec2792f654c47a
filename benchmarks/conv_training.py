"""Time convolutions forward and backward, under autograd, against PyTorch with cudnn.benchmark.

Both sides run in this process, on bf16 NHWC tensors, as interleaved CUDA graphs. Each call gives
out, dx and dw. gemmet runs with atomics allowed, then repeatably, and on some layers tuned.

    PYTHONPATH=build/python python3 benchmarks/conv_training.py LIST.csv [--sample N] [--tuned N]

The list has DeepBench's columns. If it has a `set`, only the rows for training count.
"""

import argparse
import csv
import random
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from racing import CACHE_BYTES, race

import gemmet

MOST_SETS = 16
MOST_ERROR = 1e-2
ROUNDS = 7


class Layer(NamedTuple):
    n: int
    c: int
    h: int
    w: int
    k: int
    r: int
    s: int
    pad_h: int
    pad_w: int
    stride_h: int
    stride_w: int


class Operands(NamedTuple):
    x: torch.Tensor
    w: torch.Tensor
    dout: torch.Tensor


Convolve = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def read_layers(path: Path) -> list[Layer]:
    with path.open() as file:
        rows = [row for row in csv.DictReader(file) if row.get("set", "training") == "training"]
    return list(dict.fromkeys(Layer(*(int(row[name]) for name in Layer._fields)) for row in rows))


def random_nhwc(n: int, c: int, h: int, w: int) -> torch.Tensor:
    values = torch.empty(n, h, w, c, device="cuda", dtype=torch.bfloat16)
    return values.uniform_(-1, 1).permute(0, 3, 1, 2)


def operand_sets(layer: Layer) -> list[Operands]:
    """Enough copies of the operands, with their results, to exceed the L2 cache."""
    rows = (layer.h + 2 * layer.pad_h - layer.r) // layer.stride_h + 1
    columns = (layer.w + 2 * layer.pad_w - layer.s) // layer.stride_w + 1

    def one() -> Operands:
        return Operands(
            random_nhwc(layer.n, layer.c, layer.h, layer.w),
            random_nhwc(layer.k, layer.c, layer.r, layer.s),
            random_nhwc(layer.n, layer.k, rows, columns),
        )

    set_bytes = 2 * sum(tensor.nbytes for tensor in one())
    return [one() for _ in range(min(MOST_SETS, 2 + CACHE_BYTES // set_bytes))]


def step(convolve: Convolve) -> Callable[[Operands], list[torch.Tensor]]:
    def run(operands: Operands) -> list[torch.Tensor]:
        # New leaves, so that autograd ties them to the stream that is being captured.
        x, w = (tensor.detach().requires_grad_() for tensor in operands[:2])
        out = convolve(x, w)
        return [out.detach(), *torch.autograd.grad(out, (x, w), operands.dout)]

    return run


def time_layer(layer: Layer, tunes: bool) -> list[float]:
    """PyTorch's microseconds, and then gemmet's in each way."""
    stride, padding = (layer.stride_h, layer.stride_w), (layer.pad_h, layer.pad_w)

    def by_gemmet(deterministic: bool, tune: bool) -> Convolve:
        return lambda x, w: gemmet.conv(
            x, w, stride=stride, padding=padding, deterministic=deterministic, tune=tune
        )

    sets = operand_sets(layer)
    theirs = step(lambda x, w: torch.conv2d(x, w, None, stride, padding))
    right = theirs(sets[0])

    def checked(convolve: Convolve) -> Callable[[Operands], list[torch.Tensor]]:
        for name, own, other in zip(
            ("out", "dx", "dw"), step(convolve)(sets[0]), right, strict=True
        ):
            error = float((own.float() - other.float()).norm() / other.float().norm())
            if not error < MOST_ERROR:
                sys.exit(f"{name} of {layer} differs from PyTorch's by {error:.1e}")
        return step(convolve)

    untuned = [checked(by_gemmet(deterministic, False)) for deterministic in (False, True)]
    times = race([theirs, *untuned], sets, ROUNDS)
    if tunes:
        # A tuned plan serves every later call of its shapes, so it races apart, and last.
        again, tuned = race([theirs, checked(by_gemmet(False, True))], sets, ROUNDS)
        times.append(tuned * times[0] / again)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("list", type=Path)
    parser.add_argument("--sample", type=int, help="time only so many layers, drawn at random")
    parser.add_argument("--tuned", type=int, default=8, help="how many to tune, at up to 3 s each")
    arguments = parser.parse_args()
    layers = read_layers(arguments.list)
    if arguments.sample:
        layers = random.Random(0).sample(layers, min(arguments.sample, len(layers)))

    torch.backends.cudnn.benchmark = True
    gemmet.set_tuning(True)
    to_tune = random.Random(1).sample(layers, min(arguments.tuned, len(layers)))
    print(torch.cuda.get_device_name(), "cuDNN", torch.backends.cudnn.version())
    columns = (f"{name:>10}" for name in ("torch us", "untuned", "repeatable", "tuned"))
    print(f"{'n,c,h,w,k,r,s,pads,strides':<35}", *columns)
    speedups = {}
    for layer in layers:
        theirs, *own = time_layer(layer, layer in to_tune)
        speedups[layer] = [theirs / time for time in own]
        ratios = " ".join(f"{ratio:>9.2f}x" for ratio in speedups[layer])
        print(f"{','.join(map(str, layer)):<36} {theirs:>9.1f} {ratios}")

    def summarise(way: str, column: int, among: list[Layer]) -> None:
        ratios = [speedups[layer][column] for layer in among]
        mean = statistics.geometric_mean(ratios)
        print(f"{way}, {len(among)} layers: geomean {mean:.2f}x, least {min(ratios):.2f}x")

    summarise("Untuned", 0, layers)
    summarise("Repeatable", 1, layers)
    if to_tune:
        summarise("Before tuning", 0, to_tune)
        summarise("Tuned", 2, to_tune)


if __name__ == "__main__":
    main()
