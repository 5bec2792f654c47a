"""Write every distinct layer of the sweep's models to a file for sweep.py. It needs no GPU.

python3 benchmarks/sweep_collect.py layers.txt
"""

import sys
from pathlib import Path

import torch
from sweep_layers import Collector, Layer
from sweep_models import FITTED, HELD_OUT

BATCHES = (1, 16, 64)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    # A layer that both halves have counts as fitted.
    owners: dict[Layer, tuple[str, str]] = {}
    for half, models in (("fitted", FITTED), ("held-out", HELD_OUT)):
        for name, build in models.items():
            with torch.device("meta"), torch.no_grad():
                forward = build()
                with Collector() as collector:
                    for batch in BATCHES:
                        forward(batch)
            print(f"{name}: {len(collector.layers)} layers")
            for layer in collector.layers:
                owners.setdefault(layer, (half, name))
    lines = (f"{(*owner, *layer)!r}\n" for layer, owner in owners.items())
    Path(sys.argv[1]).write_text("".join(lines))


if __name__ == "__main__":
    main()
