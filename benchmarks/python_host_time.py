"""Time the host overhead of a tiny GEMM against torch.mm's, with out= and with a gradient.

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


def compare(label: str, device: str, *sides: Callable[[], object]) -> None:
    rounds = [[microseconds(side, device) for side in sides] for _ in range(ROUNDS)]
    own, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"{label}: gemmet {own:.2f} us, torch.mm {theirs:.2f} us, {theirs / own:.2f}x")


def main(device: str = "cuda") -> None:
    dtype = torch.half if device == "cuda" else torch.float
    a, b, out = (torch.ones(8, 8, device=device, dtype=dtype) for _ in range(3))
    compare(device, device, lambda: gemmet.matmul(a, b, out=out), lambda: torch.mm(a, b, out=out))
    b.requires_grad_()
    compare("recording a gradient", device, lambda: gemmet.matmul(a, b), lambda: torch.mm(a, b))


if __name__ == "__main__":
    main(*sys.argv[1:])
