#pragma once

// The commonest epilogues in one pass: scales, alpha, a bias and a ReLU. RowEpilogue makes a pass
// for each, which behind AMX takes as long as the GEMM.

#include "backends/cpu/common/epilogue.hpp"
#include "families/matmul.hpp"

namespace gemmet::detail::cpu {

/// Rows of accumulators, which may be out's own.
struct AffineRows {
  const EpilogueParams& params;
  /// The first row, and the strides from one to the next.
  const OutputRow& row;
  const OutputOperands<std::int64_t>& across;
  std::int64_t rows;
  const std::byte* accumulators;
  std::int64_t accumulator_stride;
  bool has_relu;
  /// For a 16-bit out.
  StoreRow narrow;
};

using AffineEpilogue = void (*)(const AffineRows*);

/// For rows along dimension `dim` of out. Null if the problem needs more.
AffineEpilogue affine_epilogue(const MatmulProblem& problem, int dim);

}  // namespace gemmet::detail::cpu
