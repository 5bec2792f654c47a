"""Each of PyTorch's tracers and transforms gives the right result, or is refused by name."""

import warnings

import pytest

import gemmet

torch = pytest.importorskip("torch")

from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

X = torch.tensor([[1.0, 2], [3, 4]])


class Layer(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Watching(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(function.name())
        return function(*args, **(kwargs or {}))


def jit_trace(function):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It is deprecated.
        return torch.jit._trace.trace(function, X, check_trace=False)


RECORDERS = {
    "jit": jit_trace,
    "real": lambda f: make_fx(f)(X),
    "fake": lambda f: make_fx(f, tracing_mode="fake")(X),
    "symbolic": lambda f: make_fx(f, tracing_mode="symbolic")(X),
    "pre_dispatch": lambda f: make_fx(f, pre_dispatch=True)(X),
    "export": lambda f: torch.export.export(Layer(f), (X,), strict=False).module(),
}
TRANSFORMS = {
    "vmap": lambda f: torch.func.vmap(f)(X[None]),
    "grad": lambda f: torch.func.grad(lambda x: f(x).sum())(X),
    "jvp": lambda f: torch.func.jvp(f, (X,), (X,)),
    "functionalize": lambda f: torch.func.functionalize(f)(X),
    "torch.jit.trace": jit_trace,
}
CALLS = {
    "result": lambda x: gemmet.matmul(x, x),
    "out": lambda x: gemmet.matmul(x, x, out=torch.empty_like(x)),
    "number": lambda x: x * gemmet.blas.asum(x[0]),
}


@pytest.mark.parametrize("call", ["result", "out"])
@pytest.mark.parametrize("tracer", list(RECORDERS)[1:])
def test_a_call_is_traced(tracer, call):
    assert torch.equal(RECORDERS[tracer](CALLS[call])(2 * X), 4 * X @ X)


@pytest.mark.parametrize("tracer", list(RECORDERS)[1:])
def test_a_number_would_be_traced_as_a_constant_and_is_refused(tracer):
    with pytest.raises(gemmet.Unsupported, match="make_fx"):
        RECORDERS[tracer](CALLS["number"])


@pytest.mark.parametrize("call", ["result", "out"])
def test_a_dispatch_mode_sees_an_operator(call):
    with Watching() as mode:
        result = CALLS[call](X)
    assert torch.equal(result, X @ X)
    assert mode.names[-1] == {"result": "gemmet::matmul", "out": "gemmet::matmul_into"}[call]
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert CALLS[call](X).untyped_storage().device.type == "meta"


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transform_is_refused_by_name(transform, call):
    with pytest.raises(gemmet.Error, match=transform):
        TRANSFORMS[transform](CALLS[call])
    assert torch.equal(gemmet.matmul(X, X), X @ X)


@pytest.mark.parametrize("transform", ["grad", "jvp"])
def test_an_operator_refuses_them_too(transform):
    with pytest.raises(gemmet.Error, match=transform):
        TRANSFORMS[transform](lambda x: torch.ops.gemmet.exp(x, None))


@torch.library.custom_op("gemmet_tests::square", mutates_args=())
def square(x: torch.Tensor) -> torch.Tensor:
    return gemmet.matmul(x, x)


square.register_fake(torch.empty_like)


@pytest.mark.parametrize("tracer", RECORDERS)
def test_a_custom_operator_is_traced(tracer):
    traced = RECORDERS[tracer](lambda x: square(x))
    assert torch.equal(traced(2 * X), 4 * X @ X)


def test_a_function_mode_traces_nothing():
    with torch.device("cpu"):
        assert torch.equal(gemmet.matmul(X, X), X @ X)
