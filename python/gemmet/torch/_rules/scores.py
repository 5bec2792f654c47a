"""Attention that a model writes out: softmax(q @ k.mT * scale + bias) @ v.

Until the second product the Call is provisional. If anything else reads it, its steps run one by
one after all.
"""

from typing import Any, NamedTuple

import torch

from .._calls import PROVISIONAL, Call, Policy, settled
from .attention import attention
from .operands import HALVES, REALS, check, require
from .views import resolved_shape


class Scores(NamedTuple):
    q: Any
    k: Any
    scale: float = 1
    bias: Any = None
    # The batch is this many windows of each image, if a view has said so. The bias then has five
    # dimensions, of which the first is 1.
    windows: int | None = None
    is_split: bool = False
    is_normalised: bool = False

    def shape(self) -> tuple[int, ...]:
        batch, heads, queries, _ = self.q.shape
        outer = (
            (batch // self.windows, self.windows) if self.windows and self.is_split else (batch,)
        )
        return (*outer, heads, queries, self.k.shape[2])


def _scores_of(call: Any) -> Scores:
    require(type(call) is Call)
    if call.function == PROVISIONAL:
        scores: Scores = call.arguments[0]
        return scores
    require(call.function == "matmul" and call.view is None and call.dims is None)
    require(all(map(call.takes, ("bias", "residual", "activation"))))
    q, keys = call["a"], call["b"]
    require(q.dim() == keys.dim() == 4 and q.shape[:2] == keys.shape[:2])
    # On a GPU, wider attention has no TF32 and would lose to the products.
    require(q.is_cpu or q.dtype in HALVES)
    return Scores(q, keys.mT, call["alpha"])


def _provisional(scores: Scores, before: Call) -> Call:
    call = Call(PROVISIONAL, [scores], scores.shape(), before.dtype)
    call.names = before.names
    return call


def joins_multiply(policy: Policy, a: Any, b: Any) -> Call:
    call, factor = (a, b) if type(a) is Call else (b, a)
    scores = _scores_of(call)
    require(type(factor) in (int, float) and factor > 0)
    require(scores.bias is None and not scores.is_normalised)
    return _provisional(scores._replace(scale=scores.scale * factor), call)


def joins_divide(policy: Policy, call: Call, divisor: float) -> Call:
    require(type(divisor) in (int, float))
    return joins_multiply(policy, call, 1 / divisor)


def joins_add(policy: Policy, call: Call, term: Any) -> Call:
    scores, term = _scores_of(call), settled(term)
    check(policy, term)
    shape = scores.shape()
    require(not scores.is_normalised and 2 <= term.dim() <= len(shape))
    require(term.dtype in (call.dtype, torch.float32) and term.device == scores.q.device)
    require(all(own in (1, size) for own, size in zip(term.shape[::-1], shape[::-1], strict=False)))
    if scores.windows is not None:
        require(scores.is_split and (term.dim() < 5 or term.shape[0] == 1))
    bias = term if scores.bias is None else scores.bias + term
    return _provisional(scores._replace(bias=bias), call)


def joins_reshape(policy: Policy, call: Call, *sizes: Any) -> Call:
    """Shifted windows get their masks in a view that splits the batch."""
    require(call.function == PROVISIONAL)
    scores = _scores_of(call)
    shape = resolved_shape(sizes, scores.shape())
    require(shape[-3:] == list(scores.shape()[-3:]) and not scores.is_normalised)
    if len(shape) == 4:
        return _provisional(scores._replace(is_split=False), call)
    require(len(shape) == 5 and scores.windows is None)
    require(scores.bias is None or scores.bias.dim() < 4 or scores.bias.shape[0] == 1)
    return _provisional(scores._replace(windows=shape[1], is_split=True), call)


def joins_softmax(
    policy: Policy, call: Call, dim: int, dtype: Any = None, *, _stacklevel: int = 3
) -> Call:
    scores = _scores_of(call)
    require(dim in (-1, 3) and not (scores.is_split or scores.is_normalised))
    require(dtype is None or dtype in (call.dtype, torch.float32))
    return _provisional(scores._replace(is_normalised=True), call)


def joins_cast(policy: Policy, call: Call, dtype: Any = torch.float32) -> Call:
    require(call.function == PROVISIONAL and dtype in REALS)
    require(dtype.itemsize > call.dtype.itemsize or dtype is call.dtype)
    return _provisional(_scores_of(call), call)


def joins_matmul(policy: Policy, call: Call, v: Any) -> Call:
    scores, v = _scores_of(call), settled(v)
    check(policy, v)
    require(scores.is_normalised and v.dim() == 4 and v.shape[:3] == scores.k.shape[:3])
    operands, bias = [scores.q, scores.k, v], scores.bias
    shape = (*scores.q.shape[:3], v.shape[3])
    if scores.windows is not None and bias is not None:
        # With windows as further heads, every image shares the bias.
        heads = scores.windows * shape[1]
        operands = [each.reshape(-1, heads, *each.shape[2:]) for each in operands]
        bias = bias.expand(1, scores.windows, shape[1], *bias.shape[-2:]).flatten(1, 2)
    fused = attention(policy, *operands, scale=scores.scale, has_own_order=False)
    masked = fused.replace(mask=bias)
    masked.view, masked.names, masked.finish = shape, call.names, fused.finish
    return masked
