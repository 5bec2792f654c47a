"""Matrix products and convolutions. Each rule has the signature of PyTorch's function."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ... import _native
from ..._torch import private
from ..._torch.schema import as_list
from .._calls import Call, Policy
from .._tracer import asked
from .operands import (
    LEFT_TO_INDUCTOR,
    MAX_RANK,
    channels_last_strides,
    check,
    in_best_format,
    lowered,
    precision_of,
    require,
    suggests_channels_last,
)


def _product(
    policy: Policy, a: Any, b: Any, shape: Sequence[int], bias: Any = None, alpha: float = 1
) -> Call:
    precision = precision_of(policy, a, "matmul")
    arguments = [
        a, b, None, alpha, 0, bias, None, None, precision, True, True, None, None, False, None,
        None, None, False, None, None, None,
    ]  # fmt: skip
    call = Call("matmul", arguments, shape, a.dtype)
    if torch.is_grad_enabled():
        call.copied = _copied_by_pytorch(a, b, bias)
    return call


def is_scattered(x: Any) -> bool:
    """Whether PyTorch would copy this batch of matrices, to multiply it."""
    return bool(x.dim() > 2 and not x.is_contiguous() and not x.mT.is_contiguous())


def _copied_by_pytorch(a: Any, b: Any, bias: Any) -> tuple[str, ...]:
    """Beside one matrix, it takes a batch as another."""
    is_copied = {
        "a": a.dim() > 2 and not a.is_contiguous() if b.dim() == 2 else is_scattered(a),
        "b": b.dim() > 2 and not b.mT.is_contiguous() if a.dim() == 2 else is_scattered(b),
        "bias": bias is not None and bias.dim() > 1,
    }
    return tuple(name for name in is_copied if is_copied[name])


def linear(policy: Policy, input: Any, weight: Any, bias: Any = None) -> Call:
    check(policy, input, weight, bias)
    x, w, bias = lowered(input, weight, bias)
    shape = w.shape
    require(len(shape) == 2 and x.dim() > 0 and (bias is None or bias.shape == shape[:1]))
    call = _product(policy, x, w.t(), (*x.shape[:-1], shape[0]), bias)
    call.source = input
    return call


def _matrices(policy: Policy, a: Any, b: Any, rank: int | None, term: Any = None) -> Sequence[Any]:
    """With a rank, their batches do not broadcast."""
    check(policy, a, b, term)
    if rank is not None:
        require(a.dim() == rank and b.dim() == rank and a.shape[:-2] == b.shape[:-2])
    require(a.dim() > 1 and 1 < b.dim() <= MAX_RANK, "a vector")
    require(not policy.is_traced or a.shape[-1] > 1, LEFT_TO_INDUCTOR)
    return lowered(a, b, term)


def _plain(policy: Policy, input: Any, other: Any, rank: int | None) -> Call:
    a, b, _ = _matrices(policy, input, other, rank)
    return _product(policy, a, b, _native.matmul_shape(a.shape, b.shape))


def matmul(policy: Policy, input: Any, other: Any) -> Call:
    return _plain(policy, input, other, None)


def mm(policy: Policy, input: Any, mat2: Any) -> Call:
    return _plain(policy, input, mat2, 2)


def bmm(policy: Policy, input: Any, mat2: Any) -> Call:
    return _plain(policy, input, mat2, 3)


def _summed(policy: Policy, term: Any, a: Any, b: Any, rank: int, beta: Any, alpha: Any) -> Call:
    require(type(beta) in (int, float) and beta == 1, "a beta other than 1")
    require(type(alpha) in (int, float) and term.dim() <= rank)
    a, b, term = _matrices(policy, a, b, rank, term)
    return _product(policy, a, b, (*a.shape[:-1], b.shape[-1]), term, alpha)


def addmm(
    policy: Policy, input: Any, mat1: Any, mat2: Any, *, beta: Any = 1, alpha: Any = 1
) -> Call:
    return _summed(policy, input, mat1, mat2, 2, beta, alpha)


def baddbmm(
    policy: Policy, input: Any, batch1: Any, batch2: Any, *, beta: Any = 1, alpha: Any = 1
) -> Call:
    return _summed(policy, input, batch1, batch2, 3, beta, alpha)


def sizes_of(given: Any, rank: int) -> tuple[int, ...]:
    """A size for each spatial dimension."""
    sizes = given if type(given) is tuple else tuple(as_list(given))
    require(len(sizes) in (1, rank) and all(type(each) in (int, torch.SymInt) for each in sizes))
    return sizes * rank if len(sizes) == 1 else sizes


def _named_padding(name: str, w: Any, stride: Sequence[int], dilation: Sequence[int]) -> list[int]:
    if name == "valid":
        return [0] * len(stride)
    spans = [(taps - 1) * step for taps, step in zip(w.shape[2:], dilation, strict=True)]
    require(name == "same" and all(step == 1 for step in stride))
    require(all(span % 2 == 0 for span in spans), "uneven padding")
    return [span // 2 for span in spans]


def _convolution(policy: Policy, rank: int, tensors: Sequence[Any], *placement: Any) -> Call:
    """The placement ends with the output_padding of a transposed layer, and else with None."""
    stride, padding, dilation, groups, extra = placement
    check(policy, *tensors)
    x, w, bias = lowered(*tensors)
    require(x.dim() == rank + 2, "an input with no batch")
    require(w.dim() == rank + 2 and (bias is None or bias.dim() == 1) and type(groups) is int)
    stride, dilation = sizes_of(stride, rank), sizes_of(dilation, rank)
    if extra is None and isinstance(padding, str):
        padding = _named_padding(padding, w, stride, dilation)
    padding = sizes_of(padding, rank)
    x, w = in_best_format(policy, x), in_best_format(policy, w)
    arguments = [
        x, w, None, bias, None, None, stride, padding, dilation, groups, "cross_correlation", 1, 0,
        precision_of(policy, x, "conv"), True, True, None,
    ]  # fmt: skip
    if extra is None:
        shape = _native.conv_shape(x.shape, w.shape, stride, padding, dilation, groups)
    else:
        extra = sizes_of(extra, rank)
        arguments.append(extra)
        sizes = (stride, padding, extra, dilation)
        shape = _native.conv_transpose_shape(x.shape, w.shape, *sizes, groups)
    require(all(size > 0 for size in shape), "an empty tensor")
    call = Call("conv" if extra is None else "conv_transpose", arguments, shape, x.dtype)
    if policy.is_traced:
        return call
    if rank == 1:  # PyTorch makes x row-major, and then runs it as an image of one row.
        require(not suggests_channels_last(w.unsqueeze(2)), "a channels-last filter")
    elif suggests_channels_last(x) or suggests_channels_last(w):
        options = (stride, padding, dilation, extra is not None, extra or (0,) * rank, groups)
        if asked(private.is_conv_channels_last, private.conv_settings, x, w, bias, *options):
            call.strides = channels_last_strides(shape)
    return call


def conv(rank: int) -> Callable[..., Call]:
    def rule(
        policy: Policy, input: Any, weight: Any, bias: Any = None, stride: Any = 1,
        padding: Any = 0, dilation: Any = 1, groups: int = 1,
    ) -> Call:  # fmt: skip
        tensors = (input, weight, bias)
        return _convolution(policy, rank, tensors, stride, padding, dilation, groups, None)

    return rule


def conv_transpose(rank: int) -> Callable[..., Call]:
    def rule(
        policy: Policy, input: Any, weight: Any, bias: Any = None, stride: Any = 1,
        padding: Any = 0, output_padding: Any = 0, groups: int = 1, dilation: Any = 1,
    ) -> Call:  # fmt: skip
        placement = (stride, padding, dilation, groups, output_padding)
        return _convolution(policy, rank, (input, weight, bias), *placement)

    return rule
