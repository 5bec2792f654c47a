"""Imports, threads and settings, which belong to the whole process."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gemmet


def run(program, **environment):
    command = [sys.executable, "-c", program]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_importing_imports_no_framework():
    assert (
        run("import sys, gemmet; print({'numpy', 'torch', 'cupy'} & set(sys.modules))") == "set()"
    )


@pytest.mark.parametrize("imports", ["import torch, gemmet", "import gemmet; use(); import torch"])
def test_either_of_torch_and_gemmet_may_come_first(imports):
    pytest.importorskip("torch")
    program = f"""
def use():
    import numpy
    gemmet.devices()
    gemmet.conv(numpy.ones((1, 8, 32, 32), "f"), numpy.ones((8, 8, 3, 3), "f"))
{imports}
for device in ["cpu"] + ["cuda"] * torch.cuda.is_available():
    x, w = torch.ones(1, 8, 32, 32, device=device), torch.ones(8, 8, 3, 3, device=device)
    assert torch.equal(gemmet.conv(x, w), torch.conv2d(x, w))
    a = torch.ones(300, 300, device=device)
    assert torch.equal(gemmet.matmul(a, a), a @ a)
print("fine")
"""
    assert run(program) == "fine"


def test_a_call_releases_the_gil():
    a, out = np.ones((300, 300)), np.empty((300, 300))
    gemmet.matmul(a, a, out=out)
    asked, answered = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: (asked.wait(), answered.set()))
    interval = sys.getswitchinterval()
    # From here on, the other thread can run only when this one lets it.
    sys.setswitchinterval(1000)
    try:
        other.start()
        asked.set()
        for _ in range(5000):
            if not answered.is_set():
                gemmet.matmul(a, a, out=out)
        assert answered.is_set()
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_threads_call_at_once():
    def is_right(size):
        a = np.full((size, size), size, np.float32)
        return (gemmet.matmul(a, a, activation="relu") == size**3).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, list(range(1, 60)) * 5))


def test_set_tuning_reaches_every_thread(tmp_path):
    store = tmp_path / "plans"
    program = """
import os, threading, gemmet, numpy
def stored_after(size):
    a = numpy.ones((size, size), "f")
    thread = threading.Thread(target=gemmet.matmul, args=(a, a))
    thread.start()
    thread.join()
    path = os.environ["GEMMET_STORE"]
    return open(path).read().count("matmul") if os.path.exists(path) else 0
print(stored_after(20), gemmet.set_tuning(True) or stored_after(21),
      gemmet.set_tuning(False) or stored_after(22))
"""
    assert run(program, GEMMET_STORE=str(store), GEMMET_TUNE="0") == "0 1 1"


@pytest.mark.parametrize(("chosen", "is_loaded"), [("", "True"), ("libcudnn.so.9", "False")])
def test_a_wheels_libraries_come_first_unless_one_is_named(tmp_path, chosen, is_loaded):
    folder = tmp_path / "nvidia/cudnn/lib"
    folder.mkdir(parents=True)
    maps = Path("/proc/self/maps").read_text().split()
    any_library = Path(next(word for word in maps if "/libgcc_s" in word))
    (folder / "libcudnn.so.9").write_bytes(any_library.read_bytes())
    (folder / "libcublas.so.13").write_text("damaged")
    program = f"""
import sys
from gemmet._libraries import load_from_wheels
sys.path[:] = ["{tmp_path}"]
load_from_wheels()
print("{folder}" in open("/proc/self/maps").read())
"""
    assert run(program, GEMMET_CUDNN_LIBRARY=chosen) == is_loaded
