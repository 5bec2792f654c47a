"""What the CPU's calls leave in memory. Each test measures a process of its own."""

import pytest
from test_process import run

PRELUDE = """
import gemmet, numpy as np
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096 / 2**20
gemmet.conv(np.ones((1, 64, 8, 8), "f"), np.ones((64, 64, 3, 3), "f"))
"""

pytestmark = pytest.mark.skipif(
    "san.so" in open("/proc/self/maps").read(),  # noqa: SIM115
    reason="a sanitizer keeps what is freed",
)


def mebibytes(program):
    return [float(word) for word in run(PRELUDE + program).split()]


def test_a_large_workspace_ends_with_its_call():
    (kept,) = mebibytes("""
x, w = np.ones((8, 64, 224, 448), "f")[..., ::2], np.ones((64, 64, 3, 3), "f")
out = np.ones((8, 64, 222, 222), "f")
before = resident()
gemmet.conv(x, w, out=out)
print(resident() - before)
""")
    assert kept < 64


def test_release_memory_frees_another_threads_workspace():
    kept, left = mebibytes("""
from concurrent.futures import ThreadPoolExecutor
x, w = np.ones((2, 64, 224, 448), "f")[..., ::2], np.ones((64, 64, 3, 3), "f")
out = np.ones((2, 64, 222, 222), "f")
with ThreadPoolExecutor(1) as pool:
    before = resident()
    pool.submit(gemmet.conv, x, w, out=out).result()
    kept = resident()
    gemmet.release_memory()
    print(kept - before, resident() - before)
assert (gemmet.conv(x, w) == 576).all()
""")
    if kept < 24:
        pytest.skip("needs oneDNN, whose plan stages the images")
    assert left < 8


def test_plans_of_many_shapes_are_bounded_and_freed():
    kept, left = mebibytes("""
w = np.ones((16, 16, 3, 3), "f")
before = resident()
for shape in range(2500):
    gemmet.conv(np.ones((1, 16, 4 + shape // 60, 4 + shape % 60), "f"), w)
kept = resident()
gemmet.release_memory()
print(kept - before, resident() - before)
""")
    assert kept < 192
    assert left < 24
