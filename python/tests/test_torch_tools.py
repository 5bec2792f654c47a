"""PyTorch's transforms, modes, compiler and checkpointing work on an accelerated model."""

import copy
from contextlib import nullcontext

import pytest
from acceleration import (
    CALLS,
    assert_alike,
    assert_as_plain,
    check,
    drawn,
    fresh,  # noqa: F401
    mlp,
    ran,
    torch,
    warmed,
)

from gemmet.torch import accelerate

nn, F = torch.nn, torch.nn.functional


TRANSFORMS = {
    "vmap": lambda model, x: torch.func.vmap(model)(x),
    "grad": lambda model, x: torch.func.grad(lambda x: model(x).sin().sum())(x),
    "jvp": lambda model, x: torch.func.jvp(model, (x,), (x,)),
    "jacobian": lambda model, x: torch.autograd.functional.jacobian(model, x, vectorize=True),
    "hessian": lambda model, x: torch.autograd.functional.hessian(lambda x: model(x)[0, 0], x),
    "functional_call": lambda model, x: torch.func.functional_call(model, {"0.bias": None}, x),
    "export": lambda model, x: torch.export.export(model, (x,)).module()(x),
    "fx": lambda model, x: torch.fx.symbolic_trace(model)(x),
    "compile": lambda model, x: torch.compile(model, backend="eager", fullgraph=True)(x),
    "script": lambda model, x: torch.jit.script(model)(x),
    "grad_in_inference_mode": lambda model, x: torch.inference_mode()(torch.enable_grad()(model))(
        x
    ),
    "inference_mode": lambda model, x: torch.inference_mode()(model)(x),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_and_tracers_work(transform):
    if transform == "script" and not hasattr(torch.jit, "script"):
        pytest.skip("this release has no TorchScript")
    x = drawn(3, 8).detach()
    model = mlp()
    expected = TRANSFORMS[transform](model, x)
    warmed(model, x)
    assert_alike(TRANSFORMS[transform](model, x), expected)


def test_other_modes_see_pytorchs_own_calls():
    from torch.utils.flop_counter import FlopCounterMode

    class Names(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            names.append(func.__name__)
            return func(*args, **kwargs or {})

    names, x = [], drawn(3, 8)
    model = warmed(mlp(), x)
    with FlopCounterMode(display=False) as counter:
        model(x)
    assert counter.get_total_flops() == 4 * 3 * 8 * 16
    with Names():
        model(x)
    assert [name for name in names if name != "__get__"] == [
        "linear",
        "gelu",
        "linear",
        "layer_norm",
    ]
    with torch.device("cpu"):
        assert_as_plain(model, x)
    assert ran()["linear"] == 2 * CALLS


class Part(nn.Sequential):
    """Module.compile() passes over a forward that is PyTorch's own."""

    def forward(self, x):
        return super().forward(x) * 2


@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_compiled_part_stays_compiled(is_in_place):
    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    model, x, graphs = nn.Sequential(mlp(), Part(*mlp())), drawn(3, 8), []
    expected = model(x)
    accelerate(model)
    if is_in_place:
        model[1].compile(backend=backend)
    else:
        model[1] = torch.compile(model[1], backend=backend)
    for _ in range(CALLS):
        assert_alike(model(x), expected)
    assert len(graphs) == 1
    assert ran()["gelu"] == CALLS


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing(use_reentrant):
    class Checkpointed(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = mlp()

        def part(self, x):
            return self.inner(F.linear(x, self.inner[2].weight[:, :8]))

        def forward(self, x):
            return torch.utils.checkpoint.checkpoint(self.part, x, use_reentrant=use_reentrant)

    model, x = Checkpointed(), drawn(3, 8)
    twin = accelerate(copy.deepcopy(model))
    for each in (model, twin) * CALLS:
        each(x).sin().sum().backward()
    assert_alike([p.grad for p in twin.parameters()], [p.grad for p in model.parameters()])
    assert ran()["layer_norm"] >= CALLS


@pytest.mark.parametrize("watched", ["forward", "backward"])
def test_a_mode_that_covers_one_run_of_a_checkpoint(watched):
    from torch.utils._python_dispatch import TorchDispatchMode

    class Watches(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **kwargs or {})

    def covering(run):
        return Watches() if run == watched else nullcontext()

    model, x = mlp(), drawn(3, 8)
    expected = torch.autograd.grad(model(x).sin().sum(), x)
    warmed(model, x)
    with covering("forward"):
        out = torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False)
    with covering("backward"):
        assert_alike(torch.autograd.grad(out.sin().sum(), x), expected)


def test_a_hook_that_is_removed_before_a_checkpoints_second_run():
    model, x = mlp(), drawn(3, 8)
    expected = torch.autograd.grad(model(x).sin().sum(), x)
    with warmed(model, x)[0].register_forward_hook(lambda *arguments: None):
        out = torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False)
    assert_alike(torch.autograd.grad(out.sin().sum(), x), expected)


class Overwrites(nn.Module):
    """It writes what gemmet saves and PyTorch does not: a norm's residual, and the logits."""

    def __init__(self):
        super().__init__()
        self.block = Block()

    def forward(self, x):
        shortcut = x * 2
        logits = self.block(x, shortcut) + 0
        loss = F.cross_entropy(logits, torch.arange(len(x)))
        return loss + shortcut.neg_().sum() + logits.mul_(3).sin().sum()


class Block(nn.BatchNorm1d):
    def __init__(self):
        super().__init__(8, dtype=torch.float64)

    def forward(self, x, shortcut):
        return F.relu(super().forward(x) + shortcut)


def test_a_write_to_what_only_gemmet_saves_is_never_wrong():
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return torch.utils.checkpoint.checkpoint(self[0], x, use_reentrant=False)

    x = drawn(5, 8)
    assert {"relu", "cross_entropy"} <= check(Checkpointed(Overwrites()), x).keys()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        accelerate(Overwrites())(x).backward()


def test_a_sparse_or_absent_gradient():
    class Drops(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, dout: None)

    model, x, index = nn.Linear(8, 8).double(), drawn(3, 8), torch.tensor([[0], [3], [5]])
    expected = torch.autograd.grad(model(x).gather(1, index).sum(), x)
    accelerate(model)
    assert_alike(
        torch.autograd.grad(model(x).gather(1, index, sparse_grad=True).sum(), x), expected
    )
    Drops.apply(model(x)).sum().backward()
    assert model.weight.grad is None


def test_compiling_with_graph_breaks_compiles_the_plain_model():
    class Breaks(nn.Linear):
        def forward(self, x):
            torch._dynamo.graph_break()
            return super().forward(x)

    kinds = [type(f"Breaks{place}", (Breaks,), {}) for place in range(2)]
    model, x = nn.Sequential(*(kind(8, 8) for kind in kinds)).double(), drawn(3, 8)
    torch.compiler.reset()
    expected = model(x)
    assert_alike(torch.compile(accelerate(model), backend="eager")(x), expected)
    assert not ran()
