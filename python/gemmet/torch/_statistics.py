"""Batch norms' running statistics in a compiled graph, whose operators write no input.

One kernel at the graph's end updates them all. Otherwise each layer would launch three.
"""

from typing import Any

import torch
from torch import Tensor, fx

from .._torch import private
from ._graphs import example_of, is_private_input
from ._rules.formulas import function_of


def _counts_batches(node: fx.Node) -> bool:
    """Whether it adds 1 to an input of one integer, which nothing else in the graph reads."""
    if function_of(node) is not Tensor.add_ or node.users or node.kwargs or node.args[1:] != (1,):
        return False
    counter, example = node.args[0], example_of(node.args[0])
    if not is_private_input(counter):
        return False
    return (
        private.is_tracing_tensor(example) and example.shape == () and example.dtype is torch.int64
    )


def update_last(graph: fx.Graph) -> list[tuple[Any, Any]]:
    """Returns the list of what the end writes. The counts of batches are moved there too."""
    updates: list[tuple[Any, Any]] = []
    counters = []
    for node in [node for node in graph.nodes if _counts_batches(node)]:
        counters.append(node.args[0])
        graph.erase_node(node)

    def gemmet_update_statistics(*counters: Any) -> None:
        pairs = [*updates, *((each, each + 1) for each in counters)]
        updates.clear()
        if pairs:
            private.copy_each(*map(list, zip(*pairs, strict=True)))

    with graph.inserting_before(graph.output_node()):
        last = fx.node.has_side_effect(gemmet_update_statistics)
        graph.call_function(last, tuple(counters))
    return updates
