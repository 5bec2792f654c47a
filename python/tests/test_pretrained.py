"""Pretrained models give the same answers on gemmet.

They download 1 GB, so they run only with GEMMET_TEST_PRETRAINED=1. Whisper's needs espeak-ng.
"""

import copy
import io
import os
import shutil
import subprocess
import wave

import numpy as np
import pytest

if os.environ.get("GEMMET_TEST_PRETRAINED") != "1":
    pytest.skip("needs GEMMET_TEST_PRETRAINED=1", allow_module_level=True)

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from gradient_cases import DEVICES  # noqa: E402
from torch._inductor import config as inductor_config  # noqa: E402

import gemmet.torch  # noqa: E402

pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture(autouse=True)
def inference_in_f32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    with torch.no_grad(), inductor_config.patch(freezing=True):
        yield


def on_gemmet(function, *arguments, **options):
    gemmet.torch.reset_counts()
    result = function(*arguments, **options)
    assert any(reason is None for _, reason in gemmet.torch.counts())
    return result


def check_logits(model, inputs, choices):
    """One pass has eager's logits and first choices, under `accelerate` and the back end."""
    expected = model(**inputs).logits
    accelerated = gemmet.torch.accelerate(copy.deepcopy(model))
    # Thrice, as its modules are traced and then replayed.
    for side in (*[accelerated] * 3, torch.compile(model, backend="gemmet")):
        logits = on_gemmet(side, **inputs).logits
        assert (logits - expected).abs().max() <= 1e-4 * expected.abs().max()
        assert torch.equal(logits.topk(choices).indices, expected.topk(choices).indices)


def generate_alike(model, **options):
    expected = model.generate(do_sample=False, **options)
    accelerated = gemmet.torch.accelerate(copy.deepcopy(model))
    assert torch.equal(on_gemmet(accelerated.generate, do_sample=False, **options), expected)
    assert not [key for key in gemmet.torch.counts() if key[1] is not None]
    # As loaded, weights may lie misaligned in a mapped file, and those stay with PyTorch.
    gemmet.torch.accelerate(model)
    assert torch.equal(model.generate(do_sample=False, **options), expected)
    gemmet.torch.restore(model)
    return expected


def test_gpt2_writes_the_same_text(device):
    name = "openai-community/gpt2"
    model = transformers.GPT2LMHeadModel.from_pretrained(name).to(device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    prompts = ["Monday, Tuesday, Wednesday,", "The best way to multiply two large matrices is"]
    inputs = tokenizer(prompts, padding=True, return_tensors="pt").to(device)
    tokens = generate_alike(model, **inputs, max_new_tokens=24, pad_token_id=tokenizer.eos_token_id)
    assert "Thursday" in tokenizer.decode(tokens[0])
    check_logits(model, {"input_ids": tokens[1:], "use_cache": False}, choices=1)


def test_vit_names_the_same_classes(device):
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    y, x = torch.meshgrid(*[torch.linspace(-1, 1, 224)] * 2, indexing="ij")
    spiral = torch.sin(25 * torch.hypot(x, y) + torch.atan2(y, x))
    squares = torch.sign(torch.sin(12 * x) * torch.sin(12 * y))
    pictures = torch.stack([spiral, spiral * x, y, squares, squares, squares]).view(2, 3, 224, 224)
    check_logits(model.to(device), {"pixel_values": pictures.to(device)}, choices=5)


def speech(text, rate):
    if not shutil.which("espeak-ng"):
        pytest.skip("needs espeak-ng")
    sound = subprocess.check_output(["espeak-ng", "-s", "140", "--stdout", text])
    with wave.open(io.BytesIO(sound)) as file:
        samples = np.frombuffer(file.readframes(len(sound)), np.int16) / 2**15
        step = file.getframerate() / rate
    return np.interp(np.arange(0, len(samples), step), np.arange(len(samples)), samples)


def test_whisper_hears_the_same_words(device):
    name, rate = "openai/whisper-tiny", 16000
    sound = speech("The weather is very nice today and we are going for a walk.", rate)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name).to(device)
    processor = transformers.WhisperProcessor.from_pretrained(name)
    inputs = processor(sound, sampling_rate=rate, return_tensors="pt").to(device)
    tokens = generate_alike(model, **inputs, language="en", max_new_tokens=24)
    assert "we are going" in processor.decode(tokens[0]).lower()
    check_logits(model, {**inputs, "decoder_input_ids": tokens, "use_cache": False}, choices=1)
