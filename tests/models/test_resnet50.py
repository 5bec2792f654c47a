"""The example that GEMMET_TEST_EXAMPLE names against timm, with the pretrained weights."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

timm = pytest.importorskip("timm")
torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")
Image = pytest.importorskip("PIL.Image")

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gemmet/resnet50"


def example(*arguments):
    command = [os.environ["GEMMET_TEST_EXAMPLE"], *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    for lack in ("could not download the weights", "reads no pictures"):
        if lack in result.stderr:
            pytest.skip(result.stderr)
    assert result.returncode == 0, result.stderr
    return result.stdout


def logits(*arguments):
    return torch.tensor(json.loads(example("--json", *arguments))["logits"])


def relative_errors(values, right):
    return (values - right).norm(dim=1) / right.norm(dim=1)


def picture(width, height, turns):
    """A coloured spiral, with both smooth parts and sharp edges."""
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    spiral = np.sin(turns * np.hypot(x, y) + 3 * np.arctan2(y, x))
    return Image.fromarray(np.uint8(255 * np.stack([spiral > 0, spiral**2, (x + 1) / 2], -1)))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    file = tmp_path_factory.mktemp("first") / "input.safetensors"
    safetensors.save_file({"input": torch.zeros(1, 3, 32, 32)}, file)
    example("--tensor", file)  # This downloads the weights.
    network = timm.create_model("resnet50.a1_in1k").eval().requires_grad_(False)
    network.load_state_dict(safetensors.load_file(CACHE / "model.safetensors"))
    return network


@pytest.fixture(scope="module")
def prepare(model):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return lambda pictures: torch.stack([transform(each.convert("RGB")) for each in pictures])


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_logits_match_on_the_same_input(model, prepare, tmp_path, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    batch = prepare([picture(300, 260, 9), picture(240, 320, 40)])
    safetensors.save_file({"input": batch}, tmp_path / "input")
    arguments = ["--tensor", tmp_path / "input", "--weights", CACHE, "--device", device]
    right = model(batch)
    assert relative_errors(logits(*arguments, "--dtype", "f32"), right).max() < 1e-4
    assert torch.equal(logits(*arguments, "--dtype", "f16").argmax(1), right.argmax(1))


def test_pictures_are_read_and_resized_as_timm_does(model, prepare, tmp_path):
    files = [tmp_path / name for name in ("wide.png", "tall.jpg", "small grey.png")]
    picture(641, 400, 20).save(files[0])
    picture(333, 500, 9).save(files[1], quality=95)
    picture(90, 70, 9).convert("L").save(files[2])
    right = model(prepare(map(Image.open, files)))
    # Pillow rounds each pass of a resize to bytes, and decoders of JPEG differ in the last bit.
    assert relative_errors(logits(*files, "--dtype", "f32"), right).max() < 0.02
    printed = re.findall(r"([\d.]+)% +(\d+)", example(files[0], "--dtype", "f32"))
    chances, classes = right[0].softmax(0).topk(5)
    assert int(printed[0][1]) == classes[0]
    assert [float(chance) / 100 for chance, _ in printed] == pytest.approx(
        chances.tolist(), abs=0.02
    )
