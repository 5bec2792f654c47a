"""An accelerated module's Python is left out only where that changes nothing."""

import copy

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


SLOPE = 2.0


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
