"""A skip connection's gradient, added by the backward pass of the norm that it goes round."""

import operator

import torch
from torch import fx

from .._torch import private

_NORMS = (torch.ops.gemmet.layer_norm_backward.default, torch.ops.gemmet.rms_norm_backward.default)
_DSUM = 1


def _norm_of(dx: fx.Node) -> fx.Node | None:
    """The backward pass of which it is the first gradient, if that is x's and has no addend yet."""
    if dx.target is not operator.getitem or dx.args[1] != 0 or len(dx.users) > 1:
        return None
    norm = dx.args[0]
    if norm.target not in _NORMS or norm.args[_DSUM] is not None:
        return None
    given = norm.normalized_arguments(None, normalize_to_only_use_kwargs=True).kwargs
    return norm if given["x_order"] is not None and given["residual_order"] is None else None


def add_in_norms(graph: fx.Graph) -> None:
    for total in graph.find_nodes(op="call_function", target=torch.ops.aten.add.Tensor):
        if total.kwargs or not all(type(each) is fx.Node for each in total.args):
            continue
        for dx, skip in (total.args, total.args[::-1]):
            if (norm := _norm_of(dx)) is None or not skip < norm:
                continue
            values = [each.meta["val"] for each in (dx, skip, total)]
            if all(private.are_laid_out_alike(values[0], each) for each in values[1:]):
                private.set_argument(norm, _DSUM, skip)
                total.replace_all_uses_with(dx)
                graph.erase_node(total)
                break
