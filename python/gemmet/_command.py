"""Start the gemmet command on the libraries that the package uses.

Their versions are in a tuning store's keys, so with others its results would not serve Python.
"""

import os
import signal
import sys
from pathlib import Path

from . import _rocm_wheels
from ._libraries import in_wheels


def main() -> None:
    environment = dict(os.environ)
    folders = [*dict.fromkeys(str(file.parent) for file in in_wheels())]
    if folders:
        own = environment.get("LD_LIBRARY_PATH")
        environment["LD_LIBRARY_PATH"] = ":".join([*folders, own] if own else folders)
    environment |= {name: str(file) for name, file in _rocm_wheels.in_wheels().items()}
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(Path(__file__).parent / "bin/gemmet", ["gemmet", *sys.argv[1:]], environment)
