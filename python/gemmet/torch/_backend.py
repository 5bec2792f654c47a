"""torch.compile's back end. It is imported once Dynamo is.

The nodes of Dynamo's graph are made to call the same rules as eager code does, and Inductor then
compiles that graph. So the rules run while AOTAutograd traces, with autocast and the grad mode as
they are at each node, and it records gemmet's operators and their gradients.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from .._torch import private
from .._torch.layouts import layout_of
from . import _counts, _siblings, _statistics
from ._calls import Call, Policy, settled
from ._copies import drop_round_trips, keep_snapshots
from ._graphs import become, epochs, example_of, has_writes, uses
from ._rules import RULES, attention, formulas, parts, plan
from ._rules.formulas import function_of
from ._scope import Scope, multi_head_attention
from ._skips import add_in_norms


def _replace_formulas(graph: fx.Graph) -> None:
    epoch_of = epochs(graph)
    erased: set[fx.Node] = set()
    for last in reversed(list(graph.nodes)):

        def is_inner(node: fx.Node, count: int, epoch: int = epoch_of[last]) -> bool:
            return uses(node) == count and epoch_of[node] == epoch

        if last not in erased and (match := formulas.recognise(last, is_inner)) is not None:
            become(last, match.formula, match.args, {})
            erased.update(match.inner)
    for node in reversed(list(graph.nodes)):
        if node in erased:
            graph.erase_node(node)


def _skip_widening(graph: fx.Graph) -> None:
    """Language models take the loss of logits.float(), which would be their largest tensor."""
    epoch_of = epochs(graph)
    for loss in graph.find_nodes(op="call_function", target=functional.cross_entropy):
        if not loss.args or function_of(view := loss.args[0]) not in (Tensor.view, Tensor.reshape):
            continue
        wide, *sizes = view.args
        if function_of(wide) is Tensor.float and epoch_of[wide] == epoch_of[loss] and sizes:
            shape = sizes[0] if isinstance(sizes[0], (tuple, list)) else sizes
            args = (wide.args[0], shape, *loss.args[1:])
            become(loss, attention.cross_entropy_of_widened, args, loss.kwargs)


def _cuts_for_attention(graph: fx.Graph) -> list[fx.Node]:
    """Those whose parts no other code can write or return."""
    found = []
    for node in graph.nodes:
        if function_of(node) not in parts.CUTS or not node.args:
            continue
        views = [example_of(part) is not None and _siblings.views_of(part) for part in node.users]
        if all(views):
            readers = (user for each in views for view in each or () for user in view.users)
            if functional.scaled_dot_product_attention in map(function_of, readers):
                found.append(node)
    return found


def _cutter(function: Any) -> Callable[..., Any]:
    def gemmet_cut(*args: Any, **kwargs: Any) -> Any:
        return parts.cut(function, *args, **kwargs)

    return gemmet_cut


def _in_order(x: Any, order: tuple[int, ...]) -> Any:
    """By a copy if need be, which Inductor fuses into whatever reads it."""
    if order == tuple(sorted(order)):
        return x.contiguous()
    if order == (0, 2, 3, 1):
        return x.contiguous(memory_format=torch.channels_last)
    return x.permute(order).contiguous().permute([order.index(dim) for dim in range(len(order))])


def _planner(node: fx.Node, policy: Policy, may_wait: bool) -> Callable[..., Any]:
    function, example = function_of(node), example_of(node)
    rule, order = RULES[function], layout_of(example).order or tuple(range(example.dim()))

    def planned(*args: Any, **kwargs: Any) -> Any:
        policy.counts.clear()  # The graph is traced more than once.
        if (reason := private.transformer()) is not None:
            if not rule.is_minor:
                policy.counts[rule.name, reason] += 1
            return function(*args, **kwargs)
        value = plan(policy, rule, function, args, kwargs)
        if type(value) is Call:
            first = value.finish or (lambda out: out)
            value.finish = lambda out: _in_order(first(out), order)
        return value if may_wait else settled(value)

    planned.__name__ = f"gemmet_{rule.name or 'view'}"
    return planned


def _multi_head_planner(policy: Policy) -> Callable[..., Any]:
    def gemmet_multi_head_attention(*args: Any, **kwargs: Any) -> Any:
        policy.counts.clear()
        if private.transformer() is not None:
            return functional.multi_head_attention_forward(*args, **kwargs)
        return multi_head_attention(Scope(policy), *args, **kwargs)

    return gemmet_multi_head_attention


def _take_over(graph: fx.Graph, policy: Policy) -> list[Policy]:
    epoch_of, policies = epochs(graph), []
    waiting: set[fx.Node] = set()
    for node in graph.nodes:
        function, own = function_of(node), dataclasses.replace(policy, counts=defaultdict(int))
        if epoch_of[node] < 0:  # Something else reads its statistics.
            own.updates = None
        if function is functional.multi_head_attention_forward:
            planner = _multi_head_planner(own)
        elif _has_rule(node) and (
            not RULES[function].is_minor or waiting & {*node.all_input_nodes}
        ):
            user = next(iter(node.users), None)
            may_wait = (
                uses(node) == 1 and _may_join(user, node) and epoch_of[user] == epoch_of[node]
            )
            if may_wait:
                waiting.add(node)
            planner = _planner(node, own, may_wait)
        else:
            continue
        policies.append(own)
        become(node, planner, node.args, node.kwargs)
    return policies


def _has_rule(node: Any) -> bool:
    example = example_of(node)
    return function_of(node) in RULES and example is not None and not example.is_nested


def _may_join(user: Any, node: fx.Node) -> bool:
    is_operand = any(each is node for each in user.args)
    return is_operand and _has_rule(user) and bool(RULES[function_of(user)].joins)


def rewrite(module: fx.GraphModule, policy: Policy) -> list[Policy]:
    """Returns the nodes' policies, which have their counts once the graph has been traced."""
    graph = module.graph
    policy = dataclasses.replace(policy, has_writes=policy.has_writes or has_writes(graph))
    policies = [
        each for part in private.checkpointed_parts(module) for each in rewrite(part, policy)
    ]
    _replace_formulas(graph)
    _skip_widening(graph)
    if policy.is_frozen:
        _siblings.merge(graph)
    if any(function_of(node) is functional.batch_norm for node in graph.nodes):
        policy = dataclasses.replace(policy, updates=_statistics.update_last(graph))
    cuts = _cuts_for_attention(graph)
    policies += _take_over(graph, policy)
    for node in cuts:
        become(node, _cutter(function_of(node)), node.args, node.kwargs)
    module.recompile()
    return policies


def compile_graph(
    module: fx.GraphModule, inputs: list[Any], *, mode: str | None = None,
    options: dict[str, Any] | None = None, name: str | None = None,
) -> Any:  # fmt: skip
    options = dict(options or {})
    policy = Policy(options.pop("precision", None), is_traced=True)
    inductor = private.Inductor(mode, options)
    policy.is_frozen = inductor.freezes and not torch.is_grad_enabled()
    has_images = any(function_of(node) is functional.conv2d for node in module.graph.nodes)
    policy.moves_channels = has_images and inductor.may_change_layouts
    policies = rewrite(module, policy)
    compiled = inductor.compile(module, inputs, [keep_snapshots], [drop_round_trips, add_in_norms])
    for each in policies:
        _counts.add(each.counts)
    return compiled


private.register_backend("gemmet", compile_graph)
