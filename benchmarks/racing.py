"""Time calls on PyTorch's tensors as CUDA graphs whose replays are interleaved."""

import statistics
from collections.abc import Callable
from typing import TypeVar

import torch

CACHE_BYTES = 100 << 20
ROUNDS = 20
STREAM = torch.cuda.Stream()

Operands = TypeVar("Operands")


def race(sides: list[Callable[[Operands], torch.Tensor]], sets: list[Operands]) -> list[float]:
    """The median microseconds per call of each function in `sides`."""
    graphs = [torch.cuda.CUDAGraph() for _ in sides]
    outputs = []  # Kept, so that the outputs rotate through memory as the inputs do.
    STREAM.wait_stream(torch.cuda.current_stream())
    for graph, side in zip(graphs, sides, strict=True):
        with torch.cuda.stream(STREAM):
            side(sets[0])
        with torch.cuda.graph(graph, stream=STREAM):
            outputs.append([side(operands) for operands in sets])
        graph.replay()
    times: list[list[float]] = [[] for _ in sides]
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    turns = list(zip(graphs, times, strict=True))
    for _ in range(ROUNDS):
        turns.reverse()  # So that clock drift favours no side.
        for graph, own_times in turns:
            start.record()
            graph.replay()
            stop.record()
            stop.synchronize()
            own_times.append(start.elapsed_time(stop) * 1e3 / len(sets))
    return [statistics.median(own_times) for own_times in times]
