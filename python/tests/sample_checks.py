"""Runs a call with gemmet and without, and says how the two differ."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import gemmet.torch

# Of the largest magnitude, beyond three times PyTorch's own error.
NOISE = {torch.float64: 1e-11, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
NOISE_OF_ANY = NOISE | {torch.complex64: NOISE[torch.float32]}


class Variant(NamedTuple):
    """A way to make a call."""

    layout: Callable = copy.deepcopy
    order: int = 1  # Of the highest derivative.
    frozen: slice = slice(0)  # The tensors that do not require grad.
    autocast: torch.dtype | None = None
    overwrites: bool = False  # The results, before the backward pass, as an in-place ReLU does.


class Tolerance(NamedTuple):
    steps: int = 1  # Operations in a row, each of which rounds.
    slacks: dict | None = None  # By dtype, a further absolute error that gradients may have.


class Outcome(NamedTuple):
    """Tensors by name, up to the stage that raised, if one did."""

    tensors: dict
    error: Exception | None


def _tensors(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


@cache
def _upstream(shape, dtype, device):
    """A fixed gradient, which every dtype holds exactly."""
    generator = torch.Generator().manual_seed(2)
    return (torch.randint(-8, 9, shape, generator=generator) / 8).to(device, dtype)


def _gradients(results, leaves, **options):
    results = [each for each in results if each is not None and each.requires_grad]
    if not results:
        return [torch.zeros_like(each) for each in leaves]
    douts = [_upstream(each.shape, each.dtype, each.device) for each in results]
    return torch.autograd.grad(results, leaves, douts, allow_unused=True, **options)


def _copies(call, variant, is_exact):
    def copied(tensor):
        values = tensor.detach()
        values = values.double() if is_exact and values.is_floating_point() else values
        return variant.layout(values).requires_grad_(tensor.requires_grad)

    function, state = call.function, []
    args, kwargs = tree_map_only(torch.Tensor, copied, (call.args, call.kwargs))
    if isinstance(function, torch.nn.Module):
        function = copy.deepcopy(function)
        state = [*function.parameters(), *function.buffers()]
        for tensor in state:
            tensor.data = copied(tensor)
    return function, args, kwargs, _tensors((args, kwargs)) + state


def run(call, variant, device, accelerates=False, is_exact=False):
    function, args, kwargs, inputs = _copies(call, variant, is_exact)
    for tensor in inputs[variant.frozen]:
        tensor.requires_grad_(False)
    leaves = [each for each in inputs if each.requires_grad]
    scope, is_module = nullcontext(), isinstance(function, torch.nn.Module)
    # A module's second call is traced, and its third is replayed.
    repeats = 3 if is_module else 1
    if accelerates and is_module:
        gemmet.torch.accelerate(function)
    elif accelerates:
        scope = gemmet.torch.accelerated()
    casts = variant.autocast is not None and not is_exact
    autocast = torch.autocast(device, variant.autocast) if casts else nullcontext()
    tensors = {}

    def note(kind, values):
        tensors.update({(kind, place): each for place, each in enumerate(values)})

    try:
        with scope:
            with autocast, torch.set_grad_enabled(variant.order > 0):
                results = _tensors([function(*args, **kwargs) for _ in range(repeats)])
            note("result", results)
            note("input", inputs)
            if variant.overwrites:
                results = [each.mul_(2) for each in results if each.requires_grad]
            if variant.order > 0 and leaves:
                note("gradient", _gradients(results, leaves, retain_graph=variant.order > 1))
            if variant.order > 1 and leaves:
                firsts = _gradients(results, leaves, create_graph=True)
                note("recorded gradient", firsts)
                note("second gradient", _gradients(firsts, leaves, materialize_grads=True))
    except Exception as error:
        return Outcome(tensors, error)
    return Outcome(tensors, None)


def _form(kind, tensor):
    """PyTorch promises nothing of a gradient's strides."""
    if tensor is None or kind != "result":
        return tensor is not None and (tensor.dtype, tuple(tensor.shape))
    strides = [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    strides = strides if tensor.numel() else []
    return tensor.dtype, tuple(tensor.shape), strides, tensor.requires_grad, tensor.device


def _distance(a, b):
    """Element by element. A NaN or an infinity is near only to itself."""
    a, b = a.double(), b.double()
    distance = (a - b).abs().nan_to_num(torch.inf, torch.inf)
    return distance.masked_fill((a == b) | (a.isnan() & b.isnan()), 0)


def _largest_finite(tensor):
    return tensor.nan_to_num(0, 0, 0).abs().max().item()


def _value_fault(own, plain, exact, noise, slack):
    """`exact` gives the tensor of a run in f64, which is needed only if the other two differ."""
    if plain.is_complex():
        own, plain = (torch.view_as_real(each.resolve_conj()) for each in (own, plain))
    allowed = noise * max(_largest_finite(plain), 1) + slack
    is_far = _distance(own, plain) > allowed
    if not is_far.any():
        return None
    wanted = exact() if noise else None
    wanted = plain if wanted is None else wanted.to(plain.dtype)
    allowed += 3 * _largest_finite(_distance(plain, wanted))
    has_overflowed = wanted.isfinite() & ~plain.isfinite()
    error = _distance(own, wanted).where(is_far & ~has_overflowed, 0).max().item()
    return f"an error of {error:.3g}, beyond {allowed:.3g}" if error > allowed else None


def _error_fault(own, plain, has_run):
    """gemmet may have a kernel or a gradient that PyTorch lacks, but no bad call may pass."""
    if plain.tensors:
        is_whole = plain.tensors.keys() <= own.tensors.keys()
        return None if is_whole else f"raised {own.error!r:.300}"
    if own.tensors:
        is_right = has_run and "not implemented for" in str(plain.error)
    else:
        is_right = type(own.error) is type(plain.error)
    return None if is_right else f"{own.error!r:.200} in place of {plain.error!r:.200}"


def _on_host(tensors):
    """With one wait for the GPU, as each is slow where several processes share it."""
    copies = {
        name: each.detach().to("cpu", non_blocking=True)
        for name, each in tensors.items()
        if each is not None
    }
    if any(tensors[name].is_cuda for name in copies):
        torch.cuda.synchronize()
    return copies


def _tensor_fault(own, plain, exact, noise, slack):
    for name in plain:
        mine, theirs = (_form(name[0], each[name]) for each in (own, plain))
        if mine != theirs:
            return f"{name} is {mine}, not {theirs}"
    own, plain = _on_host(own), _on_host(plain)
    for name, theirs in plain.items():
        if not torch.equal(own[name], theirs):
            extra = slack if "gradient" in name[0] else 0
            if fault := _value_fault(own[name], theirs, partial(exact, name), noise, extra):
                return f"{name} has {fault}"
    return None


def compare(call, variant, device, tolerance):
    """The first fault or None, whether PyTorch accepted the call, and whether gemmet ran."""
    plain = run(call, variant, device)
    gemmet.torch.reset_counts()
    own = run(call, variant, device, accelerates=True)
    has_run = any(reason is None for _, reason in gemmet.torch.counts())

    dtypes = [variant.autocast, *(getattr(each, "dtype", None) for each in plain.tensors.values())]
    dtype = max(dtypes, key=lambda each: NOISE_OF_ANY.get(each, 0))
    noise = slack = 0
    # What stays with PyTorch keeps its bits, but a GPU's kernels may add in no fixed order.
    if has_run or device != "cpu":
        noise = NOISE_OF_ANY.get(dtype, 0) * tolerance.steps**0.5
        slack = (tolerance.slacks or {}).get(dtype, 0)
    row_major = variant._replace(layout=_row_major)
    exact = cache(lambda: _on_host(run(call, row_major, device, is_exact=True).tensors))
    fault = _error_fault(own, plain, has_run) or _tensor_fault(
        own.tensors, plain.tensors, lambda name: exact().get(name), noise, slack
    )
    return fault, bool(plain.tensors), has_run


def _row_major(tensor):
    return tensor.clone(memory_format=torch.contiguous_format)


def with_gaps(tensor):
    """Every second element, with NaN between them."""
    gaps = torch.full_like(tensor, torch.nan) if tensor.is_floating_point() else tensor
    return torch.stack([gaps, tensor], -1)[..., 1].detach()


def innermost(dimension):
    def layout(tensor):
        if tensor.dim() < 2:
            return tensor.clone()
        return _row_major(tensor.movedim(dimension, -1)).movedim(-1, dimension).detach()

    return layout
