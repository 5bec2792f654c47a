"""Time the Llama example against PyTorch.

On a GPU: a decoding step in bf16 with random weights and 1024 cached tokens. Each side is one CUDA
graph, from the embedding to the argmax. PyTorch has q, k and v in one matrix, gate and up in
another, and each block compiled with coordinate descent tuning. Its cache is dense and exactly as
long as the context, so that attention needs no mask, and cuDNN's, the fastest, serves. With
BITS, gemmet's weights are packed and PyTorch's stay in bf16.

On the CPU: SmolLM2's prefill and decoding, in f32 and bf16, against transformers.

`invariant` times a batch-invariant step and prefill against the usual ones, on the best device.

The sides take turns, and the median is reported.

    python3 benchmarks/llama.py build/bin/example_llama cuda [SHAPE:BATCH[:BITS]...]
    python3 benchmarks/llama.py build/bin/example_llama cpu [FOLDER]
    python3 benchmarks/llama.py build/bin/example_llama invariant [SHAPE:BATCH...]
"""

import inspect
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._inductor import config as inductor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

# Layers, width, hidden size and head size.
SHAPES = {"1b": (16, 2048, 8192, 64), "8b": (32, 4096, 14336, 128)}
HEADS, KEY_HEADS, VOCABULARY, CONTEXT = 32, 8, 128256, 1024
CPU_CONTEXT = 128
ROUNDS = 3


def normed(x: Tensor, scale: Tensor) -> Tensor:
    return functional.rms_norm(x, scale.shape, scale, 1e-5)


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.float().chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


def block(x: Tensor, layer: list[Tensor], cos: Tensor, sin: Tensor, position: Tensor) -> Tensor:
    attention_norm, qkv, output, mlp_norm, gate_and_up, down, keys, values = layer
    heads = functional.linear(normed(x, attention_norm), qkv).view(len(x), -1, 1, keys.shape[-1])
    q, k, v = heads.split([HEADS, KEY_HEADS, KEY_HEADS], 1)
    cos, sin = cos[position], sin[position]
    keys[:, :, position] = rotated(k, cos, sin)
    values[:, :, position] = v
    attended = functional.scaled_dot_product_attention(
        rotated(q, cos, sin), keys, values, enable_gqa=True
    )
    x = x + functional.linear(attended.flatten(1), output)
    gate, up = functional.linear(normed(x, mlp_norm), gate_and_up).chunk(2, -1)
    return x + functional.linear(functional.silu(gate) * up, down)


def choose(x: Tensor, scale: Tensor, head: Tensor) -> Tensor:
    return functional.linear(normed(x, scale), head).argmax(-1)


def compiled_step(shape: str, batch: int) -> Callable[[], object]:
    layers, width, hidden, head_size = SHAPES[shape]
    empty = partial(torch.empty, device="cuda", dtype=torch.bfloat16)

    def matrix(outputs: int, inputs: int) -> Tensor:
        return empty(outputs, inputs).normal_(0, inputs**-0.5)

    def layer() -> list[Tensor]:
        qkv = matrix((HEADS + 2 * KEY_HEADS) * head_size, width)
        attention = [empty(width).fill_(1), qkv, matrix(width, HEADS * head_size)]
        mlp = [empty(width).fill_(1), matrix(2 * hidden, width), matrix(width, hidden)]
        cache = [empty(batch, KEY_HEADS, CONTEXT, head_size).normal_() for _ in range(2)]
        return attention + mlp + cache

    weights = [layer() for _ in range(layers)]
    # A step reads only a few rows of the embedding, so it costs the same whether it is tied or not.
    embedding, last_norm = matrix(VOCABULARY, width), empty(width).fill_(1)
    angles = 100 * torch.rand(CONTEXT, head_size // 2, device="cuda")
    cos, sin = angles.cos(), angles.sin()
    tokens = torch.randint(VOCABULARY, [batch], device="cuda")
    position = torch.tensor([CONTEXT - 1], device="cuda")
    torch.compiler.reset()
    inductor.coordinate_descent_tuning = True
    fast_block, fast_choose = (
        torch.compile(function, fullgraph=True, dynamic=False) for function in (block, choose)
    )

    def step() -> Tensor:
        x = embedding[tokens]
        for own in weights:
            x = fast_block(x, own, cos, sin, position)
        return fast_choose(x, last_norm, embedding)

    graph = torch.cuda.CUDAGraph()
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        step()
        with torch.cuda.graph(graph):
            step()
    return lambda: (graph.replay(), step)  # The graph reads the step's memory.


def microseconds(call: Callable[[], object], calls: int) -> float:
    """Wall-clock time after a warm-up, as the example measures its own."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 4 and sum(times) < 1e6):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e6 / calls)
    return statistics.median(times[1:])


def time_of(command: list[str]) -> float:
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return float(json.loads(output.splitlines()[-1])["us"])


def compare(
    name: str, command: list[str], theirs: Callable[[], float], rival: str = "PyTorch"
) -> None:
    rounds = [(time_of(command), theirs()) for _ in range(ROUNDS)]
    own, other = map(statistics.median, zip(*rounds, strict=True))
    print(f"{name}: gemmet {own:.0f} us, {rival} {other:.0f} us, {other / own:.2f}x", flush=True)


def invariant(example: str, *cases: str) -> None:
    for case in cases or ("8b:1", "8b:32"):
        shape, batch = case.split(":")
        sizes = [example, "--shape", shape, "--batch", batch, "--context", str(CONTEXT)]
        for name, flag in (("step", "--time"), ("prefill", "--time-prefill")):
            command, usual = [*sizes, flag, "--batch-invariant"], partial(time_of, [*sizes, flag])
            compare(f"{shape}, batch {batch}, batch-invariant {name}", command, usual, "usual")


def on_gpu(example: str, *cases: str) -> None:
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    for case in cases or ("1b:1", "1b:32", "8b:1", "8b:32", "8b:1:4"):
        shape, batch, *bits = case.split(":")
        step = compiled_step(shape, int(batch))
        command = [example, "--shape", shape, "--batch", batch, "--context", str(CONTEXT), "--time"]
        name = f"{shape}, batch {batch}"
        if bits:
            command += ["--bits", *bits]
            name += f", {bits[0]} bits"
        compare(name, command, partial(microseconds, step, 10))
        del step
        torch.cuda.empty_cache()


def next_token(model: Any, tokens: Tensor, cache: Any = None) -> Tensor:
    # Late releases of transformers renamed the argument.
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    return model(tokens, logits_to_keep=1, **{name: cache}).logits.argmax(-1)


def decode(model: Any, tokens: Tensor, cache: Any) -> Tensor:
    cache.crop(-1)  # So that every step has the same context.
    return next_token(model, tokens[:, -1:], cache)


def on_cpu(example: str, folder: str = "") -> None:
    import transformers

    if not folder:
        subprocess.run([example, "--max-tokens", "0", "It downloads."], capture_output=True)
        cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = f"{cache}/gemmet/SmolLM2-135M-Instruct"
    print(f"{torch.get_num_threads()} threads, PyTorch {torch.__version__}")
    for name, dtype in (("f32", torch.float32), ("bf16", torch.bfloat16)):
        model = transformers.LlamaForCausalLM.from_pretrained(folder, dtype=dtype)
        tokens = torch.randint(model.config.vocab_size, [1, CPU_CONTEXT])
        prefill = partial(next_token, model, tokens)
        cached = transformers.DynamicCache()
        next_token(model, tokens, cached)
        step = partial(decode, model, tokens, cached)
        command = [example, "--model", folder, "--device", "cpu", "--dtype", name]
        command += ["--context", str(CPU_CONTEXT)]
        compare(f"{name} prefill", [*command, "--time-prefill"], partial(microseconds, prefill, 1))
        compare(f"{name} decoding", [*command, "--time"], partial(microseconds, step, 2))


if __name__ == "__main__":
    parts: dict[str, Callable[..., None]] = {"cuda": on_gpu, "cpu": on_cpu, "invariant": invariant}
    if len(sys.argv) < 3 or sys.argv[2] not in parts:
        sys.exit(__doc__)
    with torch.no_grad():
        parts[sys.argv[2]](sys.argv[1], *sys.argv[3:])
