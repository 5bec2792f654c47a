"""gemmet.torch.accelerate leaves a model as it was, and what gemmet lacks to PyTorch."""

import copy
import gc
import inspect
import io
import pickle
import threading
import weakref
from functools import partial

import pytest
from acceleration import (
    CALLS,
    DEVICES,
    assert_alike,
    assert_as_plain,
    drawn,
    fresh,  # noqa: F401
    mlp,
    ran,
    stayed,
    torch,
    warmed,
)

import gemmet
import gemmet.torch
from gemmet.torch import accelerate, accelerated, restore

nn, F = torch.nn, torch.nn.functional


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
