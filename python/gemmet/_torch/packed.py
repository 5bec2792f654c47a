"""PackedWeights in PyTorch's graphs, which hold only tensors.

A token stands for them: a tensor of uint8 with their shape and device, and one byte of memory,
whose address finds them again.
"""

from typing import Any
from weakref import WeakValueDictionary

import torch

from .._errors import InvalidArgument, Unsupported
from .._packed import PackedWeights
from . import private

_BY_ADDRESS: WeakValueDictionary[int, PackedWeights] = WeakValueDictionary()


def make_token(weights: PackedWeights, like: Any) -> Any:
    with torch.inference_mode(False):  # Autograd may have to save it.
        strides = [0] * len(weights.shape)
        token = like.new_empty_strided(weights.shape, strides, dtype=torch.uint8)
    private.mark_static(token)
    _BY_ADDRESS[token.untyped_storage().data_ptr()] = weights
    return token


def is_packed(weights: Any) -> bool:
    """Whether they are PackedWeights or a token. No product takes dense weights of uint8."""
    return isinstance(weights, PackedWeights) or getattr(weights, "dtype", None) is torch.uint8


def token_if_packed(weights: Any) -> Any:
    if not isinstance(weights, PackedWeights):
        return weights
    if weights._token is None:
        raise Unsupported("PackedWeights are traced only if made from tensors, or by copy_to one")
    return weights._token


def resolve(weights: Any) -> Any:
    """The PackedWeights that a real token stands for, or else the value itself."""
    if type(weights) is not torch.Tensor or weights.dtype is not torch.uint8 or weights.is_meta:
        return weights
    found = _BY_ADDRESS.get(weights.untyped_storage().data_ptr())
    if found is None and not any(weights.stride()):
        raise InvalidArgument("the PackedWeights that this graph was traced with no longer exist")
    return weights if found is None else found


def dense_shape(weights: Any) -> tuple[int, ...]:
    """That of the matrix or stack by which a product multiplies."""
    shape = tuple(weights.shape)
    return (*shape[:-2], *shape[:-3:-1]) if is_packed(weights) else shape


def unpacked(weights: Any, like: Any) -> Any:
    """The dense weights, of like's dtype, that give the same product."""
    if isinstance(weights, PackedWeights):
        return weights.unpack(out=like.new_empty(weights.shape)).mT
    return torch.ops.gemmet.unpack_weights(weights, like.new_empty(0), None).mT
