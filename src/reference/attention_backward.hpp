#pragma once

#include <gemmet/backward/attention.hpp>
#include <vector>

#include "reference/reference.hpp"

namespace gemmet::reference {

/// Every element, row by row. A gradient that is not asked for has none.
struct ExpectedAttentionGradients {
  std::vector<Expected> dq;
  std::vector<Expected> dk;
  std::vector<Expected> dv;
  std::vector<Expected> dmask;
  std::vector<Expected> dsinks;
};

/// Of views on the host, where the gradients hold what they did before the call. It takes out and
/// the log-sum-exp as they are given, so its bounds do not include their errors.
ExpectedAttentionGradients attention_backward(const ConstView& q, const ConstView& k,
                                              const ConstView& v, const ConstView& out,
                                              const ConstView& dout,
                                              const AttentionGradients& gradients,
                                              const AttentionOptions& options);

}  // namespace gemmet::reference
