"""Choose the copies of NVIDIA's libraries that PyTorch would."""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path

# Each comes after those that it needs.
_LIBRARIES = ("cublasLt", "cublas", "cudnn")


def _is_loaded(soname: str) -> bool:
    try:
        ctypes.CDLL(soname, mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def load_from_wheels() -> None:
    """Load those that pip installed, unless the process or the user has chosen others.

    A process has one library of each name. If the system's came first, a later `import torch`
    would get that one, and PyTorch refuses a cuDNN older than its own.
    """
    for name in _LIBRARIES:
        if os.environ.get(f"GEMMET_{name.upper()}_LIBRARY"):
            continue
        for folder in sys.path:
            for file in sorted(Path(folder).glob(f"nvidia/*/lib/lib{name}.so.*")):
                if not _is_loaded(file.name):
                    # If it cannot be loaded, the library goes on to the system's.
                    with suppress(OSError):
                        ctypes.CDLL(str(file))
