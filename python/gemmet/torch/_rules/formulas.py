"""Layers that models write out as arithmetic, and how to find them in a graph of calls.

Each formula is its own pattern, and is also what runs where gemmet declines it.
"""

import inspect
import math
import operator
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx


def gelu_by_pow(x: Any) -> Any:
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))


def gelu_by_products(x: Any) -> Any:
    return 0.5 * x * (1.0 + torch.tanh(x * 0.7978845608 * (1.0 + 0.044715 * x * x)))


def swish(x: Any, beta: Any) -> Any:
    return x * torch.sigmoid(beta * x)


def silu(x: Any) -> Any:
    return x * torch.sigmoid(x)


def _inverse_rms(wide: Any, eps: Any) -> Any:
    return torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)


def llama_rms_norm(x: Any, weight: Any, eps: Any, dtype: Any) -> Any:
    wide = x.to(torch.float32)
    return weight * (wide * _inverse_rms(wide, eps)).to(dtype)


def t5_rms_norm(x: Any, weight: Any, eps: Any, dtype: Any) -> Any:
    return weight * (x * _inverse_rms(x.to(torch.float32), eps)).to(dtype)


def t5_wide_rms_norm(x: Any, weight: Any, eps: Any) -> Any:
    return weight * (x * _inverse_rms(x.to(torch.float32), eps))


ACTIVATIONS = (gelu_by_pow, gelu_by_products, swish, silu)
RMS_NORMS = (llama_rms_norm, t5_rms_norm, t5_wide_rms_norm)
# The functions of which formulas are made, by name.
PIECES: dict[Any, str] = {
    getattr(owner, name): name
    for name in ("add", "mul", "pow", "tanh", "sigmoid", "rsqrt", "mean", "to", "float")
    for owner in (operator, torch, Tensor)
    if callable(getattr(owner, name, None))
} | {Tensor.__pow__: "pow"}
# Each formula has one of these, so a graph with none need not be searched.
LANDMARKS = frozenset(key for key, name in PIECES.items() if name in ("tanh", "sigmoid", "rsqrt"))


def function_of(node: Any) -> Any:
    """What a node calls. A node is one of FX, or anything with a target, args and kwargs."""
    if type(node) is not fx.Node or node.op == "call_function":
        return getattr(node, "target", None)
    return getattr(Tensor, node.target, None) if node.op == "call_method" else None


def _parts(node: Any) -> tuple[str | None, tuple[Any, ...]]:
    name = None if isinstance(node, Tensor) else PIECES.get(function_of(node))
    if name is None or not {"dim", "keepdim", "dtype"}.issuperset(node.kwargs):
        return None, ()
    operands = (*node.args, *node.kwargs.values())
    return ("to", (*operands, torch.float32)) if name == "float" else (name, operands)


def _pattern(formula: Callable[..., Any]) -> tuple[Any, list[Any]]:
    graph = fx.Graph()
    holes = [graph.placeholder(name) for name in inspect.signature(formula).parameters]
    tracer = fx.proxy.GraphAppendingTracer(graph)
    return formula(*[fx.Proxy(hole, tracer) for hole in holes]).node, holes


_PATTERNS = {formula: _pattern(formula) for formula in (*ACTIVATIONS, *RMS_NORMS)}


def _bind(pattern: Any, value: Any, bound: dict[Any, Any]) -> dict[Any, Any] | None:
    """`bound`, with the value for each further node of the pattern, if they match."""
    if type(pattern) is not fx.Node:
        is_number = type(pattern) in (int, float) and type(value) in (int, float)
        is_same = math.isclose(pattern, value, rel_tol=1e-9) if is_number else pattern is value
        return bound if is_same else None
    if pattern in bound:
        return bound if bound[pattern] is value else None
    bound = {**bound, pattern: value}
    if pattern.op == "placeholder":
        return bound
    (name, wanted), (own_name, given) = _parts(pattern), _parts(value)
    if name != own_name or len(wanted) != len(given):
        return None
    for operands in (given, given[::-1]) if name in ("add", "mul") else (given,):
        found: dict[Any, Any] | None = bound
        for part, operand in zip(wanted, operands, strict=True):
            found = None if found is None else _bind(part, operand, found)
        if found is not None:
            return found
    return None


class Match(NamedTuple):
    formula: Callable[..., Any]
    args: tuple[Any, ...]
    # The nodes that it replaces beside the last, and how often it uses each.
    inner: dict[Any, int]


def recognise(last: Any, is_inner: Callable[[Any, int], bool]) -> Match | None:
    """The formula that ends at a node. `is_inner` says if a node has just so many uses."""
    if _parts(last)[0] != "mul":
        return None
    for formula, (pattern, holes) in _PATTERNS.items():
        if (bound := _bind(pattern, last, {})) is None:
            continue
        nodes = {value for part, value in bound.items() if part.op != "placeholder"}
        uses = Counter(id(each) for node in nodes for each in node.args)
        inner = {node: uses[id(node)] for node in nodes - {last}}
        if all(is_inner(node, count) for node, count in inner.items()):
            return Match(formula, tuple(bound[hole] for hole in holes), inner)
    return None
