"""matmul and the convolutions."""

from typing import Any

import torch

from ... import _native
from ..autocast import lowered
from ..description import Description, Gradient
from ..layouts import Layout, image_layout
from ..packed import dense_shape, is_packed
from ..refusals import refuse_gradient
from .factors import factor_gradient

_MAX_RANK = 8


def is_linear(a: Any) -> bool:
    return a.activation is None or a.activation == "identity"


def residual_equals_out(a: Any) -> dict[str, str]:
    return {"residual": "out"} if is_linear(a) else {}


def _activation_input(a: Any) -> str:
    """A ReLU's out has the same sign, and the next layer saves that anyway."""
    return "" if is_linear(a) else "out" if a.activation == "relu" else "preactivation"


def _product_dtype(a: Any) -> Any:
    if a.a.dtype.itemsize > 1:
        return a.a.dtype
    term = a.residual if a.bias is None else a.bias
    if term is not None and term.dtype in (torch.float16, torch.bfloat16):
        return term.dtype
    is_unscaled = not isinstance(a.alpha, torch.Tensor) and a.alpha == 1
    is_bare = term is None and a.a_scale is None and a.b_scale is None and is_linear(a)
    return torch.int32 if a.a.dtype is torch.int8 and is_bare and is_unscaled else torch.float32


def _matmul_results(a: Any) -> dict[str, Layout]:
    out = Layout(_native.matmul_shape(a.a.shape, dense_shape(a.b)), _product_dtype(a))
    kept = out if a.gate is None else Layout((2, *out.shape), out.dtype)
    return {"out": out, "preactivation": kept}


def _matmul_saves(a: Any, wanted: tuple[str, ...]) -> str:
    if a.gate is not None or is_packed(a.b):
        if "alpha" in wanted:
            refuse_gradient("matmul with a gate or PackedWeights", "alpha")
        # With no preactivation the forward products are repeated. A gate's has one more dimension.
        keeps = not is_packed(a.b) and max(a.a.dim(), a.b.dim()) < _MAX_RANK
        inputs = "a b alpha bias residual gate gate_bias norm_scale norm_bias"
        return inputs + " preactivation" * keeps
    if a.norm or "alpha" in wanted:
        return "a b alpha bias norm_scale norm_bias " + _activation_input(a)
    operands = ("a " * ("b" in wanted)) + ("b " * ("a" in wanted))
    return operands + "alpha " + _activation_input(a)


def _conv_saves(a: Any, wanted: tuple[str, ...]) -> str:
    return ("x " * ("w" in wanted or "alpha" in wanted)) + "w alpha " + _activation_input(a)


def _conv(name: str, *more: str) -> Description:
    shape_of = getattr(_native, f"{name}_shape")

    def results(a: Any) -> dict[str, Layout]:
        sizes = (a.stride, a.padding, *(getattr(a, each) for each in more), a.dilation)
        out = image_layout(a.x, shape_of(a.x.shape, a.w.shape, *sizes, a.groups))
        return {"out": out, "preactivation": out}

    return Description(
        name,
        "Tensor x, Tensor w, Out out, Tensor? bias, Tensor? residual, Activation activation,"
        " Sizes stride, Padding padding, Sizes dilation, int groups, str mode, Number alpha,"
        " Number beta, str precision, bool deterministic, bool tune, Side preactivation"
        + "".join(f", Sizes {each}" for each in more),
        results,
        Gradient(
            "x w bias residual alpha",
            _conv_saves,
            composed={"alpha": factor_gradient("alpha", "w")},
            equals=residual_equals_out,
        ),
        lowered("x w bias residual"),
    )


DESCRIPTIONS = [
    Description(
        "matmul",
        "Tensor a, Weights b, Out out, Number alpha, Number beta, Tensor? bias, Tensor? residual,"
        " Activation activation, str precision, bool deterministic, bool tune, Tensor? a_scale,"
        " Tensor? b_scale, bool norm, Tensor? norm_scale, Tensor? norm_bias, float? norm_epsilon,"
        " bool norm_centred, Weights? gate, Tensor? gate_bias, Side preactivation",
        _matmul_results,
        Gradient(
            "a b bias residual gate gate_bias norm_scale norm_bias alpha",
            _matmul_saves,
            composed={"alpha": factor_gradient("alpha", "b")},
            equals=residual_equals_out,
        ),
        lowered("a b bias residual gate gate_bias", unless_float32="norm_scale norm_bias"),
    ),
    _conv("conv"),
    _conv("conv_transpose", "output_padding"),
]
