"""Time calls on PyTorch's tensors as CUDA graphs whose replays are interleaved."""

import functools
import statistics
from collections.abc import Callable
from typing import TypeVar

import torch

CACHE_BYTES = 100 << 20
ROUNDS = 20
LAUNCH_CYCLES = 200_000
STREAM = torch.cuda.Stream()

Operands = TypeVar("Operands")


@functools.cache
def pool_owner() -> torch.cuda.CUDAGraph:
    """A graph that keeps one memory pool alive, so that each race reuses the last one's memory."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=STREAM):
        torch.zeros(1, device="cuda")
    return graph


def race(
    sides: list[Callable[[Operands], object]], sets: list[Operands], rounds: int = ROUNDS
) -> list[float]:
    """The median microseconds per call of each function in `sides`."""
    graphs = [torch.cuda.CUDAGraph() for _ in sides]
    outputs = []  # Kept, so that the outputs rotate through memory as the inputs do.
    pool = pool_owner().pool()
    STREAM.wait_stream(torch.cuda.current_stream())
    for graph, side in zip(graphs, sides, strict=True):
        with torch.cuda.stream(STREAM):
            side(sets[0])
            STREAM.synchronize()
            # Not torch.cuda.graph, which empties the allocator's cache each time.
            graph.capture_begin(pool)
            outputs.append([side(operands) for operands in sets])
            graph.capture_end()
        graph.replay()
    return [time / len(sets) for time in race_graphs(graphs, rounds)]


def race_graphs(graphs: list[torch.cuda.CUDAGraph], rounds: int = ROUNDS) -> list[float]:
    """The median microseconds of each graph's replay."""
    times: list[list[float]] = [[] for _ in graphs]
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    turns = list(zip(graphs, times, strict=True))
    for _ in range(rounds):
        turns.reverse()  # So that clock drift favours no side.
        for graph, own_times in turns:
            # Behind other work, so that the time leaves out the host's launch of the graph.
            torch.cuda._sleep(LAUNCH_CYCLES)
            start.record()
            graph.replay()
            stop.record()
            stop.synchronize()
            own_times.append(start.elapsed_time(stop) * 1e3)
    return [statistics.median(own_times) for own_times in times]
