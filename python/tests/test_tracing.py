"""PyTorch's tracers see none of gemmet's work, so each is refused or gives the right result."""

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
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


def jit_trace(function):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It is deprecated.
        return torch.jit._trace.trace(function, X, check_trace=False)


def under(mode):
    def trace(function):
        with mode():
            function(X)

    return trace


RECORDERS = {
    "jit": ("torch.jit.trace", jit_trace),
    "real": ("make_fx", lambda f: make_fx(f)(X)),
    "fake": ("make_fx", lambda f: make_fx(f, tracing_mode="fake")(X)),
    "pre_dispatch": ("make_fx", lambda f: make_fx(f, pre_dispatch=True)(X)),
    "export": (
        "torch.export",
        lambda f: torch.export.export(Layer(f), (X,), strict=False).module(),
    ),
}
OTHERS = {
    "FakeTensorMode": under(lambda: FakeTensorMode(allow_non_fake_inputs=True)),
    "Watching": under(Watching),
    "vmap": lambda f: torch.func.vmap(f)(X[None]),
    "grad": lambda f: torch.func.grad(lambda x: f(x).sum())(X),
    "jvp": lambda f: torch.func.jvp(f, (X,), (X,)),
    "functionalize": lambda f: torch.func.functionalize(f)(X),
}
CALLS = {
    "result": lambda x: gemmet.matmul(x, x),
    "out": lambda x: gemmet.matmul(x, x, out=torch.empty_like(x)),
    "number": lambda x: x * gemmet.blas.asum(x[0]),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("tracer", [*RECORDERS, *OTHERS])
def test_a_tracer_is_refused_by_name(tracer, call):
    name, trace = RECORDERS.get(tracer) or (tracer, OTHERS[tracer])
    with pytest.raises(gemmet.Error, match=name):
        trace(CALLS[call])
    assert torch.equal(gemmet.matmul(X, X), X @ X)


@torch.library.custom_op("gemmet_tests::square", mutates_args=())
def square(x: torch.Tensor) -> torch.Tensor:
    return gemmet.matmul(x, x)


square.register_fake(torch.empty_like)


@pytest.mark.parametrize("tracer", RECORDERS)
def test_a_custom_operator_is_traced(tracer):
    traced = RECORDERS[tracer][1](lambda x: square(x))
    assert torch.equal(traced(2 * X), 4 * X @ X)


def test_a_function_mode_traces_nothing():
    with torch.device("cpu"):
        assert torch.equal(gemmet.matmul(X, X), X @ X)
