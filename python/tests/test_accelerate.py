"""gemmet.torch.accelerate leaves a model, and all that PyTorch can do with one, as they were."""

import copy
import gc
import inspect
import io
import pickle
import threading
import weakref
from contextlib import nullcontext
from functools import partial

import pytest
from acceleration import (  # noqa: F401
    CALLS,
    DEVICES,
    NEEDS_GPU,
    assert_alike,
    check,
    drawn,
    fresh,
    ran,
    roughened,
    stayed,
    torch,
)

import gemmet
import gemmet.torch
from gemmet.torch import accelerate, accelerated, restore

nn, F = torch.nn, torch.nn.functional
SLOPE = 2.0


def mlp(device="cpu", dtype=torch.float64):
    layers = nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8), nn.LayerNorm(8)
    return roughened(nn.Sequential(*layers), device, dtype)


def warmed(model, *inputs):
    accelerate(model)
    for _ in range(CALLS):
        model(*inputs)
    gemmet.torch.reset_counts()
    return model


def assert_as_plain(model, *inputs):
    plain = restore(copy.deepcopy(model))
    for _ in range(CALLS):
        assert_alike(model(*inputs), plain(*inputs))


def test_the_model_is_the_same_and_can_be_restored():
    model, x = mlp(), drawn(3, 8)
    state, names = model.state_dict(keep_vars=True), [set(vars(each)) for each in model.modules()]
    assert accelerate(model) is model
    assert all(model.state_dict(keep_vars=True)[name] is state[name] for name in state)
    assert list(inspect.signature(model.forward).parameters) == ["input"]
    model(x)
    assert ran() == {"linear": 2, "gelu": 1, "layer_norm": 1}
    assert restore(model) is model
    assert [set(vars(each)) for each in model.modules()] == names
    gemmet.torch.reset_counts()
    model(x)
    assert not gemmet.torch.counts()


def test_bad_arguments_are_named():
    with pytest.raises(gemmet.InvalidArgument, match=r"^model: .* not function"):
        accelerate(lambda x: x)
    for call in (partial(accelerate, mlp()), lambda name: accelerated(name).__enter__()):
        with pytest.raises(gemmet.InvalidArgument, match=r"^precision: .* not 'split'"):
            call("split")


def test_a_deep_copy_is_accelerated_and_has_its_own_weights():
    x = drawn(3, 8)
    model = warmed(mlp(), x)
    twin, before = copy.deepcopy(model), model(x)
    twin[0].weight.data.zero_()
    assert_alike(model(x), before)
    gemmet.torch.reset_counts()
    assert_as_plain(twin, x)
    assert ran()["linear"] == 2 * CALLS


def test_a_deep_copy_of_a_module_that_copies_itself_is_accelerated():
    layer = nn.utils.parametrizations.weight_norm(nn.Linear(8, 8).double())
    copy.deepcopy(accelerate(layer))(drawn(3, 8))
    assert ran() == {"linear": 1}


def test_a_pickle_does_not_name_gemmet():
    class Plain(pickle.Unpickler):
        def find_class(self, module, name):
            assert "gemmet" not in module
            return super().find_class(module, name)

    x = drawn(3, 8)
    model = warmed(nn.Sequential(mlp(), nn.GRU(8, 4).double()), x)
    assert_alike(Plain(io.BytesIO(pickle.dumps(model))).load()(x), model(x))


def test_a_model_is_freed_without_the_collector():
    gc.disable()
    try:
        model = warmed(mlp(), drawn(3, 8))
        weight = weakref.ref(model[0].weight)
        del model
        assert weight() is None
    finally:
        gc.enable()


def test_a_replica_runs_on_its_own_parameters():
    model, x = accelerate(nn.Linear(8, 8, bias=False).double()), drawn(3, 8)
    replica = model._replicate_for_data_parallel()
    replica.weight, replica.bias = torch.eye(8, dtype=torch.float64), None
    assert torch.equal(replica(x), x)


@pytest.mark.parametrize("is_global", [False, True])
def test_hooks_see_tensors_even_if_they_come_later(is_global):
    x, seen = drawn(3, 8), []
    model = warmed(mlp(), x)

    def hook(module, inputs, out):
        if module is model[0]:
            seen.append(out)
            return 2 * out

    hooks = nn.modules.module.register_module_forward_hook
    with (hooks if is_global else model[0].register_forward_hook)(hook):
        results = [model(x) for _ in range(CALLS)]
        assert_alike(seen, [F.linear(x, model[0].weight, model[0].bias)] * CALLS)
        assert_alike(results, [restore(model)(x)] * CALLS)
    assert ran()["linear"] == 2 * CALLS


def shifted(x):
    return x + 1


class Settings(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.factor, self.is_shifted, self.after = mlp(), 1.0, False, None
        self.seen = []

    def forward(self, x):
        x = (
            shifted(self.inner(x)) * getattr(self, "gain", 1) * self.factor * SLOPE
            + self.inner[3].eps
        )
        if self.is_shifted:
            self.seen.append(type(x))
            x = x + 1
        return x if self.after is None else self.after(x)


CHANGES = {
    "number": lambda model, patch: setattr(model, "factor", 3.0),
    "flag": lambda model, patch: setattr(model, "is_shifted", True),
    "function": lambda model, patch: setattr(model, "after", torch.cos),
    "child": lambda model, patch: model.inner.__setitem__(1, nn.Tanh()),
    "childs_setting": lambda model, patch: setattr(model.inner[3], "eps", 0.5),
    "parameter": lambda model, patch: setattr(model.inner[0], "bias", None),
    "frozen": lambda model, patch: model.requires_grad_(False),
    "global": lambda model, patch: patch.setitem(globals(), "SLOPE", 5.0),
    "class": lambda model, patch: patch.setattr(nn.GELU, "forward", lambda self, x: x.sin()),
    "functional": lambda model, patch: patch.setattr(F, "gelu", lambda x, approximate: x.sin()),
    "class_setting": lambda model, patch: patch.setattr(Settings, "gain", 4, raising=False),
    "code": lambda model, patch: patch.setattr(shifted, "__code__", (lambda x: x + 7).__code__),
    "instance": lambda model, patch: setattr(model.inner[1], "forward", torch.sin),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_replay_notices_a_change(change, monkeypatch):
    x = drawn(3, 8).detach()
    model = warmed(Settings(), x)
    CHANGES[change](model, monkeypatch)
    assert_as_plain(model, x)
    assert model.seen == [torch.Tensor] * (CALLS if change == "flag" else 0)
    assert ran()["linear"] == 2 * CALLS


class Branches(nn.Module):
    """Each way reads elements to decide what to do."""

    def __init__(self, way):
        super().__init__()
        self.layer, self.way = nn.Linear(8, 8).double(), way

    def forward(self, x, count):
        y = self.layer(x)
        if self.way == "if":
            return y + 1 if y.sum() > 0 else y - 1
        if self.way == "item":
            return y * y.sum().item()
        return self.layer(y[:count] if self.way == "slice" else y[x[:, 0] > 0])


@pytest.mark.parametrize("way", ["if", "item", "slice", "mask"])
def test_what_depends_on_elements_is_not_replayed(way):
    model = Branches(way)
    twin = accelerate(copy.deepcopy(model))
    for turn in range(8):
        inputs = drawn(40, 8) + (-1) ** turn / 2, torch.tensor(turn + 1)
        assert_alike(twin(*inputs), model(*inputs))


def test_side_effects_happen_on_every_call():
    class Counts(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.calls = nn.Linear(8, 8).double(), 0

        def forward(self, x):
            self.calls += 1
            self.last = self.layer(x)
            return F.relu(self.last)

    model = warmed(nn.Sequential(Counts()), drawn(3, 8))
    assert (model[0].calls, type(model[0].last)) == (CALLS, torch.Tensor)


class Reversed(nn.Linear):
    def forward(self, x):
        return reversed([super().forward(x), x + 1])


class Generator(nn.Linear):
    def forward(self, x):
        return (F.linear(each, self.weight) for each in (x, x + 1))


@pytest.mark.parametrize("kind", [Reversed, Generator])
def test_a_result_that_is_an_iterator(kind):
    model = kind(8, 8).double()
    twin = accelerate(copy.deepcopy(model))
    for x in [drawn(3, 8) for _ in range(CALLS + 1)]:
        assert_alike(list(twin(x)), list(model(x)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_child_that_is_converted_on_each_call(dtype):
    class Converts(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(8, affine=False)

        def forward(self, x):
            return self.norm.to(x.dtype)(x.relu())

    for _ in range(CALLS):  # Models that are alike share what has been traced.
        assert check(Converts(), drawn(5, 8, dtype=dtype), tolerance=1e-5)


def test_dropout_draws_what_it_would_have():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 8)).double(), drawn(9, 8)
    results = []
    for each in (model, accelerate(copy.deepcopy(model))):
        torch.manual_seed(1)
        results.append([each(x) for _ in range(CALLS + 1)])
    assert_alike(*results)


def test_an_error_is_pytorchs_and_leaves_no_mode():
    model = warmed(mlp(), drawn(3, 8))
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        model(drawn(3, 9))
    assert not torch.overrides._get_current_function_mode_stack()


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize(
    ("convert", "reason"),
    [
        (lambda x: x.to(torch.complex64), "the dtype torch.complex64"),
        (lambda x: x.to("meta"), "the meta device"),
        (lambda x: x.as_subclass(Subclass), "a tensor subclass"),
        (lambda x: x[:0], "an empty tensor"),
    ],
)
def test_what_gemmet_lacks_stays_with_pytorch(convert, reason, capsys):
    x = convert(torch.randn(3, 8))
    model = nn.Sequential(nn.Linear(8, 8, dtype=x.dtype, device=x.device), nn.Tanh())
    expected, actual = model(x), warmed(model, x)(x)
    assert type(actual) is type(expected)
    assert actual.is_meta or torch.equal(actual, expected)
    assert gemmet.torch.counts() == {("linear", reason): 1}
    gemmet.torch.report()
    assert capsys.readouterr().out.split() == f"Stayed with PyTorch: linear 1 {reason}".split()


def test_weights_at_odd_addresses_stay_with_pytorch():
    whole, x = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)), torch.randn(3, 8)
    model = warmed(whole, x)[0]
    expected = whole(x)
    odd = torch.frombuffer(bytearray(257), dtype=torch.float32, offset=1).view(8, 8)
    model.weight.data = odd.copy_(model.weight.data)
    assert_alike(whole(x), expected, 1e-4)
    assert "aligned" in stayed()["linear"]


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


@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_compiled_part_stays_compiled(is_in_place):
    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    model, x, graphs = nn.Sequential(mlp(), Settings()), drawn(3, 8), []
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


def test_the_context_manager_is_for_its_own_thread():
    x, targets = drawn(5, 7), torch.arange(5)
    expected = F.cross_entropy(x, targets)
    with accelerated():
        thread = threading.Thread(target=F.softmax, args=(x, -1))
        thread.start()
        thread.join()
        for _ in range(CALLS):
            assert_alike(F.cross_entropy(x, targets), expected)
        with pytest.raises(IndexError):
            F.cross_entropy(x, targets + 5)
    assert ran() == {"cross_entropy": CALLS}


@pytest.mark.parametrize("device", DEVICES)
def test_threads_share_a_model(device):
    model, inputs = mlp(device), [drawn(rows, 8, device=device) for rows in (1, 2, 3, 3)]
    expected, results = [model(x) for x in inputs], {}
    accelerate(model)

    def work(place):
        results[place] = [model(inputs[place]) for _ in range(50)]

    threads = [threading.Thread(target=work, args=(place,)) for place in range(len(inputs))]
    for act in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            act(thread)
    assert_alike([results[place] for place in range(4)], [[each] * 50 for each in expected])


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_pytorchs_encoder_keeps_its_padded_rows():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 2).double().eval(), drawn(2, 5, 8).detach()
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        expected = model(x, src_key_padding_mask=padding), model(x)
        accelerate(model)
        assert_alike((model(x, src_key_padding_mask=padding), model(x)), expected)
    assert ran()["scaled_dot_product_attention"] == 2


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
