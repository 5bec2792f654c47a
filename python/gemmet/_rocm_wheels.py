"""Choose the copies of AMD's libraries that PyTorch would."""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from ._libraries import is_loaded

_NAMES = ("HIP", "ROCBLAS")
_HIP_SONAMES = ("libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5")
# HIP and its rocBLAS, inside PyTorch's own wheel or in those of the ROCm SDK.
_PATTERNS = (
    ("torch/lib/libamdhip64.so*", "torch/lib/librocblas.so*"),
    ("_rocm_sdk_core/lib/libamdhip64.so*", "_rocm_sdk_libraries*/lib/librocblas.so*"),
)


def in_wheels() -> dict[str, Path]:
    """Those that pip installed, by the variables that name them, unless the user has chosen."""
    variables = [f"GEMMET_{name}_LIBRARY" for name in _NAMES]
    if any(map(os.environ.get, variables)):
        return {}
    for folder in sys.path:
        for patterns in _PATTERNS:
            files = [min(Path(folder).glob(pattern), default=None) for pattern in patterns]
            if files[0]:
                return {name: file for name, file in zip(variables, files, strict=True) if file}
    return {}


@cache
def load() -> None:
    """Load them ahead of the system's, once.

    A second HIP would not know the memory or the streams of the one that PyTorch brings later.
    """
    files = list(in_wheels().values())
    if not files or (any(map(is_loaded, _HIP_SONAMES)) and not is_loaded(str(files[0]))):
        return  # The process has another HIP already, which the wheel's rocBLAS is not for.
    # If one cannot be loaded, the library goes on to the system's.
    with suppress(OSError):
        for file in files:
            ctypes.CDLL(str(file))
