"""Routing, and grouped products."""

from typing import Any

import torch

from ... import _native
from ..._errors import InvalidArgument
from ..autocast import lowered
from ..description import Description, Gradient
from ..layouts import Layout, holds
from ..packed import dense_shape, is_packed
from .products import is_linear


def _grouped_results(a: Any) -> dict[str, Layout]:
    rows, columns = _native.grouped_matmul_shape(a.x.shape, dense_shape(a.w))
    if a.put is not None and a.out_rows is None:
        raise InvalidArgument("out_rows: or out must be given with put")
    if a.take is not None:
        rows = a.take.shape[0]
    return {"out": Layout((rows if a.out_rows is None else a.out_rows, columns), a.x.dtype)}


def _grouped_saves(a: Any, wanted: tuple[str, ...]) -> str:
    is_repeated = not is_linear(a) or a.gate is not None or "row_weights" in wanted
    reads_x = is_repeated or "w" in wanted
    reads_w = is_repeated or "x" in wanted or is_packed(a.w)
    return ("x " * reads_x) + ("w " * reads_w) + "bias gate gate_bias row_weights"


def _route_results(a: Any) -> dict[str, Layout]:
    rows = a.choices.numel()
    dtype = torch.int64 if holds(rows > 2**31 - 1, False) else torch.int32
    results = {"ends": Layout((a.groups,), dtype), "tokens": Layout((rows,), dtype)}
    if a.weights is not None:
        results["row_weights"] = Layout((rows,), a.weights.dtype)
    return results


def _route_weights_gradient(a: Any, drow_weights: Any, backward: Any) -> Any:
    """The rows are the choices in a stable sort, with the dropped ones last."""
    is_dropped = a.choices < 0
    sources = a.choices.masked_fill(is_dropped, a.groups).flatten().argsort(stable=True)
    flat = drow_weights.new_empty(sources.shape).scatter(0, sources, drow_weights)
    gradient = flat.view(a.choices.shape).masked_fill(is_dropped, 0)
    return gradient if a.weights.order is None else a.weights.empty(flat.device).copy_(gradient)


DESCRIPTIONS = [
    Description(
        "grouped_matmul",
        "Tensor x, Weights w, Tensor ends, Out out, Tensor? bias, Activation activation,"
        " Weights? gate, Tensor? gate_bias, Tensor? take, Tensor? put, Tensor? row_weights,"
        " Tensor? residual, SymInt? out_rows, bool tune",
        _grouped_results,
        Gradient(
            "x w bias gate gate_bias row_weights residual",
            _grouped_saves,
            equals=lambda a: {"residual": "out"},
        ),
        lowered("x w bias gate gate_bias residual", unless_float32="row_weights"),
    ),
    Description(
        "route",
        "Tensor choices, SymInt groups, Tensor? weights, Out ends, Out tokens, Out row_weights",
        _route_results,
        Gradient("weights", outputs="row_weights", composed={"weights": _route_weights_gradient}),
    ),
]
