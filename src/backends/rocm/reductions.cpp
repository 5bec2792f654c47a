// asum, nrm2, iamax and dot. rocBLAS's nrm2 does not scale its squares, and its iamax counts from 1
// and passes over NaN. The host mends both, so those two wait for the device.

#include <bit>
#include <cmath>

#include "backends/rocm/candidates.hpp"
#include "backends/rocm/passes.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::rocm {
namespace {

struct Line {
  Operand vector;
  std::byte* first;

  std::int64_t size() const { return vector.size(0); }
  Line part(std::int64_t begin, std::int64_t count) const {
    Line line{vector, first + (begin * vector.stride(0) * bytes_of(vector.dtype))};
    line.vector.shape = {count};
    return line;
  }
  /// The same elements, from the lowest.
  rocblas::Output forwards() const {
    rocblas::Output native = native_vector(vector, first);
    native.step = std::abs(native.step);
    return native;
  }
};

template <class Number>
void store(Number number, const Arguments& arguments, const rocblas::Handle& handle) {
  if (handle.is_size_query()) return;
  store_words(std::bit_cast<std::array<std::byte, sizeof number>>(number), arguments.data.out,
              handle.stream());
}

std::int64_t first_largest(rocblas::Handle& handle, const Line& x) {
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

double safe_norm(rocblas::Handle& handle, const Line& x, std::byte* scratch) {
  // Under the least safe norm squares are lost. Scaled, all that count are in range.
  const bool is_single = real_part_of(x.vector.dtype) == DType::f32;
  const double least_safe = is_single ? 0x1p-30 : 0x1p-300;
  const double large = is_single ? 0x1p90 : 0x1p600;
  const double plain = rocblas::nrm2(handle, x.size(), x.forwards());
  if (std::isnan(plain) || (plain >= least_safe && !std::isinf(plain))) return plain;

  // Both parts of a complex number are scaled as real ones, or infinity times 0 would give NaN.
  const DType real = real_part_of(x.vector.dtype);
  const double factor = std::isinf(plain) ? 1 / large : large;
  double scaled = 0;
  for (std::int64_t done = 0; done < x.size(); done += most_scaled) {
    const std::int64_t count = std::min(most_scaled, x.size() - done);
    const std::int64_t parts = real == x.vector.dtype ? count : 2 * count;
    const auto dense = [&](DType dtype, std::int64_t size) {
      return native_vector({.dtype = dtype, .shape = {size}, .strides = {1}}, scratch);
    };
    rocblas::copy(handle, count, x.part(done, count).forwards(), dense(x.vector.dtype, count));
    rocblas::scal(handle, parts, factor, dense(real, parts));
    scaled = std::hypot(scaled, rocblas::nrm2(handle, parts, dense(real, parts)));
  }
  return scaled / factor;
}

void dot(rocblas::Handle& handle, const Problem& problem, const Arguments& arguments) {
  const std::int64_t n = problem.a.size(0);
  const rocblas::Output x = native_vector(problem.a, arguments.data.a);
  const rocblas::Output y = native_vector(problem.b, arguments.data.b);
  const rocblas::Output result = native_vector(problem.out, arguments.data.out);
  if (problem.a.conjugate != problem.out.conjugate) return rocblas::dotc(handle, n, x, y, result);
  if (problem.b.conjugate != problem.out.conjugate) return rocblas::dotc(handle, n, y, x, result);
  rocblas::dot(handle, n, x, y, result);
}

void reduce(const Problem& problem, rocblas::Handle& handle, const Arguments& arguments) {
  const Line x{problem.a, arguments.data.a};
  switch (problem.routine) {
    case Routine::dot: return dot(handle, problem, arguments);
    case Routine::iamax: return store(first_largest(handle, x), arguments, handle);
    case Routine::asum:
      return rocblas::asum(handle, x.size(), x.forwards(),
                           native_vector(problem.out, arguments.data.out));
    default: break;
  }
  const double norm = safe_norm(handle, x, arguments.workspace);
  if (problem.out.dtype == DType::f64) return store(norm, arguments, handle);
  store(static_cast<float>(norm), arguments, handle);
}

/// Whether rocBLAS cannot take x where it lies.
bool is_awkward(const Problem& problem) {
  if (problem.routine == Routine::dot) {
    return problem.a.conjugate != problem.out.conjugate &&
           problem.b.conjugate != problem.out.conjugate;
  }
  const std::int64_t step = problem.a.size(0) > 1 ? problem.a.stride(0) : 1;
  return problem.routine == Routine::iamax ? step < 1 : step == 0;
}

Problem product_pattern() {
  Problem pattern;
  pattern.kind = Kind::matmul;
  return pattern;
}

/// A product with a single 1 is the one way that rocBLAS has to turn 16 bits into f32.
Ref widened(Recipe& recipe, const Ref& x) {
  const Ref one = recipe.scratch(x.dtype, {1, 1}, {0, 1});
  const auto word =
      std::bit_cast<std::array<std::byte, 4>>(x.dtype == DType::f16 ? 0x3c00 : 0x3f80);
  recipe.step(offer_calls("one",
                          [word](rocblas::Handle& handle, const Arguments& arguments) {
                            store_words(word, arguments.data.out, handle.stream());
                          })
                  .plan,
              {.out = one});
  const Ref wide = recipe.scratch(DType::f32, x.shape, {0});
  const auto column = [](const Ref& vector) {
    return vector.with({vector.size(0), 1}, {vector.stride(0), 0});
  };
  recipe.part(product_pattern(), {.a = column(x), .b = one, .out = column(wide)});
  return wide;
}

}  // namespace

Offer rocblas_reduction(const Problem& problem, const Planner& planner) {
  if (!is_reduction(problem.routine)) return refusal("it is no reduction");
  if (problem.a.size(0) == 0) {
    return offer_calls("empty", [bytes = static_cast<std::size_t>(bytes_of(problem.out.dtype)),
                                 is_index = problem.routine == Routine::iamax](
                                    rocblas::Handle& handle, const Arguments& arguments) {
      hip::fill_bytes({arguments.data.out, bytes}, is_index ? 0xff : 0, handle.stream());
    });
  }
  if (is_16_bit_float(problem.a.dtype) || is_awkward(problem)) {
    return refusal("rocBLAS does not take this dtype or layout");
  }
  const std::int64_t scaled =
      problem.routine == Routine::nrm2 ? std::min(most_scaled, problem.a.size(0)) : 0;
  return offer_rehearsed(
      "rocblas", problem, planner, std::bind_front(reduce, problem),
      {.own_bytes = static_cast<std::size_t>(scaled * bytes_of(problem.a.dtype))});
}

Offer stage_reduction(const Problem& problem, const Planner& planner) {
  const bool is_narrow = is_16_bit_float(problem.a.dtype);
  if (!is_reduction(problem.routine) || problem.a.size(0) == 0 ||
      (!is_narrow && !is_awkward(problem))) {
    return refusal("no operand needs a copy");
  }
  Recipe recipe{problem, planner};
  Refs all = recipe.operands();
  const std::int64_t n = all.a.size(0);
  if (is_narrow && problem.routine == Routine::dot) {
    recipe.part(product_pattern(), {.a = all.a.with({1, n}, {0, all.a.stride(0)}),
                                    .b = all.b.with({n, 1}, {all.b.stride(0), 0}),
                                    .out = all.out.with({1, 1}, {0, 0})});
    return recipe.finish("as_matmul");
  }
  if (is_16_bit_float(problem.out.dtype)) {
    return refusal("rocBLAS has no kernel that rounds f32 to 16 bits");
  }
  if (is_narrow) {
    all.a = widened(recipe, all.a);
  } else {
    Ref dense = recipe.scratch(all.a.dtype, {n}, {0});
    dense.conjugate = all.out.conjugate;
    recipe.copy(std::exchange(all.a, dense), dense);
  }
  recipe.part(problem, all);
  return recipe.finish("stage");
}

}  // namespace gemmet::detail::rocm
