"""Fused calls give what PyTorch's separate ones do, in eager mode and in Dynamo's graphs."""

import pytest
from acceleration import CALLS, DEVICES, assert_alike, check, drawn, fresh, ran, roughened, torch  # noqa: F401
from fusion_cases import CASES

import gemmet.torch
from gemmet.torch import _backend, _calls, _counts, _scope


def build(name, device):
    model = roughened(CASES[name][0](), device)
    return model, drawn(*model.shape, device=device)


def expected_in(name, device):
    """Written attention is fused on a GPU only in 16 bits."""
    return set() if device == "cuda" and "written_att" in name else set(CASES[name][1].split())


def rewritten(is_frozen):
    """The back end without Inductor, which would take seconds for each case."""

    def backend(module, inputs):
        policy = _calls.Policy(is_traced=True, is_frozen=is_frozen, moves_channels=True)
        policies = _backend.rewrite(module, policy)
        compiled = torch._dynamo.lookup_backend("aot_eager")(module, inputs)
        for each in policies:
            _counts.add(each.counts)
        return compiled

    torch.compiler.reset()
    return lambda model: torch.compile(model, backend=backend, fullgraph=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_inference(name, device):
    model, x = build(name, device)
    with torch.no_grad():
        # On a GPU, PyTorch's hardswish rounds its 1/6 to float32.
        is_rounded = device == "cuda" and name == "other_activations"
        fused = check(model.eval(), x, tolerance=1e-7 if is_rounded else 1e-9)
    # A GPU folds a factor only into a large product.
    wanted = set() if device == "cuda" and "layer_scale" in name else expected_in(name, device)
    assert wanted <= fused.keys()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_gradients_and_statistics(name, is_training, device):
    model, x = build(name, device)
    assert check(model.train(is_training), x)


@pytest.mark.parametrize("name", CASES)
def test_inference_in_a_graph(name):
    model, x = build(name, "cpu")
    with torch.no_grad():
        assert expected_in(name, "cpu") <= check(model.eval(), x, way=rewritten(True)).keys()


@pytest.mark.parametrize("name", CASES)
def test_training_in_a_graph(name):
    model, x = build(name, "cpu")
    assert check(model, x, way=rewritten(False))


@pytest.mark.parametrize("name", CASES)
def test_second_derivatives(name):
    model, x = build(name, "cpu")
    model.eval().double()

    def penalty_gradients():
        out = torch.utils._pytree.tree_leaves(model(x))[0]
        if not out.requires_grad:
            return []
        (dx,) = torch.autograd.grad(out.sin().sum(), x, create_graph=True)
        sources = [x, *model.parameters()]
        found = torch.autograd.grad(dx.square().sum(), sources, materialize_grads=True)
        return [each.detach().contiguous() for each in found]

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = penalty_gradients()
        gemmet.torch.accelerate(model)
        assert_alike(penalty_gradients(), expected)
    assert ran()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("is_autocast", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_in_bfloat16(name, is_autocast, device):
    model, x = build(name, device)
    dtype = torch.float32 if is_autocast else torch.bfloat16
    with torch.no_grad(), torch.autocast(device, torch.bfloat16, enabled=is_autocast):
        assert check(model.to(dtype).eval(), x.to(dtype), tolerance=0.04)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["heads_by_unbind", "heads_by_split", "heads_in_another_order"])
def test_heads_gradients_are_joined_without_a_copy(name, device, monkeypatch):
    copies = []
    monkeypatch.setattr(_scope, "is_large", lambda x: True)
    for each in ("stack", "cat"):
        join = getattr(torch, each)
        monkeypatch.setattr(torch, each, lambda *args, join=join: copies.append(1) or join(*args))
    assert check(*build(name, device))
    assert len(copies) == CALLS * (name == "heads_in_another_order")


class RmsNorm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.epsilon = torch.nn.Parameter(torch.ones(32)), 0.1

    def forward(self, x):
        dtype = x.dtype
        x = x.to(torch.float32)
        variance = x.pow(2).mean(-1, keepdim=True)
        return self.weight * (x * torch.rsqrt(variance + self.epsilon)).to(dtype)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("dtype", "weights", "tolerance", "calls"),
    [
        (torch.float32, torch.float32, 1e-5, {"rms_norm": 1}),
        (torch.bfloat16, torch.bfloat16, 0.03, {"rms_norm": 1}),
        (torch.bfloat16, torch.float32, 0, {}),
        (torch.float64, torch.float64, 0, {}),
    ],
)
def test_a_written_rms_norm(dtype, weights, tolerance, calls, device):
    x = drawn(3, 32, device=device, dtype=dtype)
    assert check(roughened(RmsNorm(), device, weights), x, tolerance=tolerance) == calls


@pytest.mark.parametrize("device", DEVICES)
def test_a_folded_norm_follows_writes_that_leave_no_trace(device):
    model = torch.nn.Sequential(torch.nn.Conv2d(4, 32, 1), torch.nn.BatchNorm2d(32))
    model, x = roughened(model, device).eval(), drawn(8, 4, 64, 64, device=device)
    with torch.no_grad():
        for _ in range(4):
            for each in (model[0].weight, model[1].running_var):
                each.data.mul_(1.5)
            assert_alike(gemmet.torch.accelerate(model)(x), gemmet.torch.restore(model)(x))
    assert ran() == {"conv2d": 4, "batch_norm": 4}
