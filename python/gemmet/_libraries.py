"""Choose the copies of NVIDIA's libraries that PyTorch would."""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

# Those of one group must be of one release. Each comes after those that it needs.
_GROUPS = (("cublasLt", "cublas"), ("cudnn",))


def is_loaded(soname: str) -> bool:
    try:
        ctypes.CDLL(soname, mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def in_wheels() -> list[Path]:
    """Those that pip installed, but for groups where the process or the user has chosen already."""
    found: list[Path] = []
    for group in _GROUPS:
        if any(os.environ.get(f"GEMMET_{name.upper()}_LIBRARY") for name in group):
            continue
        for folder in sys.path:
            patterns = (f"nvidia/*/lib/lib{name}.so.*" for name in group)
            files = [file for pattern in patterns for file in sorted(Path(folder).glob(pattern))]
            if not any(is_loaded(file.name) for file in files):
                found += files
            if files:
                break
    return found


@cache
def load_from_wheels() -> None:
    """Load them ahead of the system's, once.

    A process has one library of each name. If the system's came first, a later `import torch`
    would get that one, and PyTorch refuses a cuDNN older than its own.
    """
    for file in in_wheels():
        # If it cannot be loaded, the library goes on to the system's.
        with suppress(OSError):
            ctypes.CDLL(str(file))
