#pragma once

#include "backends/cpu/common/epilogue.hpp"
#include "backends/cpu/gemm/affine_epilogue.hpp"
#include "backends/cpu/gemm/gemm_form.hpp"

namespace gemmet::detail::cpu {

/// A block of C's accumulators, row-major, and its place in C.
struct Accumulators {
  std::int64_t row;
  std::int64_t column;
  std::int64_t rows;
  std::int64_t columns;
  std::byte* first;
  /// In bytes.
  std::int64_t stride;
};

/// Takes blocks of accumulators through the epilogue to out, while they are in the cache.
class GemmOutput {
 public:
  /// `accumulator` is i32 or a float of 32 bits or more. With a complex one, C is row-major.
  GemmOutput(const MatmulProblem& problem, const GemmForm& form, DType accumulator);

  /// Where one matrix of the batch starts in each operand.
  using Origin = OutputOperands<std::int64_t>;
  Origin origin_of(const Dims& batch_index) const;

  /// Whether a kernel may keep its accumulators in out itself.
  bool holds_accumulators() const { return holds_accumulators_; }
  void place_in_out(const EpilogueParams& params, const Origin& origin, Accumulators& block) const {
    block.stride = row_strides_.out * word_bytes_;
    block.first =
        params.data.out + (block.row * block.stride) + ((origin.out + block.column) * word_bytes_);
  }
  /// False where the accumulators lie in out, and are its final values.
  bool needs_store() const { return !holds_accumulators_ || !is_bare_; }

  /// It overwrites the accumulators. Unless they are out's, it may read 7 more rows and columns.
  void store(const EpilogueParams& params, const Origin& origin, const Accumulators& block) const;

 private:
  /// Each row of `runs` is a run of out, from the element of C that `runs` names.
  void store_runs(const EpilogueParams& params, const Origin& origin,
                  const Accumulators& runs) const;
  void prefetch_runs(const EpilogueParams& params, const Origin& origin, std::int64_t row,
                     std::int64_t column, std::int64_t count) const;
  void store_columns(const EpilogueParams& params, const Origin& origin,
                     const Accumulators& block) const;

  OutputOperands<Operand> operands_;
  Origin row_strides_;
  Origin column_strides_;
  std::int64_t word_bytes_;
  bool is_row_major_;
  bool is_bare_;
  bool holds_accumulators_;
  /// For an i32 out, which has no epilogue.
  CopyRow copy_ = nullptr;
  /// For the other outs of an i8 GEMM.
  void (*to_f32_)(std::byte* values, std::int64_t count) = nullptr;
  RowEpilogue epilogue_;
  /// Null where it does not serve.
  AffineEpilogue affine_;
  bool has_relu_;
  StoreRow narrow_ = nullptr;
};

}  // namespace gemmet::detail::cpu
