"""On import, load the newer of the environment's libstdc++ and the system's.

A process has one libstdc++, whichever was asked for first. The extension is built against the
system's, and conda's packages against conda's. The newer of the two serves both.
"""

import ctypes
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

from ._libraries import is_loaded

_SONAME = "libstdc++.so.6"


def _version(link: Path) -> list[int]:
    """From the name of the file behind it, such as libstdc++.so.6.0.33."""
    return [int(part) for part in link.resolve().name.split(".") if part.isdigit()]


def _found_in(*folders: str) -> list[Path]:
    return [file for folder in folders if (file := Path(folder, _SONAME)).exists()]


def _load_newest() -> None:
    own = _found_in(f"{sys.prefix}/lib", f"{sys.base_prefix}/lib")
    if not own or is_loaded(_SONAME):
        return
    multiarch = sysconfig.get_config_var("MULTIARCH") or ""
    system = _found_in(f"/usr/lib/{multiarch}", "/usr/lib64")
    # If it cannot be loaded, the dynamic linker makes its own choice.
    with suppress(OSError):
        ctypes.CDLL(str(max(own + system, key=_version)))


_load_newest()
