"""What the extension must be told of each kind of array. It imports no framework first."""

import importlib
import sys
from types import ModuleType
from typing import Any

from ._memory import CuPyMemory, TorchMemory

# DLPack's code and bits, by NumPy's and ml_dtypes' names.
_DLPACK_TYPES = {
    "int8": (0, 8),
    "int32": (0, 32),
    "int64": (0, 64),
    "uint8": (1, 8),
    "float16": (2, 16),
    "float32": (2, 32),
    "float64": (2, 64),
    "bfloat16": (4, 16),
    "complex64": (5, 64),
    "complex128": (5, 128),
    "float8_e4m3fn": (10, 8),
    "float8_e5m2": (12, 8),
}

# A result's dimensions from the outermost in memory, or None for row-major.
Order = tuple[int, ...] | None


def dlpack_type(dtype: Any) -> tuple[int, int] | None:
    """For a dtype of NumPy or CuPy."""
    return _DLPACK_TYPES.get(dtype.name) if dtype.isnative else None


class NumPy:
    protocol = "numpy"

    def __init__(self, module: ModuleType) -> None:
        self.module = module

    def empty(self, like: Any, shape: tuple[int, ...], dtype: Any, order: Order) -> Any:
        """On like's device, and by default of its dtype."""
        if order is None:
            return self.module.empty(shape, dtype or like.dtype)
        permuted = self.module.empty([shape[dim] for dim in order], dtype or like.dtype)
        return permuted.transpose([order.index(dim) for dim in range(len(shape))])

    def as_bytes_if_boolean(self, array: Any) -> Any:
        is_boolean = getattr(getattr(array, "dtype", None), "kind", None) == "b"
        return array.view("uint8") if is_boolean else array


class CuPy(NumPy):
    protocol = "cupy"

    def __init__(self, module: ModuleType) -> None:
        super().__init__(module)
        self.is_hip = bool(module.cuda.runtime.is_hip)
        self.memory = CuPyMemory(module)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: Any, order: Order) -> Any:
        with like.device:
            return super().empty(like, shape, dtype, order)

    def stream(self, index: int) -> int:
        with self.module.cuda.Device(index):
            return int(self.module.cuda.get_current_stream().ptr)


class Torch:
    protocol = "torch"

    def __init__(self, module: ModuleType) -> None:
        from ._torch import private

        self.module = module
        self.exchange = getattr(module.Tensor, "__dlpack_c_exchange_api__", None)
        self.to_dlpack = module.to_dlpack
        self.note_writes = private.version_incrementer()
        self.stream = private.raw_stream or self._public_stream
        self.transform_of = private.transform_of
        self.memory = TorchMemory(module)

    def _public_stream(self, index: int) -> int:
        return int(self.module.cuda.current_stream(index).cuda_stream)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: Any, order: Order) -> Any:
        own = getattr(self.module, dtype) if type(dtype) is str else dtype or like.dtype
        if order is None:
            # By keyword, PyTorch parses the size a microsecond sooner.
            return self.module.empty(size=shape, dtype=own, device=like.device)
        return self.module.empty_permuted(shape, order, dtype=own, device=like.device)

    def as_bytes_if_boolean(self, array: Any) -> Any:
        return array.view(self.module.uint8) if array.dtype is self.module.bool else array


class OtherOnHost(NumPy):
    """Any other array that has DLPack. NumPy reads it, and gives the result."""

    protocol = "other"

    def adopt(self, array: Any) -> Any:
        return self.module.from_dlpack(array)


def _is_kind(kind: type, module: str, name: str) -> bool:
    return issubclass(kind, getattr(sys.modules.get(module), name, ()))


def tensor_kind(kind: type) -> int:
    """0 if it is no class of PyTorch's tensors, 2 if it runs operators itself, and else 1."""
    if not _is_kind(kind, "torch", "Tensor"):
        return 0
    from ._torch import private

    return 2 if private.dispatches(kind) else 1


def framework_of(kind: type) -> NumPy | Torch | None:
    if _is_kind(kind, "torch", "Tensor"):
        return Torch(sys.modules["torch"])
    if _is_kind(kind, "cupy", "ndarray"):
        return CuPy(sys.modules["cupy"])
    if _is_kind(kind, "numpy.ma", "MaskedArray"):
        return None  # Its mask would be ignored.
    if _is_kind(kind, "numpy", "ndarray"):
        return NumPy(sys.modules["numpy"])
    if hasattr(kind, "__dlpack__"):
        return OtherOnHost(importlib.import_module("numpy"))
    return None
