"""Passes over the copies in a graph of ATen's operators."""

import operator

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from .._torch import private

_CLONE, _PERMUTE = torch.ops.aten.clone.default, torch.ops.aten.permute.default
_WRITE, _NEGATE = torch.ops.aten.copy_.default, torch.ops.aten.neg.default


def _is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False))


def _is_returned(node: fx.Node) -> bool:
    return any(
        user.op == "output" or (_is_view(user) and _is_returned(user)) for user in node.users
    )


def _viewed(node: fx.Node) -> fx.Node:
    return _viewed(node.args[0]) if _is_view(node) else node


def _is_shared(node: fx.Node) -> bool:
    """Whether code outside the graph has its memory, and so may write it."""
    return _viewed(node).op != "call_function" or _is_returned(_viewed(node))


def _bypass(graph: fx.Graph, copy: fx.Node) -> None:
    source, dims = copy.args[0], list(range(copy.meta["val"].dim()))
    while source.target in (_CLONE, _PERMUTE):
        if source.target is _PERMUTE:
            dims = [source.args[1][dim] for dim in dims]
        source = source.args[0]
        with source.meta["val"].fake_mode:
            view = source.meta["val"].permute(dims)
        if private.are_laid_out_alike(view, copy.meta["val"]) and not _is_shared(source):
            with graph.inserting_before(copy):
                same = graph.call_function(_PERMUTE, (source, dims))
            same.meta.update(copy.meta, val=view)
            copy.replace_all_uses_with(same)
            return


def keep_snapshots(graph: fx.Graph) -> None:
    """Inductor 2.11 drops the copy of an input that the graph then writes, as MoCo does its queue.

    Its readers would see the new values. Negating twice is a copy that it keeps.
    """
    written = {each.args[0] for each in graph.find_nodes(op="call_function", target=_WRITE)}
    for copy in graph.find_nodes(op="call_function", target=_CLONE):
        if _viewed(copy.args[0]) in written and copy.meta["val"].dtype is not torch.bool:
            with graph.inserting_before(copy.next):
                first = graph.call_function(_NEGATE, (copy,))
                second = graph.call_function(_NEGATE, (first,))
            copy.replace_all_uses_with(second, lambda user, first=first: user is not first)
            for each in (first, second):
                with copy.meta["val"].fake_mode:
                    each.meta["val"] = -copy.meta["val"]
            second.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def drop_round_trips(graph: fx.Graph) -> None:
    """A rule gives its result PyTorch's strides, and the next takes it back to the best ones."""
    for copy in graph.find_nodes(op="call_function", target=_CLONE):
        if not _is_returned(copy):
            _bypass(graph, copy)
    graph.eliminate_dead_code()
