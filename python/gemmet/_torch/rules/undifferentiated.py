"""Copies, BLAS and the packing of weights. They refuse a tensor that requires grad."""

from ... import _native
from ..description import Description
from ..layouts import Layout, layout_of

_SIGNATURES = {
    "copy": "Tensor x, Written out",
    "fill": "Number value, Written out",
    "unpack_channels": "Tensor x, Written out",
    "scatter": "Tensor x, Tensor indices, Written out, int axis, bool add",
    "asum": "Tensor x, Out out",
    "nrm2": "Tensor x, Out out",
    "iamax": "Tensor x, Out out",
    "dot": "Tensor x, Tensor y, Out out, bool conjugates",
    "axpy": "Number alpha, Tensor x, Written y",
    "scal": "Number alpha, Written x",
    "copy_vector": "Tensor x, Written y",
    "swap": "Written x, Written y",
    "ger": "Tensor x, Tensor y, Written a, Number alpha",
    "syrk": "Tensor a, Written c, str triangle, Number alpha, Number beta",
    "trsm": "Tensor a, Written b, str side, str triangle, bool unit_diagonal, Number alpha",
    # These give no array, and so have no operator.
    "pack_weights": "Tensor codes, Tensor scales, Tensor? zeros, int bits",
    "quantise_weights": "Tensor weights, int bits, int group_size, bool symmetric",
    "pack_gptq": (
        "Tensor qweight, Tensor qzeros, Tensor scales, Tensor? g_idx, int bits, int version"
    ),
    "pack_awq": "Tensor qweight, Tensor qzeros, Tensor scales",
    "pack_gguf": "Tensor blocks, str type",
    "copy_packed": "Weights weights, Tensor like",
}

DESCRIPTIONS = [
    *(Description(name, signature) for name, signature in _SIGNATURES.items()),
    Description(
        "pack_channels",
        "Tensor x, int width, Out out",
        lambda a: {"out": Layout(_native.packed_channels_shape(a.x.shape, a.width), a.x.dtype)},
    ),
    Description(
        "rope_and_append",
        "Tensor q, Tensor k, Tensor v, Tensor cos, Tensor sin, Written k_cache, Written v_cache,"
        " Out out, Tensor? positions, bool interleaved, Tensor? page_table, Tensor? query_starts",
        lambda a: {"out": layout_of(a.q)},
    ),
    Description(
        "gemv",
        "Tensor a, Tensor x, Out out, Number alpha, Number beta",
        lambda a: {"out": Layout(a.a.shape[:1], a.a.dtype)},
    ),
    Description(
        "unpack_weights",
        "Weights weights, Tensor like, Out out",
        lambda a: {"out": Layout(a.weights.shape, a.like.dtype)},
    ),
]
