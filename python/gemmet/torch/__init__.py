"""One line that runs a PyTorch model on gemmet.

    model = gemmet.torch.accelerate(model)              # eager
    model = torch.compile(model, backend="gemmet")      # compiled

Results have PyTorch's dtypes, shapes and strides, and follow its settings. What gemmet lacks stays
with PyTorch, and `report()` says what did.
"""

from .._imports import import_after as _import_after
from ._counts import counts, report, reset_counts
from ._modules import accelerate, restore
from ._scope import accelerated

__all__ = ["accelerate", "accelerated", "counts", "report", "reset_counts", "restore"]

_import_after("torch._dynamo", "gemmet.torch._backend")
