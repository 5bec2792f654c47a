"""Time the row norms, softmax and the loss against PyTorch's, on random shapes and layouts.

    PYTHONPATH=build/python python3 benchmarks/random_rows.py [--count N] [--seed S] [--corners]

Each is timed forward, and with its backward pass, whose time is the difference. A floor is the
bytes that must move, at 3 TB/s. Each of gemmet's results is checked against PyTorch's in f32.
"""

import argparse
import math
import random
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from racing import CACHE_BYTES, race
from torch import Tensor
from torch.nn import functional
from training_cases import with_gradients

import gemmet

BYTES_PER_US = 3e6
MOST_ELEMENTS = 1 << 25
MOST_ERROR = 2e-2
NORMS = ("layer_norm", "rms_norm")
KINDS = (*NORMS, "softmax", "log_softmax", "cross_entropy")
WIDTHS = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1280, 2048, 4096, 5120, 8192, 32768)

Side = Callable[..., Tensor]


@dataclass(frozen=True)
class Case:
    kind: str
    # Rows are the last dimension. With three, it and the one before are swapped in memory.
    shape: tuple[int, ...]
    dtype: torch.dtype = torch.bfloat16
    # "parameters" are f32, or "out" and they are, as under autocast.
    wide: str = ""
    # "like" out, "transposed", or "broadcast" as that of a sum is.
    dout: str = "like"

    def __str__(self) -> str:
        shape = "x".join(map(str, self.shape))
        return f"{self.kind} {shape} {str(self.dtype)[6:]} {self.wide or '-'} {self.dout}"

    def sides(self) -> tuple[Side, Side]:
        """gemmet's and PyTorch's. The rows run along dimension 1, but for a norm."""
        if self.kind == "cross_entropy":
            return gemmet.cross_entropy, functional.cross_entropy
        own, theirs = getattr(gemmet, self.kind), getattr(functional, self.kind)
        if self.kind not in NORMS:
            return lambda x: own(x, 1), lambda x: theirs(x, 1)

        def by_gemmet(x: Tensor, *parameters: Tensor) -> Tensor:
            named = dict(zip(("scale", "bias"), parameters, strict=False))
            with torch.autocast("cuda", self.dtype, enabled=self.wide == "out"):
                out: Tensor = own(x, **named)
            return out

        def by_torch(x: Tensor, *parameters: Tensor) -> Tensor:
            x = x.float() if self.wide == "out" else x
            out: Tensor = theirs(x, x.shape[-1:], *(p.to(x.dtype) for p in parameters), eps=1e-5)
            return out

        return by_gemmet, by_torch

    def operands(self) -> list[Tensor]:
        """The inputs, and last the gradient of the output."""
        first, *inner, length = self.shape
        x = torch.randn(first, length, *inner, dtype=self.dtype, device="cuda")
        inputs = [x.movedim(1, -1) if self.kind in NORMS else x]
        if self.kind == "cross_entropy":
            return [x, torch.randint(length, self.shape[:-1], device="cuda"), x.new_ones(())]
        if self.kind in NORMS:
            dtype = torch.float if self.wide else self.dtype
            count = 2 if self.kind == "layer_norm" else 1
            inputs += [torch.randn(length, dtype=dtype, device="cuda") for _ in range(count)]
        out = self.sides()[0](*inputs)
        if self.dout == "broadcast":
            return [*inputs, out.new_ones(()).expand_as(out)]
        is_transposed = self.dout == "transposed"
        return [*inputs, torch.randn_like(out.mT.contiguous().mT if is_transposed else out)]

    def floors(self, operands: list[Tensor]) -> tuple[float, float]:
        x, *others, dout = operands
        read = x.nbytes + sum(one.nbytes for one in others)
        written = x.nbytes if self.kind == "cross_entropy" else read
        upstream = 0 if self.dout == "broadcast" else dout.nbytes
        return (read + dout.nbytes) / BYTES_PER_US, (read + upstream + written) / BYTES_PER_US


def drawn(draw: random.Random) -> Case:
    def between(least: float, most: float) -> int:
        return round(math.exp(draw.uniform(math.log(least), math.log(most))))

    kind = draw.choice(KINDS)
    length = draw.choice([draw.choice(WIDTHS), between(3, 32768), between(3, 200)])
    most = min(10**6, MOST_ELEMENTS // length)
    rows = between(draw.choice([1, most / 30]), most)
    batch = min(rows, draw.choice([1, 8, 64]))
    shape = (batch, rows // batch, length) if draw.random() < 0.25 else (rows, length)
    dtype = draw.choice([torch.bfloat16, torch.bfloat16, torch.float])
    may_mix = kind in NORMS and dtype != torch.float
    wide = draw.choice(["", "parameters", "out"]) if may_mix else ""
    douts = ["like"] if kind == "cross_entropy" else [*["like"] * 4, "transposed", "broadcast"]
    return Case(kind, shape, dtype, wide, draw.choice(douts))


def corners() -> Iterator[Case]:
    """A few huge rows, and very many short ones."""
    for dtype in (torch.bfloat16, torch.float):
        for kind in ("layer_norm", "softmax", "cross_entropy"):
            for shape in ((1, 1 << 22), (8, 1 << 20), (32, 802816), (128, 150528), (5, 300001)):
                yield Case(kind, shape, dtype)
        for kind in ("softmax", "cross_entropy"):
            for classes in (2, 4, 10, 21):
                yield Case(kind, (1 << 21, classes), dtype)
                yield Case(kind, (8, 512 * 512, classes), dtype)
            yield Case(kind, (4, 513 * 513, 19), dtype)
            yield Case(kind, (8, 128 * 128, 150), dtype)


def error_of(case: Case, operands: list[Tensor]) -> float:
    """The largest error of the output and the gradients, relative to their size."""
    own, theirs = case.sides()
    wide = [x.float() if x.is_floating_point() else x for x in operands]
    pairs = zip(with_gradients(own, *operands), with_gradients(theirs, *wide), strict=True)
    errors = [(x - y).norm() / y.norm() for x, y in pairs]
    # A softmax sums to 1, so the gradient of its sum is rounding error alone.
    is_constant = case.kind == "softmax" and case.dout == "broadcast"
    return float(torch.stack(errors[:1] if is_constant else errors).max())


def times_of(case: Case, operands: list[Tensor]) -> list[float]:
    """gemmet's and PyTorch's, forward and then backward."""
    copies = min(CACHE_BYTES // (2 * operands[0].nbytes), 3)
    sets = [operands, *(case.operands() for _ in range(copies))]

    def passes(side: Side) -> list[Callable[[list[Tensor]], object]]:
        return [lambda given: side(*given[:-1]), lambda given: with_gradients(side, *given)]

    own, own_both, theirs, their_both = race([p for s in case.sides() for p in passes(s)], sets, 3)
    return [own, theirs, own_both - own, their_both - theirs]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--corners", action="store_true", help="first, huge rows and tiny ones")
    options = parser.parse_args()
    draw = random.Random(options.seed)
    cases = [*(corners() if options.corners else ()), *(drawn(draw) for _ in range(options.count))]
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    columns = "".join(f"{name:>9}" for name in ("gemmet", "torch", "floor"))
    print(f"{'microseconds, forward and then backward':<56}{columns}{columns}{'error':>9}")
    speedups, errors = [], []
    for case in cases:
        operands = case.operands()
        errors.append(error_of(case, operands))
        times, floors = times_of(case, operands), case.floors(operands)
        speedups.append(sum(times[1::2]) / sum(times[::2]))
        figures = "".join(f"{us:>9.1f}" for us in (*times[:2], floors[0], *times[2:], floors[1]))
        print(f"{case!s:<56}{figures}{errors[-1]:>9.1e}")
    mean = statistics.geometric_mean(speedups)
    print(f"both passes: geomean {mean:.2f}x, least {min(speedups):.2f}x")
    if not all(error <= MOST_ERROR for error in errors):
        sys.exit("Some results are wrong.")


if __name__ == "__main__":
    main()
