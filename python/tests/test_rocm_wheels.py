"""AMD's libraries from pip, with the stand-ins in their places."""

import os
import shutil
from pathlib import Path

import pytest
from test_process import run

LAYOUTS = {
    "torch": ("torch/lib/libamdhip64.so", "torch/lib/librocblas.so"),
    "sdk": (
        "_rocm_sdk_core/lib/libamdhip64.so.6",
        "_rocm_sdk_libraries_gfx90a/lib/librocblas.so.4",
    ),
}


@pytest.fixture(params=LAYOUTS)
def wheel(request, tmp_path):
    """ROCm 6 in a folder like pip's, beside the system's ROCm 7 on LD_LIBRARY_PATH."""
    older = Path(os.environ.get("LD_LIBRARY_PATH", "")).parent / "6"
    if not (older / "libamdhip64.so.6").exists():
        pytest.skip("needs the stand-ins on LD_LIBRARY_PATH")
    files = [tmp_path / name for name in LAYOUTS[request.param]]
    for source, file in zip(("libamdhip64.so.6", "librocblas.so.4"), files, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(older / source, file)
    shutil.copytree(older / "rocblas", files[1].parent / "rocblas")
    return [str(file) for file in files]


def loaded_by_devices(site, first="", **environment):
    program = f"""
import ctypes, sys, gemmet
sys.path.insert(0, "{site}")
{first}
assert "rocm:0" in gemmet.devices()
words = open("/proc/self/maps").read().split()
print(*{{word for word in words if "libamdhip64" in word or "librocblas" in word}})
"""
    return set(run(program, **environment).split())


def test_a_wheels_come_before_the_systems(wheel, tmp_path):
    assert loaded_by_devices(tmp_path) == set(wheel)
    assert loaded_by_devices(tmp_path, f"ctypes.CDLL({wheel[0]!r})") == set(wheel)


def test_a_named_or_loaded_library_comes_before_those(wheel, tmp_path):
    assert not loaded_by_devices(tmp_path, GEMMET_HIP_LIBRARY="libamdhip64.so.7") & set(wheel)
    assert not loaded_by_devices(tmp_path, "ctypes.CDLL('libamdhip64.so.7')") & set(wheel)


def test_the_command_is_told_of_them(wheel, tmp_path):
    program = f"""
import os, sys
from gemmet._command import main
sys.path[:] = ["{tmp_path}"]
names = "GEMMET_HIP_LIBRARY", "GEMMET_ROCBLAS_LIBRARY"
os.execve = lambda file, arguments, environment: print(*map(environment.get, names))
main()
"""
    assert run(program).split() == wheel
