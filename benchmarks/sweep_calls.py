"""How gemmet and PyTorch each run a layer of the sweep."""

from collections.abc import Callable
from typing import Any

import torch
from sweep_layers import Layer
from torch.nn import functional

import gemmet

Call = Callable[[list[torch.Tensor]], torch.Tensor]


def calls_of(layer: Layer, precision: Any) -> tuple[Call, Call]:
    """The layer in gemmet and in PyTorch, over tensors of its shapes."""
    options = dict(layer.options)
    values = options.values()

    def product(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        return gemmet.matmul(a, b, bias=bias, precision=precision)

    def convolve(x: torch.Tensor, w: torch.Tensor, bias: Any = None) -> torch.Tensor:
        return gemmet.conv(x, w, bias=bias, precision=precision, **options)

    def second(t: list[torch.Tensor]) -> torch.Tensor:
        return t[1].mT if options["transposed"] else t[1]

    def own(t: list[torch.Tensor]) -> torch.Tensor:
        return getattr(gemmet, layer.op)(*t, **options)

    pairs: dict[str, tuple[Call, Call]] = {
        "conv": (
            lambda t: convolve(*t),
            lambda t: (torch.conv2d if t[0].dim() == 4 else torch.conv1d)(*t, **options),
        ),
        "linear": (lambda t: product(t[0], t[1].T, *t[2:]), lambda t: functional.linear(*t)),
        "addmm": (lambda t: product(*t), lambda t: torch.addmm(t[2], t[0], t[1])),
        "matmul": (lambda t: product(t[0], second(t)), lambda t: t[0] @ second(t)),
        "max_pool": (own, lambda t: functional.max_pool2d(*t, *values)),
        "avg_pool": (own, lambda t: functional.avg_pool2d(*t, *values)),
        "global_avg_pool": (own, lambda t: functional.adaptive_avg_pool2d(*t, 1)),
        "softmax": (own, lambda t: torch.softmax(*t, *values)),
        "activate": (own, lambda t: getattr(functional, options["activation"])(*t)),
        "batch_norm": (
            lambda t: gemmet.batch_norm(*t[:3], scale=t[3], bias=t[4]),
            lambda t: functional.batch_norm(*t),
        ),
        "layer_norm": (
            lambda t: gemmet.layer_norm(t[0], scale=t[1], bias=t[2]),
            lambda t: functional.layer_norm(t[0], t[1].shape, t[1], t[2]),
        ),
    }
    return pairs[layer.op]
