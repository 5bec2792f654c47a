#include "backends/cpu/gemm/gemm_output.hpp"

#include <cstring>

#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/gemm/kernels/narrowing.hpp"
#include "backends/cpu/gemm/kernels/shuffles.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

GEMMET_INLINE void i32_to_f32(std::byte* values, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    std::int32_t integer = 0;
    std::memcpy(&integer, values + (4 * i), 4);
    const auto real = static_cast<float>(integer);
    std::memcpy(values + (4 * i), &real, 4);
  }
}

}  // namespace

GemmOutput::GemmOutput(const MatmulProblem& problem, const GemmForm& form, DType accumulator)
    : operands_(output_operands(problem.named())),
      row_strides_(operands_.map([&](const Operand& one) { return one.stride(form.row_dim()); })),
      column_strides_(
          operands_.map([&](const Operand& one) { return one.stride(form.column_dim()); })),
      word_bytes_(bytes_of(accumulator)),
      is_row_major_(has_row_major_c(problem, form)),
      is_bare_(is_bare(problem)),
      // beta and a residual may need what out held before.
      holds_accumulators_(is_row_major_ && column_strides_.out == 1 &&
                          problem.out.dtype == accumulator && !problem.out.conjugate &&
                          problem.epilogue.beta == ScalarUse::none && !problem.residual),
      epilogue_(operands_, accumulator == DType::i32 ? DType::f32 : accumulator,
                problem.epilogue.activation),
      affine_(affine_epilogue(problem, is_row_major_ ? form.column_dim() : form.row_dim())),
      has_relu_(problem.epilogue.has_activation()) {
  if (is_16_bit_float(problem.out.dtype)) narrow_ = contiguous_narrower(problem.out);
  if (problem.out.dtype == DType::i32) {
    copy_ = row_copier(DType::i32);
  } else if (accumulator == DType::i32) {
    to_f32_ = dispatch_avx2<i32_to_f32>();
  }
}

GemmOutput::Origin GemmOutput::origin_of(const Dims& batch_index) const {
  return operands_.map(
      [&](const Operand& one) { return one ? offset_of(batch_index, one.strides) : 0; });
}

void GemmOutput::store(const EpilogueParams& params, const Origin& origin,
                       const Accumulators& block) const {
  is_row_major_ ? store_runs(params, origin, block) : store_columns(params, origin, block);
}

void GemmOutput::store_columns(const EpilogueParams& params, const Origin& origin,
                               const Accumulators& block) const {
  constexpr std::int64_t most_rows = 256;
  alignas(64) std::array<std::byte, square_side * most_rows * sizeof(double)> columns;
  const std::int64_t stride = most_rows * word_bytes_;
  for (std::int64_t row = 0; row < block.rows; row += most_rows) {
    const std::int64_t rows = std::min(most_rows, block.rows - row);
    for (std::int64_t column = 0; column < block.columns; column += square_side) {
      if (column + square_side < block.columns) {
        prefetch_runs(params, origin, block.row + row, block.column + column + square_side, rows);
      }
      transpose_words(word_bytes_, block.first + (row * block.stride) + (column * word_bytes_),
                      block.stride, round_up(rows, square_side), square_side, columns.data(),
                      stride);
      store_runs(params, origin,
                 {block.row + row, block.column + column,
                  std::min(square_side, block.columns - column), rows, columns.data(), stride});
    }
  }
}

/// The runs of a transposed C are too short for the hardware's prefetchers.
void GemmOutput::prefetch_runs(const EpilogueParams& params, const Origin& origin, std::int64_t row,
                               std::int64_t column, std::int64_t count) const {
  if (row_strides_.out != 1) return;
  const std::int64_t bytes = bytes_of(operands_.out.dtype);
  for (std::int64_t run = column; run < column + square_side; ++run) {
    const std::byte* const first =
        params.data.out + ((origin.out + row + (run * column_strides_.out)) * bytes);
    for (std::int64_t at = 0; at < count * bytes; at += cache_line) {
      __builtin_prefetch(first + at, 1, 2);
    }
  }
}

void GemmOutput::store_runs(const EpilogueParams& params, const Origin& origin,
                            const Accumulators& runs) const {
  const auto offset = [&](std::int64_t Origin::* operand) {
    return origin.*operand + (runs.row * row_strides_.*operand) +
           (runs.column * column_strides_.*operand);
  };
  const Origin& along = is_row_major_ ? column_strides_ : row_strides_;
  const Origin& across = is_row_major_ ? row_strides_ : column_strides_;
  OutputRow run{{offset(&Origin::out), offset(&Origin::bias), offset(&Origin::residual),
                 offset(&Origin::a_scale), offset(&Origin::b_scale)},
                along,
                runs.columns};
  if (affine_ != nullptr) {
    const AffineRows rows{params,     run,         across,    runs.rows,
                          runs.first, runs.stride, has_relu_, narrow_};
    return affine_(&rows);
  }
  for (std::int64_t row = 0; row < runs.rows; ++row) {
    std::byte* const values = runs.first + (row * runs.stride);
    if (to_f32_ != nullptr) to_f32_(values, run.count);
    if (copy_ != nullptr) {
      copy_(values, 1, run.count, params.data.out + (run.offsets.out * word_bytes_), along.out);
    } else {
      epilogue_.apply(params, values, run);
    }
    for (const auto operand :
         {&Origin::out, &Origin::bias, &Origin::residual, &Origin::a_scale, &Origin::b_scale}) {
      run.offsets.*operand += across.*operand;
    }
  }
}

}  // namespace gemmet::detail::cpu
