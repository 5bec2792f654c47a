"""Under DDP and FSDP, every rank gets the gradients that one plain process gets."""

import os
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

import distributed_rank  # noqa: E402
from gradient_cases import DEVICES  # noqa: E402

# NCCL takes one rank for each card.
RANKS = {"cpu": 2, "cuda": 1}
# Of a gradient's norm.
TOLERANCES = {"fsdp2_bf16": 0.1}
OPERATIONS = ("conv2d", "group_norm", "layer_norm", "linear", "scaled_dot_product_attention")


def run_ranks(device, folder):
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    environment = os.environ | loopback | {"OMP_NUM_THREADS": "1"}
    command, count = [sys.executable, distributed_rank.__file__, device], RANKS[device]
    ranks = [
        subprocess.Popen([*command, str(rank), str(count), folder], env=environment)
        for rank in range(count)
    ]
    try:
        assert [each.wait(600) for each in ranks] == [0] * count
    finally:
        for each in ranks:
            each.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in range(count)]


def fault_of(name, result, expected):
    if isinstance(result, str):
        return result
    gradients, counts = result
    for place, (own, plain) in enumerate(zip(gradients, expected, strict=True)):
        error = (own - plain).norm() / plain.norm()
        if not error <= TOLERANCES.get(name, 2e-4):
            return f"Gradient {place} has a relative error of {error:.3g}."
    if not all(counts.get((operation, None)) for operation in OPERATIONS):
        return f"gemmet ran too little: {counts}"
    return None


# One test for all the cases, so that pytest-xdist's workers do not each start the ranks.
@pytest.mark.skipif(not torch.distributed.is_available(), reason="needs torch.distributed")
@pytest.mark.parametrize("device", DEVICES)
def test_every_rank_gets_the_gradients_of_the_whole_batch(device, tmp_path):
    expected = distributed_rank.train("cpu")
    faults = [
        f"{name}, rank {rank}: {fault}"
        for rank, results in enumerate(run_ranks(device, tmp_path))
        for name in distributed_rank.CASES
        if (fault := fault_of(name, results[name], expected))
    ]
    if faults:
        pytest.fail("\n".join(faults))
