"""Time Llama-8B's layers in FP8 against torch._scaled_mm, with per-tensor and rowwise scales.

PYTHONPATH=build/python python3 benchmarks/fp8.py
"""

import itertools
import statistics
import sys
from typing import NamedTuple

import torch
from racing import CACHE_BYTES, race

import gemmet

# (out_features, in_features)
LAYERS = ((6144, 4096), (4096, 4096), (14336, 4096), (28672, 4096), (4096, 14336))
ROWS = (16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
MOST_ERROR = 5e-3


class Operands(NamedTuple):
    x: torch.Tensor
    w: torch.Tensor
    x_scale: torch.Tensor
    w_scale: torch.Tensor


def drawn(rows: int, outputs: int, inputs: int, by_line: bool) -> Operands:
    x, w = (torch.randn(n, inputs, device="cuda").to(torch.float8_e4m3fn) for n in (rows, outputs))
    shapes = ((rows, 1), (1, outputs)) if by_line else ((), ())
    return Operands(x, w.T, *(torch.rand(shape, device="cuda") + 0.5 for shape in shapes))


def by_gemmet(operands: Operands) -> torch.Tensor:
    x, w, x_scale, w_scale = operands
    out = torch.empty(x.shape[0], w.shape[1], device="cuda", dtype=torch.bfloat16)
    return gemmet.matmul(x, w, out=out, a_scale=x_scale, b_scale=w_scale)


def by_torch(operands: Operands) -> torch.Tensor:
    return torch._scaled_mm(*operands, out_dtype=torch.bfloat16)


def main() -> None:
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    for by_line in (False, True):
        print("A scale a line" if by_line else "A scale a tensor")
        print(f"{'rows':>5} {'layer':<14} {'gemmet us':>10} {'torch us':>10} {'speedup':>8}")
        speedups = []
        for rows, layer in itertools.product(ROWS, LAYERS):
            count = 4 + 2 * CACHE_BYTES // ((rows + layer[0]) * layer[1])
            sets = [drawn(rows, *layer, by_line) for _ in range(count)]
            own_out, their_out = (side(sets[0]).float() for side in (by_gemmet, by_torch))
            if not (own_out - their_out).norm() < MOST_ERROR * their_out.norm():
                sys.exit(f"The results differ for {rows} rows of {layer}.")
            own, theirs = race([by_gemmet, by_torch], sets)
            speedups.append(theirs / own)
            print(f"{rows:>5} {layer!s:<14} {own:>10.1f} {theirs:>10.1f} {theirs / own:>7.2f}x")
        print(f"Geomean {statistics.geometric_mean(speedups):.2f}x, least {min(speedups):.2f}x")


if __name__ == "__main__":
    main()
