"""torch.compile(backend="gemmet"), with Inductor beneath it."""

import copy
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from acceleration import (  # noqa: F401
    DEVICES,
    NEEDS_GPU,
    assert_alike,
    check,
    drawn,
    fresh,
    ran,
    roughened,
    stayed,
    step,
    torch,
)
from fusion_cases import CASES
from torch._inductor import config
from torch._inductor.utils import run_and_get_code

import gemmet

nn, F = torch.nn, torch.nn.functional
compiled = partial(torch.compile, backend="gemmet", fullgraph=True)


@pytest.fixture(autouse=True)
def no_graphs_yet():
    torch.compiler.reset()


class Network(nn.Module):
    """Convolutions in row-major images, and then a transformer's layers."""

    def __init__(self):
        super().__init__()
        names = "residual_block", "heads_from_one_input", "swiglu"
        self.block, self.attention, self.mlp = (CASES[name][0]() for name in names)

    def forward(self, x):
        image = self.block(self.block.one(x))
        tokens = image.flatten()[:576].view(3, 24, 8).repeat(2, 1, 1)[:4]
        return image, self.mlp(self.attention(tokens).transpose(1, 2).reshape(4, 24, 8))


@pytest.mark.parametrize("device", DEVICES)
def test_training(device):
    model, x = roughened(Network(), device), drawn(2, 4, 9, 9, device=device)
    assert {"conv2d", "batch_norm", "relu", "add", "silu", "mul"} <= check(
        model, x, way=compiled
    ).keys()
    assert not stayed()


@pytest.mark.parametrize("device", DEVICES)
def test_frozen_weights_are_prepared_once(device):
    model, x = roughened(Network(), device).eval(), drawn(2, 4, 9, 9, device=device)
    with torch.no_grad(), config.patch(freezing=True):
        actual, (code,) = run_and_get_code(compiled(copy.deepcopy(model)), x)
        assert_alike(actual, model(x))
    # q, k and v are one product, and so are the gate and its factor.
    calls = [
        code.count(f"= extern_kernels.gemmet_{name}(") for name in ("conv", "matmul", "attention")
    ]
    assert calls == [3, 3, 1]
    assert "rsqrt" not in code
    assert ran()["batch_norm"] == 2


@pytest.mark.parametrize("device", DEVICES)
def test_weights_that_are_not_frozen_may_change(device):
    model = nn.Sequential(nn.Conv2d(4, 32, 1), nn.BatchNorm2d(32), nn.ReLU())
    model, x = roughened(model, device).eval(), drawn(8, 4, 64, 64, device=device)
    fast = compiled(model)
    with torch.no_grad():
        for _ in range(2):
            assert_alike(fast(x), model(x))
            model[1].running_var.data.mul_(2)
    assert ran() == {"conv2d": 1, "batch_norm": 1, "relu": 1}


@pytest.mark.parametrize("device", DEVICES)
def test_a_norms_backward_pass_adds_the_skip_connections_gradient(device):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norms = nn.ModuleList([nn.LayerNorm(8), nn.RMSNorm(8)])
            self.layer = nn.Linear(8, 8, bias=False)

        def forward(self, x):
            x = x + self.norms[0](x)
            return x + self.layer(self.norms[1](x))

    model, x = roughened(Block(), device), drawn(3, 5, 8, device=device)
    actual, (_, backward) = run_and_get_code(step, compiled(copy.deepcopy(model)), x)
    assert_alike(actual, step(model, x))
    assert "fused" not in backward


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.mlp, self.head = nn.LayerNorm(8), CASES["mlp"][0](), nn.Linear(8, 11)

    def forward(self, x, targets):
        h = self.norm(x).view(x.shape[0], -1, 2, 4).transpose(1, 2)
        h = F.scaled_dot_product_attention(h, h, h, is_causal=True).transpose(1, 2).flatten(2)
        h = torch.utils.checkpoint.checkpoint(self.mlp, h, use_reentrant=False)
        return F.cross_entropy(self.head(h).float().view(-1, 11), targets.view(-1))


@pytest.mark.parametrize("device", DEVICES)
def test_dynamic_shapes_and_autocast(device):
    model = roughened(Language(), device, torch.float32)
    fast = compiled(copy.deepcopy(model), dynamic=True)
    for turn, shape in enumerate([(3, 5), (6, 9), (2, 17)]):
        inputs = drawn(*shape, 8, device=device).float(), torch.randint(11, shape, device=device)
        with (
            torch.autocast(device, torch.bfloat16),
            torch.compiler.set_stance("fail_on_recompile" if turn else "default"),
        ):
            assert_alike(step(fast, *inputs), step(model, *inputs), 0.02)
    assert {"gelu", "layer_norm", "scaled_dot_product_attention", "cross_entropy"} <= ran().keys()


def test_what_gemmet_lacks_is_left_to_inductor():
    def layers(z, q):
        return z @ z, torch.func.vmap(F.linear, (0, None))(q, q[0])

    inputs = torch.randn(4, 4, dtype=torch.complex128), torch.randn(3, 4, 4, dtype=torch.float64)
    assert_alike(compiled(layers)(*inputs), layers(*inputs))
    assert stayed() == {"matmul": "the dtype torch.complex128", "linear": "torch.func"}


def test_a_models_own_copies_are_kept():
    def layers(x, queue):
        logits = x @ queue.t().clone().detach()
        parts = queue.t().clone().chunk(2)
        queue.mul_(2)
        return logits, parts

    results = []
    for run in (layers, compiled(layers)):
        torch.manual_seed(1)
        x, queue = drawn(3, 4), drawn(6, 4).detach()
        logits, parts = run(x, queue)
        parts[0].zero_()
        results.append(
            (logits, torch.cat(parts).contiguous(), queue, torch.autograd.grad(logits.sum(), x))
        )
    assert_alike(*results)


def test_weights_at_odd_addresses():
    model, x = nn.Linear(8, 8), torch.randn(3, 8)
    odd = torch.frombuffer(bytearray(257), dtype=torch.float32, offset=1).view(8, 8)
    model.weight.data = odd.copy_(model.weight.data)
    with torch.no_grad():
        assert_alike(compiled(lambda x: model(x))(x), model(x), 1e-5)
    assert ran() == {"linear": 1}


def test_the_entry_point_finds_it_with_no_import(tmp_path):
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    entry = re.search(r'torch_dynamo_backends\]\ngemmet = "(.*)"', project)[1]
    (installed := tmp_path / "gemmet-0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: gemmet\nVersion: 0\n")
    (installed / "entry_points.txt").write_text(f"[torch_dynamo_backends]\ngemmet = {entry}\n")
    code = "import torch._dynamo; print(torch._dynamo.lookup_backend('gemmet').__name__)"
    command = [sys.executable, "-c", code]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert run.stdout.split() == ["compile_graph"]


def test_a_bad_precision_is_named():
    with pytest.raises(Exception, match="precision: must be None") as caught:
        compiled(lambda x: x @ x, options={"precision": "split"})(torch.ones(2, 2))
    assert isinstance(caught.value.inner_exception, gemmet.InvalidArgument)


@NEEDS_GPU
@pytest.mark.parametrize("is_training", [False, True])
def test_inductors_own_cuda_graphs(is_training):
    from torch._dynamo.utils import counters

    model = roughened(Network(), "cuda").train(is_training)
    fast, skips = compiled(copy.deepcopy(model), mode="reduce-overhead"), counters["inductor"]
    before = skips["cudagraph_skips"]
    with torch.set_grad_enabled(is_training):
        for _ in range(5):
            x = drawn(2, 4, 9, 9, device="cuda")
            torch.compiler.cudagraph_mark_step_begin()
            assert_alike(step(fast, x), step(model, x))
    manager = torch._inductor.cudagraph_trees.get_manager(0, create_if_none_exists=False)
    assert any(manager.roots.values())
    assert skips["cudagraph_skips"] == before
