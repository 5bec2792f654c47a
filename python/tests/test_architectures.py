"""Models of timm and transformers get from gemmet what they get from PyTorch.

Each runs three times: in f64, eagerly, and on gemmet. Every output, gradient and buffer of
gemmet's must be about as near to f64's as eager's is. The CPU runs a few models, or all of them
with GEMMET_TEST_ALL_MODELS=1.
"""

import copy
import os
import re
import statistics
from collections import Counter
from dataclasses import dataclass

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("timm")
pytest.importorskip("transformers")

from architectures import ARCHITECTURES  # noqa: E402
from torch.profiler import ProfilerActivity, profile  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

import gemmet.torch  # noqa: E402

EVERYTHING = os.environ.get("GEMMET_TEST_ALL_MODELS") == "1"
FEW = ["resnext", "efficientnet", "convnext", "swin", "bert", "gpt2", "llama", "t5", "whisper"]
COMPILED = ["resnet", "convnext", "vit", "bert", "llama"]
MOST_ERROR = 4  # As a multiple of eager's
DRAWS = 4
CALLS = 3  # An accelerated module is traced in its second call, and replayed from its third.
MODES = ["inference", "eval", "training"]  # "eval" has gradients, as in fine-tuning.
# The precision, and whether images are channels-last
SETTINGS = [("f32", False), ("f32", True), ("bf16", True), ("autocast", False)]
LEFT_TO_PYTORCH = {("rms_norm", "mixed dtypes")}
PRODUCTS = re.compile("aten::(.*mm$|convolution|scaled_dot_product)")


@dataclass
class Setting:
    device: str
    precision: str
    channels_last: bool

    @property
    def dtype(self):
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    @property
    def epsilon(self):
        return torch.finfo(torch.float32 if self.precision == "f32" else torch.bfloat16).eps

    def place(self, tensor):
        tensor = tensor.to(self.device, self.dtype if tensor.is_floating_point() else None)
        if self.channels_last and tensor.dim() == 4:
            return tensor.contiguous(memory_format=torch.channels_last)
        return tensor


def cases(names, precisions, on_cpu):
    found = []
    for device in ("cpu", "cuda"):
        for name in names:
            images = ARCHITECTURES[name].has_images
            for precision, channels_last in dict.fromkeys((p, c and images) for p, c in precisions):
                if device == "cuda":
                    runs, needs = torch.cuda.is_available(), "an NVIDIA GPU"
                else:
                    runs, needs = EVERYTHING or name in on_cpu, "GEMMET_TEST_ALL_MODELS=1"
                case = pytest.param(
                    ARCHITECTURES[name],
                    Setting(device, precision, channels_last),
                    id=f"{device}-{name}-{precision}" + "-channels_last" * channels_last,
                    marks=pytest.mark.skipif(not runs, reason=f"needs {needs}"),
                )
                found.append(case)
    return found


@pytest.fixture(autouse=True)
def strict_f32(monkeypatch):
    """TF32 is a permission, so with it eager's error would say nothing of gemmet's."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@torch.no_grad()
def draw(architecture, setting, seed):
    """A model and its inputs, with no bias, scale or statistic left at 0 or 1 to hide a fault."""
    torch.manual_seed(seed)
    model, inputs = architecture.build(), architecture.draw()
    for parameter in model.parameters():
        if parameter.squeeze().dim() <= 1:
            parameter.add_(torch.randn_like(parameter), alpha=0.2)
        else:  # The usual small weights would make attention uniform.
            parameter.normal_(std=parameter[0].numel() ** -0.5)
    norms = [module for module in model.modules() if hasattr(module, "running_mean")]
    if norms:
        for norm in norms:
            norm.momentum = 1.0
        model.train()(**architecture.draw())
        for norm in norms:
            norm.momentum = 0.1
    model.to(setting.device, setting.dtype)
    if setting.channels_last:
        model.to(memory_format=torch.channels_last)
    return model, {k: setting.place(v) if torch.is_tensor(v) else v for k, v in inputs.items()}


def cotangent(output):
    values = torch.randn(output.shape, generator=torch.Generator().manual_seed(output.numel()))
    return (values / output.numel() ** 0.5).bfloat16().to(output)


def step(model, call, inputs, mode, autocast):
    """The tensors of one step, by their kind and name."""
    dtype, device = next((p.dtype, p.device.type) for p in model.parameters())
    leaves = {
        # wav2vec 2.0 sets the flag itself, which fails if it is set already.
        name: value.detach().to(dtype).requires_grad_(name != "input_values")
        for name, value in inputs.items()
        if torch.is_tensor(value) and value.is_floating_point()
    }
    with (
        torch.set_grad_enabled(mode != "inference"),
        torch.autocast(device, torch.bfloat16, enabled=autocast),
    ):
        out = call(**inputs | leaves)
    outputs = dict(enumerate(x for x in tree_leaves(out) if torch.is_tensor(x)))
    if mode != "inference":
        torch.autograd.backward(list(outputs.values()), [cotangent(x) for x in outputs.values()])
    leaves.update(model.named_parameters())
    return {
        **{("output", name): x.detach() for name, x in outputs.items()},
        **{("buffer", name): x.clone() for name, x in model.named_buffers()},
        **{("gradient", name): x.grad for name, x in leaves.items() if x.grad is not None},
    }


def eagerly(model):
    """On a GPU, PyTorch 2.11's gradient of a padded, channels-last avg_pool2d omits the padding."""
    for module in model.modules():
        if isinstance(module, torch.nn.AvgPool2d) and module.padding:
            module.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    return model


def steps(original, inputs, mode, autocast=False, wrap=eagerly, calls=1):
    """The results of the same step, over and over, on one copy of the model."""
    model = copy.deepcopy(original).train(mode == "training")
    call = wrap(model)
    for _ in range(calls):
        yield step(model, call, inputs, mode, autocast)
        model.zero_grad()
        for buffer, start in zip(model.buffers(), original.buffers(), strict=True):
            buffer.copy_(start)


def form_of(tensor):
    strides = [s for s, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
    return tensor.dtype, tensor.shape, strides


def norms_of(tensors):
    """Each one's root mean square, with one wait for the device."""
    norms = torch.stack([x.double().square().mean().sqrt() for x in tensors.values()])
    return dict(zip(tensors, norms.tolist(), strict=True))


def excesses(ours, eager, exact, epsilon):
    """For each tensor that is too far from the exact one, its error as a multiple of the noise."""
    sizes = norms_of(exact)
    errors, noises = (
        norms_of({key: side[key].double() - x.double() for key, x in exact.items()})
        for side in (ours, eager)
    )
    # Eager's error in a tensor of a few numbers may be small by luck, so the noise is at least a
    # rounding, and for a gradient the median gradient's. One that cancels to zero, such as that of
    # a bias before a norm, is only the rounding of addends like the others'.
    gradients = [key for key in exact if key[0] == "gradient" and sizes[key] > 0]
    floors = {key: epsilon * size for key, size in sizes.items()}
    if gradients:
        share = max(epsilon, statistics.median(noises[key] / sizes[key] for key in gradients))
        usual = statistics.median(sizes[key] for key in gradients)
        for key in (key for key in exact if key[0] == "gradient"):
            floors[key] = share * (sizes[key] if sizes[key] > 1e-6 * usual else usual)
    noises = {key: max(noises[key], floors[key], 1e-300) for key in exact}
    ratios = {key: errors[key] / noises[key] for key in exact}
    return {key: round(ratio, 1) for key, ratio in ratios.items() if not ratio <= MOST_ERROR}


def check(architecture, setting, mode, wrap):
    # A rounding can tip a ReLU, a maximum or a router the other way, which changes gradients by
    # far more than the noise. That is chance and a fault is not, so another draw tells them apart.
    for seed in range(DRAWS):
        model, inputs = draw(architecture, setting, seed)
        autocast = setting.precision == "autocast"
        (exact,) = steps(copy.deepcopy(model).double(), inputs, mode)
        (eager,) = steps(model, inputs, mode, autocast)
        gemmet.torch.reset_counts()
        wrong = {}
        for ours in steps(model, inputs, mode, autocast, wrap, CALLS):
            assert ours.keys() == eager.keys()
            for key, tensor in ours.items():
                assert form_of(tensor) == form_of(eager[key]), key
            assert torch.stack([x.isfinite().all() for x in ours.values()]).all()
            wrong |= excesses(ours, eager, exact, setting.epsilon)
        if not wrong or not (architecture.routes or all(kind == "gradient" for kind, _ in wrong)):
            break
    assert not wrong, f"{len(wrong)} of {len(exact)}: {Counter(wrong).most_common(6)}"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("architecture", "setting"), cases(ARCHITECTURES, SETTINGS, FEW))
def test_accelerate_matches_eager(architecture, setting, mode):
    check(architecture, setting, mode, gemmet.torch.accelerate)
    counts = gemmet.torch.counts()
    assert any(reason is None for _, reason in counts)
    assert {key for key in counts if key[1] is not None} <= LEFT_TO_PYTORCH, counts


@pytest.mark.parametrize(("architecture", "setting"), cases(ARCHITECTURES, [("f32", False)], FEW))
def test_no_product_escapes_the_count(architecture, setting):
    model, inputs = draw(architecture, setting, 0)

    def products(wrap, calls):
        with profile(activities=[ProfilerActivity.CPU], acc_events=True) as profiler:
            list(steps(model, inputs, "training", wrap=wrap, calls=calls))
        return {event.name for event in profiler.events() if PRODUCTS.match(event.name)}

    assert products(eagerly, 1)
    assert not products(gemmet.torch.accelerate, CALLS)


@pytest.mark.parametrize("mode", ["inference", "training"])
@pytest.mark.parametrize(
    ("architecture", "setting"), cases(COMPILED, [("f32", False), ("bf16", True)], [])
)
def test_the_back_end_matches_eager(architecture, setting, mode):
    from torch._inductor import config

    def compiled(model):
        torch.compiler.reset()
        return torch.compile(model, backend="gemmet")

    with config.patch(freezing=mode == "inference"):
        check(architecture, setting, mode, compiled)
    assert any(reason is None for _, reason in gemmet.torch.counts())
