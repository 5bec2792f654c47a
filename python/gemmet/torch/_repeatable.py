"""Which of PyTorch's calls a Program may repeat for all tensors of one signature."""

from typing import Any

import torch
from torch import Tensor

from .._torch import private
from ._words import words

_DATA = frozenset((type(None), bool, int, float, str, torch.dtype, torch.device))
# The signature decides their answers.
QUERIES = {private.HAS_SYMBOLS} | words(
    "shape size ndim dim stride numel __len__ dtype itemsize device is_cuda is_cpu layout is_nested"
    " is_contiguous is_floating_point requires_grad"
)
# They are left out if nothing reads their results.
VIEWS = words("t mT movedim transpose permute view reshape to data unbind split chunk")
_FACTORIES = words("arange empty full ones rand randn zeros")
# The signature decides their results' shapes and strides. Any other function might read elements
# to do that, or have an effect that a Program would lack.
_FUNCTIONS = words(
    """
    T __and__ __eq__ __floordiv__ __getitem__ __invert__ __or__ __pow__ __rdiv__ __rpow__ __rsub__
    __rtruediv__ abs adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d
    adaptive_max_pool1d_with_indices adaptive_max_pool2d adaptive_max_pool2d_with_indices
    adaptive_max_pool3d adaptive_max_pool3d_with_indices add addcmul addmm affine_grid alpha_dropout
    amax amin argmax avg_pool1d avg_pool2d avg_pool3d baddbmm batch_norm bernoulli bfloat16 bmm
    broadcast_to cat celu channel_shuffle clamp clamp_max clamp_min clip clone concat contiguous
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d copy cos
    cosine_similarity cumsum detach div dropout dropout1d dropout2d dropout3d einsum elu embedding
    empty_like eq erf exp expand expand_as fill flatten flip float floor fold full_like ge gelu glu
    grid_sample group_norm gt half hardsigmoid hardswish hardtanh instance_norm interpolate
    layer_norm le leaky_relu lerp linear local_response_norm log log1p log_sigmoid log_softmax
    logsumexp lt masked_fill matmul max_pool1d max_pool1d_with_indices max_pool2d
    max_pool2d_with_indices max_pool3d max_pool3d_with_indices maximum mean minimum mish mm moveaxis
    mul narrow ne neg new_empty new_empty_strided new_full new_ones new_zeros norm normalize
    ones_like outer pad pixel_shuffle pixel_unshuffle pow prelu rand_like randn_like reciprocal relu
    relu6 repeat reshape_as rms_norm roll rsqrt scaled_dot_product_attention selu sigmoid sign silu
    sin softmax softplus softsign sqrt square squeeze stack std sub sum swapaxes tanh tril triu
    type_as unflatten unfold unsqueeze var view_as where zeros_like
    """
).union(VIEWS, _FACTORIES)


def is_data(value: Any, tensors: frozenset[type] = private.PLAIN) -> bool:
    """Whether nothing can be stored in it, and a signature covers it."""
    if type(value) in (tuple, torch.Size):
        return all(is_data(each, tensors) for each in value)
    return type(value) in _DATA or type(value) in tensors


def is_known(name: str) -> bool:
    """Its form that works in place counts too, and so does that behind a public wrapper."""
    forms = (name, name.removesuffix("_"), name.removeprefix("_"))
    return name in QUERIES or name == "_assert" or not _FUNCTIONS.isdisjoint(forms)


def is_repeatable(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    if not is_known(name) or name == "_assert" or (name == "where" and len(args) < 3):
        return False
    if name in _FACTORIES and kwargs.get("device") is None:  # A mode may set the default.
        return False
    # A tensor may stand for a size or a flag, and a mask for as many indices as it has trues.
    is_counting = name == "add_" and type(args[-1]) is int
    for value in (*args[is_counting:], *kwargs.values()):
        for each in value if type(value) in (tuple, list) else [value]:
            if not isinstance(each, Tensor):
                continue
            if name == "__getitem__" and each.dtype in (torch.bool, torch.uint8):
                return False
            is_number = each.numel() == 1 and name != "embedding"
            if is_number and (name in ("arange", "interpolate") or not each.is_floating_point()):
                return False
    return True


def is_result(value: Any) -> bool:
    """Whether a Program can make it anew, as it cannot an iterator."""
    if type(value) in (tuple, list, dict):
        return all(map(is_result, value.values() if type(value) is dict else value))
    return is_data(value)


def may_write(name: str, kwargs: dict[str, Any]) -> bool:
    has_target = kwargs.get("inplace") or kwargs.get("out") is not None
    return bool(has_target or name[-1] == "_" != name[0] or name.endswith("_norm"))
