"""Race the layers of public models against PyTorch, with cudnn.benchmark on.

    python3 benchmarks/sweep_collect.py layers.txt
    PYTHONPATH=build/python python3 benchmarks/sweep.py layers.txt --half held-out

Each layer runs in f16, bf16 and TF32, and images in both layouts. The cases come in a seeded random
order, so a run that --seconds cuts short is a fair sample.
"""

import argparse
import ast
import math
import random
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import torch
from racing import CACHE_BYTES, race
from sweep_calls import calls_of
from sweep_layers import Layer, Shape

import gemmet

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "tf32": torch.float32}
# Of the difference between the two sides, relative to the result's norm.
TOLERANCES = {"f16": 3e-3, "bf16": 2e-2, "tf32": 3e-3}
POOL_ELEMENTS = 1 << 30
MOST_SETS = 48
ROUNDS = 6


class Case(NamedTuple):
    model: str
    layer: Layer
    dtype: str
    layout: str

    @property
    def kind(self) -> str:
        if self.layer.op != "conv":
            return "product" if self.layer.op in ("linear", "addmm", "matmul") else self.layer.op
        w = self.layer.shapes[1]
        if dict(self.layer.options)["groups"] > 1:
            return "conv, depthwise" if w[1] == 1 else "conv, grouped"
        return "conv, 1x1" if math.prod(w[2:]) == 1 else "conv, dense"


class Operands:
    """Tensors of any shape, cut from one buffer of random numbers for each dtype."""

    def __init__(self) -> None:
        self.pools = {
            name: torch.empty(POOL_ELEMENTS, dtype=dtype, device="cuda").uniform_(-1, 1)
            for name, dtype in DTYPES.items()
        }

    def one_set(self, case: Case, start: int) -> tuple[list[torch.Tensor], int]:
        """The case's inputs from `start` on, and where they end."""
        tensors = []
        for shape in case.layer.shapes:
            strides = strides_of(shape, case.layout)
            tensors.append(self.pools[case.dtype].as_strided(shape, strides, start))
            start += -(-math.prod(shape) // 256) * 256
        if case.layer.op == "batch_norm":
            tensors[2] = tensors[2].abs()  # The variance.
        return tensors, start


def strides_of(shape: Shape, layout: str) -> Shape:
    if layout == "nhwc" and len(shape) == 4:
        _, c, h, w = shape
        return (h * w * c, 1, w * c, c)
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def measure(case: Case, operands: Operands) -> list[float]:
    """gemmet's and PyTorch's microseconds, once their results are seen to agree."""
    sides = list(calls_of(case.layer, "tf32" if case.dtype == "tf32" else "strict"))
    first, end = operands.one_set(case, 0)
    own, other = (side(first) for side in sides)
    difference, size = (
        torch.linalg.vector_norm(t, dtype=torch.float) for t in (own - other, other)
    )
    if not difference <= TOLERANCES[case.dtype] * size:
        raise ValueError(f"the results differ by {difference / size:.1e}")
    set_bytes = own.nbytes + end * own.element_size()
    count = min(MOST_SETS, 2 + CACHE_BYTES // set_bytes, POOL_ELEMENTS // end)
    return race(sides, [operands.one_set(case, i * end)[0] for i in range(count)], ROUNDS)


def read_cases(path: Path, half: str) -> list[Case]:
    cases = []
    for line in path.read_text().splitlines():
        own_half, model, *fields = ast.literal_eval(line)
        layer = Layer(*fields)
        if own_half == half and sum(map(math.prod, layer.shapes)) < POOL_ELEMENTS * 0.99:
            layouts = ("nchw", "nhwc") if layer.has_layouts else ("-",)
            cases += [Case(model, layer, dtype, layout) for dtype in DTYPES for layout in layouts]
    return cases


def summarise(speedups: dict[Case, float]) -> None:
    groups: dict[str, list[float]] = defaultdict(list)
    for case, speedup in speedups.items():
        groups[case.kind].append(speedup)
        groups["all"].append(speedup)
        if case.kind.startswith(("conv", "product")):
            groups["all convolutions and products"].append(speedup)
    print(
        f"{'':<30} {'cases':>6} {'geomean':>8} {'min':>6} {'0.9x or more':>13} {'under 0.7x':>11}"
    )
    for name, values in sorted(groups.items()):
        share = sum(value >= 0.9 for value in values) / len(values)
        print(
            f"{name:<30} {len(values):>6} {statistics.geometric_mean(values):>7.2f}x"
            f" {min(values):>5.2f}x {share:>13.1%} {sum(value < 0.7 for value in values):>11}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("layers", type=Path, help="a file from sweep_collect.py")
    parser.add_argument("--half", choices=("fitted", "held-out"), default="held-out")
    parser.add_argument("--kinds", nargs="+", default=[""], help="such as conv or product")
    parser.add_argument("--seconds", type=float, default=math.inf, help="when to stop")
    parser.add_argument("--seed", type=int, default=0, help="of the cases' order")
    arguments = parser.parse_args()

    cases = read_cases(arguments.layers, arguments.half)
    cases = [case for case in cases if case.kind.startswith(tuple(arguments.kinds))]
    random.Random(arguments.seed).shuffle(cases)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    print(torch.cuda.get_device_name(), "cuDNN", torch.backends.cudnn.version())
    print("speedup gemmet_us torch_us dtype layout model layer")
    operands = Operands()
    speedups: dict[Case, float] = {}
    failures = 0
    deadline = time.monotonic() + arguments.seconds
    for case in cases:
        if time.monotonic() > deadline:
            break
        label = f"{case.dtype} {case.layout} {case.model} {case.layer}"
        try:
            own, other = measure(case, operands)
        except (ValueError, gemmet.Error) as error:
            failures += 1
            print(f"FAILED {label}: {error}", flush=True)
        else:
            speedups[case] = other / own
            print(f"{other / own:5.2f} {own:8.2f} {other:8.2f} {label}", flush=True)
    print(f"\n{len(speedups)} of {len(cases)} cases were timed, and {failures} failed.")
    summarise(speedups)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
