"""What must be said of one of the extension's functions to make operators of it.

Each rule takes the call's arguments as a named tuple, which by convention is `a`.
"""

from collections import namedtuple
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from .._errors import InvalidArgument
from . import private
from .layouts import Layout
from .schema import INPUTS, OUTPUTS

Results = Callable[[Any], Mapping[str, Layout]]
# For a device's type: the dtypes to which inputs are cast, and in which outputs are made.
Autocast = Callable[[Any, str], Mapping[str, Any]]
# Of the arguments, dout, and the operation's own Backward.
Composed = Callable[[Any, Any, Any], Any]
Saves = Callable[[Any, tuple[str, ...]], str]


@dataclass(frozen=True)
class Gradient:
    """Lists of names are separated by spaces."""

    # The inputs that have a gradient. Any other that requires grad is refused.
    inputs: str
    # Those of them whose elements the backward pass reads, and the outputs that it reads. A rule
    # also takes the inputs that require grad. Inputs that have no gradient are always saved.
    saves: str | Saves = ""
    # The outputs that have a gradient. Only the first is sure to be there.
    outputs: str = "out"
    # By input: an output or another input that has the same gradient, if their layouts agree.
    equals: Callable[[Any], Mapping[str, str]] | None = None
    # By input: a gradient that the library lacks.
    composed: Mapping[str, Composed] = field(default_factory=dict)
    # The first inputs, if they may be slices of one tensor. Their gradients then are too.
    stacked: tuple[str, ...] = ()


def _is_misaligned(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.data_ptr() % value.itemsize != 0


class Description:
    """`signature` lists the extension's parameters, each after its kind in schema.py.

    `results` gives the layout of each output that the extension can make.
    """

    def __init__(
        self,
        name: str,
        signature: str,
        results: Results | None = None,
        gradient: Gradient | None = None,
        autocast: Autocast | None = None,
    ) -> None:
        self.name, self.results, self.gradient, self.autocast = name, results, gradient, autocast
        self.kinds = {each.split()[1]: each.split()[0] for each in signature.split(",")}
        self.slots = {name: slot for slot, name in enumerate(self.kinds)}
        self.named: Callable[[list[Any]], Any] = namedtuple(name, self.kinds)._make  # type: ignore[attr-defined]
        self.inputs = self.of_kind(*INPUTS)
        # Those that have a gradient come first, also among an operator's results.
        leading = gradient.outputs.split() if gradient else []
        self.outputs = sorted(self.of_kind(*OUTPUTS), key=lambda each: each[1] not in leading)
        self.outs = self.of_kind("Out")
        self.weights = self.of_kind("Weights", "Weights?")
        # Whether it can be called so that it writes none of its arguments.
        self.is_functional = results is not None and not self.of_kind("Written")

    def of_kind(self, *kinds: str) -> tuple[tuple[int, str], ...]:
        """The slots and names of these parameters."""
        return tuple((self.slots[name], name) for name, kind in self.kinds.items() if kind in kinds)

    def _read_flags(self, arguments: list[Any]) -> None:
        """Replaces a precision that names one of PyTorch's TF32 flags by what that now says."""
        slot = self.slots.get("precision")
        if slot is not None and arguments[slot].startswith(private.FLAGGED):
            arguments[slot] = private.flagged_precision(arguments[slot][len(private.FLAGGED) :])

    def run(self, kernel: Callable[..., Any], arguments: list[Any], *first: Any) -> Any:
        """For an operator, which must also take what a graph's guards cannot see."""
        self._read_flags(arguments)
        try:
            return kernel(*first, *arguments)
        except InvalidArgument:
            # Weights that are mapped from a file may start at any byte.
            slots = [slot for slot, _ in self.inputs if _is_misaligned(arguments[slot])]
            if not slots:
                raise
        for slot in slots:
            arguments[slot] = arguments[slot].clone()
        return kernel(*first, *arguments)

    def layouts(self, arguments: list[Any]) -> Mapping[str, Layout]:
        assert self.results is not None
        return self.results(self.named(arguments))
