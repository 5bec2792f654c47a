"""Graphs and scratch memory, on an NVIDIA GPU."""

import gc
import time

import pytest

import gemmet

if not any(device.startswith("cuda") for device in gemmet.devices()):
    pytestmark = pytest.mark.skip(reason="needs an NVIDIA GPU")

MIB = 2**20
REPLAYS = 50
# Of f16, 98 MiB each way, which an NCHW convolution of so many channels stages in scratch.
LARGE = (32, 128, 112, 112)


class Work:
    """Calls that need scratch and a counter. They add to totals, so one wrong replay shows."""

    def __init__(self, full, value):
        self.value = value
        self.x, self.w = (
            full((8, 64, 34, 34), value, "float16"),
            full((64, 64, 3, 3), 1 / 64, "float16"),
        )
        self.image, self.images = full((8, 64, 32, 32), 0, "float16"), full((2**19,), 0, "float16")
        self.vector = full((2**22,), value, "float32")
        self.norm, self.norms = full((1,), 0, "float32"), full((1,), 0, "float32")

    def __call__(self):
        gemmet.blas.axpy(1, gemmet.conv(self.x, self.w, out=self.image).reshape(-1), self.images)
        gemmet.blas.axpy(1, gemmet.blas.nrm2(self.vector, out=self.norm), self.norms)

    def has_run(self, times):
        total = self.value * times
        return bool((self.images == 9 * total).all()) and self.norms.item() == 2048 * total


def torch_full(torch):
    return lambda shape, value, dtype: torch.full(
        shape, value, dtype=getattr(torch, dtype), device="cuda"
    )


def large_conv(full):
    x, w = full(LARGE, 1, "float16"), full((128, 128, 3, 3), 1, "float16")
    out = gemmet.conv(x, w, padding=1)
    return lambda: gemmet.conv(x, w, out=out, padding=1)


def test_torchs_own_recipe_gives_graphs_that_replay_side_by_side(torch):
    works = [Work(torch_full(torch), value) for value in (1, 2, 4)]
    gemmet.release_memory()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        works[2]()
    torch.cuda.current_stream().wait_stream(side)
    graphs = [torch.cuda.CUDAGraph() for _ in range(2)]
    for graph, work in zip(graphs, works, strict=False):
        with torch.cuda.graph(graph):
            work()
    gemmet.release_memory()
    torch.cuda.empty_cache()
    streams = [torch.cuda.Stream() for _ in graphs]
    for _ in range(REPLAYS):
        for graph, stream in zip(graphs, streams, strict=True):
            with torch.cuda.stream(stream):
                graph.replay()
        works[2]()
    torch.cuda.synchronize()
    assert works[0].has_run(REPLAYS) and works[1].has_run(REPLAYS)
    assert works[2].has_run(REPLAYS + 1)


@pytest.mark.parametrize("arrays", ["cupy", "torch"])
def test_cupys_graphs_replay_side_by_side(cupy, torch, arrays):
    """PyTorch's allocator does not know of such a capture, and must not lend to it."""
    works = [Work(cupy.full if arrays == "cupy" else torch_full(torch), v) for v in (1, 2, 4)]
    works[2]()
    torch.cuda.synchronize()
    graphs, streams = [], [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    with cupy.cuda.Stream() as own, torch.cuda.stream(torch.cuda.ExternalStream(own.ptr)):
        for work in works[:2]:
            own.begin_capture()
            work()
            graphs.append(own.end_capture())
        for _ in range(REPLAYS):
            for graph, stream in zip(graphs, streams, strict=True):
                graph.launch(stream)
            works[2]()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    assert works[0].has_run(REPLAYS) and works[1].has_run(REPLAYS)
    assert works[2].has_run(REPLAYS + 1)


def used_bytes(torch):
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    return total - free


def test_a_torch_graph_holds_one_workspace_in_its_pool(torch):
    conv = large_conv(torch_full(torch))
    used, reserved = used_bytes(torch), torch.cuda.memory_reserved()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(10):
            conv()
    assert 64 * MIB < torch.cuda.memory_reserved() - reserved < 256 * MIB
    del graph
    assert used_bytes(torch) - used < 32 * MIB


def test_a_cupy_graph_holds_one_workspace_until_it_ends(cupy, torch):
    conv = large_conv(cupy.full)
    used = used_bytes(torch)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        for _ in range(10):
            conv()
        graph = stream.end_capture()
    assert 64 * MIB < used_bytes(torch) - used < 256 * MIB
    del graph
    # The driver reports the graph's end from a thread of its own.
    deadline = time.monotonic() + 10
    while used_bytes(torch) - used > 32 * MIB and time.monotonic() < deadline:
        conv()
    assert used_bytes(torch) - used <= 32 * MIB


def test_torchs_streams_hold_nothing_after_empty_cache(torch):
    conv = large_conv(torch_full(torch))
    streams = [torch.cuda.Stream() for _ in range(32)]
    used = used_bytes(torch)
    for stream in streams:
        with torch.cuda.stream(stream):
            conv()
    assert used_bytes(torch) - used < 32 * MIB


def test_cupys_destroyed_streams_hold_nothing(cupy, torch):
    conv, pool = large_conv(cupy.full), cupy.get_default_memory_pool()
    pool.free_all_blocks()
    used = used_bytes(torch)
    for stream in [cupy.cuda.Stream() for _ in range(16)]:
        with stream:
            conv()
    del stream
    pool.free_all_blocks()
    assert used_bytes(torch) - used < 32 * MIB
    gemmet.release_memory()
    assert conv()[0, 0, 1, 1] == 1152


def test_the_usual_plan_runs_while_torchs_cache_holds_the_card(torch):
    conv = large_conv(torch_full(torch))

    def scratch_bytes():
        torch.cuda.reset_peak_memory_stats()
        conv()
        return torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()

    usual = scratch_bytes()
    used_bytes(torch)
    torch.empty(torch.cuda.mem_get_info()[0] - 96 * MIB, dtype=torch.uint8, device="cuda")
    try:
        assert usual > 96 * MIB
        assert abs(scratch_bytes() - usual) < 2 * MIB
    finally:
        torch.cuda.empty_cache()
