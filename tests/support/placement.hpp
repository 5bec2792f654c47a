#pragma once

#include "support/array.hpp"

namespace gemmet::test {

/// All of a placement but its offset and conjugation.
Layout layout_for(DType dtype, const Dims& shape, const Placement& placement);

}  // namespace gemmet::test
