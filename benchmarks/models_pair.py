"""Prepare, check, time and profile the two sides of one comparison of models.py."""

import argparse
import collections
import contextlib
import copy
import gc
import re
import statistics
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch._inductor.compile_fx  # Once, before the fork
from models_zoo import Case, Inputs, build
from torch import nn
from torch._inductor import config as inductor_config
from torch.profiler import ProfilerActivity, profile

PAIRS = {"eager": ("eager", "accelerate"), "compiled": ("inductor", "gemmet")}
WARM_UP_STEPS = 3

# The output or the loss, and then the gradients.
Results = list[torch.Tensor]


def step(model: nn.Module, inputs: Inputs) -> Results:
    with torch.set_grad_enabled(model.training):
        out = model(*inputs)
    if not model.training:
        return [out]
    out.backward()
    gradients = [p.grad for p in model.parameters() if p.grad is not None]
    model.zero_grad()
    return [out.detach(), *gradients]


def error_of(results: Results, expected: Results) -> float:
    """The relative error of the output, or that of all the gradients if it is larger."""
    pairs = list(zip(results, expected, strict=True))
    errors = torch.stack([(a.float() - b).norm() for a, b in pairs])
    norms = torch.stack([b.float().norm() for b in expected])
    parts = [slice(0, 1), slice(1, None)] if len(pairs) > 1 else [slice(0, 1)]
    return float(torch.stack([errors[part].norm() / norms[part].norm() for part in parts]).max())


def allocated() -> int:
    """The bytes of live tensors. The rest goes back to the device, which other processes share."""
    gc.collect()
    torch.cuda.empty_cache()
    return int(torch.cuda.memory_allocated())


def variant(name: str, model: nn.Module) -> nn.Module:
    """The model as that side runs it, on the same weights."""
    twin = copy.deepcopy(model, {id(t): t for t in (*model.parameters(), *model.buffers())})
    if name in ("accelerate", "gemmet"):
        import gemmet.torch

        if name == "accelerate":
            return gemmet.torch.accelerate(twin)
    if name == "eager":
        return twin
    inductor_config.freezing = not model.training
    return torch.compile(twin, backend=name).train(model.training)


def race_on_host(models: list[nn.Module], inputs: Inputs, calls: int = 5) -> list[float]:
    """The median microseconds of each model's step by the wall clock."""
    times: list[list[float]] = [[] for _ in models]
    turns = list(zip(models, times, strict=True))
    for _ in range(20):
        turns.reverse()
        for model, own_times in turns:
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                step(model, inputs)
            torch.cuda.synchronize()
            own_times.append((time.perf_counter() - start) * 1e6 / calls)
    return [statistics.median(own_times) for own_times in times]


def kernel_table(events: list[Any]) -> str:
    times = collections.defaultdict(list)
    for event in events:
        if event.device_type == torch.autograd.DeviceType.CUDA:
            name = re.sub(r"void |\(anonymous namespace\)::|\w+::", "", event.name)
            times[name[:140]].append(event.device_time_total)
    rows = sorted(((sum(own), len(own), name) for name, own in times.items()), reverse=True)
    rows.insert(0, (sum(row[0] for row in rows), sum(row[1] for row in rows), "in all"))
    return "".join(f"{total:9.1f} us {count:5} {name}\n" for total, count, name in rows)


@dataclass
class Pair:
    """Its methods are the stages of a process, in order."""

    case: Case
    kind: str
    options: argparse.Namespace
    card: Any  # The lock of a process that needs the card to itself
    cached: Any = None  # An event, if another process is filling Inductor's cache

    def __str__(self) -> str:
        return f"{self.case}.{self.kind}"

    @contextlib.contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """A side that raises drops out, and the other goes on."""
        try:
            yield
        except Exception:
            print(f"{self.case}: {name} failed\n{traceback.format_exc(limit=-12)}", flush=True)
            self.sides.pop(name, None)

    def build(self) -> None:
        import racing  # It makes a stream, which must wait until after the fork.

        torch.cuda.set_stream(racing.STREAM)
        layout = torch.contiguous_format if self.options.nchw else torch.channels_last
        self.model, self.inputs = build(self.case, layout)
        self.sides: dict[str, nn.Module] = {}
        self.figures: dict[str, dict[str, float]] = collections.defaultdict(dict)

    def run_eagerly(self) -> None:
        """Get the expected results, and let cuDNN choose its plans before Inductor is busy."""
        torch.backends.cudnn.benchmark = True
        step(self.model, self.inputs)
        self.common_bytes = allocated()
        self.expected = step(self.model, self.inputs)
        allocated()

    def prepare(self) -> None:
        if self.kind == "eager":
            self.measure_noise()
        for name in reversed(PAIRS[self.kind]):
            if name == "inductor" and self.cached:
                self.cached.wait()
            with self.attempt(name):
                self.prepare_side(name)
        allocated()

    def fill_cache(self) -> None:
        try:
            self.build()
            step(variant("inductor", self.model), self.inputs)
        finally:
            self.cached.set()

    def measure_noise(self) -> None:
        torch.backends.cudnn.benchmark = False
        inputs = tuple(x.float() if x.is_floating_point() else x for x in self.inputs)
        results = step(copy.deepcopy(self.model).float(), inputs)
        self.figures["f32"]["error"] = error_of(results, self.expected)
        torch.backends.cudnn.benchmark = True

    def prepare_side(self, name: str) -> None:
        others, start = allocated() - self.common_bytes, time.perf_counter()
        self.sides[name] = model = variant(name, self.model)
        for _ in range(WARM_UP_STEPS):
            step(model, self.inputs)
        self.figures[name]["warm_up_s"] = time.perf_counter() - start
        allocated()
        torch.cuda.reset_peak_memory_stats()
        results = step(model, self.inputs)
        self.figures[name]["peak_bytes"] = torch.cuda.max_memory_allocated() - others
        self.figures[name]["error"] = error_of(results, self.expected)

    def race(self) -> dict[str, dict[str, float]]:
        if self.options.no_graphs or self.case.mode == "host":
            times = race_on_host(list(self.sides.values()), self.inputs)
        else:
            times = self.race_as_graphs()
        for name, microseconds in zip(self.sides, times, strict=True):
            self.figures[name]["us"] = microseconds
        torch.cuda.empty_cache()
        return dict(self.figures)

    def race_as_graphs(self) -> list[float]:
        import racing

        graphs, results = {}, {}
        for name, model in list(self.sides.items()):
            with self.attempt(name):
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, stream=racing.STREAM):
                    results[name] = step(model, self.inputs)
                graph.replay()
                graphs[name] = graph
        times = racing.race_graphs(list(graphs.values()))
        for name in graphs:
            self.figures[name]["error"] = error_of(results[name], self.expected)
        return times

    def profile(self) -> None:
        """List a plain step's kernels, as there is no room to keep every process's graphs."""
        for name, model in self.sides.items():
            profiler = profile(activities=[ProfilerActivity.CUDA], acc_events=True)
            with profiler, self.card:
                step(model, self.inputs)
                torch.cuda.synchronize()
                torch.cuda.empty_cache()
            path = self.options.profile / f"{self.case}.{name}.txt"
            with path.open("w") as file, contextlib.redirect_stdout(file):
                print(kernel_table(profiler.events()))
                if name == PAIRS[self.kind][1]:
                    import gemmet.torch

                    gemmet.torch.report()
