"""Draw each problem's speedup against the vendor's time for it, from `gemmet bench --json`.

    gemmet bench gemm.csv --dtype f16 --json | python3 scripts/chart.py TITLE docs/speedup.svg

It needs Matplotlib.
"""

import json
import sys
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, NullLocator

VENDOR, REWRITTEN, OWN = "the vendor's call", "rewritten for the vendor", "gemmet's kernels"
STYLES = {VENDOR: ("#8c959f", "o"), REWRITTEN: ("#d4730a", "s"), OWN: ("#0969da", "^")}
VENDOR_PLANS = ("cublas", "cudnn", "rocblas", "openblas", "onednn")


def kind_of(plan: str) -> str:
    if plan.startswith(VENDOR_PLANS):
        return VENDOR
    return REWRITTEN if any(name in plan for name in VENDOR_PLANS) else OWN


def draw(report: dict[str, Any], title: str) -> Figure:
    rows = [row for row in report["rows"] if row["speedup"] is not None]
    if not rows or not all(row["ok"] for row in report["rows"]):
        sys.exit("The report has a row that is wrong or failed, or none with a baseline.")
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.set(xscale="log", yscale="log", xlabel="The vendor's time, us", ylabel="Speedup")
    axes.set_title(f"{title} ({report['device_name']})", loc="left", fontsize=11)
    axes.axhline(1, color="black", linewidth=0.6)
    for kind, (colour, marker) in STYLES.items():
        points = [(r["baseline_us"], r["speedup"]) for r in rows if kind_of(r["plan"]) == kind]
        if points:
            label = f"{kind} ({len(points)})"
            axes.scatter(*zip(*points, strict=True), s=16, c=colour, marker=marker, label=label)
    low, high = axes.get_ylim()
    axes.set_yticks([t for t in (0.25, 0.5, 0.8, 1, 1.5, 2, 3, 4, 6, 8, 16) if low <= t <= high])
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(FormatStrFormatter("%gx"))
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(STYLES), frameon=False)
    return figure


def main(title: str, file: str) -> None:
    # The same report gives the same file, with its text as text.
    mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gemmet"})
    unstamped = {"Date": None, "Creator": None}
    draw(json.load(sys.stdin), title).savefig(file, metadata=unstamped)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
