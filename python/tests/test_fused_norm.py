"""The row norms' residual, sum and mixed dtypes."""

import numpy as np
import pytest

import gemmet


@pytest.mark.parametrize("norm", [gemmet.layer_norm, gemmet.rms_norm])
def test_a_residual_stream_of_float32_beside_float16(norm):
    random = np.random.default_rng(0)
    x = random.standard_normal((3, 40)).astype(np.float16)
    stream = random.standard_normal((3, 40)).astype(np.float32)
    total = x + stream
    result = norm(x, residual=stream, sum=stream)
    np.testing.assert_array_equal(stream, total)
    assert result.dtype == np.float16
    np.testing.assert_allclose(result, norm(total), rtol=1e-3, atol=1e-6)
    np.testing.assert_array_equal(norm(total, out=np.empty_like(x)), result)


def test_a_sum_needs_a_residual():
    x = np.ones(4, np.float32)
    with pytest.raises(ValueError, match="sum: needs a residual"):
        gemmet.rms_norm(x, sum=x.copy())
