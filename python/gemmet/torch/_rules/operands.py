"""What every rule asks of its tensors, and the dtypes and strides that PyTorch would give."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import torch

from ... import _native
from ..._torch import private
from ..._torch.layouts import dense_strides
from .._calls import Declined, Policy
from .._tracer import guard

HALVES = frozenset((torch.float16, torch.bfloat16))
REALS = HALVES | {torch.float32, torch.float64}
MAX_RANK = 8
LEFT_TO_INDUCTOR = "element-wise work, which Inductor fuses"
_STRIDED = torch.strided


def check_kind(policy: Policy, x: Any) -> None:
    if type(x) not in private.PLAIN and not (policy.is_traced and private.is_tracing_tensor(x)):
        raise Declined("a tensor subclass" if isinstance(x, torch.Tensor) else "its arguments")
    if x.layout is not _STRIDED or x.is_nested:
        raise Declined("a sparse or nested tensor")


@cache
def _lack_of(index: int) -> str | None:
    """Why gemmet cannot run every layer on this GPU, if it cannot."""
    if torch.version.hip is not None:
        return "an AMD GPU"
    if f"cuda:{index}" not in _native.devices():
        return "a build of gemmet without CUDA"
    return "a GPU before sm_80" if torch.cuda.get_device_capability(index) < (8, 0) else None


def check(policy: Policy, x: Any, *others: Any) -> None:
    """x and the others, which may be None, are plain real tensors on a device of gemmet's."""
    check_kind(policy, x)
    if not (x.is_cuda or x.is_cpu):
        raise Declined(f"the {x.device.type} device")
    if x.is_cuda and (reason := _lack_of(x.device.index)):
        raise Declined(reason)
    if x.dtype not in REALS:
        raise Declined(f"the dtype {x.dtype}")
    if x.numel() == 0:
        raise Declined("an empty tensor")
    if x.dim() > MAX_RANK:
        raise Declined(f"over {MAX_RANK} dimensions")
    for other in others:
        if other is not None:
            check_kind(policy, other)
            if other.dtype not in REALS:
                raise Declined(f"the dtype {other.dtype}")


def require(condition: Any, reason: str = "its arguments") -> None:
    if not condition:
        raise Declined(reason)


def require_dtype(dtype: Any, *tensors: Any) -> None:
    for each in tensors:
        if each is not None and each.dtype is not dtype:
            raise Declined("mixed dtypes")


def is_autocast(x: Any) -> bool:
    return bool(
        private.is_any_autocast_enabled()
        and x.dtype is not torch.float64
        and torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu")
    )


def cast(dtype: Any, *tensors: Any) -> Sequence[Any]:
    """As autocast does, which leaves float64 alone."""
    return [x if x is None or x.dtype is torch.float64 else x.to(dtype) for x in tensors]


def lowered(*tensors: Any) -> Sequence[Any]:
    """In the one dtype in which PyTorch would multiply them."""
    if is_autocast(tensors[0]):
        tensors = tuple(cast(torch.get_autocast_dtype(tensors[0].device.type), *tensors))
    require_dtype(tensors[0].dtype, *tensors[1:])
    return tensors


def is_widened(x: Any, operator: str) -> bool:
    """Whether autocast would run this one of PyTorch's operators in float32."""
    return is_autocast(x) and private.is_autocast(operator, x.device.type)


def widened(x: Any, operator: str) -> Any:
    return x.float() if is_widened(x, operator) else x


def precision_of(policy: Policy, x: Any, kind: str) -> str:
    """`kind` is "matmul" or "conv", each of which has a TF32 flag."""
    if x.dtype is not torch.float32 or not x.is_cuda:
        return "strict"
    if policy.precision is not None:
        return policy.precision
    if policy.is_traced:
        return private.FLAGGED + kind
    guard(private.flagged_precision, kind)
    return private.flagged_precision(kind)


def channels_last_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return dense_strides(tuple(shape), (0, *range(2, len(shape)), 1))


@lru_cache(maxsize=1024)
def _suggests_channels_last(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    if len(shape) not in (4, 5) or strides[1] == 0:
        return False
    least = strides[1]
    for dim in (1, *range(len(shape) - 1, 1, -1), 0):
        # Where one element a channel leaves it open, PyTorch says row-major.
        if strides[dim] < least or (dim == 0 and least == strides[1]):
            return False
        least = strides[dim] * shape[dim]
    return True


def suggests_channels_last(x: Any) -> bool:
    """As PyTorch's suggest_memory_format, by which most of its layers lay out their results."""
    return _suggests_channels_last(x.shape, x.stride())


def image_strides(policy: Policy, x: Any, shape: Sequence[int]) -> tuple[int, ...] | None:
    """Those of an image of this shape, in the memory format that x suggests."""
    is_channels_last = not policy.is_traced and suggests_channels_last(x)
    return channels_last_strides(shape) if is_channels_last else None


def is_dense_image(x: Any) -> bool:
    """Row-major or channels-last, on which all of PyTorch's kernels agree."""
    return bool(x.is_contiguous() or (x.dim() in (4, 5) and x.movedim(1, -1).is_contiguous()))


def in_best_format(policy: Policy, x: Any) -> Any:
    if policy.moves_channels and x.dim() == 4:
        return x.contiguous(memory_format=torch.channels_last)
    return x
