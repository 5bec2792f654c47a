"""A GPU's arrays and streams, on the stand-ins for AMD's libraries."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gemmet

MATRIX = np.array([[1.0, 2], [3, 4]])
STAGED = [[128, 128]] * 4096


@pytest.fixture
def cupy(monkeypatch):
    try:
        import pretend_cupy
    except OSError:
        pytest.skip("needs the stand-ins on LD_LIBRARY_PATH")
    if not hasattr(pretend_cupy.hip, "stand_in_waits"):
        pytest.skip("this is AMD's real runtime")
    monkeypatch.setitem(sys.modules, "cupy", pretend_cupy)
    return pretend_cupy


def test_arrays_and_scalars_stay_on_the_device(cupy):
    a, alpha = cupy.ndarray(MATRIX), cupy.ndarray(np.array([2.0]))
    product = gemmet.matmul(a, cupy.ndarray(MATRIX.T), alpha=alpha)
    assert product.tolist() == [[10, 22], [22, 50]]
    with pytest.raises(ValueError, match=r"^b: "):
        gemmet.matmul(a, MATRIX)
    with pytest.raises(ValueError, match=r"^a: is on cpu"):
        gemmet.matmul(MATRIX, a)


def test_copies_cross_both_ways(cupy):
    on_device = gemmet.copy(MATRIX[::-1], cupy.empty((2, 2), float))
    assert gemmet.copy(on_device, np.empty((2, 2))).tolist() == [[3, 4], [1, 2]]
    assert gemmet.fill(2**53 + 1, cupy.empty(2, np.int64)).tolist() == [2**53 + 1] * 2


def test_a_call_is_captured_after_a_warm_up_on_any_stream(cupy):
    a, out, vector = cupy.ndarray(MATRIX), cupy.empty((2, 2), float), cupy.ndarray(MATRIX[0])
    with cupy.new_stream():
        gemmet.matmul(a, a, out=out)
        with cupy.capture():
            gemmet.matmul(a, a, out=out, alpha=2)
            with pytest.raises(gemmet.Unsupported, match="captured"):
                gemmet.blas.asum(vector)
            with pytest.raises(gemmet.Unsupported, match="captured"):
                gemmet.copy(MATRIX, out)
    assert out.tolist() == [[14, 20], [30, 44]]
    with cupy.new_stream(), cupy.capture():
        gemmet.matmul(a, a, out=out)
    assert out.tolist() == [[7, 10], [15, 22]]


@pytest.fixture
def staged(cupy):
    """A product that needs 4 MiB of scratch, as `a` has no contiguous dimension."""
    a, b = cupy.ndarray(np.ones((4096, 256))), cupy.ndarray(np.ones((128, 2)))
    a.shape, a.strides = (4096, 128), (2048, 16)
    out = cupy.empty((4096, 2), float)
    return lambda: gemmet.matmul(a, b, out=out)


def test_scratch_is_borrowed_from_the_pool_and_streams_hold_none(cupy, staged):
    staged()
    requests, free = cupy.pool.requests, cupy.free_bytes()
    for _ in range(16):
        with cupy.new_stream():
            assert staged().tolist() == STAGED
    assert cupy.pool.requests == requests + 16
    assert (cupy.pool.used_bytes, cupy.free_bytes()) == (0, free)


def test_a_small_need_does_not_ask_the_pool(cupy):
    requests = cupy.pool.requests
    assert gemmet.fill(3, cupy.empty(2, float)).tolist() == [3, 3]
    assert cupy.pool.requests == requests


def test_a_pool_with_little_room_gets_a_smaller_plan(cupy, staged, monkeypatch):
    monkeypatch.setattr(cupy.pool, "most_bytes", 3 * 2**20)
    assert staged().tolist() == STAGED


def test_another_error_of_the_pool_passes_through(cupy, staged, monkeypatch):
    monkeypatch.setattr(cupy.cuda, "alloc", lambda size: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        staged()
    monkeypatch.undo()
    assert staged().tolist() == STAGED


def test_the_pool_may_call_gemmet(cupy, staged, monkeypatch):
    """As a finaliser might, while the allocator collects garbage."""
    source, other = cupy.ndarray(MATRIX), cupy.empty((2, 2), float)
    monkeypatch.setattr(
        cupy.cuda, "alloc", lambda size: gemmet.copy(source, other) and cupy.MemoryPointer(size)
    )
    assert staged().tolist() == STAGED
    assert other.tolist() == MATRIX.tolist()


def test_a_call_that_was_tuned_on_one_stream_is_captured_on_another(cupy):
    a, out = cupy.ndarray(np.ones((5, 5))), cupy.empty((5, 5), float)
    gemmet.set_tuning(True)
    try:
        gemmet.matmul(a, a)
    finally:
        gemmet.set_tuning(False)
    with cupy.new_stream(), cupy.capture():
        gemmet.matmul(a, a, out=out)
    assert out.tolist() == [[5] * 5] * 5


def test_a_graphs_scratch_is_its_own_until_it_ends(cupy, staged):
    gemmet.release_memory()
    staged()
    free = cupy.free_bytes()
    with cupy.new_stream(), cupy.capture() as destroy:
        for _ in range(10):
            staged()
    assert 2**22 <= free - cupy.free_bytes() < 2**23
    destroy()
    staged()
    assert cupy.free_bytes() == free


def test_threads_share_a_stream(cupy):
    def total(size):
        return gemmet.blas.asum(cupy.ndarray(np.ones(size)))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(1, 400))) == list(range(1, 400))
