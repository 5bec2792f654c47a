"""How Inductor calls the operators. It is imported once Inductor is.

Its code has no use for the dispatcher, which would take longer than the rest of a call.
"""

from . import library, private

for _operator, _kernel in library.KERNELS.items():
    private.lower_to_kernel(_operator, _kernel)
