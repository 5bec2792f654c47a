"""An accelerated model follows PyTorch's flags, streams and captures."""

import copy

import pytest
from acceleration import (
    CALLS,
    DEVICES,
    NEEDS_GPU,
    assert_alike,
    check,
    drawn,
    fresh,  # noqa: F401
    mlp,
    ran,
    roughened,
    stayed,
    torch,
)

import gemmet
import gemmet.torch
from gemmet.torch import accelerate, accelerated

nn, F = torch.nn, torch.nn.functional


@NEEDS_GPU
@pytest.mark.parametrize("kind", ["matmul", "conv"])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_tf32_flags_are_followed(kind, is_compiled, monkeypatch):
    layer = nn.Linear(512, 512) if kind == "matmul" else nn.Conv2d(128, 128, 3)
    x = torch.randn((1024, 512) if kind == "matmul" else (8, 128, 32, 32), device="cuda")
    model, flags = (
        layer.cuda(),
        torch.backends.cuda.matmul if kind == "matmul" else torch.backends.cudnn,
    )
    exact = copy.deepcopy(model).double()(x.double())

    def error(precision):
        if is_compiled:
            run = torch.compile(model, backend="gemmet", options={"precision": precision})
        else:
            run = accelerate(model, precision)
        return max(((run(x) - exact).norm() / exact.norm()).item() for _ in range(CALLS))

    for is_allowed in (True, False, True):
        monkeypatch.setattr(flags, "allow_tf32", is_allowed)
        assert 5e-5 < error(None) < 2e-3 if is_allowed else error(None) < 2e-6
    assert error("f32_split") < 2e-6
    assert not stayed()


@NEEDS_GPU
@pytest.mark.parametrize("warm_ups", [1, CALLS])
def test_streams_and_graphs(warm_ups):
    layers = nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(72, 4)
    model, x = roughened(nn.Sequential(*layers), "cuda"), drawn(4, 8, 5, 5, device="cuda").detach()
    twin, side, graph = (
        accelerate(copy.deepcopy(model)),
        torch.cuda.Stream(),
        torch.cuda.CUDAGraph(),
    )
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(warm_ups):
            twin(x).sum().backward()
            model(x)
    twin.zero_grad()
    with torch.cuda.graph(graph, stream=side):
        out = twin(x)
        out.sin().sum().backward()
    x.normal_()
    graph.replay()
    expected = model(x)
    expected.sin().sum().backward()
    assert_alike([out, *twin.buffers()], [expected, *model.buffers()])
    assert_alike([p.grad for p in twin.parameters()], [p.grad for p in model.parameters()])
    assert not stayed()


@NEEDS_GPU
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_capture_may_hold_calls_that_are_new(dtype):
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.linear = nn.Conv2d(64, 192, 5), nn.Linear(192, 64)

        def forward(self, x):
            h = self.linear(self.conv(x).flatten(2).mT)[:, None]
            return F.scaled_dot_product_attention(h, h, h, h[..., :1].mT > 0)

    model, x = Layers().to("cuda", dtype), drawn(3, 64, 21, 19, device="cuda", dtype=dtype)
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        accelerate(model)(x[:1, :, :9].detach())
    gemmet.torch.reset_counts()
    with torch.cuda.graph(graph, stream=side):
        out = model(x)
        gradients = torch.autograd.grad(out.sum(), x)
    graph.replay()
    assert ran() == {"conv2d": 1, "linear": 1, "scaled_dot_product_attention": 1}
    expected = model(x)
    assert_alike((out, gradients), (expected, torch.autograd.grad(expected.sum(), x)), 0)


@NEEDS_GPU
def test_a_target_out_of_range_is_not_lost():
    x = drawn(5, 7, device="cuda")
    with accelerated():
        F.cross_entropy(x, torch.full((5,), 9, device="cuda"))
        torch.cuda.synchronize()
        with pytest.raises(gemmet.InvalidArgument, match="out of range"):
            F.softmax(x, -1)


@NEEDS_GPU
def test_large_element_wise_calls():
    class Excited(nn.Module):
        def forward(self, x):
            return F.silu(x) * x.mean((2, 3), keepdim=True) + x[0, :, :1, :1].contiguous()

    x = drawn(8, 32, 64, 64, device="cuda").to(memory_format=torch.channels_last)
    assert check(Excited(), x) == {"silu": 1, "mean": 1, "mul": 1, "add": 1}


@pytest.mark.parametrize("device", DEVICES)
def test_deterministic_algorithms(device):
    model, x = accelerate(mlp(device, torch.float32)), drawn(999, 8, device=device).float()
    torch.use_deterministic_algorithms(True)
    try:
        runs = [torch.autograd.grad(model(x).sin().sum(), model.parameters()) for _ in range(CALLS)]
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, runs[0], runs[-1]))
    assert all(each.isfinite().all() for each in runs[0])
