"""Check the ResNet-50 example against PyTorch, and time it against torch.compile with freezing.

Both sides get the same seeded random weights and NHWC input. On a GPU each is one CUDA graph in
f16, and on the CPU both are in f32. Their runs are interleaved, and the median is reported.

    python3 benchmarks/resnet50.py build/bin/example_resnet50 [cpu|cuda [BATCH...]]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch._inductor import config as inductor

ROUNDS = 3
MOST_F32_ERROR = 1e-4
MOST_F16_ERROR = 1e-2


def conv_and_norm(inputs: int, outputs: int, window: int, stride: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False)
    norm = nn.BatchNorm2d(outputs)
    nn.init.kaiming_normal_(conv.weight)
    for positive in (norm.weight, norm.running_var):
        nn.init.uniform_(positive, 0.5, 1)
    for shift in (norm.bias, norm.running_mean):
        nn.init.normal_(shift, std=0.1)
    return [conv, norm]


class Bottleneck(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv_and_norm(inputs, width, 1)
        self.conv2, self.bn2 = conv_and_norm(width, width, 3, stride)
        self.conv3, self.bn3 = conv_and_norm(width, 4 * width, 1)
        shortcut = conv_and_norm(inputs, 4 * width, 1, stride) if inputs != 4 * width else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())).relu()
        return (self.bn3(self.conv3(y)) + self.downsample(x)).relu()


def stage(inputs: int, width: int, blocks: int, stride: int) -> nn.Module:
    later = (Bottleneck(4 * width, width, 1) for _ in range(blocks - 1))
    return nn.Sequential(Bottleneck(inputs, width, stride), *later)


class ResNet50(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv_and_norm(3, 64, 7, 2)
        self.layer1 = stage(64, 64, 3, 1)
        self.layer2 = stage(256, 128, 4, 2)
        self.layer3 = stage(512, 256, 6, 2)
        self.layer4 = stage(1024, 512, 3, 2)
        self.fc = nn.Linear(2048, 1000)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = torch.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def save(tensors: dict[str, torch.Tensor], file: Path) -> None:
    """As safetensors in f32, so that the benchmark needs PyTorch alone."""
    header, data = {}, bytearray()
    for name, tensor in tensors.items():
        offsets = [len(data), len(data) + 4 * tensor.numel()]
        header[name] = {"dtype": "F32", "shape": list(tensor.shape), "data_offsets": offsets}
        data += tensor.float().numpy().tobytes()
    text = json.dumps(header).encode()
    file.write_bytes(len(text).to_bytes(8, "little") + text + data)


def seeded_model() -> nn.Module:
    torch.manual_seed(0)
    return ResNet50().eval()


def compiled(x: torch.Tensor) -> Callable[[], object]:
    torch.compiler.reset()
    model = torch.compile(seeded_model().to(x.device, x.dtype, memory_format=torch.channels_last))
    for _ in range(3):
        model(x)
    if not x.is_cuda:
        return lambda: model(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(x)
    return lambda: (graph.replay(), model)  # The graph reads the model's memory.


def microseconds(launch: Callable[[], object], launches: int, device: str) -> float:
    """Wall-clock time of the second of two runs, as the example measures its own."""
    for _ in range(2):
        start = time.perf_counter()
        for _ in range(launches):
            launch()
        getattr(torch, device).synchronize()
    return (time.perf_counter() - start) * 1e6 / launches


def compare(example: str, device: str, batch: int, folder: Path) -> None:
    def by_gemmet(*arguments: str) -> Any:
        files = ["--weights", str(folder), "--tensor", str(folder / "input")]
        command = [example, *files, "--device", device, "--json", *arguments]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    x = torch.randn(batch, 3, 224, 224)
    save({"input": x}, folder / "input")
    right = seeded_model()(x)
    for dtype, most in (("f32", MOST_F32_ERROR), ("f16", MOST_F16_ERROR)):
        logits = torch.tensor(by_gemmet("--dtype", dtype)["logits"])
        error = float(((logits - right).norm(dim=1) / right.norm(dim=1)).max())
        print(f"batch {batch}, {dtype}: relative error {error:.1e}")
        if not error < most:
            sys.exit("The logits are wrong.")

    own_dtype, launches = (torch.half, 200) if device == "cuda" else (torch.float, 1 + 20 // batch)
    x = x.to(device, own_dtype, memory_format=torch.channels_last)
    theirs = compiled(x)
    rounds = [
        (by_gemmet("--time", str(launches))["us"], microseconds(theirs, launches, device))
        for _ in range(ROUNDS)
    ]
    own, other = map(statistics.median, zip(*rounds, strict=True))
    print(f"batch {batch}: gemmet {own:.0f} us, torch.compile {other:.0f} us, {other / own:.2f}x")


def main(example: str, device: str = "cuda", *batches: str) -> None:
    torch.backends.cudnn.benchmark = True
    inductor.freezing = True
    print(torch.cuda.get_device_name() if device == "cuda" else "CPU", "PyTorch", torch.__version__)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        save(seeded_model().state_dict(), Path(folder, "model.safetensors"))
        for batch in map(int, batches or (1, 64)):
            compare(example, device, batch, Path(folder))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
