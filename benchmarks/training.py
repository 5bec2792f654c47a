"""Time layers' forward and backward passes together against PyTorch's, in bf16 and one process.

    PYTHONPATH=build/python python3 benchmarks/training.py [--held-out | --products] [--nchw]
        [PATTERN]

Both sides go through autograd, as CUDA graphs. PyTorch has `cudnn.benchmark`. Each of gemmet's
results is checked against PyTorch's in f32.
"""

import argparse
import re
import statistics
import sys
from collections.abc import Callable

import torch
from racing import CACHE_BYTES, race
from training_cases import (
    Layer,
    held_out_layers,
    memory_bound_layers,
    product_layers,
    with_gradients,
)

MOST_ERROR = 1e-2


def side_of(forward: Callable[..., torch.Tensor]) -> Callable[[list[torch.Tensor]], torch.Tensor]:
    return lambda operands: with_gradients(forward, *operands)[1]


def error_of(layer: Layer, operands: list[torch.Tensor]) -> float:
    """The largest relative error of the output and the gradients."""
    wide = [x.float() if x.is_floating_point() else x for x in operands]
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        expected = with_gradients(layer.by_torch, *wide)
    pairs = zip(with_gradients(layer.by_gemmet, *operands), expected, strict=True)
    errors = torch.stack([(own - right).norm() / right.norm() for own, right in pairs])
    return float(errors.max())


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.set_defaults(layers=memory_bound_layers)
    for flag, layers in (("--held-out", held_out_layers), ("--products", product_layers)):
        parser.add_argument(flag, dest="layers", action="store_const", const=layers)
    parser.add_argument("--nchw", action="store_true", help="images in NCHW, not NHWC")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    print(f"{'layer':<48} {'gemmet us':>10} {'torch us':>10} {'speedup':>8} {'error':>8}")
    speedups, errors = [], []
    for layer in options.layers():
        if not re.search(options.pattern, layer.name):
            continue
        sets = [layer.operands(torch.bfloat16, "cuda", not options.nchw)]
        more = min(1 + CACHE_BYTES // sum(x.nbytes for x in sets[0]), 20)
        sets += [[x.clone() for x in sets[0]] for _ in range(more)]
        errors.append(error_of(layer, sets[0]))
        own, theirs = race([side_of(layer.by_gemmet), side_of(layer.by_torch)], sets)
        speedups.append(theirs / own)
        figures = f"{own:>10.1f} {theirs:>10.1f} {theirs / own:>7.2f}x {errors[-1]:>8.1e}"
        print(f"{layer.name:<48} {figures}")
    print(f"geomean {statistics.geometric_mean(speedups):.2f}x, least {min(speedups):.2f}x")
    if not all(error <= MOST_ERROR for error in errors):
        sys.exit("Some results are wrong.")


if __name__ == "__main__":
    main()
