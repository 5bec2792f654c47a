#pragma once

#include "backends/cpu/attention/call.hpp"
#include "backends/cpu/common/row_ops.hpp"

namespace gemmet::detail::cpu::attention {

/// One query and one key at a time, in f64 and with no workspace. It never reads what a mask leaves
/// out, and its scores and sums never overflow. So the other kernels have it redo any query whose
/// result is not finite.
class NaiveKernel {
 public:
  explicit NaiveKernel(const AttentionProblem& problem);

  /// Writes the query's out and logsumexp.
  void attend(const Call& call, const Sequence& sequence, const Query& query) const;

 private:
  template <class Real>
  void attend_columns(const Call& call, const Sequence& sequence, const Query& query,
                      const Extent& columns) const;

  LoadRow load_;
  LoadRow load_bias_;
  StoreRow store_;
};

}  // namespace gemmet::detail::cpu::attention
