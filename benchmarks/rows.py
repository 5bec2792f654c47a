"""Time softmax, LayerNorm and RMSNorm against PyTorch's, in one process.

PYTHONPATH=build/python python3 benchmarks/rows.py
"""

import itertools
from collections.abc import Callable

import torch
from racing import CACHE_BYTES, race

import gemmet

ROWS = 16384
COLUMNS = (768, 4096, 50257)
OPERATIONS = ("softmax", "log_softmax", "layer_norm", "rms_norm")

Side = Callable[[torch.Tensor], torch.Tensor]


def by_torch(name: str, scale: torch.Tensor, bias: torch.Tensor) -> Side:
    if name == "layer_norm":
        return lambda x: torch.layer_norm(x, scale.shape, scale, bias, 1e-5)
    if name == "rms_norm":
        return lambda x: torch.rms_norm(x, scale.shape, scale, 1e-5)
    return lambda x: getattr(torch, name)(x, -1)


def by_gemmet(name: str, scale: torch.Tensor, bias: torch.Tensor) -> Side:
    if name == "layer_norm":
        return lambda x: gemmet.layer_norm(x, scale=scale, bias=bias)
    if name == "rms_norm":
        return lambda x: gemmet.rms_norm(x, scale=scale)
    return lambda x: getattr(gemmet, name)(x)


def main() -> None:
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    print(f"{'problem':<34} {'gemmet us':>10} {'torch us':>10} {'speedup':>8}")
    for dtype, name, columns in itertools.product((torch.half, torch.float), OPERATIONS, COLUMNS):
        count = 2 + CACHE_BYTES // (ROWS * columns * dtype.itemsize)
        sets = [torch.randn(ROWS, columns, device="cuda", dtype=dtype) for _ in range(count)]
        scale, bias = (torch.randn(columns, device="cuda", dtype=dtype) for _ in range(2))
        sides = [by_gemmet(name, scale, bias), by_torch(name, scale, bias)]
        torch.testing.assert_close(*(side(sets[0])[::97] for side in sides), rtol=2e-3, atol=1e-5)
        own, theirs = race(sides, sets)
        problem = f"{name} {dtype} {columns}"
        print(f"{problem:<34} {own:>10.1f} {theirs:>10.1f} {theirs / own:>7.2f}x")
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
