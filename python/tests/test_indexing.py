"""gather, scatter and rope, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gemmet

needs_cuda = pytest.mark.skipif(
    not any(device.startswith("cuda") for device in gemmet.devices()), reason="needs an NVIDIA GPU"
)


def rotated(x, angles, positions, interleaved=False):
    """By complex multiplication."""
    pairs = angles.shape[1]
    first, second = (
        (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2))
        if interleaved
        else (slice(pairs), slice(pairs, 2 * pairs))
    )
    turned = (x[..., first] + 1j * x[..., second]) * np.exp(1j * angles[positions])[:, None]
    result = x.copy()
    result[..., first], result[..., second] = turned.real, turned.imag
    return result


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("indices", [2, [2, 0, 2], [[0, 1], [1, 2]]])
def test_gather_is_take(kind, draw, axis, indices):
    x = draw(3, 4, 5)
    expected = np.take(x, indices, axis)
    result = gemmet.gather(kind.put(x), kind.put(indices), axis=axis)
    assert_array_equal(kind.get(result), expected, strict=True)
    assert gemmet.gather_shape(x.shape, np.shape(indices), axis=axis) == expected.shape
    out = kind.put(np.zeros_like(expected))
    assert gemmet.gather(kind.put(x), kind.put(np.int32(indices)), axis=axis, out=out) is out
    assert_array_equal(kind.get(out), expected)


@pytest.mark.parametrize(("add", "expected"), [(False, [4, 9, 3]), (True, [13, 9, 13])])
def test_scatter_skips_negative_indices_and_keeps_the_last_or_adds(kind, add, expected):
    out = kind.put([[9.0] * 3])
    result = gemmet.scatter(
        kind.put([[1.0, 2, 3, 4]]), kind.put([2, -1, 2, 0]), out, axis=1, add=add
    )
    assert result is out
    assert_array_equal(kind.get(out), [expected])


@pytest.mark.parametrize("interleaved", [False, True])
def test_rope_is_a_complex_multiplication(kind, draw, interleaved):
    x, angles = draw(2, 3, 4, 10), draw(7, 4)
    tables = kind.put(np.cos(angles)), kind.put(np.sin(angles))
    result = gemmet.rope(kind.put(x), *tables, interleaved=interleaved)
    assert_allclose(kind.get(result), rotated(x, angles, [range(4)], interleaved), atol=1e-14)
    positions, given = np.array([[6, 0, 3, 3], [1, 2, 5, 4]]), kind.put(x)
    gemmet.rope(given, *tables, positions=kind.put(positions), interleaved=interleaved, out=given)
    assert_allclose(kind.get(given), rotated(x, angles, positions, interleaved), atol=1e-14)


def test_packed_sequences_are_appended_to_their_pages(kind, draw):
    q, k, v, angles = draw(1, 4, 5, 8), draw(1, 2, 5, 8), draw(1, 2, 5, 6), draw(4, 4)
    keys, values = kind.put(np.zeros((4, 2, 2, 8))), kind.put(np.zeros((4, 2, 2, 6)))
    positions = [[0, 1, 2, 1, 0]]
    result = gemmet.rope_and_append(
        *map(kind.put, (q, k, v, np.cos(angles), np.sin(angles))),
        keys,
        values,
        positions=kind.put(positions),
        page_table=kind.put([[3, 0], [1, 2]]),
        query_starts=kind.put([0, 3, 4]),
        out=kind.put(q),
    )
    expected = rotated(q, angles, positions)
    expected[:, :, 4] = 0
    assert_allclose(kind.get(result), expected, atol=1e-14)
    for cache, new in ((keys, rotated(k, angles, positions)), (values, v)):
        expected = np.zeros(cache.shape)
        expected[[3, 3, 0, 1], :, [0, 1, 0, 1]] = new[0, :, :4].swapaxes(0, 1)
        assert_allclose(kind.get(cache), expected, atol=1e-14)


def test_an_index_out_of_range_raises_once(kind):
    x = kind.put([1.0, 2])

    def gather_twice(index):
        kind.get(gemmet.gather(x, kind.put([index])))
        return kind.get(gemmet.gather(x, kind.put([0])))

    with pytest.raises(gemmet.InvalidArgument, match=r"^indices: .*out of range"):
        gather_twice(2)
    assert gather_twice(1) == 1


def test_wrong_arguments_are_refused_by_name():
    x = np.ones((2, 2))
    with pytest.raises(gemmet.InvalidArgument, match=r"^indices: "):
        gemmet.gather(x, np.ones(2))
    with pytest.raises(gemmet.InvalidArgument, match=r"^axis: "):
        gemmet.gather(x, np.array([0]), axis=2)
    with pytest.raises(gemmet.InvalidArgument, match=r"^out: "):
        gemmet.scatter(x, np.array([0, 1]), None)
    with pytest.raises(gemmet.InvalidArgument, match=r"^x: "):
        gemmet.rope(x, x, x)


def check_replays(x, index, out, replay):
    """The graph gathers from x. Its stream is not the current one, on which it is replayed."""
    gemmet.release_memory()
    for _ in range(2):
        index[0] = 2
        replay()
        assert out.item() == 0
        with pytest.raises(gemmet.InvalidArgument, match=r"^indices: .*earlier gather"):
            gemmet.add(x, 1)
        index[0] = 1
        replay()
        assert out.item() == 2
        gemmet.add(x, 1)


@needs_cuda
def test_a_replay_of_torchs_graph_reports_to_another_stream(torch):
    x, index = torch.tensor([1.0, 2], device="cuda"), torch.tensor([0], device="cuda")
    out = gemmet.gather(x, index)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        gemmet.gather(x, index, out=out)
    check_replays(x, index, out, graph.replay)


@needs_cuda
def test_a_replay_of_cupys_graph_reports_to_another_stream(cupy):
    x, index = cupy.array([1.0, 2]), cupy.array([0])
    out = gemmet.gather(x, index)
    with cupy.cuda.Stream(non_blocking=True) as side:
        side.begin_capture()
        gemmet.gather(x, index, out=out)
        graph = side.end_capture()
    check_replays(x, index, out, graph.launch)
