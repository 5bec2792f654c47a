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


@pytest.mark.parametrize("size", [1, 200])
def test_python_may_end_while_daemon_threads_are_in_calls(size):
    program = f"""
import threading, gemmet, numpy
a, started = numpy.ones(({size}, {size})), threading.Barrier(4)
def forever():
    gemmet.matmul(a, a)
    started.wait()
    while True:
        gemmet.matmul(a, a)
for _ in range(3):
    threading.Thread(target=forever, daemon=True).start()
started.wait()
print("ending")
"""
    assert [run(program) for _ in range(3)] == ["ending"] * 3


WHEELS = {"cublasLt": "cu13", "cublas": "cu13", "cudnn": "cudnn"}


@pytest.fixture
def site(tmp_path):
    """A folder like pip's, where any library at hand stands in for each of NVIDIA's."""
    maps = Path("/proc/self/maps").read_text().split()
    library = Path(next(word for word in maps if "/libgcc_s" in word)).read_bytes()
    for name, wheel in WHEELS.items():
        folder = tmp_path / "nvidia" / wheel / "lib"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"lib{name}.so.9").write_bytes(library)
    return tmp_path


@pytest.mark.parametrize(
    ("chosen", "loaded"),
    [("NONE", "cublasLt cublas cudnn"), ("CUDNN", "cublasLt cublas"), ("CUBLAS", "cudnn")],
)
def test_a_wheels_libraries_come_first_unless_one_is_named(site, chosen, loaded):
    program = f"""
import sys
from gemmet._libraries import load_from_wheels
sys.path[:] = ["{site}"]
load_from_wheels()
print(*(name for name in {[*WHEELS]} if f"lib{{name}}.so" in open("/proc/self/maps").read()))
"""
    assert run(program, **{f"GEMMET_{chosen}_LIBRARY": "another.so"}) == loaded


def test_the_command_looks_for_those_libraries_too(site):
    program = f"""
import os, sys
from gemmet._command import main
sys.path[:] = ["{site}"]
os.execve = lambda file, arguments, environment: print(environment["LD_LIBRARY_PATH"])
main()
"""
    folders = run(program, LD_LIBRARY_PATH="/own").split(":")
    assert folders == [f"{site}/nvidia/cu13/lib", f"{site}/nvidia/cudnn/lib", "/own"]
