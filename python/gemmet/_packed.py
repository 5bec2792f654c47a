"""Weights of 4 or 8 bits, laid out for one device."""

from enum import Enum
from typing import Any, Literal, NoReturn, overload

from . import _native
from ._frameworks import tensor_kind
from ._types import Array, ArrayT


class PackedWeights:
    """A matrix [n, k] of 4- or 8-bit weights, or a stack [experts, n, k] of them.

    The pack functions and quantise_weights make one. It owns its memory and never changes.
    `matmul(x, packed)` is x times its transpose.
    """

    __slots__ = ("__weakref__", "_description", "_like", "_packed", "_token")

    def __init__(self, packed: object, like: Array) -> None:
        self._packed = packed
        self._like = like  # An empty array, which tells the framework and so the stream.
        self._description = _native.describe_packed(self)
        self._token: Any = None  # The tensor that stands for it in PyTorch's graphs.
        if tensor_kind(type(like)):
            from ._torch.packed import make_token

            self._token = make_token(self, like)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._description[0]

    @property
    def bits(self) -> int:
        return self._description[1]

    @property
    def group_size(self) -> int:
        """How many weights along k share a scale: the most, if groups differ."""
        return self._description[2]

    @property
    def nbytes(self) -> int:
        """The device memory that it holds."""
        return self._description[3]

    @property
    def device(self) -> str:
        """As `devices()` names it."""
        return self._description[4]

    @overload
    def unpack(self, *, out: None = None) -> Any: ...
    @overload
    def unpack(self, *, out: ArrayT) -> ArrayT: ...
    def unpack(self, *, out: Array | None = None) -> Any:
        """Return the weights, each rounded once to the dtype of `out`, or else to float32."""
        return _native.unpack_weights(self, self._like, out)

    def copy_to(self, like: Array) -> "PackedWeights":
        """Return the same weights in new memory, on the device of the array `like`."""
        return PackedWeights(*_native.copy_packed(self, like))

    def __deepcopy__(self, memo: object) -> "PackedWeights":
        return self

    def __copy__(self) -> "PackedWeights":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "PackedWeights cannot be pickled, as its layout is the device's: "
            "save what it was packed from, and pack that again"
        )

    def __repr__(self) -> str:
        return (
            f"PackedWeights(shape={self.shape}, bits={self.bits}, group_size={self.group_size},"
            f" device={self.device!r})"
        )


def pack_weights(
    codes: Array, scales: Array, zeros: Array | None = None, *, bits: int = 4
) -> PackedWeights:
    """Pack the weights (code - zero) * scale.

    codes are uint8 [n, k], one a byte, of 4 or 8 bits. scales and zeros are floats [n, k / group],
    and a zero defaults to 2 ** (bits - 1). A leading dimension on each makes a stack of experts.

    As in all the pack functions, the result is on a GPU if any input is, and the call waits for it.
    """
    return PackedWeights(*_native.pack_weights(codes, scales, zeros, bits))


def quantise_weights(
    weights: Array, *, bits: int = 4, group_size: int = 128, symmetric: bool = False
) -> PackedWeights:
    """Pack a float matrix [n, k], or a stack, by rounding each weight to the nearest code.

    `group_size` divides k, or is 0 for one group a row. Unless `symmetric`, each group has a zero
    of its own.
    """
    return PackedWeights(*_native.quantise_weights(weights, bits, group_size, symmetric))


def pack_gptq(
    qweight: Array,
    qzeros: Array,
    scales: Array,
    g_idx: Array | None = None,
    *,
    bits: int = 4,
    version: int = 1,
) -> PackedWeights:
    """Pack a layer of a GPTQ checkpoint.

    qweight is int32 [k * bits / 32, n], qzeros is int32 [groups, n * bits / 32], scales is
    [groups, n], and g_idx has each input's group. Version 1, the format "gptq", stores each zero
    less 1. Version 2, "gptq_v2", stores it as it is.
    """
    return PackedWeights(*_native.pack_gptq(qweight, qzeros, scales, g_idx, bits, version))


def pack_awq(qweight: Array, qzeros: Array, scales: Array) -> PackedWeights:
    """Pack a layer of an AWQ checkpoint, of the version "gemm".

    qweight is int32 [k, n / 8], qzeros is int32 [groups, n / 8] and scales is [groups, n].
    """
    return PackedWeights(*_native.pack_awq(qweight, qzeros, scales))


def pack_gguf(blocks: Array, type: Literal["Q4_0", "Q4_1", "Q8_0"] | Enum) -> PackedWeights:
    """Pack a GGUF tensor: uint8 [n, bytes of a row's blocks].

    `type` is a name in either case, or the `gguf` package's GGMLQuantizationType.
    """
    name = type.name if isinstance(type, Enum) else type
    return PackedWeights(
        *_native.pack_gguf(blocks, name.upper() if isinstance(name, str) else name)
    )
