"""The gradients of factors that are tensors, such as a learned temperature."""

from typing import Any

import torch

from ..description import Composed


def inner_product(weights: Any, values: Any, like: Any) -> Any:
    """As a tensor like `like`. A value with a weight of 0 may be masked, and hold anything."""
    wide = torch.promote_types(values.dtype, torch.float32)
    terms = torch.where(weights == 0, 0, weights.to(wide) * values)
    return terms.sum().to(like).reshape(like.shape)


def factor_gradient(factor: str, operand: str) -> Composed:
    """Where the two matter only as their product, whose gradient is the operand's at a factor of 1.

    Its derivatives must be taken at outputs that were saved, so that this factor changes none.
    """

    def gradient(a: Any, dout: Any, backward: Any) -> Any:
        of_product = backward(list(a._replace(**{factor: 1})), (dout,), (operand,))[operand]
        return inner_product(of_product, getattr(a, operand), getattr(a, factor))

    return gradient
