"""Which of PyTorch's functions gemmet takes over, and how a call of one is planned."""

import operator
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..._errors import Error, is_of_earlier_call
from .._calls import Call, Declined, Policy, settled
from . import attention, elementwise, folding, formulas, norms, pooling, products, scores, views
from .operands import is_widened, require, widened


class Rule(NamedTuple):
    name: str
    # For operands that are all tensors. It raises Declined for a call that stays with PyTorch.
    plans: Callable[..., Call] | None = None
    # For operands among which there is a Call. They are tried in turn.
    joins: tuple[Callable[..., Call | None], ...] = ()
    # Element-wise work and views are not in the report if they stay with PyTorch.
    is_minor: bool = False
    # Whether it may be put off. Its result is then one tensor, and it draws no random numbers.
    may_wait: bool = True
    is_in_place: bool = False
    # The place of its `inplace` option, if it has one.
    in_place_slot: int | None = None

    def mutates(self, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        slot = self.in_place_slot
        if slot is None:
            return self.is_in_place
        return bool(args[slot] if slot < len(args) else kwargs.get("inplace"))


RULES: dict[Any, Rule] = {}


def _add(rule: Rule, name: str | None = None, owners: Any = (functional, torch, Tensor)) -> None:
    for owner in owners:
        if callable(function := getattr(owner, name or rule.name, None)):
            RULES[function] = rule


def _add_activation(
    name: str, naming: elementwise.Naming, in_place_slot: int | None = None
) -> None:
    joins = (elementwise.joins_activation(naming),)
    _add(Rule(name, elementwise.activation(naming), joins, True, in_place_slot=in_place_slot))
    _add(Rule(name, None, joins, True, is_in_place=True), f"{name}_")


def _add_arithmetic(name: str, plans: Any, joins: Any, joins_in_place: Any) -> None:
    _add(Rule(name, plans, joins, True), owners=(operator, torch, Tensor))
    in_place = Rule(name, None, joins_in_place, True, is_in_place=True)
    RULES[getattr(operator, f"i{name}")] = RULES[getattr(Tensor, f"{name}_")] = in_place


def _add_formula(formula: Any, name: str, naming: elementwise.Naming) -> None:
    plans, joins = elementwise.activation(naming, True), elementwise.joins_activation(naming)
    if formula is not formulas.gelu_by_pow:
        RULES[formula] = Rule(name, plans, (joins,), True)
        return

    # Autocast may run pow in float32, which is then the result's dtype.
    def joins_unless_widened(policy: Policy, call: Call) -> Call | None:
        require(not is_widened(call.arguments[0], "pow.Tensor_Scalar"))
        return joins(policy, call)

    def plans_widened(policy: Policy, x: Any) -> Call:
        require(not policy.is_traced)
        return plans(policy, widened(x, "pow.Tensor_Scalar"))

    RULES[formula] = Rule(name, plans_widened, (joins_unless_widened,), True)


def _register() -> None:
    for name in ("linear", "mm", "bmm", "addmm", "baddbmm"):
        _add(Rule(name, getattr(products, name)))
    _add(Rule("matmul", products.matmul, (scores.joins_matmul,)))
    RULES[operator.matmul] = RULES[Tensor.__matmul__] = RULES[torch.matmul]
    for rank in (1, 2, 3):
        _add(Rule(f"conv{rank}d", products.conv(rank)))
        _add(Rule(f"conv_transpose{rank}d", products.conv_transpose(rank)))
        for kind in ("max_pool", "avg_pool", "adaptive_avg_pool"):
            _add(Rule(f"{kind}{rank}d", getattr(pooling, kind)(rank), may_wait=False))
    _add(Rule("interpolate", pooling.interpolate, may_wait=False))
    _add(Rule("scaled_dot_product_attention", attention.attention, may_wait=False))
    _add(Rule("cross_entropy", attention.cross_entropy, may_wait=False))
    _add(Rule("softmax", attention.softmax("softmax"), (scores.joins_softmax,)))
    _add(Rule("log_softmax", attention.softmax("log_softmax"), may_wait=False))
    for name in ("layer_norm", "rms_norm", "group_norm"):
        _add(Rule(name, getattr(norms, name)))
    _add(Rule("batch_norm", norms.batch_norm, (folding.joins_batch_norm,)), owners=[functional])

    for name in ("relu", "silu", "hardswish", "hardsigmoid"):
        _add_activation(name, elementwise.named(name), 1)
    for name in ("sigmoid", "tanh"):
        _add_activation(name, elementwise.named(name))
    _add_activation("relu6", elementwise.named(("clipped_relu", 6.0)), 1)
    _add_activation("gelu", elementwise.gelu)
    _add_activation("hardtanh", elementwise.hardtanh, 3)
    _add_activation("leaky_relu", elementwise.leaky_relu, 2)
    _add_activation("elu", elementwise.elu, 2)
    _add_arithmetic(
        "add",
        elementwise.broadcast("add"),
        (scores.joins_add, elementwise.joins_add),
        (scores.joins_add, elementwise.joins_add_in_place),
    )
    _add_arithmetic(
        "mul",
        elementwise.broadcast("multiply"),
        (scores.joins_multiply, elementwise.joins_multiply),
        (elementwise.joins_multiply_in_place,),
    )
    RULES[operator.truediv] = Rule("div", None, (scores.joins_divide,), True)
    _add(RULES[operator.truediv])
    _add(Rule("mean", pooling.mean, (), True))
    dropout = Rule("dropout", None, (elementwise.joins_dropout,), True, False, in_place_slot=3)
    _add(dropout, owners=[functional])
    for name in ("view", "reshape"):
        _add(Rule("", None, (views.joins_reshape, scores.joins_reshape), True), name)
    _add(Rule("", None, (views.joins_permute,), True), "permute")
    for name in ("to", "float"):
        _add(Rule("", None, (scores.joins_cast,), True), name, [Tensor])

    _add_formula(formulas.gelu_by_pow, "gelu", elementwise.named("gelu_tanh"))
    _add_formula(formulas.gelu_by_products, "gelu", elementwise.named("gelu_tanh"))
    _add_formula(formulas.swish, "silu", elementwise.swish)
    _add_formula(formulas.silu, "silu", elementwise.named("silu"))
    for formula in formulas.RMS_NORMS:
        RULES[formula] = Rule("rms_norm", norms.written_rms_norm)
    RULES[attention.cross_entropy_of_widened] = Rule("cross_entropy", attention.of_widened)
    # These wait only so that the tape is played later, when more of a function's locals have gone.
    for piece in (*formulas.PIECES, Tensor.transpose, Tensor.contiguous, Tensor.flatten):
        RULES.setdefault(piece, Rule("", is_minor=True))


_register()

# What arguments that a rule did not foresee can raise. PyTorch then runs the call, or names the
# fault. Planning writes nothing, so there is nothing to undo.
_SURPRISES = (
    TypeError,
    ValueError,
    AttributeError,
    LookupError,
    ArithmeticError,
    RuntimeError,
    Error,
)


def _attempt(planner: Any, policy: Policy, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A Call, None, or the reason that there is none."""
    try:
        return planner(policy, *args, **kwargs)
    except Declined as reason:
        return str(reason)
    except _SURPRISES as error:
        if is_of_earlier_call(error):
            raise
        return "its arguments"


def plan(
    policy: Policy, rule: Rule, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """A Call for function(*args, **kwargs), or else PyTorch's result. An argument may be a Call."""

    def apart(reason: str) -> Any:
        return settled(plan(policy, rule, function, [settled(each) for each in args], kwargs))

    def by_pytorch(reason: str) -> Any:
        if not rule.is_minor:
            policy.counts[rule.name, reason] += 1
        return function(*args, **kwargs)

    if Call in map(type, args):
        for joins in rule.joins:
            if type(call := _attempt(joins, policy, args, kwargs)) is Call:
                if rule.is_minor and len(call.shape) > 3 and not rule.mutates(args, kwargs):
                    _lay_out_anew(call, rule)
                return _planned(call, policy, rule, apart)
        args = [settled(each) for each in args]
    if rule.plans is None or (rule.is_minor and not _is_worth_a_try(rule, function, args, kwargs)):
        return function(*args, **kwargs)
    call = _attempt(rule.plans, policy, args, kwargs)
    return _planned(call, policy, rule, by_pytorch) if type(call) is Call else by_pytorch(call)


def _lay_out_anew(call: Call, rule: Rule) -> None:
    """An element-wise result of one pixel an image is row-major, whatever its input was."""
    if call.strides is not None and rule.name != "dropout" and prod(call.shape[2:]) == 1:
        call.strides = None


def _planned(call: Call, policy: Policy, rule: Rule, otherwise: Callable[[str], Any]) -> Call:
    call.policy, call.otherwise = policy, otherwise
    if rule.name not in ("", "dropout"):
        call.names += (rule.name,)
    return call


def _is_worth_a_try(rule: Rule, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Spares small element-wise calls the time that a refusal takes."""
    is_large = function in formulas.ACTIVATIONS or any(map(elementwise.is_large, args))
    return is_large and not rule.mutates(args, kwargs)
