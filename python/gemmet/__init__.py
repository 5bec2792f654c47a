"""Matrix products, BLAS and neural-network primitives on NumPy, PyTorch and CuPy arrays.

Arrays of any strides pass without a copy. A call runs on its arrays' device, on their framework's
current stream, with the GIL released. It writes to `out` and returns that, or else returns a new
array of its first input's kind. A wrong call is refused before anything is written.

On PyTorch's tensors the functions record gradients, follow autocast, and can be compiled.
"""

# _cxx_runtime must come before the extension. The extension's calls use the other two, and a child
# that was forked during their import would wait for ever on its lock.
from . import _cxx_runtime, _frameworks, _libraries, blas  # noqa: F401
from ._arithmetic import (
    add,
    broadcast_shape,
    divide,
    exp,
    log,
    maximum,
    minimum,
    multiply,
    rsqrt,
    sqrt,
    subtract,
)
from ._attention import attention, attention_shape
from ._errors import Error, InvalidArgument, OutOfMemory, Unavailable, Unsupported, VendorError
from ._experts import Routing, grouped_matmul, grouped_matmul_shape, route
from ._imports import import_after as _import_after
from ._indexing import gather, gather_shape, rope, rope_and_append, scatter
from ._invariance import is_batch_invariant, set_batch_invariant
from ._layers import (
    activate,
    avg_pool,
    copy,
    cross_entropy,
    fill,
    global_avg_pool,
    global_max_pool,
    log_softmax,
    max_pool,
    pack_channels,
    resize,
    softmax,
    unpack_channels,
)
from ._native import __version__, devices, release_memory
from ._norms import batch_norm, group_norm, layer_norm, rms_norm
from ._packed import PackedWeights, pack_awq, pack_gguf, pack_gptq, pack_weights, quantise_weights
from ._products import InputNorm, conv, conv_transpose, gated_activate, matmul, set_tuning
from ._reductions import amax, amin, argmax, mean, reduced_shape, sum, top_k, top_k_shape
from ._shapes import (
    avg_pool_shape,
    conv_shape,
    conv_transpose_shape,
    cross_entropy_shape,
    global_pool_shape,
    matmul_shape,
    max_pool_shape,
    packed_channels_shape,
    resize_shape,
    statistics_shape,
)

__all__ = [
    "Error",
    "InputNorm",
    "InvalidArgument",
    "OutOfMemory",
    "PackedWeights",
    "Routing",
    "Unavailable",
    "Unsupported",
    "VendorError",
    "__version__",
    "activate",
    "add",
    "amax",
    "amin",
    "argmax",
    "attention",
    "attention_shape",
    "avg_pool",
    "avg_pool_shape",
    "batch_norm",
    "blas",
    "broadcast_shape",
    "conv",
    "conv_shape",
    "conv_transpose",
    "conv_transpose_shape",
    "copy",
    "cross_entropy",
    "cross_entropy_shape",
    "devices",
    "divide",
    "exp",
    "fill",
    "gated_activate",
    "gather",
    "gather_shape",
    "global_avg_pool",
    "global_max_pool",
    "global_pool_shape",
    "group_norm",
    "grouped_matmul",
    "grouped_matmul_shape",
    "is_batch_invariant",
    "layer_norm",
    "log",
    "log_softmax",
    "matmul",
    "matmul_shape",
    "max_pool",
    "max_pool_shape",
    "maximum",
    "mean",
    "minimum",
    "multiply",
    "pack_awq",
    "pack_channels",
    "pack_gguf",
    "pack_gptq",
    "pack_weights",
    "packed_channels_shape",
    "quantise_weights",
    "reduced_shape",
    "release_memory",
    "resize",
    "resize_shape",
    "rms_norm",
    "rope",
    "rope_and_append",
    "route",
    "rsqrt",
    "scatter",
    "set_batch_invariant",
    "set_tuning",
    "softmax",
    "sqrt",
    "statistics_shape",
    "subtract",
    "sum",
    "top_k",
    "top_k_shape",
    "unpack_channels",
]

# A saved program names torch.ops.gemmet before any call is made.
_import_after("torch", "gemmet._torch.operators")
