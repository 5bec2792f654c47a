"""Time calls on PyTorch's tensors as CUDA graphs that take turns."""

import statistics
from collections.abc import Callable
from typing import TypeVar

import torch

CACHE_BYTES = 100 << 20
ROUNDS = 20

Operands = TypeVar("Operands")


def race(sides: list[Callable[[Operands], torch.Tensor]], sets: list[Operands]) -> list[float]:
    """Each side's median microseconds for one call."""
    graphs = [torch.cuda.CUDAGraph() for _ in sides]
    outputs = []  # Kept, so that the outputs rotate through memory as the inputs do.
    for graph, side in zip(graphs, sides, strict=True):
        with torch.cuda.graph(graph):
            outputs.append([side(operands) for operands in sets])
        graph.replay()
    times: list[list[float]] = [[] for _ in sides]
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(ROUNDS):
        for graph, own_times in zip(graphs, times, strict=True):
            start.record()
            graph.replay()
            stop.record()
            stop.synchronize()
            own_times.append(start.elapsed_time(stop) * 1e3 / len(sets))
    return [statistics.median(own_times) for own_times in times]
