"""Streams and graphs, on an NVIDIA GPU."""

import numpy as np
import pytest

import gemmet

if not any(device.startswith("cuda") for device in gemmet.devices()):
    pytestmark = pytest.mark.skip(reason="needs an NVIDIA GPU")


def test_a_call_waits_its_turn_on_torchs_current_stream(torch):
    a = torch.zeros(64, 64, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        out = gemmet.matmul(a, a)
        torch.cuda._sleep(100_000_000)
        a.fill_(1)
        assert gemmet.matmul(a, a, out=out).eq(64).all()


def test_torch_captures_calls_after_a_warm_up(torch):
    x = torch.ones(2, 8, 9, 9, device="cuda", dtype=torch.half)
    w = torch.ones(8, 8, 3, 3, device="cuda", dtype=torch.half)

    def layers():
        rows = gemmet.max_pool(gemmet.conv(x, w, activation="relu"), 2).flatten(1)
        return gemmet.matmul(rows, rows.T, alpha=1 / 72**2)

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        layers()
    with torch.cuda.graph(graph, stream=stream):
        out = layers()
        with pytest.raises(gemmet.Unsupported, match="captured"):
            gemmet.blas.asum(x.flatten())
    x.fill_(2)
    graph.replay()
    assert out.tolist() == [[288, 288], [288, 288]]


def test_cupy_captures_calls_on_its_current_stream(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        a, total = cupy.ones((8, 8)), cupy.zeros((8, 8))
        gemmet.matmul(a, a, out=total, beta=1)
        stream.begin_capture()
        gemmet.matmul(a, a, out=total, beta=1)
        graph = stream.end_capture()
        assert (total == 8).all()
        graph.launch(stream)
        assert (total == 16).all()


@pytest.mark.parametrize("rows", [3, 16, 300])
def test_fp8_is_scaled_by_rows_and_columns(torch, rows):
    x, w = (torch.randn(n, 512, device="cuda").to(torch.float8_e4m3fn) for n in (rows, 1000))
    x_scale, w_scale = torch.rand(rows, 1, device="cuda"), torch.rand(1000, device="cuda")
    right = x.double() @ w.double().T * x_scale * w_scale
    product = gemmet.matmul(x, w.T, a_scale=x_scale, b_scale=w_scale)
    assert (product - right).norm() < 1e-3 * right.norm()


def test_frameworks_mix_only_on_one_stream(torch, cupy):
    a, b = torch.ones(2, 2, device="cuda"), cupy.ones((2, 2), "f")
    assert gemmet.matmul(a, b).tolist() == [[2, 2], [2, 2]]
    with cupy.cuda.Stream(), pytest.raises(ValueError, match=r"^b: .*current stream"):
        gemmet.matmul(a, b)


def test_a_host_array_is_not_moved_in_silence(torch):
    with pytest.raises(ValueError, match=r"^b: "):
        gemmet.matmul(torch.ones(2, 2, device="cuda"), np.ones((2, 2), np.float32))
