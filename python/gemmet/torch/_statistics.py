"""Batch norms' running statistics in a compiled graph, whose operators write no input.

One kernel at the graph's end updates them all. Otherwise each layer would launch three.
"""

from typing import Any

from torch import Tensor, fx

from .._torch import private
from ._graphs import example_of
from ._rules.formulas import function_of


def update_last(graph: fx.Graph) -> list[tuple[Any, Any]]:
    """Returns the list of what the end writes. The counts of batches are moved there too."""
    updates: list[tuple[Any, Any]] = []
    counters = []
    for node in list(graph.nodes):
        if function_of(node) is Tensor.add_ and not node.users and node.args[1:] == (1,):
            counter = node.args[0]
            is_input = counter.op in ("placeholder", "get_attr") and len(counter.users) == 1
            if is_input and not node.kwargs and type(node.args[1]) is int:
                if example_of(counter).dim() == 0 and private.is_tracing_tensor(
                    example_of(counter)
                ):
                    counters.append(counter)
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
