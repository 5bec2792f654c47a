// asum, nrm2, iamax and dot. rocBLAS's nrm2 does not scale its squares, and its iamax counts from 1
// and ignores NaN. The host corrects both, so those two wait for the device.

#include <bit>
#include <cmath>

#include "backends/rocm/blas/candidates.hpp"
#include "backends/rocm/common/calls.hpp"
#include "core/dtypes.hpp"
#include "families/matmul.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail::rocm {
namespace {

struct Vector {
  Operand layout;
  std::byte* first;

  std::int64_t size() const { return layout.size(0); }
  Vector part(std::int64_t begin, std::int64_t count) const {
    Vector slice{layout, first + (begin * layout.stride(0) * bytes_of(layout.dtype))};
    slice.layout.shape = {count};
    return slice;
  }
  /// The same elements, from the lowest address.
  rocblas::Output forwards() const {
    rocblas::Output native = native_vector(layout, first);
    native.step = std::abs(native.step);
    return native;
  }
};

template <class Number>
void store(Number number, const VectorReductionArguments& arguments,
           const rocblas::Handle& handle) {
  if (handle.is_size_query()) return;
  store_words(std::bit_cast<std::array<std::byte, sizeof number>>(number), arguments.data.result,
              handle.stream());
}

std::int64_t first_largest(rocblas::Handle& handle, const Vector& x) {
  const auto has_nan = [&](std::int64_t begin, std::int64_t count) {
    return std::isnan(rocblas::asum(handle, count, x.part(begin, count).forwards()));
  };
  if (!has_nan(0, x.size())) return rocblas::iamax(handle, x.size(), x.forwards()) - 1;
  std::int64_t begin = 0;
  for (std::int64_t count = x.size(); count > 1;) {
    const std::int64_t half = count / 2;
    const bool is_in_front = has_nan(begin, half);
    begin += is_in_front ? 0 : half;
    count = is_in_front ? half : count - half;
  }
  return begin;
}

/// The elements that nrm2 scales at a time, when it must.
constexpr std::int64_t most_scaled = 1 << 18;

double safe_norm(rocblas::Handle& handle, const Vector& x, std::byte* scratch) {
  // Below `least_safe`, squares underflow. Once scaled, all that matter are in range.
  const bool is_single = real_part_of(x.layout.dtype) == DType::f32;
  const double least_safe = is_single ? 0x1p-30 : 0x1p-300;
  const double large = is_single ? 0x1p90 : 0x1p600;
  const double plain = rocblas::nrm2(handle, x.size(), x.forwards());
  if (std::isnan(plain) || (plain >= least_safe && !std::isinf(plain))) return plain;

  // Both parts of a complex number are scaled as real ones, or infinity times 0 would give NaN.
  const DType real = real_part_of(x.layout.dtype);
  const double factor = std::isinf(plain) ? 1 / large : large;
  double scaled = 0;
  for (std::int64_t done = 0; done < x.size(); done += most_scaled) {
    const std::int64_t count = std::min(most_scaled, x.size() - done);
    const std::int64_t parts = real == x.layout.dtype ? count : 2 * count;
    const auto dense = [&](DType dtype, std::int64_t size) {
      return native_vector({.dtype = dtype, .shape = {size}, .strides = {1}}, scratch);
    };
    rocblas::copy(handle, count, x.part(done, count).forwards(), dense(x.layout.dtype, count));
    rocblas::scal(handle, parts, factor, dense(real, parts));
    scaled = std::hypot(scaled, rocblas::nrm2(handle, parts, dense(real, parts)));
  }
  return scaled / factor;
}

void dot(rocblas::Handle& handle, const VectorReductionProblem& problem,
         const VectorReductionArguments& arguments) {
  const std::int64_t n = problem.x.size(0);
  const rocblas::Output x = native_vector(problem.x, arguments.data.x);
  const rocblas::Output y = native_vector(problem.y, arguments.data.y);
  const rocblas::Output result = native_vector(problem.result, arguments.data.result);
  if (problem.x.conjugate != problem.result.conjugate) {
    return rocblas::dotc(handle, n, x, y, result);
  }
  if (problem.y.conjugate != problem.result.conjugate) {
    return rocblas::dotc(handle, n, y, x, result);
  }
  rocblas::dot(handle, n, x, y, result);
}

void reduce(const VectorReductionProblem& problem, rocblas::Handle& handle,
            const VectorReductionArguments& arguments) {
  const Vector x{problem.x, arguments.data.x};
  switch (problem.routine) {
    case Routine::dot: return dot(handle, problem, arguments);
    case Routine::iamax: return store(first_largest(handle, x), arguments, handle);
    case Routine::asum:
      return rocblas::asum(handle, x.size(), x.forwards(),
                           native_vector(problem.result, arguments.data.result));
    default: break;
  }
  const double norm = safe_norm(handle, x, arguments.workspace);
  if (problem.result.dtype == DType::f64) return store(norm, arguments, handle);
  store(static_cast<float>(norm), arguments, handle);
}

/// Whether x must be copied before rocBLAS can take it.
bool needs_copy(const VectorReductionProblem& problem) {
  if (problem.routine == Routine::dot) {
    return problem.x.conjugate != problem.result.conjugate &&
           problem.y.conjugate != problem.result.conjugate;
  }
  const std::int64_t step = problem.x.size(0) > 1 ? problem.x.stride(0) : 1;
  return problem.routine == Routine::iamax ? step < 1 : step == 0;
}

/// A GEMM with a 1x1 matrix of 1 is rocBLAS's only conversion from 16 bits to f32.
Ref widened(Recipe<VectorReductionProblem>& recipe, const Ref& x) {
  const Ref one = recipe.scratch(x.dtype, {1, 1}, {0, 1});
  const auto word =
      std::bit_cast<std::array<std::byte, 4>>(x.dtype == DType::f16 ? 0x3c00 : 0x3f80);
  const auto store_one = [word](rocblas::Handle& handle, const FillArguments& arguments) {
    store_words(word, arguments.data.out, handle.stream());
  };
  recipe.step<FillProblem>(offer_calls<FillProblem>("one", store_one).plan, {.out = one});
  const Ref wide = recipe.scratch(DType::f32, x.shape, {0});
  const auto column = [](const Ref& vector) {
    return vector.with({vector.size(0), 1}, {vector.stride(0), 0});
  };
  recipe.part(MatmulProblem{}, {.a = column(x), .b = one, .out = column(wide)});
  return wide;
}

}  // namespace

Offer rocblas_reduction(const VectorReductionProblem& problem, const Planner& planner) {
  if (problem.x.size(0) == 0) {
    return offer_calls<VectorReductionProblem>(
        "empty", [bytes = static_cast<std::size_t>(bytes_of(problem.result.dtype)),
                  is_index = problem.routine == Routine::iamax](
                     rocblas::Handle& handle, const VectorReductionArguments& arguments) {
          hip::fill_bytes({arguments.data.result, bytes}, is_index ? 0xff : 0, handle.stream());
        });
  }
  if (is_16_bit_float(problem.x.dtype) || needs_copy(problem)) {
    return refusal("rocBLAS does not take this dtype or layout");
  }
  const std::int64_t scaled =
      problem.routine == Routine::nrm2 ? std::min(most_scaled, problem.x.size(0)) : 0;
  return offer_with_size_query(
      "rocblas", problem, planner, std::bind_front(reduce, problem),
      {.own_bytes = static_cast<std::size_t>(scaled * bytes_of(problem.x.dtype))});
}

Offer stage_reduction(const VectorReductionProblem& problem, const Planner& planner) {
  const bool is_narrow = is_16_bit_float(problem.x.dtype);
  if (problem.x.size(0) == 0 || (!is_narrow && !needs_copy(problem))) {
    return refusal("no operand needs a copy");
  }
  Recipe recipe{problem, planner};
  auto all = recipe.operands();
  const std::int64_t n = all.x.size(0);
  if (is_narrow && problem.routine == Routine::dot) {
    recipe.part(MatmulProblem{}, {.a = all.x.with({1, n}, {0, all.x.stride(0)}),
                                  .b = all.y.with({n, 1}, {all.y.stride(0), 0}),
                                  .out = all.result.with({1, 1}, {0, 0})});
    return recipe.finish("as_matmul");
  }
  if (is_16_bit_float(problem.result.dtype)) {
    return refusal("rocBLAS has no kernel that rounds f32 to 16 bits");
  }
  if (is_narrow) {
    all.x = widened(recipe, all.x);
  } else {
    Ref dense = recipe.scratch(all.x.dtype, {n}, {0});
    dense.conjugate = all.result.conjugate;
    recipe.copy(std::exchange(all.x, dense), dense);
  }
  recipe.part(problem, all);
  return recipe.finish("stage");
}

}  // namespace gemmet::detail::rocm
