"""Attention, softmax and the loss."""

from typing import Any

from ... import _native
from ..autocast import in_float32, lowered
from ..description import Description, Gradient
from ..layouts import Layout, image_layout, layout_of, statistics_layout
from .factors import factor_gradient


def _attention_results(a: Any) -> dict[str, Layout]:
    arrays = (a.q, a.k, a.v, a.page_table, a.query_starts, a.key_starts)
    shape = _native.attention_shape(*(None if each is None else each.shape for each in arrays))
    return {
        "out": layout_of(a.q)._replace(shape=shape),
        "logsumexp": statistics_layout(a.q, shape[:3]),
    }


def _softmax(name: str) -> Description:
    return Description(
        name,
        "Tensor x, int axis, Out out, Number scale, str? causal, Tensor? lengths",
        lambda a: {"out": image_layout(a.x)},
        Gradient(
            "x scale",
            lambda a, wanted: "x scale out" if "scale" in wanted else "scale out",
            composed={"scale": factor_gradient("scale", "x")},
        ),
        in_float32("x", f"{name}.int"),
    )


DESCRIPTIONS = [
    Description(
        "attention",
        "Tensor q, Tensor k, Tensor v, Out out, float? scale, Causal causal, Window window,"
        " Tensor? mask, float? softcap, Tensor? sinks, Tensor? lengths, Tensor? page_table,"
        " Tensor? query_starts, Tensor? key_starts, Side logsumexp, bool tune, bool deterministic",
        _attention_results,
        Gradient(
            "q k v mask sinks",
            "q k v mask sinks out logsumexp",
            "out logsumexp",
            stacked=("q", "k", "v"),
        ),
        lowered("q k v", unless_float32="mask sinks"),
    ),
    _softmax("softmax"),
    _softmax("log_softmax"),
    Description(
        "cross_entropy",
        "Tensor logits, Tensor targets, Out out, Tensor? weight, int ignore_index,"
        " float label_smoothing, str reduction, Side logsumexp, Side dlogits",
        lambda a: {
            "out": Layout(_native.cross_entropy_shape(a.logits.shape, a.reduction), a.logits.dtype),
            "logsumexp": statistics_layout(a.logits, a.targets.shape),
            "dlogits": layout_of(a.logits),
        },
        Gradient("logits", "logits logsumexp"),
        in_float32("out weight"),
    ),
]
