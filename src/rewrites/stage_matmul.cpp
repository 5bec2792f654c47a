#include "rewrites/stage_matmul.hpp"

#include <array>
#include <limits>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "families/blas_form.hpp"
#include "rewrites/preactivation.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/split.hpp"

namespace gemmet::detail {
namespace {

constexpr std::size_t position_a = MatmulProblem::position_of("a");
constexpr std::size_t position_b = MatmulProblem::position_of("b");
constexpr std::size_t position_out = MatmulProblem::position_of("out");
constexpr std::array matrices{position_a, position_b, position_out};

/// The size, among m, n and k, of dimension -2 or -1 of a matrix.
template <class Staging>
auto& size_of(Staging& staging, std::size_t matrix, int dim) {
  if (dim == -2) return matrix == position_b ? staging.k : staging.m;
  return matrix == position_a ? staging.k : staging.n;
}

/// The operand's contiguous dimension, if it can be used where it is.
std::optional<int> usable_in_place(const Operand& operand, std::int64_t multiple) {
  const auto order = matrix_order(operand);
  if (!order) return std::nullopt;
  multiple = std::min(multiple, vector_bytes / bytes_of(operand.dtype));
  if (multiple > 1 && operand.alignment < vector_bytes) return std::nullopt;
  if (order->leading % multiple != 0) return std::nullopt;
  for (int dim = 0; dim < operand.rank() - 2; ++dim) {
    const std::int64_t stride = operand.strides[dim];
    const bool merges =
        dim + 3 == operand.rank() || stride == operand.strides[dim + 1] * operand.shape[dim + 1];
    if (stride < 0 || stride % multiple != 0 || !merges) return std::nullopt;
  }
  return order->contiguous;
}

/// Whether the bias has one value for each index of `dim`, as vendors' fused biases do.
bool bias_runs_along(const Operand& bias, int dim) {
  for (int other = -bias.rank(); other < 0; ++other) {
    if (other != dim && bias.stride(other) != 0) return false;
  }
  return true;
}

/// The matrices that a copy must hold: one, if the operand repeats along the whole batch.
Dims staged_batch(const Operand& operand) {
  const int batch_rank = operand.rank() - 2;
  const bool repeats = part_of(operand.strides, 0, batch_rank) == filled(batch_rank, 0);
  return repeats ? filled(batch_rank, 1) : part_of(operand.shape, 0, batch_rank);
}

/// Completes a choice of `contiguous` with its sizes and cost, or returns false if it cannot work.
bool evaluate(MatmulStaging& staging, const MatmulProblem& problem,
              const MatmulOperands<std::optional<int>>& in_place, std::int64_t multiple,
              const DeviceTraits& device) {
  staging.m = problem.out.size(-2);
  staging.n = problem.out.size(-1);
  staging.k = problem.a.size(-1);
  MatmulOperands<int> contiguous;
  for (const std::size_t matrix : matrices) {
    const std::optional<int> dim = operand_at(staging.contiguous, matrix)
                                       ? operand_at(staging.contiguous, matrix)
                                       : operand_at(in_place, matrix);
    if (!dim) return false;
    operand_at(contiguous, matrix) = *dim;
    std::int64_t& size = size_of(staging, matrix, *dim);
    size = round_up(size, multiple);
  }

  const Operand& bias = problem.bias;
  const bool bias_fuses = bias && bias_runs_along(bias, contiguous.out);
  staging.wide_result =
      staging.contiguous.out && (problem.residual || problem.epilogue.beta != ScalarUse::none ||
                                 problem.epilogue.needs_own_scalars() || (bias && !bias_fuses));
  const std::int64_t bias_size = size_of(staging, position_out, contiguous.out);
  staging.copies_bias = bias_fuses && !staging.wide_result &&
                        (bias.alignment < vector_bytes || bias.size(contiguous.out) != bias_size ||
                         (bias.stride(contiguous.out) != 1 && bias_size > 1) || bias.conjugate);
  // The inputs' copies overlap, and so cost one launch.
  const bool copies_input = staging.copies_bias || staging.contiguous.a || staging.contiguous.b;
  staging.seconds =
      ((copies_input ? 1 : 0) + (staging.contiguous.out ? 1 : 0)) * device.launch_seconds;

  for (const std::size_t matrix : matrices) {
    const Operand& operand = problem.operand(matrix);
    const std::int64_t rows = size_of(staging, matrix, -2);
    const std::int64_t columns = size_of(staging, matrix, -1);
    if (!operand_at(staging.contiguous, matrix)) {
      // BLAS conjugates only the inputs that it transposes.
      const bool conjugates =
          matrix != position_out && operand_at(contiguous, matrix) != contiguous.out;
      if (rows != operand.size(-2) || columns != operand.size(-1)) return false;
      if (operand.conjugate && !conjugates) return false;
      continue;
    }
    const auto own = static_cast<double>(bytes_of(operand.dtype));
    const auto wide = static_cast<double>(bytes_of(accumulator_of(operand.dtype)));
    // A wide result also costs the GEMM more to write.
    const double bytes_each = matrix == position_out && staging.wide_result ? 2 * wide : 2 * own;
    const double transposing = operand.stride(operand_at(contiguous, matrix)) == 1 ? 1 : 1.1;
    const double elements = static_cast<double>(count_of(staged_batch(operand))) *
                            static_cast<double>(rows) * static_cast<double>(columns);
    staging.seconds += transposing * elements * bytes_each / device.bytes_per_second;
  }
  return true;
}

/// Vendors' kernels read long rows or columns faster if each starts on a 128-byte cache line.
std::int64_t padded_leading_dimension(std::int64_t length, DType dtype) {
  const std::int64_t cache_line = 128 / bytes_of(dtype);
  return length > 8 * cache_line ? round_up(length, cache_line) : length;
}

Offer restage(const MatmulProblem& problem, const Planner& planner, std::int64_t multiple,
              const std::string& name) {
  const MatmulStaging staging = cheapest_staging(problem, multiple, planner.backend().traits());
  if (staging.seconds == 0) return refusal("no operand needs a copy");

  Recipe recipe{problem, planner};
  const Refs<MatmulProblem> given = recipe.operands();
  const int rank = problem.out.rank();
  const Dims batch = part_of(problem.out.shape, 0, rank - 2);
  const auto matrix_shape = [&](std::size_t matrix) {
    return Dims{size_of(staging, matrix, -2), size_of(staging, matrix, -1)};
  };
  const auto scratch = [&](DType dtype, const Dims& shape, int contiguous,
                           std::optional<std::size_t> holds) {
    Dims padded = shape;
    if (multiple > 1) {
      padded[rank + contiguous] = padded_leading_dimension(shape[rank + contiguous], dtype);
    }
    const Ref all = recipe.scratch(
        dtype, padded, contiguous == -1 ? row_major_order(rank) : column_major_order(rank), holds);
    return all.with(shape, all.strides);
  };
  Refs<MatmulProblem> staged = given;
  std::string copied;

  for (const std::size_t matrix : {position_a, position_b}) {
    const std::optional<int> contiguous = operand_at(staging.contiguous, matrix);
    if (!contiguous) continue;
    const Ref& input = operand_at(given, matrix);
    const Dims held = staged_batch(input);
    const Ref source =
        input.with(joined(held, part_of(input.shape, rank - 2, rank)), input.strides);
    const Ref copy = scratch(input.dtype, joined(held, matrix_shape(matrix)), *contiguous, matrix);
    recipe.copy(source, copy);
    operand_at(staged, matrix) = copy.repeated_to(joined(batch, matrix_shape(matrix)));
    copied += matrix == position_a ? ",a" : ",b";
  }

  const Dims result_shape = joined(batch, matrix_shape(position_out));
  if (staging.copies_bias) {
    const int dim =
        rank + staging.contiguous.out.value_or(usable_in_place(problem.out, 1).value_or(-1));
    Dims shape = filled(rank, 1);
    shape[dim] = problem.out.shape[dim];
    const Ref source = given.bias.with(shape, given.bias.strides);
    shape[dim] = result_shape[dim];
    staged.bias = recipe.stage(source, shape, row_major_order(rank));
    copied += ",bias";
  }
  staged.bias = staged.bias.repeated_to(result_shape);

  MatmulProblem part = problem;
  if (!staging.contiguous.out) {
    recipe.part(part, staged);
  } else {
    const DType dtype = staging.wide_result ? accumulator_of(problem.out.dtype) : problem.out.dtype;
    staged.out = scratch(dtype, result_shape, *staging.contiguous.out, std::nullopt);
    Refs<EpilogueProblem> back{.x = staged.out.with(problem.out.shape, staged.out.strides),
                               .out = given.out};
    Epilogue afterwards{.activation = deferred_activation(dtype, part.epilogue)};
    if (staging.wide_result) {
      afterwards = problem.epilogue;
      part.epilogue = {};
      std::tie(back.bias, back.residual) = std::tie(given.bias, given.residual);
      staged.bias = staged.residual = {};
    }
    recipe.part(part, staged);
    recipe.epilogue(back, afterwards);
    copied += ",out";
  }
  return or_tiled(recipe.finish(name + "[" + copied.substr(1) + "]"), problem, planner);
}

}  // namespace

MatmulStaging cheapest_staging(const MatmulProblem& problem, std::int64_t multiple,
                               const DeviceTraits& device) {
  MatmulOperands<std::optional<int>> in_place;
  for (const std::size_t matrix : matrices) {
    operand_at(in_place, matrix) = usable_in_place(problem.operand(matrix), multiple);
  }
  // A vector is a row or a column, whichever the lowering takes it for.
  if (const auto form = blas_form(problem); form && in_place.out) in_place.out = form->m_dim;

  constexpr std::array<std::optional<int>, 3> choices{std::nullopt, -1, -2};
  MatmulStaging best;
  best.seconds = std::numeric_limits<double>::infinity();
  for (const auto a : choices) {
    for (const auto b : choices) {
      for (const auto out : choices) {
        MatmulStaging staging{.contiguous = {.a = a, .b = b, .out = out}};
        if (!evaluate(staging, problem, in_place, multiple, device)) continue;
        if (staging.seconds == 0) return staging;
        if (staging.seconds < best.seconds) best = staging;
      }
    }
  }
  return best;
}

Offer stage_matmul(const MatmulProblem& problem, const Planner& planner) {
  return restage(problem, planner, 1, "stage");
}

Offer pad_matmul(const MatmulProblem& problem, const Planner& planner) {
  return restage(problem, planner, vector_bytes / bytes_of(problem.a.dtype), "pad");
}

}  // namespace gemmet::detail
