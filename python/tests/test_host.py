"""What else Python has loaded, and in what order, changes nothing."""

import ctypes.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gemmet


def run(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_the_extension_neither_needs_nor_offers_a_blas() -> None:
    extension = gemmet._native.__file__
    assert "blas" not in run("readelf", "--dynamic", extension).replace(extension, "")
    assert "blas_" not in run("nm", "--dynamic", extension)


def test_another_blas_and_its_settings_change_no_bit() -> None:
    other = ctypes.util.find_library("openblas")
    if other is None:
        pytest.skip("there is no shared OpenBLAS")
    load = f"import ctypes; ctypes.CDLL('{other}', {os.RTLD_GLOBAL}).openblas_set_num_threads(1)"
    compute = """
import hashlib, numpy
a = numpy.random.default_rng(0).standard_normal((201, 701), "f")
print(hashlib.md5(gemmet.matmul(a, a.T)).hexdigest())
"""
    starts = ["import gemmet", f"{load}; import gemmet", f"import gemmet; {load}"]
    assert len({run(sys.executable, "-c", start + compute) for start in starts}) == 1


@pytest.mark.parametrize(("release", "is_taken"), [("6.0.99", True), ("6.0.1", False)])
def test_the_environments_libstdcxx_is_loaded_if_it_is_the_newer(
    tmp_path: Path, release: str, is_taken: bool
) -> None:
    mapped = "{word for word in open('/proc/self/maps').read().split() if 'libstdc++' in word}"
    if run(sys.executable, "-c", f"print(*{mapped})"):
        pytest.skip("this Python starts with a libstdc++")
    copy = tmp_path / "lib" / f"libstdc++.so.{release}"
    copy.parent.mkdir()
    shutil.copy(run(sys.executable, "-c", f"import gemmet; print(*{mapped})"), copy)
    copy.with_name("libstdc++.so.6").symlink_to(copy)
    program = f"import sys; sys.prefix = '{tmp_path}'; import gemmet; print(*{mapped})"
    (loaded,) = run(sys.executable, "-c", program).split()
    assert (loaded == str(copy)) == is_taken


def test_a_first_call_imports_nothing_that_a_fork_could_interrupt() -> None:
    program = """
import sys, numpy, gemmet
a = numpy.ones((8, 8), "f")
before = set(sys.modules)
gemmet.matmul(a, a)
print(*set(sys.modules) - before)
"""
    assert run(sys.executable, "-c", program) == ""


def test_a_child_computes_though_only_another_library_had_started_openmp() -> None:
    program = """
import ctypes, os, signal, numpy, gemmet
region = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
ctypes.CDLL(gemmet._native.__file__).GOMP_parallel(region, None, 2, 0)
if os.fork() == 0:
    signal.alarm(60)
    a = numpy.ones((400, 400), "f")
    os._exit(int(gemmet.matmul(a, a)[0, 0] != 400))
print(os.wait()[1])
"""
    assert run(sys.executable, "-c", program) == "0"
