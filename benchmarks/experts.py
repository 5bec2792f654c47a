"""Time grouped_matmul against torch._grouped_mm, in one process.

    PYTHONPATH=build/python python3 benchmarks/experts.py [PART...]

The parts are usual; skewed, which has the same shapes with a few experts taking most rows;
held_out, with shapes of public models that no rule was set by; and layers: routing, a gated
product and a combining one, against the same in PyTorch's operations. Both sides get the weights
in the layout that is the faster for PyTorch.
"""

import argparse
import csv
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from racing import CACHE_BYTES, race

import gemmet

PARTS = ("usual", "skewed", "held_out", "layers")
DTYPE = torch.bfloat16
ROUNDS = 8
# The standard deviation of the logarithms of the experts' shares of the rows.
SPREAD = {"usual": 0.5, "skewed": 2.0, "held_out": 0.5}
# Experts, choices of a token, model size and hidden size; and then the tokens.
LAYERS = {(128, 8, 2048, 768): (1, 64, 4096), (8, 2, 4096, 14336): (1, 2048)}

Operands = list[torch.Tensor]
Side = Callable[[Operands], torch.Tensor]


def random(*shape: int, scale: float = 1) -> torch.Tensor:
    return torch.empty(shape, device="cuda", dtype=DTYPE).normal_(std=scale)


def stack(groups: int, k: int, n: int, is_k_major: bool = True) -> torch.Tensor:
    if is_k_major:
        return random(groups, n, k, scale=k**-0.5).mT
    return random(groups, k, n, scale=k**-0.5)


@dataclass
class Case:
    groups: int
    rows: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.groups}, {self.rows}, {self.n}, {self.k}"

    def ends(self, spread: float, seed: int) -> torch.Tensor:
        generator = torch.Generator().manual_seed(seed)
        shares = (spread * torch.randn(self.groups, generator=generator)).exp()
        choices = torch.multinomial(shares, self.rows, replacement=True, generator=generator)
        return choices.bincount(minlength=self.groups).cumsum(0).to("cuda", torch.int32)

    def sets(self, spread: float, is_k_major: bool) -> list[Operands]:
        """Each has its own routing, and enough have their own weights to empty the L2 cache."""
        read = min(self.groups, self.rows) * self.n * self.k * DTYPE.itemsize
        count = 2 + 2 * CACHE_BYTES // read
        weights = [stack(self.groups, self.k, self.n, is_k_major) for _ in range(count)]
        return [
            [random(self.rows, self.k), weights[seed % count], self.ends(spread, seed)]
            for seed in range(2 * count)
        ]


def read_cases(part: str) -> list[Case]:
    name = "experts_held_out" if part == "held_out" else "experts"
    with (Path(__file__).parent / "lists" / f"{name}.csv").open() as file:
        return [Case(**{key: int(row[key]) for key in row}) for row in csv.DictReader(file)]


def own_product(operands: Operands) -> torch.Tensor:
    return gemmet.grouped_matmul(*operands)


def peer_product(operands: Operands) -> torch.Tensor:
    return torch._grouped_mm(*operands)


def checked_race(name: str, own: Side, peer: Side, sets: list[Operands]) -> list[float]:
    right = peer(sets[0]).float()
    error = ((own(sets[0]) - right).norm() / right.norm()).item()
    if not error < 2 * torch.finfo(DTYPE).eps:
        raise SystemExit(f"gemmet is wrong on {name}, with an error of {error:.1e}")
    return race([own, peer], sets, ROUNDS)


def time_list(part: str) -> None:
    print(f"\n{part + ': experts, rows, n, k; us':<36}  weights   gemmet  PyTorch  speedup")
    speedups = []
    for case in read_cases(part):
        times = {
            layout: checked_race(
                str(case), own_product, peer_product, case.sets(SPREAD[part], layout == "K-major")
            )
            for layout in ("K-major", "N-major")
        }
        layout, (own, peer) = min(times.items(), key=lambda item: item[1][1])
        speedups.append(peer / own)
        print(f"{case!s:<36} {layout:>8} {own:>8.1f} {peer:>8.1f} {peer / own:>7.2f}x", flush=True)
    print(f"geomean {statistics.geometric_mean(speedups):.2f}x, least {min(speedups):.2f}x")


def own_layer(operands: Operands) -> torch.Tensor:
    x, choices, shares, both, down = operands
    ends, tokens, row_weights = gemmet.route(choices, len(down), weights=shares)
    gate, up = both.chunk(2, -1)
    hidden = gemmet.grouped_matmul(x, up, ends, gate=gate, activation="swish", take=tokens)
    return gemmet.grouped_matmul(
        hidden, down, ends, put=tokens, row_weights=row_weights, out=torch.empty_like(x)
    )


def peer_layer(operands: Operands) -> torch.Tensor:
    x, choices, shares, both, down = operands
    groups, order = choices.flatten().sort(stable=True)
    experts = torch.arange(len(down), device="cuda")
    ends = torch.searchsorted(groups, experts, right=True, out_int32=True)
    gate, up = torch._grouped_mm(x[order // choices.shape[1]], both, ends).chunk(2, -1)
    rows = torch._grouped_mm(torch.nn.functional.silu(gate) * up, down, ends)
    unsorted = torch.empty_like(rows).index_copy_(0, order, rows)
    return torch.bmm(shares[:, None], unsorted.view(*choices.shape, -1))[:, 0]


def time_layers() -> None:
    print(f"\n{'layers: experts, top, sizes, tokens; us':<45}   gemmet  PyTorch  speedup")
    for (groups, top, size, hidden), batches in LAYERS.items():
        weights = [[stack(groups, size, 2 * hidden), stack(groups, hidden, size)] for _ in range(3)]
        for tokens in batches:
            sets = []
            for layer in weights:
                logits = random(tokens, groups) + random(groups, scale=0.25)
                shares, choices = logits.topk(top)
                sets.append([random(tokens, size), choices, shares.softmax(-1), *layer])
            name = f"{groups}, {top}, {size}x{hidden}, {tokens}"
            own, peer = checked_race(name, own_layer, peer_layer, sets)
            print(f"{name:<45} {own:>8.1f} {peer:>8.1f} {peer / own:>7.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, all")
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"{', '.join(sorted(unknown))} is not one of {', '.join(PARTS)}")
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    torch.manual_seed(0)
    for part in parts:
        if part == "layers":
            time_layers()
        else:
            time_list(part)


if __name__ == "__main__":
    main()
