"""The example that GEMMET_TEST_EXAMPLE names, against the same training in PyTorch."""

import json
import math
import os
import subprocess
from pathlib import Path

import pytest

TEXT = Path(__file__).parents[2] / "docs" / "architecture.md"
LAYERS, WIDTH, HEADS, CONTEXT, STEPS, RATE = 2, 64, 2, 48, 20, 3e-3
SMALL = ("--layers", LAYERS, "--width", WIDTH, "--heads", HEADS, "--context", CONTEXT, "--batch", 4)


def run(*arguments):
    command = [os.environ["GEMMET_TEST_EXAMPLE"], *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def train(*arguments):
    result = run(TEXT, *SMALL, "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and run(TEXT, "--steps", 0, "--device", "cuda").returncode != 0:
        pytest.skip("there is no NVIDIA GPU")
    return request.param


def loss_in_pytorch(torch, weights, tokens):
    functional = torch.nn.functional
    pairs = WIDTH // HEADS // 2
    angles = torch.arange(CONTEXT)[:, None] * 10000 ** (-torch.arange(pairs) / pairs)

    def rotated(x):
        a, b = x.chunk(2, -1)
        return torch.cat(
            [a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], -1
        )

    def norm(x, name):
        return functional.rms_norm(x, [WIDTH], weights[name], 1e-5)

    x = weights["embedding"][tokens[:, :-1]]
    for name in (f"layers.{layer}." for layer in range(LAYERS)):
        qkv = norm(x, name + "attention_norm") @ weights[name + "qkv"]
        q, k, v = qkv.unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(
            rotated(q), rotated(k), v, is_causal=True
        )
        x = x + attended.transpose(1, 2).flatten(2) @ weights[name + "output"]
        hidden = norm(x, name + "mlp_norm") @ weights[name + "up"] + weights[name + "up_bias"]
        x = x + functional.gelu(hidden) @ weights[name + "down"]
    return functional.cross_entropy((norm(x, "norm") @ weights["head"]).mT, tokens[:, 1:])


@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 1e-3), ("bf16", 3e-2)])
def test_the_losses_are_pytorchs(tmp_path, device, dtype, tolerance):
    torch = pytest.importorskip("torch")
    safetensors = pytest.importorskip("safetensors.torch")
    first, last = tmp_path / "first", tmp_path / "last"
    train("--steps", 0, "--seed", 5, "--save", first)
    steps = train(
        "--steps", STEPS, "--weights", first, "--save", last, "--device", device, "--dtype", dtype
    )

    weights = {name: array.requires_grad_() for name, array in safetensors.load_file(first).items()}
    groups = [
        {
            "params": [array for array in weights.values() if array.ndim == rank],
            "weight_decay": decay,
        }
        for rank, decay in ((2, 0.1), (1, 0))
    ]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.95))
    text = torch.tensor(list(TEXT.read_bytes()))
    expected = []
    for number, step in enumerate(steps, 1):
        for group in optimiser.param_groups:
            group["lr"] = RATE * (0.55 + 0.45 * math.cos(math.pi * number / STEPS))
        tokens = torch.stack([text[start : start + CONTEXT + 1] for start in step["starts"]])
        loss = loss_in_pytorch(torch, weights, tokens)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1)
        optimiser.step()
        expected.append(loss.item())
    assert len(expected) == STEPS
    assert expected[-1] < expected[0] - 1
    assert [step["loss"] for step in steps] == pytest.approx(expected, abs=tolerance)
    if dtype == "f32":
        torch.testing.assert_close(safetensors.load_file(last), weights, rtol=0, atol=1e-3)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_two_runs_give_the_same_bits(tmp_path, device, dtype):
    options = ("--steps", STEPS, "--device", device, "--dtype", dtype)
    runs = [train(*options, "--save", tmp_path / name) for name in "ab"]
    assert [step["loss"] for step in runs[0]] == [step["loss"] for step in runs[1]]
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_it_shows_its_progress():
    lines = run(TEXT, *SMALL, "--steps", 3).stdout.splitlines()
    assert [line.split(": loss ")[0] for line in lines] == [f"step {n} of 3" for n in (1, 2, 3)]


def test_what_it_cannot_use_is_named(tmp_path):
    short = tmp_path / "short"
    short.write_text("too short")
    train("--steps", 0, "--save", tmp_path / "narrow")
    for arguments, reason in [
        ([tmp_path / "absent"], "absent"),
        ([short], "has 9 bytes"),
        ([short, "--save", short], "would overwrite the text"),
        ([TEXT, "--save", tmp_path / "absent" / "file"], "a folder that exists"),
        ([TEXT, "--width", 30], "--heads"),
        ([TEXT, "--weights", short], "is no safetensors file"),
        ([TEXT, "--rate", "nan"], "--rate"),
        ([TEXT, "--weights", tmp_path / "narrow", "--layers", LAYERS], "but --width gives"),
        ([TEXT, "--weights", tmp_path / "narrow", "--layers", 1], "but --layers gives"),
    ]:
        result = run(*arguments)
        assert (result.returncode != 0, result.stdout) == (True, "")
        assert reason in result.stderr
    assert short.read_text() == "too short"
