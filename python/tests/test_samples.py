"""PyTorch's own sample inputs give the same under gemmet.torch as without it.

Each test draws a few of its calls, unless GEMMET_TEST_SAMPLES=all. GEMMET_TEST_SEED gives others.
"""

import os
import random
import re
from itertools import chain, product
from typing import NamedTuple

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")  # For torch.testing._internal.

import sample_calls  # noqa: E402
from gradient_cases import DEVICES  # noqa: E402
from sample_checks import NOISE, Tolerance, Variant, compare, innermost, with_gaps  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")
each_device = pytest.mark.parametrize("device", DEVICES)
TAKES_ALL = os.environ.get("GEMMET_TEST_SAMPLES") == "all"


def ranks(*names):
    return [f"{name}{rank}d" for name in names for rank in (1, 2, 3)]


OPERATORS = [
    *["linear", "matmul", "mm", "bmm", "addmm", "baddbmm"],
    *ranks("conv", "conv_transpose", "max_pool", "avg_pool", "adaptive_avg_pool"),
    *["scaled_dot_product_attention", "multi_head_attention_forward", "cross_entropy"],
    *["layer_norm", "rms_norm", "group_norm", "batch_norm"],
    *["softmax", "softmax.with_dtype", "log_softmax", "log_softmax.with_dtype"],
    *(f"interpolate.{mode}" for mode in ("nearest", "nearest-exact", "linear", "bilinear")),
    *(f"interpolate.{mode}" for mode in ("bicubic", "trilinear", "area")),
]
MODULES = [
    *ranks("Conv", "ConvTranspose", "MaxPool", "AvgPool", "AdaptiveAvgPool", "BatchNorm"),
    *["Linear", "LayerNorm", "RMSNorm", "GroupNorm", "Softmax", "LogSoftmax", "CrossEntropyLoss"],
    *["MultiheadAttention", "TransformerEncoderLayer", "TransformerDecoderLayer"],
]
# The least share of the valid calls that must run on gemmet, by the first pattern that matches.
# Many samples are empty, or have no batch, or ask for indices or a size that gemmet lacks.
SHARES = {
    "interpolate.(nearest-exact|bicubic|area)|AdaptiveAvgPool3d": 0,
    "(?i).*pool|interpolate": 0.08,
    "(?i)conv|matmul|mm|RMSNorm": 0.2,
    "": 0.4,
}
TOLERANCES = {
    # A fused kernel's backward pass reads the rounded result, where PyTorch's math kernel does not.
    # Terms as large as 9 * 9 then cancel.
    "scaled_dot_product_attention": Tolerance(slacks={torch.float16: 0.016, torch.bfloat16: 0.13}),
    # In a row of one element all terms cancel, and 1 / sqrt(eps) multiplies their rounding.
    "layer_norm": Tolerance(slacks={torch.float32: 4e-4}),
    "multi_head_attention_forward": Tolerance(steps=6),
    "MultiheadAttention": Tolerance(steps=6),
    "TransformerEncoderLayer": Tolerance(steps=12),
    "TransformerDecoderLayer": Tolerance(steps=20),
}

VARIANTS = {
    "twice differentiated": Variant(order=2),
    "without grad": Variant(order=0),
    "with gaps": Variant(with_gaps),
    "channels last": Variant(innermost(1)),
    "transposed": Variant(innermost(-2), order=2),
    "frozen input": Variant(frozen=slice(1)),
    "frozen weights": Variant(frozen=slice(1, None)),
    "overwritten": Variant(overwrites=True),
    "autocast to bf16": Variant(autocast=torch.bfloat16, order=2),
    "autocast to f16": Variant(innermost(1), autocast=torch.float16),
}

CASTS = [torch.Tensor.double, torch.Tensor.bfloat16, torch.Tensor.float]
# These are for the CPU. On a GPU, a kernel's failed assertion would spoil the later tests' context.
TENSOR_CHANGES = [
    lambda x: x.long() + 9,  # An integer mask, or targets beyond the classes.
    lambda x: x[None],
    lambda x: x.sum(0).to(x.dtype),
    lambda x: x[:1],
    lambda x: x[..., :0],
    lambda x: torch.cat([x, x], 0),
    lambda x: torch.cat([x, x], -1),
]
OPTION_CHANGES = {
    int: [lambda n: 0, lambda n: -1, lambda n: n + 1, lambda n: n + 5, float, bool],
    float: [lambda x: 0.0, lambda x: -x, lambda x: x + 1, int],
    bool: [lambda flag: not flag, int],
    str: [str.upper],
}


@pytest.fixture(autouse=True)
def without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture
def choose(request):
    """Seeds the samples' values too, by the test's name."""
    generator = random.Random(request.node.name + os.environ.get("GEMMET_TEST_SEED", "0"))
    torch.manual_seed(generator.getrandbits(32))

    def some(choices, count):
        choices = list(choices)
        return choices if TAKES_ALL else generator.sample(choices, min(count, len(choices)))

    return some


class Tally(NamedTuple):
    refused: int  # By PyTorch.
    accepted: int
    taken: int  # Those of the accepted in which gemmet ran.


def check(cases, device, name=None):
    faults, verdicts, tolerance = [], [], TOLERANCES.get(name, Tolerance())
    for call, variant in cases:
        fault, is_accepted, has_run = compare(call, VARIANTS[variant], device, tolerance)
        verdicts.append((not is_accepted, is_accepted, is_accepted and has_run))
        faults += [f"{fault}\n    {variant}: {call}"] if fault else []
    if faults:
        pytest.fail("\n".join([f"{len(faults)} faults", *faults[:6]]))
    return Tally(*map(sum, zip(*verdicts, strict=True)))


def check_share(tally, name):
    least = next(share for pattern, share in SHARES.items() if re.match(pattern, name))
    assert tally.taken / tally.accepted >= least


@each_device
@pytest.mark.parametrize("name", OPERATORS)
def test_operators(name, device, choose):
    cases = []
    for dtype in NOISE:
        cases += choose(product(sample_calls.operator_calls(name, device, dtype), VARIANTS), 40)
    check_share(check(cases, device, name), name)


@each_device
@pytest.mark.parametrize("name", MODULES)
def test_modules(name, device, choose):
    cases = []
    for dtype in NOISE:
        calls = sample_calls.module_calls(name, device, dtype, lambda each: choose(each, 8))
        cases += choose(product(calls, VARIANTS), 12)
    check_share(check(cases, device, name), name)


@each_device
@pytest.mark.parametrize("dtype", [torch.int64, torch.complex64], ids=str)
def test_other_dtypes_stay_with_pytorch(dtype, device, choose):
    calls = [choose(sample_calls.operator_calls(name, device, dtype), 8) for name in OPERATORS]
    tally = check(product(chain(*calls), ["without grad"]), device)
    assert tally.taken == 0 < tally.refused


@each_device
def test_pytorchs_errors(device):
    calls = [sample_calls.operator_errors(name, device) for name in OPERATORS]
    calls += [sample_calls.module_errors(name, device) for name in MODULES]
    assert check(product(chain(*calls), ["without grad", "frozen input"]), device).refused > 100


def changed_calls(name, device, dtype, changes, choose):
    calls = choose(sample_calls.operator_calls(name, device, dtype), 12)
    return [each for call in calls for each in sample_calls.spoiled(call, changes)]


@each_device
@pytest.mark.parametrize("name", OPERATORS)
def test_one_tensor_is_changed(name, device, choose):
    changes, cases = {torch.Tensor: CASTS + (TENSOR_CHANGES if device == "cpu" else [])}, []
    for dtype in (torch.float32, torch.bfloat16):
        calls = changed_calls(name, device, dtype, changes, choose)
        cases += choose(product(calls, ["frozen input", "autocast to bf16"]), 32)
    assert check(cases, device, name).accepted > 0


@pytest.mark.parametrize(
    "name", [each for each in OPERATORS if each not in ("linear", "matmul", "mm", "bmm")]
)
def test_one_option_is_changed(name, choose):
    """With no gradients, as PyTorch's max_pool crashes on a window that holds only padding."""
    calls = changed_calls(name, "cpu", torch.float32, OPTION_CHANGES, choose)
    assert check(product(choose(calls, 64), ["without grad"]), "cpu", name).accepted > 0
