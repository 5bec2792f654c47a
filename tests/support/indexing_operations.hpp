#pragma once

#include "support/operations.hpp"

namespace gemmet::test {

Sample gather_sample(DType dtype, Draw& draw);
Sample scatter_sample(DType dtype, Draw& draw);
Sample scatter_add_sample(DType dtype, Draw& draw);
Sample rope_sample(DType dtype, Draw& draw);
Sample rope_and_append_sample(DType dtype, Draw& draw);

}  // namespace gemmet::test
