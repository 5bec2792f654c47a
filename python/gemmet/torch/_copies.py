"""Copies that undo each other, in a graph of ATen's operators.

Each rule gives its result PyTorch's strides, and the next takes its input in the best ones, so
that between two layers a tensor is often copied there and back.
"""

import operator

import torch
from torch import fx

from .._torch import private

_CLONE, _PERMUTE = torch.ops.aten.clone.default, torch.ops.aten.permute.default


def _is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False))


def _is_returned(node: fx.Node) -> bool:
    return any(
        user.op == "output" or (_is_view(user) and _is_returned(user)) for user in node.users
    )


def _is_shared(node: fx.Node) -> bool:
    """Whether code outside the graph has its memory, and so may write it."""
    while _is_view(node):
        node = node.args[0]
    return node.op != "call_function" or _is_returned(node)


def _bypass(graph: fx.Graph, copy: fx.Node) -> None:
    source, dims = copy.args[0], list(range(copy.meta["val"].dim()))
    while source.target in (_CLONE, _PERMUTE):
        if source.target is _PERMUTE:
            dims = [source.args[1][dim] for dim in dims]
        source = source.args[0]
        with source.meta["val"].fake_mode:
            view = source.meta["val"].permute(dims)
        if private.have_same_strides(view, copy.meta["val"]) and not _is_shared(source):
            with graph.inserting_before(copy):
                same = graph.call_function(_PERMUTE, (source, dims))
            same.meta.update(copy.meta, val=view)
            copy.replace_all_uses_with(same)
            return


def drop_round_trips(graph: fx.Graph) -> None:
    for copy in graph.find_nodes(op="call_function", target=_CLONE):
        if not _is_returned(copy):
            _bypass(graph, copy)
    graph.eliminate_dead_code()
