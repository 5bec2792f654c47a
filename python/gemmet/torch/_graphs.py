"""What the back end needs to know of the nodes of Dynamo's graph."""

import operator
from typing import Any

import torch
from torch import Tensor, fx

from .._torch import private
from ._rules import RULES
from ._rules.formulas import function_of

_WRITING_OPERATORS = frozenset(
    getattr(operator, name)
    for name in dir(operator)
    if name in ("setitem", "delitem") or (name[0] == "i" and hasattr(operator, name[1:]))
)


def example_of(node: Any) -> Any:
    """The fake tensor that a node gave when Dynamo traced it, if it gave one."""
    value = node.meta.get("example_value") if type(node) is fx.Node else None
    return value if isinstance(value, Tensor) else None


def is_private_input(node: fx.Node) -> bool:
    """Whether it is an input of the graph, which one node alone reads."""
    return node.op in ("placeholder", "get_attr") and len(node.users) == 1


def _is_pure(node: fx.Node) -> bool:
    """Whether it is known to write no tensor, and to change no setting."""
    if node.op in ("placeholder", "get_attr"):
        return True
    function = function_of(node)
    if function is None or "out" in node.kwargs or function in _WRITING_OPERATORS:
        return False
    if function is torch.nn.functional.batch_norm:
        if (node.args[5:6] or [node.kwargs.get("training", False)])[0] is False:
            return True
        # It updates its statistics, which matters if anything else reads them.
        statistics = [*node.args[1:3], *map(node.kwargs.get, ("running_mean", "running_var"))]
        return all(is_private_input(each) for each in statistics if each is not None)
    if function in RULES:
        return not RULES[function].mutates(node.args, node.kwargs)
    if (
        function is getattr
        or getattr(operator, getattr(function, "__name__", ""), None) is function
    ):
        return True
    if node.op != "call_method" and not private.reaches_modes(function):
        return False
    name = function.__name__
    has_flag = node.kwargs.get("inplace") or any(each is True for each in node.args)
    is_in_place = name.endswith("_") or has_flag
    return not (is_in_place or name.startswith("_") or name.endswith(("_norm", "embedding")))


def _writes_only_a_counter(node: fx.Node) -> bool:
    """As batch norm counts its batches. No Call that waits reads integers."""
    written = example_of(node.args[0]) if function_of(node) is Tensor.add_ else None
    return written is not None and written.dtype is torch.int64


def _writes_only_its_own(node: fx.Node) -> bool:
    """In place, on a new tensor that nothing else reads."""
    rule = RULES.get(function_of(node))
    if rule is None or not rule.mutates(node.args, node.kwargs) or not node.args:
        return False
    written = node.args[0]
    maker = RULES.get(function_of(written))
    if maker is None or len(written.users) > 1:
        return False
    if maker.mutates(written.args, written.kwargs):
        return _writes_only_its_own(written)
    return maker.name not in ("", "dropout")


def has_writes(graph: fx.Graph) -> bool:
    return not all(_is_pure(node) or node.op == "output" for node in graph.nodes)


def epochs(graph: fx.Graph) -> dict[fx.Node, int]:
    """Work may be moved between two nodes that have the same number, as nothing between matters."""
    numbers, epoch = {}, 0
    for node in graph.nodes:
        numbers[node] = epoch
        if not (_is_pure(node) or _writes_only_a_counter(node) or _writes_only_its_own(node)):
            epoch += 1
            if function_of(node) is torch.nn.functional.batch_norm:
                numbers[node] = -len(numbers)  # It waits for nothing, and nothing waits for it.
    return numbers


def uses(node: fx.Node) -> int:
    found: list[fx.Node] = []
    for user in node.users:
        fx.node.map_arg((user.args, user.kwargs), found.append)
    return found.count(node)


def become(node: fx.Node, function: Any, args: Any, kwargs: Any) -> None:
    node.op, node.target, node.args, node.kwargs = "call_function", function, tuple(args), kwargs
