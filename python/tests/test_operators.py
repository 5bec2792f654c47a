"""torch.ops.gemmet: opcheck, fake tensors, torch.export and torch.compile."""

import subprocess
import sys

import numpy as np
import pytest

import gemmet

torch = pytest.importorskip("torch")

from gradient_cases import CASES, DEVICES, Case, as_tuple, gradients_of, needs_gpu  # noqa: E402
from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_map_only  # noqa: E402

from gemmet._torch.shapes import FORMULAS  # noqa: E402

g, blas = gemmet, gemmet.blas


def appended(q, k, cos):
    caches = q.new_zeros(2, 2, 2, 6, 4).unbind()
    return g.rope_and_append(q, k, k, cos, cos, *caches), *caches


def with_statistics(x):
    mean, deviation = x.new_empty(3), x.new_empty(3, 1)
    return g.layer_norm(x, mean=mean, inverse_deviation=deviation), mean, deviation


def over_the_logits(x, targets):
    logits = x.clone()
    return g.cross_entropy(logits, targets, dlogits=logits), logits


def level_1(x, y):
    x, y = x.clone(), y.clone()
    blas.swap(blas.scal(2, x), blas.axpy(3, x, y))
    sums = [f(x, out=x.new_empty(())) for f in (blas.asum, blas.nrm2)]
    place = blas.iamax(x, out=x.new_empty((), dtype=torch.int64))
    return *sums, place, blas.dot(x, y, out=x.new_empty(())), blas.copy(x, y)


def levels_2_and_3(a, x):
    square = blas.syrk(a, blas.ger(x, x, a.clone()), beta=1)
    return blas.gemv(a, x), blas.trsm(a, square, unit_diagonal=True)


# Calls that record no gradient, most of which write their arguments.
WRITERS = {
    "beta": Case(lambda a, c: g.matmul(a, a, out=c.clone(), beta=c[0, 0]), None, ((3, 3), (3, 3))),
    "int8": Case(lambda a: g.matmul(a.to(torch.int8), a.to(torch.int8)), None, ((4, 4),)),
    "copies": Case(lambda x: (g.copy(x, x.half()), g.fill(3, x.clone())), None, ((3, 4),)),
    "channels": Case(
        lambda x: g.unpack_channels(g.pack_channels(x, 4), torch.empty_like(x)), None, ((2, 5, 3),)
    ),
    "scatter": Case(
        lambda x, i: g.scatter(x, i, x.new_zeros(5, 4), add=True), None, ((3, 4), [4, 0, 4])
    ),
    "append": Case(appended, None, ((2, 4, 3, 4), (2, 2, 3, 4), (6, 2))),
    "statistics": Case(with_statistics, None, ((3, 4),)),
    "dlogits": Case(over_the_logits, None, ((3, 4), [1, 0, 3])),
    "indices": Case(lambda x, c: (g.argmax(x, 1), *g.route(c, 3)[:2]), None, ((3, 4), [[2], [0]])),
    "level_1": Case(level_1, None, ((5,), (5,))),
    "levels_2_and_3": Case(levels_2_and_3, None, ((3, 3), (3,))),
}
ALL = CASES | WRITERS


def draw(name, device="cpu", dtype=torch.float32, channels_last=True):
    inputs = ALL[name].draw(device, dtype, channels_last)
    return [each.detach() for each in inputs] if name in WRITERS else inputs


def with_gradients(function, inputs):
    results = as_tuple(function(*inputs))
    needs_grad = any(each.requires_grad for each in inputs)
    return results + (gradients_of(results, inputs) if needs_grad else ())


def step_of(function):
    """The same, by operators that any tensor has."""

    def step(*inputs):
        results = as_tuple(function(*inputs))
        leaves = [each for each in inputs if each.requires_grad]
        losses = [each.sin().sum() for each in results if each.requires_grad]
        return results + (torch.autograd.grad(losses, leaves) if leaves else ())

    return step


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "gemmet":
            self.seen.append((operator, tree_map_only(torch.Tensor, torch.clone, args)))
        return operator(*args, **(kwargs or {}))


class Layer(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ALL)
def test_opcheck(name, device):
    inputs = draw(name, device)
    with Calls() as calls:
        results = with_gradients(ALL[name].own, inputs)
    assert_close(results, with_gradients(ALL[name].own, inputs))
    assert calls.seen
    for operator, fields in calls.seen:
        if name in CASES and not operator.name().endswith(("_backward", "_into")):
            rule = gemmet._torch.operators.OPERATORS[operator.name()[8:]].description.gradient
            for argument, field in zip(operator._schema.arguments, fields, strict=True):
                if argument.name in rule.inputs.split() and isinstance(field, torch.Tensor):
                    field.requires_grad_(field.is_floating_point())
        torch.library.opcheck(operator, fields)


def layouts(tensors):
    return [(each.shape, each.dtype, each.stride(), each.requires_grad) for each in tensors]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", ALL)
def test_fake_and_meta_results_have_the_real_layouts(name, channels_last):
    inputs, step = draw(name, channels_last=channels_last), step_of(ALL[name].own)
    real = as_tuple(ALL[name].own(*inputs))
    with Calls():
        expected = layouts(step(*inputs))
    assert expected[: len(real)] == layouts(real)
    with FakeTensorMode() as mode:
        assert layouts(step(*map(mode.from_tensor, inputs))) == expected
    on_meta = draw(name, "meta", channels_last=channels_last)
    assert layouts(as_tuple(ALL[name].own(*on_meta))) == layouts(real)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("matmul", [((4,), (2, 4, 5)), ((3, 1, 2, 4), (5, 4, 1)), ((2, 4), (4,))]),
        (
            "conv",
            [((1, 2, 9, 8), (4, 1, 3, 2), 2, p, (1, 3), 2) for p in ("same", "valid", [1, (0, 2)])],
        ),
        (
            "conv_transpose",
            [((1, 2, 5), (2, 3, 4), 3, p, o, 2, 2) for p in ("same", [(1, 2)]) for o in (0, 1)],
        ),
        (
            "max_pool",
            [
                ((1, 1, size), window, stride, padding, 1, ceil)
                for size in (5, 6, 7)
                for window, stride in ((2, None), (3, 2), (2, 3))
                for padding in (0, 1, "same")
                for ceil in (False, True)
            ],
        ),
        (
            "attention",
            [
                ((1, 4, 5, 8), (3, 2, 7, 8), (3, 2, 7, 6), None, None, None),
                ((1, 4, 5, 8), (9, 2, 7, 8), (9, 2, 7, 6), (3, 2), None, None),
                ((1, 4, 5, 8), (3, 2, 7, 8), (3, 2, 7, 6), None, (4,), None),
                ((1, 4, 5, 8), (1, 2, 7, 8), (1, 2, 7, 6), None, None, (4,)),
            ],
        ),
        ("reduced", [((2, 3, 4), a, k) for a in (None, (), -1, (0, 2)) for k in (False, True)]),
        ("gather", [((2, 3, 4), (5, 6), axis) for axis in (0, 1, -1, -3)]),
        ("statistics", [((2, 3, 4), axis) for axis in (0, 1, -1)]),
        ("cross_entropy", [(s, r) for s in ((3,), (2, 3), (2, 3, 4)) for r in ("sum", "none")]),
    ],
)
def test_the_formulas_for_symbolic_shapes_are_the_extensions(name, arguments):
    for each in arguments:
        assert FORMULAS[f"{name}_shape"](*each) == getattr(gemmet._native, f"{name}_shape")(*each)


def test_a_wrong_call_is_refused_with_no_memory_too():
    with pytest.raises(gemmet.InvalidArgument, match=r"^a: is a meta tensor"):
        gemmet.matmul(torch.ones(2, 2, device="meta"), torch.ones(2, 2))
    with pytest.raises(gemmet.InvalidArgument, match=r"^b: shape"):
        gemmet.matmul(torch.ones(2, 3, device="meta"), torch.ones(2, 3, device="meta"))


def everything(cases, device):
    """One function of all their inputs, so that they share the cost of compiling."""
    inputs = [draw(name, device) for name in cases]

    def function(*flat):
        results, start = [], 0
        for call, count in calls:
            results += as_tuple(call(*flat[start : start + count]))
            start += count
        return tuple(results)

    calls = [(ALL[name].own, len(each)) for name, each in zip(cases, inputs, strict=True)]
    return function, [tensor for each in inputs for tensor in each]


@pytest.mark.parametrize("tracer", ["make_fx", "export", "strict_export", "aot_eager"])
def test_every_function_is_traced(tracer):
    function, inputs = everything(ALL, "cpu")
    if tracer == "make_fx":
        traced = make_fx(function)(*inputs)
    elif tracer == "aot_eager":
        traced = torch.compile(function, backend=tracer, fullgraph=True)
    else:
        strict = tracer == "strict_export"
        traced = torch.export.export(Layer(function), tuple(inputs), strict=strict).module()
    others = [
        (each.detach() * 0.75).requires_grad_() if each.requires_grad else each for each in inputs
    ]
    assert_close(with_gradients(traced, others), with_gradients(function, others))


def network(x, w, scale, mean, variance, table, targets):
    y = g.conv(x, w, stride=2, padding="same")
    y = g.batch_norm(y, mean, variance, scale=scale, training=True, activation="relu")
    y = g.resize(g.max_pool(y, 2, padding=1), (x.shape[2], 3), mode="linear")
    kept = torch.arange(y.shape[2], device=y.device) != 1
    y = g.add(y, g.attention(y, y, y, mask=kept))
    rows = g.layer_norm(g.global_avg_pool(y).flatten(1), scale=scale)
    return g.cross_entropy(g.matmul(rows, table, activation="gelu"), targets), y


def network_inputs(batch, size, device):
    torch.manual_seed(size)
    x, w, scale, table = (
        torch.randn(shape, device=device)
        for shape in ((batch, 3, size, 9), (8, 3, 3, 3), (8,), (8, 6))
    )
    x = x.contiguous(memory_format=torch.channels_last)
    statistics = torch.zeros(8, device=device), torch.ones(8, device=device)
    leaves = [each.requires_grad_() for each in (x, w, scale)]
    return *leaves, *statistics, table.requires_grad_(), torch.arange(batch, device=device)


def check_network(traced, sizes, device, **tolerances):
    for batch, size in sizes:
        own, theirs = (network_inputs(batch, size, device) for _ in range(2))
        expected = with_gradients(network, theirs) + theirs[3:5]
        assert_close(with_gradients(traced, own) + own[3:5], expected, **tolerances)


@pytest.mark.parametrize("device", DEVICES)
def test_inductor_compiles_once_for_changing_shapes(device):
    compiled = torch.compile(network, fullgraph=True, dynamic=True)
    check_network(compiled, [(4, 11)], device)
    with torch.compiler.set_stance("fail_on_recompile"):
        check_network(compiled, [(5, 14)], device)


@pytest.mark.parametrize("device", DEVICES)
def test_autocast_reaches_compiled_and_exported_graphs(device):
    exported = torch.export.export(Layer(network), network_inputs(4, 11, device)).module()
    with torch.autocast(device, torch.bfloat16):
        for traced in (torch.compile(network, backend="aot_eager", fullgraph=True), exported):
            check_network(traced, [(4, 11)], device, rtol=0.02, atol=0.02)


@pytest.mark.parametrize("device", DEVICES)
def test_inductor_writes_an_argument(device):
    def layer(x, stream, cache):
        g.scatter(x, torch.tensor([2, 0], device=device), cache)
        normed = g.rms_norm(x, residual=stream, sum=stream)
        return g.matmul(normed, cache.T, out=x.new_empty(g.matmul_shape(x.shape, cache.T.shape)))

    own = [torch.randn(rows, 4, device=device) for rows in (2, 2, 3)]
    theirs = [each.clone() for each in own]
    assert_close([torch.compile(layer, fullgraph=True)(*own), *own], [layer(*theirs), *theirs])


@needs_gpu
def test_inductors_cuda_graphs():
    compiled = torch.compile(network, fullgraph=True, mode="reduce-overhead")
    check_network(compiled, [(4, 11)] * 4, "cuda", rtol=1e-4, atol=1e-4)


def test_sizes_that_depend_on_data_and_numbers_that_depend_on_sizes():
    def layer(x, w):
        rows = g.gather(x, (x[:, 0] > 0).nonzero()[:, 0])
        return g.sum(g.add(g.matmul(rows, w, alpha=1 / x.shape[0], activation="gelu"), w[0]), 0)

    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    for rows in (9, 12):
        inputs = [torch.randn(shape, requires_grad=True) for shape in ((rows, 3), (3, 4))]
        assert_close(with_gradients(compiled, inputs), with_gradients(layer, inputs))


def test_a_shape_function_keeps_a_size_dynamic():
    layer = Layer(lambda x: g.matmul(x, x.T, out=x.new_empty(g.matmul_shape(x.shape, x.T.shape))))
    shapes = (({0: torch.export.Dim("rows")},),)
    program = torch.export.export(layer, (torch.ones(3, 4),), dynamic_shapes=shapes)
    assert torch.equal(program.module()(torch.ones(5, 4)), torch.full((5, 5), 4.0))


@pytest.mark.parametrize("device", DEVICES)
def test_packed_weights_are_compiled(device):
    def layer(x, w):
        return g.matmul(x, w, activation="tanh")

    dtype = torch.float32 if device == "cpu" else torch.float16
    compiled = torch.compile(layer, fullgraph=True)
    for stance in ("default", "fail_on_recompile"):
        inputs = [torch.randn(3, 64, dtype=dtype, device=device, requires_grad=True)]
        w = g.quantise_weights(torch.randn(8, 64, device=device) / 8, group_size=32)
        with torch.compiler.set_stance(stance):
            own = with_gradients(lambda x, w=w: compiled(x, w), inputs)
        assert_close(own, with_gradients(lambda x, w=w: layer(x, w), inputs))


def test_what_no_graph_can_hold_breaks_the_graph():
    ones = np.ones((2, 2))

    def function(x):
        return g.exp(x) * blas.asum(x.detach()), g.matmul(ones, ones)

    x = torch.ones(2, requires_grad=True)
    result, product = torch.compile(function, backend="aot_eager")(x)
    assert_close(result, 2 * x.exp())
    assert isinstance(product, np.ndarray)
    assert product.tolist() == [[2, 2], [2, 2]]


def test_a_new_process_loads_a_program_and_compiles_its_first_call(tmp_path):
    sizes = ({0: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC}, *[None] * 5)
    shapes = ((*sizes, {0: torch.export.Dim.DYNAMIC}),)
    program = torch.export.export(
        Layer(network), network_inputs(4, 11, "cpu"), dynamic_shapes=shapes
    )
    torch.export.save(program, tmp_path / "network.pt2")
    inputs = network_inputs(5, 14, "cpu")
    torch.save((inputs, network(*network_inputs(5, 14, "cpu"))), tmp_path / "data.pt")
    script = """
import sys, gemmet, torch
assert hasattr(torch.ops.gemmet, "conv") and "torch._dynamo" not in sys.modules
x = torch.ones(2, 2, requires_grad=True)
torch.compile(gemmet.matmul, backend="aot_eager", fullgraph=True)(x, x).sum().backward()
assert x.grad.tolist() == [[4, 4], [4, 4]]
inputs, expected = torch.load("data.pt")
torch.testing.assert_close(torch.export.load("network.pt2").module()(*inputs), expected)
"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
