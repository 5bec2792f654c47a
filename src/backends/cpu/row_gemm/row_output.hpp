#pragma once

#include "backends/cpu/common/epilogue.hpp"
#include "backends/cpu/row_gemm/row_gemm.hpp"

namespace gemmet::detail::cpu {

/// Takes a piece of a row's sums, and of its gate's, through the epilogue to out.
class RowOutput {
 public:
  explicit RowOutput(const RowGemm& gemm);

  /// `index` is the first element's in out. It overwrites the sums.
  void store(const EpilogueParams& params, std::byte* gate_bias, const Dims& index,
             std::int64_t count, std::byte* sums, std::byte* gate_sums) const;

 private:
  Operand out_;
  bool is_gated_;
  /// With a gate, these two leave their results in place.
  RowEpilogue of_sums_;
  RowEpilogue of_gate_;
  StoreRow store_;
};

}  // namespace gemmet::detail::cpu
