"""Linear layers that read one input, such as q, k and v, as one product of frozen weights."""

import operator
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from ._graphs import become, epochs, example_of
from ._rules.formulas import function_of

# Each layer's result becomes a slice of the wide one. These pass its gaps on,
_VIEWS = frozenset(
    (
        operator.getitem, torch.transpose, torch.permute, torch.reshape, Tensor.view,
        Tensor.reshape, Tensor.transpose, Tensor.permute, Tensor.unflatten, Tensor.unsqueeze,
        Tensor.expand, Tensor.contiguous,
    )
)  # fmt: skip
# and these read it in any strides, write nothing, and give a new tensor.
_READERS = frozenset(
    (
        operator.add, operator.mul, operator.neg, operator.truediv, operator.matmul, torch.matmul,
        torch.bmm, torch.cat, functional.scaled_dot_product_attention, functional.layer_norm,
        functional.rms_norm,
    )
)  # fmt: skip
_QUERIES = (Tensor.size, Tensor.dim)


def views_of(node: fx.Node) -> list[fx.Node] | None:
    """All views of a result, unless something could notice its strides."""
    found = [node]
    for each in found:
        for user in each.users:
            function = function_of(user)
            if function in _VIEWS and example_of(user) is not None:
                if example_of(user).dtype is not example_of(node).dtype:
                    return None
                found.append(user)
            elif function not in _READERS and function not in _QUERIES:
                return None
    return found


def _parameters(node: fx.Node) -> tuple[Any, Any] | None:
    weight, bias = (*node.args[1:], None)[:2]
    given: list[Any] = [weight] if bias is None else [weight, bias]
    if node.kwargs or any(each.op not in ("placeholder", "get_attr") for each in given):
        return None
    is_frozen = all(isinstance(example_of(each), torch.nn.Parameter) for each in given)
    return (weight, bias) if is_frozen and example_of(weight).dim() == 2 else None


def _merge(graph: fx.Graph, layers: list[fx.Node]) -> None:
    weights, biases = zip(*map(_parameters, layers), strict=True)
    with graph.inserting_before(layers[0]):
        # An attribute or an input may be fetched only just before its first use.
        for each in (*weights, *biases):
            if each is not None and each > layers[0]:
                layers[0].prepend(each)
        weight = graph.call_function(torch.cat, (list(weights),))
        bias = None if biases[0] is None else graph.call_function(torch.cat, (list(biases),))
        wide = graph.call_function(functional.linear, (layers[0].args[0], weight, bias))
    wide.meta["example_value"] = example_of(layers[0])  # Only its order in memory is read.
    start = 0
    for layer, own in zip(layers, weights, strict=True):
        for view in views_of(layer) or ():
            if function_of(view) is Tensor.view:
                view.op, view.target = "call_method", "reshape"
        columns = example_of(own).shape[0]
        become(layer, torch.narrow, (wide, -1, start, columns), {})
        start += columns


def merge(graph: fx.Graph) -> None:
    epoch_of, families = epochs(graph), defaultdict(list)
    for node in graph.nodes:
        if function_of(node) is not functional.linear or len(node.args) < 2:
            continue
        # The gate of an MLP is read by an activation, and so is left to be fused as a gate.
        if (parameters := _parameters(node)) is not None and views_of(node) is not None:
            weight, bias = map(example_of, parameters)
            key = (node.args[0], epoch_of[node], weight.dtype, getattr(bias, "dtype", None))
            families[key].append(node)
    for layers in families.values():
        if len(layers) > 1:
            _merge(graph, layers)
