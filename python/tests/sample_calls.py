"""Calls from PyTorch's own tests of its operators and modules, and some that those lack."""

from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten


class Call(NamedTuple):
    function: Callable
    args: tuple
    kwargs: dict

    def __str__(self):
        def summary(tensor):
            return f"{tensor.dtype}{list(tensor.shape)}/{tensor.stride()}"

        args, kwargs = tree_map_only(torch.Tensor, summary, (self.args, self.kwargs))
        name = getattr(self.function, "__name__", None) or " ".join(str(self.function).split())
        return f"{name[:150]} {args} {kwargs}"


@cache
def _databases():
    """Imported late, as that takes seconds. It would also freeze torch.backends for other tests."""
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db
        from torch.testing._internal.common_modules import module_db
    operators = {op.full_name.removeprefix("nn.functional."): op for op in op_db}
    return operators, {module.name.removeprefix("nn."): module for module in module_db}


def _call(function, sample):
    return Call(function, (sample.input, *sample.args), sample.kwargs)


def _conditioned(name, calls):
    """Projections of values up to 9 give scores so large that one rounding decides the softmax."""

    def shrunk(x):
        return (x.detach() / 8).requires_grad_(x.requires_grad) if x.is_floating_point() else x

    projects = name.lower().startswith(("multi", "transformer"))
    return tree_map_only(torch.Tensor, shrunk, calls) if projects else calls


def operator_calls(name, device, dtype):
    """By each of the operator's spellings, such as torch.matmul, Tensor.matmul and @."""
    op = _databases()[0][name]
    draw = op.reference_inputs if op.reference_inputs_func else op.sample_inputs
    samples = list(draw(device, dtype, dtype.is_floating_point, set_seed=False))
    spellings = [each for each in (op.op, op.method_variant, op.operator_variant) if each]
    calls = [_call(*pair) for pair in product(spellings, samples)]
    if dtype.is_floating_point and (more := _MORE.get(name.rstrip("123d"))):
        make = partial(torch.randn, device=device, dtype=dtype, requires_grad=True)
        calls += [Call(op.op, args, kwargs) for args, kwargs in more(calls, make)]
    return _conditioned(name, calls)


def operator_errors(name, device):
    op = _databases()[0][name]
    errors = op.error_inputs(device, set_seed=False) if op.error_inputs_func else []
    return [_call(op.op, each.sample_input) for each in errors]


def _module_call(info, sample, device, dtype, training):
    args, kwargs = sample.constructor_input.args, sample.constructor_input.kwargs
    # A rounding can cross ReLU's kink, and so change a gradient by a whole term.
    if "Transformer" in info.name and len(args) < 5 and dtype is not torch.float64:
        kwargs = kwargs | {"activation": "gelu"}
    module = info.module_cls(*args, **kwargs)
    # New modules have scales of 1 and shifts of 0, which would hide their omission.
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            tensor += torch.rand_like(tensor) / 4
    module.to(device, dtype).train(training)
    return Call(module, sample.forward_input.args, sample.forward_input.kwargs)


def module_calls(name, device, dtype, choose):
    """Only the samples that `choose` keeps are built."""
    info = _databases()[1][name]
    samples = [
        (sample, training)
        for training in ((True, False) if info.train_and_eval_differ else (True,))
        for sample in info.module_inputs_func(info, device, dtype, True, training)
    ]
    calls = [_module_call(info, each, device, dtype, mode) for each, mode in choose(samples)]
    return _conditioned(name, calls)


def module_errors(name, device):
    info, dtype = _databases()[1][name], torch.float32
    draw = info.module_error_inputs_func
    return [
        _module_call(info, each.module_error_input, device, dtype, True)
        for each in (draw(info, device, dtype, False, True) if draw else [])
        if each.error_on.name == "FORWARD_ERROR"
    ]


def spoiled(call, changes):
    """The call with each change to each of its arguments. `changes` has a list for each type."""
    leaves, structure = tree_flatten((call.args, call.kwargs))
    for place, leaf in enumerate(leaves):
        is_tensor = isinstance(leaf, torch.Tensor)
        for change in changes.get(type(leaf), ()):
            value = change(torch.atleast_1d(leaf.detach()) if is_tensor else leaf)
            changed = [*leaves[:place], value, *leaves[place + 1 :]]
            yield Call(call.function, *tree_unflatten(changed, structure))


def _to_one(calls, make):
    return [((call.args[0], 1), {}) for call in calls]


def _without_divisor(calls, make):
    return [(call.args[:6], call.kwargs) for call in calls if len(call.args) > 6]


def _with_bias(batch, calls, make):
    a, b = make(*batch, 5, 16), make(*batch, 16, 8)
    for shape, alpha in product([(), (8,), (5, 1), (5, 8), (*batch, 1, 8)], (1, 0, -0.5)):
        yield (make(shape), a, b), {"alpha": alpha}
    yield (torch.full_like(make(5, 8), torch.nan), a, b), {"beta": 0}


def _attention(calls, make):
    for queries, keys, kv_heads in [(5, 5, 4), (7, 4, 2), (1, 9, 1)]:
        qkv = make(2, 4, queries, 64), make(2, kv_heads, keys, 64), make(2, kv_heads, keys, 64)
        keeps = make(2, 1, queries, keys) > 0
        keeps[0, 0, 0] = False  # A query with no keys.
        bias = make(4, queries, keys)
        masks = keeps, keeps[1, 0], bias, bias.detach().masked_fill(~keeps, -torch.inf)
        for options in [{"is_causal": True}, {"scale": 0.3}, *({"attn_mask": m} for m in masks)]:
            yield qkv, options | {"enable_gqa": kv_heads < 4}
    yield (make(2, 4, 5, 16), make(2, 4, 6, 16), make(2, 4, 6, 8)), {}


def _cross_entropy(calls, make):
    logits = make(4, 7)
    for targets, reduction, smoothing, weight in product(
        ([0, 6, -100, 3], [-100] * 4), ("mean", "none"), (0.0, 0.1), (None, make(7).detach().abs())
    ):
        options = {"weight": weight, "reduction": reduction, "label_smoothing": smoothing}
        yield (logits, torch.tensor(targets, device=logits.device)), options


def _softmax(calls, make):
    masked = make(3, 5).detach()
    masked[0], masked[1, 2] = -torch.inf, -torch.inf
    return [((masked, -1), {}), ((make(2, 3, 4, 5), 1), {})]


def _max_pool(calls, make):
    """Ties and NaN decide where the gradient goes."""
    for call in calls[:: len(calls) // 7]:
        x = (call.args[0].detach() / 6).round()
        x[x < -1] = torch.nan
        yield (x.requires_grad_(),), call.kwargs | {"return_indices": False}


def _by_whole_factors(calls, make):
    for x, factor in product((make(2, 3, 5), make(2, 8, 3, 5), make(2, 3, 2, 3, 4)), (1, 2, 3, 4)):
        yield (x,), {"scale_factor": factor}
        yield (x, [size * factor for size in x.shape[2:]]), {}


_MORE = {
    "interpolate.nearest": _by_whole_factors,
    "adaptive_avg_pool": _to_one,
    "avg_pool": _without_divisor,
    "addmm": partial(_with_bias, ()),
    "baddbmm": partial(_with_bias, (3,)),
    "scaled_dot_product_attention": _attention,
    "cross_entropy": _cross_entropy,
    "softmax": _softmax,
    "log_softmax": _softmax,
    "max_pool": _max_pool,
}
