#pragma once

#include <gemmet/backward/matmul.hpp>
#include <map>
#include <string>

#include "reference/bounded.hpp"

namespace gemmet::reference {

/// Every gradient's sums by its name, before `accumulate` adds them to anything. a and b have two
/// dimensions or more. All views and scalars are on the host.
std::map<std::string, Table<BoundedSum>> matmul_backward(const ConstView& a, const ConstView& b,
                                                         const ConstView& dout,
                                                         const MatmulOptions& options);

}  // namespace gemmet::reference
