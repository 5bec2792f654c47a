#include "rewrites/stage_matmul.hpp"

#include <array>
#include <limits>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "plan/blas_form.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/split.hpp"

namespace gemmet::detail {
namespace {

constexpr std::array matrices{Slot::a, Slot::b, Slot::out};

/// The size, among m, n and k, of dimension -2 or -1 of a matrix.
template <class Staging>
auto& size_of(Staging& staging, Slot slot, int dim) {
  if (dim == -2) return slot == Slot::b ? staging.k : staging.m;
  return slot == Slot::a ? staging.k : staging.n;
}

/// The operand's contiguous dimension, if it can be used where it is.
std::optional<int> usable_in_place(const Operand& operand, std::int64_t multiple) {
  const auto lines = lines_of(operand);
  if (!lines) return std::nullopt;
  multiple = std::min(multiple, vector_bytes / bytes_of(operand.dtype));
  if (multiple > 1 && operand.alignment < vector_bytes) return std::nullopt;
  if (lines->leading % multiple != 0) return std::nullopt;
  for (int dim = 0; dim < operand.rank() - 2; ++dim) {
    const std::int64_t stride = operand.strides[dim];
    const bool merges =
        dim + 3 == operand.rank() || stride == operand.strides[dim + 1] * operand.shape[dim + 1];
    if (stride < 0 || stride % multiple != 0 || !merges) return std::nullopt;
  }
  return lines->contiguous;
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
bool evaluate(MatmulStaging& staging, const Problem& problem,
              const PerSlot<std::optional<int>>& in_place, std::int64_t multiple,
              const DeviceTraits& device) {
  staging.m = problem.out.size(-2);
  staging.n = problem.out.size(-1);
  staging.k = problem.a.size(-1);
  PerSlot<int> contiguous;
  for (const Slot slot : matrices) {
    const std::optional<int> dim =
        staging.contiguous[slot] ? staging.contiguous[slot] : in_place[slot];
    if (!dim) return false;
    contiguous[slot] = *dim;
    std::int64_t& size = size_of(staging, slot, *dim);
    size = round_up(size, multiple);
  }

  const Operand& bias = problem.bias;
  const bool bias_fuses = bias && bias_runs_along(bias, contiguous.out);
  staging.wide_result =
      staging.contiguous.out && (problem.residual || problem.formula.beta != ScalarUse::none ||
                                 problem.formula.needs_own_scalars() || (bias && !bias_fuses));
  const std::int64_t bias_size = size_of(staging, Slot::out, contiguous.out);
  staging.copies_bias = bias_fuses && !staging.wide_result &&
                        (bias.alignment < vector_bytes || bias.size(contiguous.out) != bias_size ||
                         (bias.stride(contiguous.out) != 1 && bias_size > 1) || bias.conjugate);
  // The inputs are copied side by side.
  const bool copies_input = staging.copies_bias || staging.contiguous.a || staging.contiguous.b;
  staging.seconds =
      ((copies_input ? 1 : 0) + (staging.contiguous.out ? 1 : 0)) * device.launch_seconds;

  for (const Slot slot : matrices) {
    const Operand& operand = problem[slot];
    const std::int64_t rows = size_of(staging, slot, -2);
    const std::int64_t columns = size_of(staging, slot, -1);
    if (!staging.contiguous[slot]) {
      // BLAS conjugates only the inputs that it transposes.
      const bool conjugates = slot != Slot::out && contiguous[slot] != contiguous.out;
      if (rows != operand.size(-2) || columns != operand.size(-1)) return false;
      if (operand.conjugate && !conjugates) return false;
      continue;
    }
    const auto own = static_cast<double>(bytes_of(operand.dtype));
    const auto wide = static_cast<double>(bytes_of(accumulator_of(operand.dtype)));
    // A wide result also costs the product more to write.
    const double bytes_each = slot == Slot::out && staging.wide_result ? 2 * wide : 2 * own;
    const double transposing = operand.stride(contiguous[slot]) == 1 ? 1 : 1.1;
    const double elements = static_cast<double>(count_of(staged_batch(operand))) *
                            static_cast<double>(rows) * static_cast<double>(columns);
    staging.seconds += transposing * elements * bytes_each / device.bytes_per_second;
  }
  return true;
}

/// Vendors' kernels read long lines faster if each starts a 128-byte line of the cache.
std::int64_t spaced_line(std::int64_t length, DType dtype) {
  const std::int64_t cached = 128 / bytes_of(dtype);
  return length > 8 * cached ? round_up(length, cached) : length;
}

Offer restage(const Problem& problem, const Planner& planner, std::int64_t multiple,
              const std::string& name) {
  const MatmulStaging staging = cheapest_staging(problem, multiple, planner.backend().traits());
  if (staging.seconds == 0) return refusal("no operand needs a copy");

  Recipe recipe{problem, planner};
  const Refs given = recipe.operands();
  const int rank = problem.out.rank();
  const Dims batch = part_of(problem.out.shape, 0, rank - 2);
  const auto matrix_shape = [&](Slot slot) {
    return Dims{size_of(staging, slot, -2), size_of(staging, slot, -1)};
  };
  const auto scratch = [&](DType dtype, const Dims& shape, int contiguous,
                           std::optional<Slot> holds) {
    Dims spaced = shape;
    if (multiple > 1) spaced[rank + contiguous] = spaced_line(shape[rank + contiguous], dtype);
    const Ref all = recipe.scratch(
        dtype, spaced, contiguous == -1 ? row_major_order(rank) : column_major_order(rank), holds);
    return all.with(shape, all.strides);
  };
  Refs staged = given;
  std::string copied;

  for (const Slot slot : {Slot::a, Slot::b}) {
    const std::optional<int> contiguous = staging.contiguous[slot];
    if (!contiguous) continue;
    const Ref& input = given[slot];
    const Dims held = staged_batch(input);
    const Ref source =
        input.with(joined(held, part_of(input.shape, rank - 2, rank)), input.strides);
    const Ref copy = scratch(input.dtype, joined(held, matrix_shape(slot)), *contiguous, slot);
    recipe.copy(source, copy);
    staged[slot] = copy.repeated_to(joined(batch, matrix_shape(slot)));
    copied += slot == Slot::a ? ",a" : ",b";
  }

  const Dims result_shape = joined(batch, matrix_shape(Slot::out));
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

  Problem part = problem;
  if (!staging.contiguous.out) {
    recipe.part(part, staged);
  } else {
    const DType dtype = staging.wide_result ? accumulator_of(problem.out.dtype) : problem.out.dtype;
    staged.out = scratch(dtype, result_shape, *staging.contiguous.out, std::nullopt);
    Refs back{.a = staged.out.with(problem.out.shape, staged.out.strides), .out = given.out};
    // The copy back takes the activation at no cost.
    Formula afterwards{.activation = std::exchange(part.formula.activation, {})};
    if (staging.wide_result) {
      afterwards = problem.formula;
      part.formula = {};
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

MatmulStaging cheapest_staging(const Problem& problem, std::int64_t multiple,
                               const DeviceTraits& device) {
  PerSlot<std::optional<int>> in_place;
  for (const Slot slot : matrices) in_place[slot] = usable_in_place(problem[slot], multiple);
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

Offer stage_matmul(const Problem& problem, const Planner& planner) {
  return restage(problem, planner, 1, "stage");
}

Offer pad_matmul(const Problem& problem, const Planner& planner) {
  return restage(problem, planner, vector_bytes / bytes_of(problem.a.dtype), "pad");
}

}  // namespace gemmet::detail
