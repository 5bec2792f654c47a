"""Time products, convolutions, pooling, norms and training on the CPU against PyTorch's.

    PYTHONPATH=build/python python3 benchmarks/cpu_race.py [PATTERN...]

A case runs if a pattern (a regular expression) is found in its line: `conv`, `matmul.*bf16`.
Each side has a process of its own, so that their thread pools do not meet. They take turns, each
allocates its results, and the median call is reported. gemmet's results are checked.
"""

import argparse
import contextlib
import multiprocessing
import platform
import re
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from cpu_cases import Case, all_cases

# An idle OpenMP thread spins for some milliseconds before it sleeps.
SETTLE_SECONDS = 0.008
# Where PyTorch would take longer, it is timed on a part of the rows, and its time is marked "~".
SLOW_SECONDS = 0.5
# A shorter part would overstate the costs that do not grow with the rows.
LEAST_PART_SECONDS = 0.04
MOST_ERROR = {torch.double: 1e-12, torch.float: 1e-5, torch.bfloat16: 4e-3}


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


class Side:
    """One library's calls of one case at a time."""

    def __init__(self, is_gemmet: bool) -> None:
        self.is_gemmet = is_gemmet
        self.cases = all_cases()

    def prepare(self, number: int) -> bool:
        """Returns whether it runs only a part of the case."""
        self.case = self.cases[number]
        torch.manual_seed(number)
        self.operands = self.case.operands()
        self.function = self.case.by_gemmet if self.is_gemmet else self.case.by_torch
        self.parts = 1.0
        if not self.is_gemmet and self.operands[0].dim() == 2:
            self.shorten_if_slow()
        self.is_short = seconds_of(self.call) < 0.05
        return self.parts > 1

    def shorten_if_slow(self) -> None:
        first, *others = self.operands
        for rows in (rows for rows in (2, 8, 32, 128) if 2 * rows <= len(first)):
            part = [first[:rows], *others]
            seconds = min(seconds_of(partial(self.function, *part)) for _ in range(2))
            if seconds > LEAST_PART_SECONDS and seconds * len(first) / rows > SLOW_SECONDS:
                self.operands, self.parts = part, len(first) / rows
                return

    def call(self) -> Any:
        return self.function(*self.operands)

    def turn(self, seconds: float) -> list[float]:
        if self.is_short:
            self.call()  # It wakes the threads, and refills the caches.
        stop = time.perf_counter() + seconds
        times = [seconds_of(self.call)]
        while time.perf_counter() < stop:
            times.append(seconds_of(self.call))
        return [one * self.parts for one in times]

    def is_right(self) -> bool:
        """Compares with PyTorch in f32 or f64, which is quick and exact on int8."""
        wide = torch.float if self.operands[0].dtype.itemsize in (2, 4) else torch.double
        results = self.call(), self.case.by_torch(*(x.to(wide) for x in self.operands))
        pairs = zip(*results, strict=True) if isinstance(results[0], tuple) else [results]
        return all(
            (own.to(wide) - right).norm()
            <= (MOST_ERROR.get(own.dtype, 0) + self.case.more_error) * right.to(wide).norm()
            for own, right in pairs
        )


def serve(connection: Connection, is_gemmet: bool) -> None:
    side = Side(is_gemmet)
    with contextlib.suppress(EOFError):
        while True:
            method, *arguments = connection.recv()
            connection.send(getattr(side, method)(*arguments))


def start_side(is_gemmet: bool) -> Callable[..., Any]:
    """Returns a function that calls a method of a Side in a new process."""
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    context.Process(target=serve, args=(far, is_gemmet), daemon=True).start()

    def ask(*request: object) -> Any:
        near.send(request)
        answer = near.recv()
        time.sleep(SETTLE_SECONDS)
        return answer

    return ask


def processor_name() -> str:
    info = Path("/proc/cpuinfo").read_text()
    fields = [re.search(rf"^{key}\s*: (.*)", info, re.M) for key in ("model name", "model")]
    name = ", model ".join(field[1] for field in fields if field) or platform.machine()
    return " ".join(
        [f"{name};", *(flag for flag in ("avx2", "avx512f", "amx_tile") if flag in info)]
    )


def title_of(case: Case) -> str:
    return f"{case.kind} {case.name}"


def summarise(speedups: dict[str, list[float]]) -> None:
    families: dict[str, list[float]] = defaultdict(list)
    for kind, values in speedups.items():
        families[f"every {kind.split()[0]}"] += values
    print(f"\n{'kind':<20} {'cases':>6} {'geomean':>8} {'min':>8}")
    for kind, values in (speedups | families).items():
        geomean = statistics.geometric_mean(values)
        print(f"{kind:<20} {len(values):>6} {geomean:>7.2f}x {min(values):>7.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--rounds", type=int, default=3, help="the turns of each side")
    parser.add_argument("--seconds", type=float, default=0.02, help="the least length of a turn")
    options = parser.parse_args()
    own, theirs = start_side(is_gemmet=True), start_side(is_gemmet=False)
    print(f"{processor_name()}; {torch.get_num_threads()} threads; PyTorch {torch.__version__}")
    print(f"{'case':<58} {'gemmet us':>10} {'torch us':>11} {'speedup':>8}")
    speedups = defaultdict(list)
    wrong = []
    for number, case in enumerate(all_cases()):
        if not any(re.search(pattern, title_of(case)) for pattern in options.patterns):
            continue
        own("prepare", number)
        mark = "~" if theirs("prepare", number) else " "
        times: tuple[list[float], list[float]] = [], []
        for _ in range(options.rounds):
            for side, so_far in zip((own, theirs), times, strict=True):
                so_far += side("turn", options.seconds)
        own_us, their_us = (statistics.median(one) * 1e6 for one in times)
        speedups[case.kind].append(their_us / own_us)
        figures = f"{own_us:>10.1f} {their_us:>10.1f}{mark} {their_us / own_us:>7.2f}x"
        print(f"{title_of(case):<58} {figures}", flush=True)
        if not own("is_right"):
            wrong.append(title_of(case))
    summarise(speedups)
    if wrong:
        sys.exit("\n".join(["These results are wrong:", *wrong]))


if __name__ == "__main__":
    main()
