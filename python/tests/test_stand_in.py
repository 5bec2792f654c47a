"""A GPU's arrays and streams, on the stand-ins for AMD's libraries."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gemmet

MATRIX = np.array([[1.0, 2], [3, 4]])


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


def test_a_call_is_captured_after_a_warm_up_on_the_current_stream(cupy):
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
    with cupy.new_stream(), cupy.capture(), pytest.raises(gemmet.Unsupported, match="captured"):
        gemmet.matmul(a, a, out=out)


def test_threads_share_a_stream(cupy):
    def total(size):
        return gemmet.blas.asum(cupy.ndarray(np.ones(size)))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(1, 400))) == list(range(1, 400))
