"""Activations, arithmetic and reductions."""

from typing import Any

import torch

from ... import _native
from ..autocast import in_float32, promoted
from ..description import Autocast, Description, Gradient
from ..layouts import Layout, holds, image_layout, layout_of
from .factors import inner_product


def _activate_saves(a: Any, wanted: tuple[str, ...]) -> str:
    """A ReLU's out serves as well as x, and the next layer saves that anyway."""
    return "out" if a.activation == "relu" and type(a.alpha) is int and a.alpha == 1 else "x alpha"


def _alpha_gradient(a: Any, dout: Any, backward: Any) -> Any:
    return inner_product(dout, _native.activate(a.x, a.activation, None, 1, 0), a.alpha)


def _binary_results(a: Any) -> dict[str, Layout]:
    tensors = [each for each in (a.a, a.b) if isinstance(each, torch.Tensor)]
    first, last = tensors[0], tensors[-1]
    is_last_larger = last.dim() > first.dim() or (
        last.dim() == first.dim() and holds(last.numel() > first.numel(), False)
    )
    order = layout_of(last if is_last_larger else first).order
    return {"out": Layout(_native.broadcast_shape(first.shape, last.shape), first.dtype, order)}


def _binary(name: str, gradient: Gradient) -> Description:
    return Description(
        name, "Number a, Number b, Out out", _binary_results, gradient, promoted("a b")
    )


def _unary(name: str) -> Description:
    return Description(
        name,
        "Tensor x, Out out",
        lambda a: {"out": layout_of(a.x)},
        Gradient("x", "x"),
        in_float32("x", name),
    )


def _reduction(name: str, gradient: Gradient, autocast: Autocast | None = None) -> Description:
    def results(a: Any) -> dict[str, Layout]:
        is_wide = name == "argmax" or (name == "sum" and a.x.dtype is torch.int32)
        shape = _native.reduced_shape(a.x.shape, a.axis, a.keepdims)
        return {"out": Layout(shape, torch.int64 if is_wide else a.x.dtype)}

    axis = "int?" if name == "argmax" else "Axes"
    return Description(
        name, f"Tensor x, {axis} axis, bool keepdims, Out out", results, gradient, autocast
    )


def _top_k_results(a: Any) -> dict[str, Layout]:
    shape = _native.top_k_shape(a.x.shape, a.k)
    return {"values": Layout(shape, a.x.dtype), "indices": Layout(shape, torch.int64)}


DESCRIPTIONS = [
    Description(
        "activate",
        "Tensor x, Activation activation, Out out, Number alpha, Number beta",
        lambda a: {"out": image_layout(a.x)},
        Gradient("x alpha", _activate_saves, composed={"alpha": _alpha_gradient}),
    ),
    Description(
        "gated_activate",
        "Tensor x, Tensor gate, Activation activation, Out out",
        lambda a: {"out": image_layout(a.x)},
        Gradient("x gate", lambda a, wanted: "x gate" if "gate" in wanted else "gate"),
        promoted("x gate"),
    ),
    _binary("add", Gradient("a b", equals=lambda a: {"a": "out", "b": "out"})),
    _binary("subtract", Gradient("a b", equals=lambda a: {"a": "out"})),
    _binary(
        "multiply",
        Gradient("a b", lambda a, wanted: ("a " * ("b" in wanted)) + ("b" * ("a" in wanted))),
    ),
    _binary("divide", Gradient("a b", lambda a, wanted: "a b" if "b" in wanted else "b")),
    _binary("maximum", Gradient("a b", "a b")),
    _binary("minimum", Gradient("a b", "a b")),
    *map(_unary, ("exp", "log", "sqrt", "rsqrt")),
    _reduction("sum", Gradient("x"), in_float32("x", "sum.dim_IntList")),
    _reduction("mean", Gradient("x")),
    _reduction("amax", Gradient("x", "x out")),
    _reduction("amin", Gradient("x", "x out")),
    _reduction("argmax", Gradient("x", outputs="")),
    Description(
        "top_k",
        "Tensor x, SymInt k, Out values, Out indices",
        _top_k_results,
        Gradient("x", "indices", "values"),
    ),
]
