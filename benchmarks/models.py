"""Time whole models in bf16: `accelerate` against eager, and the back end against Inductor.

    PYTHONPATH=build/python python3 benchmarks/models.py [PATTERN...]

Each comparison has a process. All compile at once, and then each has the card to itself, where
its two sides are CUDA graphs on the same weights. Errors are relative to eager's results.
"""

import argparse
import json
import os
import re
import statistics
import sys
import time
from pathlib import Path
from typing import Any

# Before PyTorch is imported: looking for a GPU must not start CUDA, which would rule out forking,
# and the processes already fill the cores.
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

from models_pair import PAIRS, Pair
from models_pool import Worker, call, process_context
from models_zoo import CASES, HELD_OUT

MOST_ERROR = 3  # As a multiple of the distance from eager of f32, or of Inductor
STAGE_SECONDS = 60

Row = dict[str, Any]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", default=[""], help="of MODEL.MODE, such as gpt2 or training")
    add("--pairs", nargs="+", choices=PAIRS, default=list(PAIRS))
    add("--held-out", action="store_true", help="the models on which nothing was tuned")
    add("--nchw", action="store_true", help="images that are not channels-last")
    add("--no-graphs", action="store_true", help="time plain steps by the wall clock")
    add("--tune-alone", action="store_true", help="cuDNN times its plans on an idle card")
    add("--deadline", type=float, default=1800, help="drop what has not compiled in these seconds")
    add("--json", type=Path, help="a file for the figures")
    add("--profile", type=Path, help="a folder for each side's kernels and gemmet's report")
    return parser.parse_args()


def row_of(pair: Pair, figures: dict[str, dict[str, float]]) -> Row:
    row: Row = {"model": pair.case.model, "mode": pair.case.mode, "pair": pair.kind, **figures}
    peer, ours = (figures.get(name, {}) for name in PAIRS[pair.kind])
    if "us" in peer and "us" in ours:
        row["speedup"] = peer["us"] / ours["us"]
        row["memory"] = ours["peak_bytes"] / peer["peak_bytes"]
        row["noise"] = figures.get("f32", peer)["error"]
        row["right"] = ours["error"] <= MOST_ERROR * row["noise"]
    return row


def line_of(row: Row) -> str:
    line = f"{row['model']:29}{row['mode']:10}"
    for name in PAIRS[row["pair"]]:
        side = row.get(name, {})
        if "us" not in side:
            line += f"{name} FAILED  "
            continue
        line += f"{name} {side['us']:6.0f} us {side['peak_bytes'] / 2**20:5.0f} MiB  "
    if "speedup" in row:
        line += f"{row['speedup']:.3f}x  memory {row['memory']:.2f}x  "
        line += f"error {side['error']:.1e} noise {row['noise']:.1e}"
        line += "" if row["right"] else "  WRONG"
    return line


def summarise(pairs: list[Pair], rows: list[Row]) -> None:
    groups = [(pair.kind, pair.case.mode) for pair in pairs]
    for group in dict.fromkeys(groups):
        own = [row for row in rows if (row["pair"], row["mode"]) == group and "speedup" in row]
        line = f"{PAIRS[group[0]][1]}, {group[1]}, {len(own)} of {groups.count(group)} models"
        if own:
            speedups, memory = [row["speedup"] for row in own], [row["memory"] for row in own]
            line += f": geomean {statistics.geometric_mean(speedups):.3f}x"
            line += f", least {min(speedups):.3f}x; memory {statistics.geometric_mean(memory):.2f}x"
            line += f", most {max(memory):.2f}x"
        print(line)


def prepare(workers: list[Worker], options: argparse.Namespace) -> None:
    start = time.monotonic()

    def left() -> float:
        return float(start + options.deadline - time.monotonic())

    stages = ["build", "run_eagerly", "prepare"]
    if options.tune_alone:
        list(call(workers, left(), "build"))
        for worker in workers:
            list(call([worker], STAGE_SECONDS, "run_eagerly"))
        stages = ["prepare"]
    for worker, _ in call(workers, left(), *stages):
        print(f"{worker.job}: ready after {time.monotonic() - start:.0f} s", file=sys.stderr)


def measure(workers: list[Worker], options: argparse.Namespace) -> list[Row]:
    rows = []
    for worker in workers:
        for _, figures in call([worker], STAGE_SECONDS, "race"):
            rows.append(row_of(worker.job, figures))
            print(line_of(rows[-1]), flush=True)
            if options.json:
                options.json.write_text(json.dumps(rows, indent=1))
    return rows


def main() -> int:
    options, context = parse_options(), process_context()
    print(f"Processes start by {context.get_start_method()}", file=sys.stderr)
    card = context.Lock()
    pairs = [
        Pair(case, kind, options, card)
        for kind in options.pairs
        for case in (HELD_OUT if options.held_out else CASES)
        if any(re.search(pattern, str(case)) for pattern in options.patterns)
        and (kind == "eager" or case.mode != "host")
    ]
    # Training takes the longest to compile, so its two sides do that at once.
    fillers = []
    for pair in pairs:
        if pair.kind == "compiled" and pair.case.training:
            pair.cached = context.Event()
            fillers.append(context.Process(target=pair.fill_cache, daemon=True))
            fillers[-1].start()
    workers = [Worker(context, pair) for pair in pairs]
    try:
        prepare(workers, options)
        for filler in fillers:
            filler.kill()
            filler.join()
        rows = measure(workers, options)
        summarise(pairs, rows)
        sys.stdout.flush()
        if options.profile:
            options.profile.mkdir(parents=True, exist_ok=True)
            list(call(workers, STAGE_SECONDS, "profile"))
    finally:
        for worker in workers:
            worker.stop()
    return 0 if sum(row.get("right", False) for row in rows) == len(pairs) else 1


if __name__ == "__main__":
    sys.exit(main())
