"""The switch for results that do not depend on the batch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gemmet


@pytest.fixture(autouse=True)
def invariant():
    assert not gemmet.is_batch_invariant()
    gemmet.set_batch_invariant(True)
    yield
    gemmet.set_batch_invariant(False)


def test_a_row_alone_has_the_bits_that_it_has_in_a_batch():
    assert gemmet.is_batch_invariant()
    draw = np.random.default_rng(0)
    x, w = draw.standard_normal((70, 900), "f"), draw.standard_normal((300, 900), "f")

    def layer(rows):
        return gemmet.softmax(gemmet.matmul(gemmet.rms_norm(rows), w.T), scale=0.1)

    np.testing.assert_array_equal(layer(x[3:4]), layer(x)[3:4])


def test_it_reaches_every_thread_and_can_be_turned_off():
    x = np.ones((1, 1, 3, 3), "f")
    with ThreadPoolExecutor(1) as other:
        with pytest.raises(gemmet.Unsupported, match="batch-invariant"):
            other.submit(gemmet.conv, x, x).result()
        gemmet.set_batch_invariant(False)
        assert other.submit(gemmet.conv, x, x).result().item() == 9
