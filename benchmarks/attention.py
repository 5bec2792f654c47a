"""Time attention against the fastest of PyTorch's fused back ends, in one process.

    PYTHONPATH=build/python python3 benchmarks/attention.py [--backward] [PART...]

The usual parts are long, short, decode, which is also timed with pages of 16, and prompts: the
host's time for the first calls on 2000 prompts of different lengths. long_held_out, short_held_out
and decode_held_out have shapes of public models, and take as long again. masked has the masks that
such models pass, for which the memory-efficient back end stands in for flash.

--backward times the forward and backward passes together, under autograd, by default on long and
short. gemmet is allowed atomics, as the peers are, and "repeatable" is its default. A bias gets its
gradient too.
"""

import argparse
import csv
import random
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from racing import CACHE_BYTES, race
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

import gemmet

KINDS = ("long", "short", "decode")
PARTS = (*KINDS, *(f"{kind}_held_out" for kind in KINDS), "masked", "prompts")
PEERS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}
MASK_PEERS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "efficient": SDPBackend.EFFICIENT_ATTENTION}
PAGE = 16
MOST_SETS = 64
ROUNDS = 10

Causal = Literal["top_left", "bottom_right"] | None
MaskKind = Literal["keys", "padding", "least", "causal", "bias", "full bias"] | None
Operands = list[torch.Tensor]
Side = Callable[[Operands], torch.Tensor]

CAUSAL: dict[str, Causal] = {"": None, "top_left": "top_left", "bottom_right": "bottom_right"}


@dataclass
class Case:
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    head_size: int
    causal: Causal
    has_tokens_first: bool
    mask: MaskKind = None

    def __str__(self) -> str:
        return (
            f"{self.batch} of {self.heads}/{self.key_heads}x{self.queries}x{self.keys}"
            f"x{self.head_size}{' causal' * bool(self.causal)}{' blhd' * self.has_tokens_first}"
            f"{' ' + self.mask if self.mask else ''}"
        )

    def peers(self) -> dict[str, SDPBackend]:
        return MASK_PEERS if self.mask else PEERS

    def inputs(self) -> int:
        return 4 if self.mask else 3

    def has_bias(self) -> bool:
        return self.mask in ("bias", "full bias")

    def random(self, batch: int, heads: int, rows: int, dtype: torch.dtype) -> torch.Tensor:
        order = (0, 2, 1, 3) if self.has_tokens_first else (0, 1, 2, 3)
        shape = (batch, heads, rows, self.head_size)
        return torch.empty_permuted(shape, order, dtype=dtype, device="cuda").normal_()

    def random_mask(self, dtype: torch.dtype) -> torch.Tensor:
        """A bias is [1 or B, H, Lq, Lk]. The others pad each sequence by up to a half: "keys" is
        [B, 1, 1, Lk], and the rest are [B, 1, Lq, Lk]. All are boolean but "least"."""
        if self.has_bias():
            shape = (1 if self.mask == "bias" else self.batch, self.heads, self.queries, self.keys)
            return torch.randn(shape, dtype=dtype, device="cuda")
        lengths = torch.linspace(self.keys, self.keys / 2, self.batch, device="cuda")
        kept = torch.arange(self.keys, device="cuda") < lengths.view(-1, 1, 1, 1)
        if self.mask != "keys":
            kept = kept.repeat(1, 1, self.queries, 1)
        if self.mask == "least":
            return (~kept).to(dtype) * torch.finfo(dtype).min
        return kept.tril() if self.mask == "causal" else kept

    def operands(self, dtype: torch.dtype) -> Operands:
        """q, k, v and any mask."""
        q = self.random(self.batch, self.heads, self.queries, dtype)
        k, v = (self.random(self.batch, self.key_heads, self.keys, dtype) for _ in "kv")
        return [q, k, v, self.random_mask(dtype)] if self.mask else [q, k, v]


MASKED = [
    Case(32, 12, 12, 128, 128, 64, None, True, "keys"),  # BERT
    Case(16, 16, 16, 512, 512, 64, None, True, "padding"),
    Case(32, 12, 12, 384, 384, 32, None, True, "least"),  # MiniLM
    Case(128, 8, 8, 77, 77, 64, None, True, "causal"),  # CLIP's text
    Case(4, 32, 32, 2048, 2048, 128, None, True, "causal"),  # Llama 2
    Case(4, 32, 32, 1000, 1000, 80, None, True, "causal"),  # Phi-2
    Case(4, 16, 16, 4096, 300, 72, None, True, "keys"),  # PixArt's cross-attention
    Case(16, 12, 12, 512, 512, 64, None, True, "bias"),  # T5
    Case(8, 16, 16, 512, 512, 64, None, True, "full bias"),  # T5 with padding
    Case(64, 12, 12, 197, 197, 64, None, True, "bias"),  # BEiT
    Case(512, 6, 6, 49, 49, 32, None, True, "bias"),  # Swin
    Case(512, 6, 6, 49, 49, 32, None, True, "full bias"),  # Swin's shifted windows
]


def read_cases(part: str) -> list[Case]:
    if part == "masked":
        return MASKED
    lines = (Path(__file__).parent / "lists" / f"attention_{part}.csv").read_text().splitlines()
    return [
        Case(
            int(row["n"]),
            int(row["heads"]),
            int(row["key_heads"]),
            int(row["queries"]),
            int(row["keys"]),
            int(row["head_size"]),
            CAUSAL[row.get("causal", "")],
            row.get("layout") == "blhd",
        )
        for row in csv.DictReader(line for line in lines if not line.startswith("#"))
    ]


def by_torch(case: Case, backend: SDPBackend) -> Side:
    mask = causal_lower_right(case.queries, case.keys) if case.causal == "bottom_right" else None

    def side(operands: Operands) -> torch.Tensor:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(
                *operands[:3],
                operands[3] if case.mask else mask,
                is_causal=case.causal == "top_left",
                enable_gqa=case.heads != case.key_heads,
            )

    return side


def with_backward(case: Case, forward: Side) -> Side:
    """dout follows the inputs. It returns dq, and leaves all the gradients after dout."""
    inputs = case.inputs()

    def side(operands: Operands) -> torch.Tensor:
        leaves = [x.detach().requires_grad_() for x in operands[: 3 + case.has_bias()]]
        out = forward(leaves + operands[len(leaves) : inputs])
        operands[inputs + 1 :] = torch.autograd.grad(out, leaves, operands[inputs])
        return operands[inputs + 1]

    return side


def peers_for(case: Case, operands: Operands, backward: bool) -> dict[str, Side]:
    """Those that take the case."""
    peers = {}
    for name, backend in case.peers().items():
        side = with_backward(case, by_torch(case, backend)) if backward else by_torch(case, backend)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                side(operands)
        except RuntimeError:
            continue
        peers[name] = side
    return peers


def add_pages(case: Case, sets: list[Operands]) -> Side:
    """Gives each set the same keys and values in shuffled pages, and returns the call on those."""
    count = case.batch * case.keys // PAGE
    table = torch.randperm(count, device="cuda")
    for operands in sets:
        for dense in operands[1:3]:
            pages = case.random(count, case.key_heads, PAGE, dense.dtype)
            pages[table] = dense.unflatten(2, (-1, PAGE)).transpose(1, 2).flatten(0, 1)
            operands.append(pages)
    table = table.view(case.batch, -1).int()
    lengths = torch.full((case.batch,), case.keys, dtype=torch.int32, device="cuda")
    return lambda x: gemmet.attention(
        x[0], x[3], x[4], causal=case.causal, page_table=table, lengths=lengths
    )


def by_gemmet(case: Case, deterministic: bool = True) -> Side:
    return lambda x: gemmet.attention(
        *x[:3], mask=x[3] if case.mask else None, causal=case.causal, deterministic=deterministic
    )


def time_case(case: Case, dtype: torch.dtype, with_pages: bool, backward: bool) -> dict[str, float]:
    sets = [case.operands(dtype)]
    count = min(MOST_SETS, 2 + CACHE_BYTES // sum(x.nbytes for x in sets[0]))
    sets += [case.operands(dtype) for _ in range(count - 1)]
    own = {"gemmet": by_gemmet(case)}
    if backward:
        for operands in sets:
            operands.append(torch.randn_like(operands[0]))
        own["repeatable"] = with_backward(case, own["gemmet"])
        own["gemmet"] = with_backward(case, by_gemmet(case, deterministic=False))
    elif with_pages:
        own["paged"] = add_pages(case, sets)
    peers = peers_for(case, sets[0], backward)

    def results(side: Side) -> Operands:
        out = side(sets[0])
        return sets[0][case.inputs() + 1 :] if backward else [out]

    expected = [x.float() for x in results(next(iter(peers.values())))]
    for name, side in own.items():
        for result, right in zip(results(side), expected, strict=True):
            error = ((result - right).norm() / right.norm()).item()
            if not error < 2 * torch.finfo(dtype).eps:
                raise SystemExit(f"{name} is wrong on {case}, with an error of {error:.1e}")
    sides = own | peers
    return dict(zip(sides, race(list(sides.values()), sets, ROUNDS), strict=True))


def time_list(part: str, dtype: torch.dtype, backward: bool) -> None:
    other = "repeatable" if backward else "paged"
    cases = read_cases(part)
    peers = cases[0].peers()
    columns = ("gemmet", *peers, other)
    print(f"\n{part + ', us':<46}", *(f"{name:>10}" for name in columns), " speedup of gemmet")
    speedups, shares = [], []
    for case in cases:
        times = time_case(case, dtype, part.startswith("decode"), backward)
        speedups.append(min(times[name] for name in peers if name in times) / times["gemmet"])
        cells = [f"{times[name]:>10.1f}" if name in times else " " * 10 for name in columns]
        cells.append(f"{speedups[-1]:>7.2f}x")
        if other in times:
            shares.append(times["gemmet"] / times[other])
            cells.append(f"{shares[-1]:>8.2f}x")
        print(f"{case!s:<46}", *cells, flush=True)
    for name, ratios in (("speedup", speedups), (f"{other}, of gemmet's speed", shares)):
        if ratios:
            geomean = statistics.geometric_mean(ratios)
            print(f"{name}: geomean {geomean:.2f}x, least {min(ratios):.2f}x")


def time_prompts(dtype: torch.dtype) -> None:
    """Each call has a length that the process has not seen. The GPU is idle when it is made."""
    lengths = random.Random(1).sample(range(1, 4097), 2000)
    memory = torch.randn(1, max(lengths), 48, 128, device="cuda", dtype=dtype).transpose(1, 2)
    out = torch.empty_like(memory[:, :32])
    seconds = []
    for length in lengths:
        q, k, v = memory[:, :, :length].split((32, 8, 8), 1)
        own_out = out[:, :, :length]
        torch.cuda.synchronize()
        start = time.perf_counter()
        gemmet.attention(q, k, v, causal=True, out=own_out)
        seconds.append(time.perf_counter() - start)
    print(
        f"\nfirst calls on {len(lengths)} prompts: {sum(seconds):.3f} s of host time, "
        f"the longest {max(seconds) * 1e3:.1f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, the usual ones")
    parser.add_argument("--dtype", choices=("bfloat16", "float16"), default="bfloat16")
    parser.add_argument("--backward", action="store_true", help="both passes together")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"{', '.join(sorted(unknown))} is not one of {', '.join(PARTS)}")
    parts = arguments.parts or (("long", "short") if arguments.backward else (*KINDS, "prompts"))
    dtype = getattr(torch, arguments.dtype)
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__, arguments.dtype)
    # Before the others, which would load its kernels for it.
    if "prompts" in parts:
        time_prompts(dtype)
    for part in parts:
        if part != "prompts":
            time_list(part, dtype, arguments.backward)


if __name__ == "__main__":
    main()
