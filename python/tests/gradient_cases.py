"""Each differentiable function beside the same computation in PyTorch's own operators."""

from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F

import gemmet as g

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


class Case(NamedTuple):
    """Each shape gives an input that requires grad. A list is an input of indices."""

    own: Callable
    peer: Callable
    inputs: tuple

    def draw(self, device="cpu", dtype=torch.float64, channels_last=False):
        generator = torch.Generator().manual_seed(1)
        tensors = []
        for given in self.inputs:
            if isinstance(given, list):
                tensors.append(torch.tensor(given, device=device))
                continue
            tensor = torch.randn(given, generator=generator, dtype=torch.float64).to(device, dtype)
            if channels_last and tensor.dim() >= 3:
                tensor = tensor.movedim(1, -1).contiguous().movedim(-1, 1)
            tensors.append(tensor.requires_grad_())
        return tensors


def as_tuple(results):
    return tuple(results) if isinstance(results, (tuple, list)) else (results,)


def gradients_of(results, inputs):
    """By a fixed gradient of each result, which every dtype holds exactly."""
    generator = torch.Generator().manual_seed(2)
    results = [each for each in as_tuple(results) if each.requires_grad]
    douts = [(torch.randint(-8, 9, r.shape, generator=generator) / 8).to(r) for r in results]
    return torch.autograd.grad(results, [each for each in inputs if each.requires_grad], douts)


def attention(q, k, v, mask=0.0, sinks=None, softcap=None, causal=False):
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = q @ k.mT / q.shape[-1] ** 0.5
    scores = (softcap * torch.tanh(scores / softcap) if softcap else scores) + mask
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks[:, None, None].expand(*scores.shape[:3], 1)], -1)
    return scores.softmax(-1)[..., : k.shape[2]] @ v, scores.logsumexp(-1)


def attention_and_logsumexp(q, k, v):
    logsumexp = q.new_empty(q.shape[:3], dtype=torch.promote_types(q.dtype, torch.float32))
    return g.attention(q, k, v, logsumexp=logsumexp), logsumexp


def norm_and_sum(x, residual, scale):
    total = torch.empty_like(x)
    return g.rms_norm(x, scale=scale, residual=residual, sum=total), total


def norm_of_a_stream(x, residual, scale):
    stream = residual * 2
    return g.layer_norm(x, scale=scale, residual=stream, sum=stream), stream


def running(norm):
    def call(x, scale, bias):
        mean, variance = x.new_zeros(x.shape[1]), x.new_ones(x.shape[1])
        return norm(x, mean, variance, scale, bias), mean, variance

    return call


def rope(x, cos, sin, positions=None, interleaved=False):
    half = cos.shape[1]
    rows = slice(x.shape[2]) if positions is None else positions[:, None]
    pairs = x[..., : 2 * half].unflatten(-1, (half, 2) if interleaved else (2, half))
    axis = -1 if interleaved else -2
    p, q = pairs.unbind(axis)
    turned = torch.stack([p * cos[rows] - q * sin[rows], p * sin[rows] + q * cos[rows]], axis)
    return torch.cat([turned.flatten(-2), x[..., 2 * half :]], -1)


def own_experts(x, w, gate, weights, choices):
    ends, tokens, row_weights = g.route(choices, 3, weights=weights)
    rest = {"take": tokens, "put": tokens, "row_weights": row_weights, "out_rows": x.shape[0]}
    return g.grouped_matmul(x, w, ends, gate=gate, activation="silu", residual=x, **rest)


def experts(x, w, gate, weights, choices):
    up, gates = (torch.einsum("tk,tckn->tcn", x, each[choices]) for each in (w, gate))
    return x + (F.silu(gates) * up * (weights * (choices >= 0))[..., None]).sum(1)


def positive(function):
    return lambda x: function(x * x + 0.5)


IMAGE, QKV = (2, 4, 6, 5), ((2, 4, 5, 8), (2, 2, 5, 8), (2, 2, 5, 8))
CASES = {
    "matmul": Case(g.matmul, torch.matmul, ((2, 1, 3, 4), (3, 4, 5))),
    "matmul_vectors": Case(g.matmul, torch.matmul, ((4,), (4,))),
    "matmul_residual": Case(
        lambda a, b, c, r: g.matmul(a, b, bias=c, residual=r),
        lambda a, b, c, r: a @ b + c + r,
        ((2, 3, 4), (4, 5), (5,), (2, 3, 5)),
    ),
    "matmul_gelu": Case(
        lambda a, b, c, r: g.matmul(a, b.T, alpha=0.5, bias=c, residual=r, activation="gelu"),
        lambda a, b, c, r: F.gelu(0.5 * a @ b.T + c + r),
        ((3, 4), (5, 4), (5,), (3, 1)),
    ),
    "matmul_relu": Case(
        lambda a, b: g.matmul(a, b, activation="relu"),
        lambda a, b: (a @ b).relu(),
        ((3, 4), (4, 5)),
    ),
    "matmul_norm": Case(
        lambda a, b, s, c: g.matmul(a, b, norm=g.InputNorm(s, c, centred=True), activation="tanh"),
        lambda a, b, s, c: (F.layer_norm(a, (4,), s, c) @ b).tanh(),
        ((3, 4), (4, 5), (4,), (4,)),
    ),
    "matmul_gate": Case(
        lambda a, b, w, c: g.matmul(a, b, gate=w, gate_bias=c, activation="silu"),
        lambda a, b, w, c: F.silu(a @ w + c) * (a @ b),
        ((3, 4), (4, 5), (4, 5), (5,)),
    ),
    "matmul_alpha": Case(
        lambda a, b, c, t: g.matmul(a, b, alpha=t, bias=c, activation="tanh"),
        lambda a, b, c, t: (t * a @ b + c).tanh(),
        ((3, 4), (4, 5), (5,), ()),
    ),
    "conv_alpha": Case(
        lambda x, w, t: g.conv(x, w, alpha=t),
        lambda x, w, t: t * F.conv1d(x, w),
        ((2, 3, 5), (2, 3, 3), (1,)),
    ),
    "factors": Case(
        lambda x, s, t: g.activate(g.softmax(x, scale=s), "tanh", alpha=t),
        lambda x, s, t: t * (s * x).softmax(-1).tanh(),
        ((3, 4), (), (1, 1)),
    ),
    "conv": Case(
        lambda x, w, b: g.conv(x, w, bias=b, stride=(2, 1), padding=[(0, 1), 2], dilation=(1, 2)),
        lambda x, w, b: F.conv2d(F.pad(x, (2, 2, 0, 1)), w, b, (2, 1), 0, (1, 2)),
        (IMAGE, (3, 4, 3, 2), (3,)),
    ),
    "conv_depthwise": Case(
        lambda x, w: g.conv(x, w, groups=4, padding="same", residual=x, activation=("elu", 0.5)),
        lambda x, w: F.elu(F.conv2d(x, w, padding=1, groups=4) + x, 0.5),
        (IMAGE, (4, 1, 3, 3)),
    ),
    "conv_signal": Case(
        lambda x, w: g.conv(x, w, mode="convolution", activation="relu"),
        lambda x, w: F.conv1d(x, w.flip(2)).relu(),
        ((2, 3, 7), (2, 3, 3)),
    ),
    "conv_transpose": Case(
        lambda x, w, b: g.conv_transpose(
            x, w, bias=b, stride=2, padding=1, output_padding=(1, 0), groups=2, activation="tanh"
        ),
        lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1, (1, 0), 2).tanh(),
        ((2, 4, 3, 4), (4, 3, 3, 3), (6,)),
    ),
    "attention": Case(
        lambda q, k, v: g.attention(q, k, v, causal=True),
        lambda q, k, v: attention(q, k, v, causal=True)[0],
        QKV,
    ),
    "attention_mask": Case(
        lambda q, k, v, m, s: g.attention(q, k, v, mask=m, sinks=s, softcap=3.0),
        lambda q, k, v, m, s: attention(q, k, v, m, s, 3.0)[0],
        (*QKV, (4, 1, 5), (4,)),
    ),
    "attention_boolean": Case(
        lambda q, k, v, m: g.attention(q, k, v, mask=m > 0, deterministic=False),
        lambda q, k, v, m: attention(q, k, v, m.log())[0],
        (*QKV, [1, 0, 1, 1, 0]),
    ),
    "attention_logsumexp": Case(attention_and_logsumexp, attention, QKV),
    "max_pool": Case(
        lambda x: g.max_pool(x, 3, stride=2, padding=1, ceil_mode=True),
        lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        (IMAGE,),
    ),
    "max_pool_wide": Case(
        lambda x: g.max_pool(x, 260, stride=9), lambda x: F.max_pool1d(x, 260, 9), ((1, 2, 280),)
    ),
    "avg_pool": Case(
        lambda x: g.avg_pool(x, (3, 2), padding=1, count_padding=False),
        lambda x: F.avg_pool2d(x, (3, 2), padding=1, count_include_pad=False),
        (IMAGE,),
    ),
    "global_max_pool": Case(g.global_max_pool, lambda x: F.adaptive_max_pool2d(x, 1), (IMAGE,)),
    "global_avg_pool": Case(g.global_avg_pool, lambda x: x.mean((2, 3), keepdim=True), (IMAGE,)),
    "resize": Case(lambda x: g.resize(x, (9, 4)), lambda x: F.interpolate(x, (9, 4)), (IMAGE,)),
    "resize_linear": Case(
        lambda x: g.resize(x, 7, mode="linear", align_corners=True),
        lambda x: F.interpolate(x, 7, mode="bilinear", align_corners=True),
        (IMAGE,),
    ),
    "activate": Case(lambda x: g.activate(x, "gelu", alpha=2), lambda x: 2 * F.gelu(x), (IMAGE,)),
    "activate_relu": Case(lambda x: g.activate(x, "relu"), F.relu, (IMAGE,)),
    "gated_activate": Case(
        lambda x, gate: g.gated_activate(x, gate, "silu"),
        lambda x, gate: F.silu(gate) * x,
        ((2, 3, 4), (3, 4)),
    ),
    "softmax": Case(
        lambda x: g.softmax(x, 1, scale=0.5), lambda x: (x / 2).softmax(1), ((2, 3, 4),)
    ),
    "log_softmax": Case(g.log_softmax, lambda x: x.log_softmax(-1), ((3, 5),)),
    "cross_entropy": Case(g.cross_entropy, F.cross_entropy, ((4, 5), [1, -100, 4, 0])),
    "cross_entropy_options": Case(
        lambda x, t, w: g.cross_entropy(
            x, t, weight=w.to(x), ignore_index=2, label_smoothing=0.25, reduction="none"
        ),
        lambda x, t, w: F.cross_entropy(
            x, t, w.to(x), ignore_index=2, label_smoothing=0.25, reduction="none"
        ),
        ((2, 3, 2), [[0, 2], [1, 1]], [1, 2, 3]),
    ),
    "layer_norm": Case(
        lambda x, s, b: g.layer_norm(x, scale=s, bias=b, axis=1),
        lambda x, s, b: F.layer_norm(x, (3, 4), s, b),
        ((2, 3, 4), (3, 4), (3, 4)),
    ),
    "layer_norm_stream": Case(
        norm_of_a_stream,
        lambda x, r, s: (F.layer_norm(x + 2 * r, s.shape, s), x + 2 * r),
        ((3, 6), (3, 6), (6,)),
    ),
    "rms_norm": Case(
        lambda x, r: g.rms_norm(x, residual=r),
        lambda x, r: F.rms_norm(x + r, (6,), eps=1e-5),
        ((3, 6), (6,)),
    ),
    "rms_norm_sum": Case(
        norm_and_sum,
        lambda x, r, s: (F.rms_norm(x + r, s.shape, s, 1e-5), x + r),
        ((3, 6), (3, 6), (6,)),
    ),
    "group_norm": Case(
        lambda x, s, b: g.group_norm(x, 2, scale=s, bias=b, activation="silu"),
        lambda x, s, b: F.silu(F.group_norm(x, 2, s, b)),
        (IMAGE, (4,), (4,)),
    ),
    "batch_norm": Case(
        lambda x, s, b, m: g.batch_norm(x, m.to(x), m.to(x), scale=s, bias=b, residual=x),
        lambda x, s, b, m: F.batch_norm(x, m.to(x), m.to(x), s, b) + x,
        (IMAGE, (4,), (4,), [1, 2, 3, 4]),
    ),
    "batch_norm_training": Case(
        running(lambda x, m, v, s, b: g.batch_norm(x, m, v, scale=s, bias=b, training=True)),
        running(lambda x, m, v, s, b: F.batch_norm(x, m, v, s, b, training=True)),
        (IMAGE, (4,), (4,)),
    ),
    "batch_norm_block": Case(
        lambda x, r: g.batch_norm(x, None, None, training=True, residual=r, activation="silu"),
        lambda x, r: F.silu(F.batch_norm(x, None, None, training=True) + r),
        (IMAGE, IMAGE),
    ),
    "rope": Case(g.rope, rope, ((2, 3, 4, 6), (5, 2), (5, 2))),
    "rope_positions": Case(
        lambda x, c, s, p: g.rope(x, c, s, positions=p, interleaved=True),
        lambda x, c, s, p: rope(x, c, s, p, True),
        ((2, 3, 3, 4), (5, 2), (5, 2), [[4, 0, 0], [1, 4, 2]]),
    ),
    "gather": Case(
        lambda x, i: g.gather(x, i, axis=1), lambda x, i: x[:, i], ((2, 4, 3), [[3, 0], [3, 1]])
    ),
    "add": Case(g.add, torch.add, ((3, 1), (2, 3, 4))),
    "subtract": Case(g.subtract, torch.subtract, ((2, 3, 4), (2, 3, 4))),
    "multiply": Case(g.multiply, torch.multiply, ((2, 3, 4), (4,))),
    "divide": Case(
        lambda a, b: g.divide(a, b * b + 1), lambda a, b: a / (b * b + 1), ((3, 4), (3, 1))
    ),
    "numbers": Case(
        lambda x: g.subtract(2, g.multiply(x, 1.5)), lambda x: 2 - x * 1.5, ((2, 3, 4),)
    ),
    "maximum": Case(g.maximum, torch.maximum, ((3, 4), (4,))),
    "minimum": Case(g.minimum, torch.minimum, ((), (3, 4))),
    "exp": Case(g.exp, torch.exp, ((2, 3, 4),)),
    "log": Case(positive(g.log), positive(torch.log), ((3, 4),)),
    "sqrt": Case(positive(g.sqrt), positive(torch.sqrt), ((3, 4),)),
    "rsqrt": Case(positive(g.rsqrt), positive(torch.rsqrt), ((3, 4),)),
    "sum": Case(lambda x: g.sum(x, (0, -1)), lambda x: x.sum((0, -1)), (IMAGE,)),
    "mean": Case(g.mean, torch.mean, ((2, 3, 4),)),
    "amax": Case(
        lambda x: g.amax(x, 1, keepdims=True), lambda x: x.amax(1, keepdim=True), ((2, 3, 4),)
    ),
    "amin": Case(g.amin, torch.amin, ((3, 4),)),
    "top_k": Case(lambda x: g.top_k(x, 2), lambda x: tuple(x.topk(2)), ((2, 3, 5),)),
    "grouped_matmul": Case(
        lambda x, w, b, ends: g.grouped_matmul(x, w, ends, bias=b),
        lambda x, w, b, ends: torch.cat([x[:2] @ w[0] + b[0], x[2:] @ w[2] + b[2]]),
        ((5, 4), (3, 4, 2), (3, 2), [2, 2, 5]),
    ),
    "experts": Case(
        own_experts,
        experts,
        ((4, 3), (3, 3, 3), (3, 3, 3), (4, 2), [[2, 0], [1, 2], [0, 0], [2, 1]]),
    ),
}
