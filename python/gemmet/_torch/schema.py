"""The extension's arguments as the fields of an operator's schema, and back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .._errors import InvalidArgument
from .packed import token_if_packed


def as_list(sizes: Any) -> list[Any]:
    """One number, or a sequence of them."""
    is_many = isinstance(sizes, (tuple, list)) or getattr(sizes, "ndim", 0) > 0
    return list(sizes) if is_many or isinstance(sizes, range) else [sizes]


def padding_pairs(padding: Any) -> list[tuple[int, int]]:
    """Of any padding but "same"."""
    if isinstance(padding, str):
        if padding != "valid":
            raise InvalidArgument(f"padding: must be 'same' or 'valid', not {padding!r}")
        return [(0, 0)]
    sides = [as_list(each) for each in as_list(padding)]
    if any(len(each) not in (1, 2) for each in sides):
        raise InvalidArgument(f"padding: must be numbers or (before, after) pairs, not {padding!r}")
    return [(each[0], each[-1]) for each in sides]


def _encode_padding(padding: Any) -> tuple[list[int], bool]:
    if isinstance(padding, str) and padding == "same":
        return [0, 0], True
    return [side for pair in padding_pairs(padding) for side in pair], False


def _encode_number(value: Any) -> tuple[Any, Any]:
    if isinstance(value, torch.Tensor):
        return value, None
    return None, value.item() if hasattr(value, "dtype") else value


def _encode_causal(causal: Any) -> tuple[str | None]:
    return (causal if isinstance(causal, str) else "either" if causal else None,)


class Kind(NamedTuple):
    """How one argument travels. `fields` are of the schema, with {0} for the argument's name."""

    fields: str
    encode: Callable[[Any], Iterable[Any]] | None = None
    decode: Callable[..., Any] | None = None


# Those that may be tensors, and are only read.
INPUTS = {
    "Tensor": Kind("Tensor {0}"),
    "Tensor?": Kind("Tensor? {0}"),
    "Weights": Kind("Tensor {0}", lambda weights: (token_if_packed(weights),)),
    "Weights?": Kind("Tensor? {0}", lambda weights: (token_if_packed(weights),)),
    "Number": Kind(
        "Tensor? {0}, Scalar? {0}_value",
        _encode_number,
        lambda tensor, value: value if tensor is None else tensor,
    ),
}
# An Out is made unless it is given, and a Side is written only if it is. An Updated is optional,
# and is read too. A Written must be given.
OUTPUTS = ("Out", "Side", "Updated", "Written")
OPTIONS = {
    **{name: Kind(f"{name} {{0}}") for name in ("int", "int?", "SymInt", "SymInt?", "str")},
    **{name: Kind(f"{name} {{0}}") for name in ("float", "float?", "str?")},
    "bool": Kind("bool {0}", lambda flag: (bool(flag),)),
    "Sizes": Kind("SymInt[] {0}", lambda sizes: (as_list(sizes),)),
    "Sizes?": Kind("SymInt[]? {0}", lambda sizes: (None if sizes is None else as_list(sizes),)),
    "Axes": Kind("int[]? {0}", lambda axes: (None if axes is None else as_list(axes),)),
    "Padding": Kind(
        "SymInt[] {0}, bool same_{0}",
        _encode_padding,
        lambda sides, same: "same" if same else list(zip(sides[::2], sides[1::2], strict=True)),
    ),
    "Activation": Kind(
        "str? {0}, float? {0}_parameter",
        lambda value: value if isinstance(value, tuple) and len(value) == 2 else (value, None),
        lambda name, parameter: name if parameter is None else (name, parameter),
    ),
    "Causal": Kind("str? {0}", _encode_causal, lambda name: True if name == "either" else name),
    "Window": Kind(
        "SymInt? {0}_before, SymInt? {0}_after",
        lambda window: (None, None) if window is None else window,
        lambda before, after: None if before is None and after is None else (before, after),
    ),
}
# Those of which the caller may give a list, and change it later.
SEQUENCES = ("Sizes", "Sizes?", "Axes", "Padding", "Window")


class Schema:
    """An operator's arguments. `outputs` says how this operator passes each of OUTPUTS."""

    def __init__(self, kinds: Mapping[str, str], outputs: Mapping[str, str]) -> None:
        known = INPUTS | OPTIONS | {role: Kind(fields) for role, fields in outputs.items()}
        own = [known[kind] for kind in kinds.values()]
        self.text = ", ".join(
            kind.fields.format(name) for name, kind in zip(kinds, own, strict=True)
        )
        self._encoders = [kind.encode for kind in own]
        self._decoders: list[tuple[slice, Callable[..., Any]]] = []
        start = 0
        for kind in own:
            stop = start + kind.fields.count(",") + 1
            if kind.decode is not None:
                # From the last, so that each leaves the earlier fields where they are.
                self._decoders.insert(0, (slice(start, stop), kind.decode))
            start = stop

    def encode(self, arguments: Sequence[Any]) -> list[Any]:
        fields = []
        for encode, value in zip(self._encoders, arguments, strict=True):
            if encode is None:
                fields.append(value)
            else:
                fields += encode(value)
        return fields

    def decode(self, fields: Sequence[Any]) -> list[Any]:
        arguments = list(fields)
        for place, decode in self._decoders:
            arguments[place] = (decode(*arguments[place]),)
        return arguments
