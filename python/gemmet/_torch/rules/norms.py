"""The norms of rows and of channels."""

from typing import Any

from ... import _native
from ..autocast import in_float32, promoted
from ..description import Description, Gradient
from ..layouts import Layout, image_layout, statistics_layout
from .products import is_linear, residual_equals_out


def _row_results(a: Any) -> dict[str, Layout]:
    out = image_layout(a.x)
    statistic = statistics_layout(a.x, _native.statistics_shape(a.x.shape, a.axis))
    return {"out": out, "sum": out, "mean": statistic, "inverse_deviation": statistic}


def _row_norm(name: str, signature: str, parameters: str) -> Description:
    """Its backward pass finds the statistics again, in the pass that it makes anyway."""
    return Description(
        name,
        signature,
        _row_results,
        Gradient(
            f"x {parameters} residual",
            lambda a, wanted: parameters + (" x residual" if a.sum is None else " sum"),
            "out sum",
            lambda a: {"residual": "x"},
        ),
        in_float32("out", name),
    )


def _group_results(a: Any) -> dict[str, Layout]:
    statistic = statistics_layout(a.x, (*a.x.shape[:1], a.groups))
    return {"out": image_layout(a.x), "mean": statistic, "inverse_deviation": statistic}


def _batch_results(a: Any) -> dict[str, Layout]:
    statistic = statistics_layout(a.x, a.x.shape[1:2])
    return {"out": image_layout(a.x), "batch_mean": statistic, "inverse_deviation": statistic}


def _inference_saves(a: Any, wanted: tuple[str, ...]) -> str:
    if is_linear(a):
        return "x scale bias" if "scale" in wanted else "scale bias"
    return "x scale bias residual"


_BATCH_OPTIONS = (
    "Out out, Tensor? scale, Tensor? bias, float epsilon, Tensor? residual, Activation activation"
)

DESCRIPTIONS = [
    _row_norm(
        "layer_norm",
        "Tensor x, Out out, Tensor? scale, Tensor? bias, int axis, float epsilon, Side mean,"
        " Side inverse_deviation, Tensor? residual, Side sum",
        "scale bias",
    ),
    _row_norm(
        "rms_norm",
        "Tensor x, Out out, Tensor? scale, int axis, float epsilon, Side inverse_deviation,"
        " Tensor? residual, Side sum",
        "scale",
    ),
    Description(
        "group_norm",
        "Tensor x, int groups, Out out, Tensor? scale, Tensor? bias, float epsilon,"
        " Activation activation, Side mean, Side inverse_deviation",
        _group_results,
        Gradient("x scale bias", "x scale bias mean inverse_deviation"),
        in_float32("x scale bias", "group_norm"),
    ),
    Description(
        "batch_norm",
        f"Tensor x, Tensor mean, Tensor variance, {_BATCH_OPTIONS}",
        _batch_results,
        Gradient("x scale bias residual", _inference_saves, equals=residual_equals_out),
        promoted("x residual"),
    ),
    Description(
        "batch_norm_training",
        f"Tensor x, Updated mean, Updated variance, {_BATCH_OPTIONS}, float momentum,"
        " Side batch_mean, Side inverse_deviation",
        _batch_results,
        Gradient(
            "x scale bias residual",
            lambda a, wanted: (
                "x scale bias batch_mean inverse_deviation" + (" residual" * (not is_linear(a)))
            ),
            equals=residual_equals_out,
        ),
        promoted("x residual"),
    ),
]
