"""The types of arguments."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar


class Array(Protocol):
    """An array of NumPy, PyTorch or CuPy."""

    def __dlpack_device__(self) -> tuple[Any, int]: ...


ArrayT = TypeVar("ArrayT", bound=Array)

# An array of one element on the GPU is read when the work runs.
Scalar: TypeAlias = complex | Array
Shape: TypeAlias = Sequence[int]
# One number, or one per spatial dimension.
Sizes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int | Sequence[int]] | Literal["same", "valid"]
# A name, or a name and its parameter.
Activation: TypeAlias = str | tuple[str, float]
Precision: TypeAlias = Literal["strict", "tf32", "f32_split"]
Reduction: TypeAlias = Literal["mean", "sum", "none"]
ConvMode: TypeAlias = Literal["cross_correlation", "convolution"]
Causal: TypeAlias = Literal["top_left", "bottom_right"]
