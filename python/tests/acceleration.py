"""What the tests of gemmet.torch share."""

import copy

import pytest

torch = pytest.importorskip("torch")

import gemmet.torch  # noqa: E402

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_GPU)]
# A signature's first call is planned, its second is traced, and its third is replayed.
CALLS = 3


def ran():
    return {name: calls for (name, reason), calls in gemmet.torch.counts().items() if not reason}


def stayed():
    return {name: reason for name, reason in gemmet.torch.counts() if reason}


def leaves(value):
    return [each for each in torch.utils._pytree.tree_leaves(value) if torch.is_tensor(each)]


def assert_alike(actual, expected, tolerance=1e-9):
    for own, theirs in zip(leaves(actual), leaves(expected), strict=True):
        assert type(own) is type(theirs)
        assert own.requires_grad == theirs.requires_grad
        long = [dim for dim, size in enumerate(theirs.shape) if size > 1]
        assert [own.stride(dim) for dim in long] == [theirs.stride(dim) for dim in long]
        bound = tolerance * max(1, theirs.abs().max().item())
        torch.testing.assert_close(own, theirs, rtol=0, atol=bound)


def step(model, *inputs):
    """The outputs, the gradients if there are any, and the buffers, as they are after a call."""
    inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
    outputs = leaves(model(*inputs))
    sources = [x for x in (*inputs, *model.parameters()) if x.requires_grad]
    gradients = []
    if any(out.requires_grad for out in outputs):
        loss = sum((out * out.detach().cos()).sum() for out in outputs)
        found = torch.autograd.grad(loss, sources, allow_unused=True)
        gradients = [each.contiguous() for each in found if each is not None]
    return outputs, gradients, [each.clone() for each in model.buffers()]


def check(model, *inputs, way=gemmet.torch.accelerate, tolerance=1e-9):
    """Holds a copy that runs that way to the model itself, and gives what its last call ran."""
    twin = way(copy.deepcopy(model))
    for _ in range(CALLS):
        if way is gemmet.torch.accelerate:
            gemmet.torch.reset_counts()
        assert_alike(step(twin, *inputs), step(model, *inputs), tolerance)
    return ran()


def roughened(model, device="cpu", dtype=torch.float64):
    """With no parameter or statistic left at 0 or 1."""
    with torch.no_grad():
        for each in (*model.parameters(), *model.buffers()):
            if each.dim() == 1:
                each.add_(torch.rand_like(each), alpha=0.5)
    return model.to(device, dtype)


def drawn(*shape, device="cpu", dtype=torch.float64):
    return torch.randn(shape, device=device, dtype=dtype, requires_grad=True)


def mlp(device="cpu", dtype=torch.float64):
    layers = torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 8), torch.nn.LayerNorm(8)
    return roughened(torch.nn.Sequential(*layers), device, dtype)


def warmed(model, *inputs):
    gemmet.torch.accelerate(model)
    for _ in range(CALLS):
        model(*inputs)
    gemmet.torch.reset_counts()
    return model


def assert_as_plain(model, *inputs):
    plain = gemmet.torch.restore(copy.deepcopy(model))
    for _ in range(CALLS):
        assert_alike(model(*inputs), plain(*inputs))


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    gemmet.torch._programs._PROGRAMS.clear()
    gemmet.torch.reset_counts()
