"""Time the host overhead of a tiny GEMM with out=, against torch.mm's, in one process.

PYTHONPATH=build/python python3 benchmarks/python_host_time.py [cpu|cuda]
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch

import gemmet

ROUNDS = 101
# Few enough that a GPU's launch queue never fills, which would make the host wait.
CALLS = 200


def microseconds(call: Callable[[], object], device: str) -> float:
    getattr(torch, device).synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) * 1e6 / CALLS


def main(device: str = "cuda") -> None:
    dtype = torch.half if device == "cuda" else torch.float
    a, b, out = (torch.ones(8, 8, device=device, dtype=dtype) for _ in range(3))
    sides: list[Callable[[], object]] = [
        lambda: gemmet.matmul(a, b, out=out),
        lambda: torch.mm(a, b, out=out),
    ]
    rounds = [[microseconds(side, device) for side in sides] for _ in range(ROUNDS)]
    own, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"{device}: gemmet {own:.2f} us, torch.mm {theirs:.2f} us, {theirs / own:.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
