"""Time the grouped, depthwise and pooling layers of public models, forward and backward together.

    PYTHONPATH=build/python python3 benchmarks/image_training.py [PATTERN]

Each layer runs in bf16, TF32 and strict f32, and in NCHW and NHWC, against PyTorch with
`cudnn.benchmark` and the same precision. With "mixed", x is NHWC and dout is NCHW.
"""

import re
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from racing import CACHE_BYTES, race
from torch.nn import functional
from training import error_of, side_of
from training_cases import Layer, max_pool, title

import gemmet

MOST_ERROR = {"bf16": 1e-2, "tf32": 2e-3, "f32": 1e-4}

# The model, x's shape, a group's channels, the window and the stride.
CONVOLUTIONS = [
    ("ResNeXt-50", (32, 128, 56, 56), 4, 3, 1),
    ("ResNeXt-50", (32, 256, 56, 56), 8, 3, 2),
    ("ResNeXt-50", (64, 512, 14, 14), 16, 3, 1),
    ("ResNeXt-50", (128, 1024, 7, 7), 32, 3, 1),
    ("ResNeXt-101", (2, 512, 100, 168), 16, 3, 1),
    ("ResNeXt-101", (16, 1024, 28, 28), 32, 3, 2),
    ("RegNetY-400MF", (128, 208, 14, 14), 8, 3, 1),
    ("RegNetY-3.2GF", (32, 216, 28, 28), 24, 3, 1),
    ("RegNetX-3.2GF", (64, 432, 14, 14), 48, 3, 1),
    ("RegNetY-8GF", (16, 168, 112, 112), 56, 3, 2),
    ("ShuffleNet", (128, 240, 28, 28), 80, 1, 1),
    ("ShuffleNetV2", (128, 58, 28, 28), 1, 3, 1),
    ("MobileNetV2", (32, 96, 112, 112), 1, 3, 2),
    ("MobileNetV2", (64, 144, 56, 56), 1, 3, 1),
    ("MobileNetV2", (128, 960, 7, 7), 1, 3, 1),
    ("MobileNetV2", (2, 384, 14, 14), 1, 3, 1),
    ("EfficientNet", (32, 144, 56, 56), 1, 5, 2),
    ("EfficientNet", (64, 672, 14, 14), 1, 5, 1),
    ("ConvNeXt", (32, 96, 56, 56), 1, 7, 1),
    ("ConvNeXt", (64, 384, 14, 14), 1, 7, 1),
    ("Mamba", (8, 1536, 2048), 1, 4, 1),
    ("Conformer", (32, 512, 400), 1, 31, 1),
    ("HiFi-GAN", (16, 256, 2048), 16, 41, 4),
    ("MelGAN", (16, 256, 512), 4, 41, 4),
    ("wav2vec 2.0", (8, 768, 500), 48, 128, 1),
]
# The model, x's shape, the window and the stride.
POOLS = [
    ("Inception", (64, 256, 28, 28), 3, 1),
    ("Inception", (128, 832, 7, 7), 3, 1),
    ("YOLO's SPPF", (16, 256, 20, 20), 5, 1),
    ("YOLO's SPP", (16, 512, 19, 19), 13, 1),
]


@dataclass(frozen=True)
class Case:
    layer: Layer
    numbers: str
    layout: str

    @property
    def name(self) -> str:
        return f"{self.layer.name} {self.numbers} {self.layout}"

    def operands(self) -> list[torch.Tensor]:
        torch.backends.cudnn.allow_tf32 = self.numbers == "tf32"
        dtype = torch.bfloat16 if self.numbers == "bf16" else torch.float32
        x, *rest, dout = self.layer.operands(dtype, "cuda", self.layout != "NCHW")
        if x.dim() == 3 and self.layout != "NCHW":
            x, dout = x.mT.contiguous().mT, dout.mT.contiguous().mT
        return [x, *rest, dout.contiguous() if self.layout == "mixed" else dout]


def layers(numbers: str) -> Iterator[Layer]:
    for model, shape, each, window, stride in CONVOLUTIONS:
        options: dict[str, Any] = {
            "stride": stride,
            "padding": window // 2,
            "groups": shape[1] // each,
        }
        yield Layer(
            title(f"{model} {window}/{stride} by {each},", shape),
            [shape, (shape[1], each, *[window] * (len(shape) - 2))],
            partial(gemmet.conv, precision="tf32" if numbers == "tf32" else "strict", **options),
            partial(functional.conv2d if len(shape) == 4 else functional.conv1d, **options),
        )
    for model, shape, window, stride in POOLS if numbers != "tf32" else []:
        pool = max_pool(*shape, window=window, stride=stride)
        yield Layer(f"{model} {pool.name}", pool.shapes, pool.by_gemmet, pool.by_torch)


def cases() -> Iterator[Case]:
    for layout in ("NCHW", "NHWC", "mixed"):
        for numbers in MOST_ERROR:
            yield from (Case(layer, numbers, layout) for layer in layers(numbers))


def main() -> None:
    pattern = sys.argv[1] if len(sys.argv) > 1 else ""
    torch.backends.cudnn.benchmark = True
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    print(f"{'layer':<64} {'gemmet us':>10} {'torch us':>10} {'speedup':>8} {'error':>8}")
    speedups, are_right = [], True
    for case in cases():
        if not re.search(pattern, case.name):
            continue
        sets = [case.operands()]
        more = min(CACHE_BYTES // sum(x.nbytes for x in sets[0]), 8)
        sets += [[x.clone() for x in sets[0]] for _ in range(more)]
        error = error_of(case.layer, sets[0])
        are_right &= error <= MOST_ERROR[case.numbers]
        own, theirs = race([side_of(case.layer.by_gemmet), side_of(case.layer.by_torch)], sets, 4)
        speedups.append(theirs / own)
        print(f"{case.name:<64} {own:>10.1f} {theirs:>10.1f} {theirs / own:>7.2f}x {error:>8.1e}")
    print(f"geomean {statistics.geometric_mean(speedups):.2f}x, least {min(speedups):.2f}x")
    if not are_right:
        sys.exit("Some results are wrong.")


if __name__ == "__main__":
    main()
