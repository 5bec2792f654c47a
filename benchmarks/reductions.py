"""Time the reductions and top_k against PyTorch's, and on the CPU against NumPy's too.

    PYTHONPATH=build/python python3 benchmarks/reductions.py cpu|cuda [PATTERN...]

A case runs if a pattern (a regular expression) is found in its line. The speedup is over the faster
peer.
"""

import argparse
import itertools
import math
import re
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import gemmet

Side = Callable[[Any], Any]
Sizes = tuple[int, ...]

# A size of -1 takes what is left of the array's bytes.
SHAPES_AND_AXES: list[tuple[Sizes, Sizes]] = [
    ((-1,), (0,)),
    *(((-1, length), (1,)) for length in (3, 16, 49, 197, 768, 50257)),
    *(((-1, columns), (0,)) for columns in (3, 64, 1001, 4096)),
    ((4, -1), (0,)),
    ((-1, 197, 768), (1,)),
    ((-1, 4, 3), (1,)),
    ((-1, 512, 49), (0, 2)),
    ((-1, 64, 3136), (0, 2)),
]
# Rows, their length, and k.
SELECTIONS = [
    (4096, 8, 2), (4096, 64, 6), (4096, 256, 8), (256, 1000, 50), (1, 128256, 50),
    (1, 128256, 1000), (32, 128256, 50), (32, 128256, 1000), (1, 128256, 128256),
    (256, 1024, 1024),
]  # fmt: skip
DTYPES = {"bf16": torch.bfloat16, "f32": torch.float}


def over(library: Any, name: str, axes: Sizes) -> Side:
    axis = axes[0] if len(axes) == 1 else axes
    return lambda x: getattr(library, name)(x, axis)


def selecting(function: Callable[..., Any], k: int) -> Side:
    return lambda x: function(x, k)[0]


def cases(elements: int) -> Iterator[tuple[str, Sizes, list[Side]]]:
    """Each has a title, x's shape, and the calls of gemmet, PyTorch and perhaps NumPy."""
    reductions = [
        (name, tuple(elements // -math.prod(shape) if size < 0 else size for size in shape), axes)
        for name, (shape, axes) in itertools.product(("sum", "amax", "argmax"), SHAPES_AND_AXES)
        if name != "argmax" or len(axes) == 1
    ]
    reductions += [("argmax", (rows, 128256), (1,)) for rows in (1, 32)]
    for name, shape, axes in reductions:
        yield f"{name} over {axes}", shape, [over(one, name, axes) for one in (gemmet, torch, np)]
    for rows, length, k in SELECTIONS:
        yield f"top_k {k}", (rows, length), [selecting(f, k) for f in (gemmet.top_k, torch.topk)]


def microseconds_on_cpu(side: Side, x: object) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times) < 0.015:
        start = time.perf_counter()
        side(x)
        times.append(time.perf_counter() - start)
    return min(times) * 1e6


def race_on(x: torch.Tensor, sides: list[Side], rounds: int) -> list[float]:
    if x.is_cuda:
        from racing import CACHE_BYTES, race

        copies = min(2 + CACHE_BYTES // x.nbytes, 10)
        return race(sides[:2], [x.clone() for _ in range(copies)], rounds)
    inputs = [x, x] if x.dtype == torch.bfloat16 else [x, x, x.numpy()]
    return [microseconds_on_cpu(side, own) for side, own in zip(sides, inputs, strict=False)]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("device", choices=("cpu", "cuda"))
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--mib", type=float, help="of a large x: 256 on a GPU, and 16 on the CPU")
    parser.add_argument("--rounds", type=int, default=5, help="of replays on a GPU")
    options = parser.parse_intermixed_args()
    is_cpu = options.device == "cpu"
    x_bytes = int((options.mib or (16 if is_cpu else 256)) * 2**20)
    print("CPU" if is_cpu else torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    print(f"{'problem':<46} {'speedup':>8} {'gemmet us':>10} {'torch us':>10} {'numpy us':>10}")
    speedups = []
    for dtype_name, dtype in DTYPES.items():
        elements = x_bytes // dtype.itemsize
        data = torch.randn(max(elements, 32 * 128256), device=options.device).to(dtype)
        for title, shape, sides in cases(elements):
            line = f"{dtype_name} {title} of {'x'.join(map(str, shape))}"
            if 0 in shape or not any(re.search(pattern, line) for pattern in options.patterns):
                continue
            x = data[: math.prod(shape)].view(shape)
            own, right = sides[0](x).float(), sides[1](x.float()).float()
            assert (own - right).norm() <= (4e-3 if "sum" in title else 0) * right.norm(), line
            times = race_on(x, sides, options.rounds)
            speedups.append(min(times[1:]) / times[0])
            print(f"{line:<46} {speedups[-1]:>7.2f}x", *(f"{one:>10.1f}" for one in times))
    print(f"geomean {statistics.geometric_mean(speedups):.2f}x, least {min(speedups):.2f}x")


if __name__ == "__main__":
    main()
