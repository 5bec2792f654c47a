"""A Description of each of the extension's functions of arrays."""

from . import attention, elementwise, experts, indexing, norms, pooling, products, undifferentiated

_FAMILIES = (attention, elementwise, experts, indexing, norms, pooling, products, undifferentiated)
DESCRIPTIONS = [description for family in _FAMILIES for description in family.DESCRIPTIONS]
