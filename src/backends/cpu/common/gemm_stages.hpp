#pragma once

// What lies on either side of a GEMM's multiply-adds: loading A and B, and the epilogue.
// A convolution is an implicit GEMM, whose A is x and whose B is w.

#include "backends/cpu/common/epilogue.hpp"
#include "families/conv.hpp"
#include "families/matmul.hpp"

namespace gemmet::detail::cpu {

DType accumulator_dtype(const MatmulProblem& problem);
DType accumulator_dtype(const ConvProblem& problem);

struct GemmParams {
  explicit GemmParams(const MatmulArguments& arguments)
      : a(arguments.data.a), b(arguments.data.b), epilogue(arguments) {}
  explicit GemmParams(const ConvArguments& arguments)
      : a(arguments.data.x), b(arguments.data.w), epilogue(arguments) {}

  const std::byte* a;
  const std::byte* b;
  EpilogueParams epilogue;
};

/// Loads rows of A or of B into the accumulator's dtype.
class InputLoader {
 public:
  InputLoader(const Operand& input, DType accumulator);

  /// The row starts `offset` elements from `first`.
  void operator()(const std::byte* first, std::int64_t offset, std::int64_t stride,
                  std::int64_t count, std::byte* buffer) const {
    load_(first + (offset * element_bytes_), stride, count, buffer);
  }

 private:
  LoadRow load_;
  std::int64_t element_bytes_;
};

struct GemmStages {
  explicit GemmStages(const MatmulProblem& problem);
  explicit GemmStages(const ConvProblem& problem);

  DType accumulator;
  InputLoader load_a;
  InputLoader load_b;
  RowEpilogue epilogue;
};

}  // namespace gemmet::detail::cpu
