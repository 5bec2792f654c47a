#pragma once

#include "common.hpp"

namespace gemmet::python {

/// Null unless it is a gemmet.PackedWeights. The result lasts as long as that object.
const PackedWeights* packed_in(Given value);
/// The same for the gate of `weights`, which are null if dense. It refuses a gate unlike them.
const PackedWeights* packed_gate_in(Given gate, const PackedWeights* weights);
/// That of a product of `rows` by packed weights.
Dims packed_product_shape(Dims rows, const PackedWeights& weights);

}  // namespace gemmet::python
