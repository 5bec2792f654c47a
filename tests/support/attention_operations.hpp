#pragma once

#include "support/operations.hpp"

namespace gemmet::test {

Sample attention_sample(DType dtype, Draw& draw);

}  // namespace gemmet::test
