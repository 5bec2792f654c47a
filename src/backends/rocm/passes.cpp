#include "backends/rocm/passes.hpp"

#include "backends/rocm/sweep.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::rocm {
namespace {

constexpr Sweep::Takes batched_vectors{
    [](const Axis& line) { return std::max(std::abs(line.a), line.out) <= int32_limit; },
    [](const Axis& /*line*/, const Axis& batch) { return batch.a >= 0; }};

rocblas::Output vectors_of(const Patch& patch, Slot slot, DType dtype) {
  const auto stride = slot == Slot::a ? &Axis::a : &Axis::out;
  const Operand operand{.present = true,
                        .dtype = dtype,
                        .shape = {patch.batch.size, patch.line.size},
                        .strides = {patch.batch.*stride, patch.line.*stride}};
  return native_operand(operand, slot == Slot::a ? patch.a : patch.out, patch.line.*stride,
                        patch.batch.*stride);
}

Formula formula_of(Weight weight) {
  return {weight == Weight::alpha ? ScalarUse::any : ScalarUse::none,
          weight == Weight::beta ? ScalarUse::any : ScalarUse::none,
          {}};
}

/// The factor for the memory under `y`. It stays on the device if rocBLAS can use it as it is.
rocblas::Scalar scalar_for(const Operand& y, Weight weight, const Arguments& arguments,
                           const rocblas::Handle& handle) {
  if (weight == Weight::one || weight == Weight::minus_one) return weight == Weight::one ? 1 : -1;
  const Factor& factor = weight == Weight::alpha ? arguments.alpha : arguments.beta;
  if (factor.address != nullptr && factor.dtype == accumulator_of(y.dtype) &&
      factor.conjugate == y.conjugate) {
    return rocblas::OnDevice{rocblas::data_type(factor.dtype), factor.address};
  }
  const std::complex<double> value = value_of(factor, handle.stream());
  return y.conjugate ? std::conj(value) : value;
}

/// With no a it scales out, and otherwise it adds to it.
PlanPtr pass_for(const Refs& operands, Weight weight) {
  const Problem problem = with_operands({}, operands);
  const Calls calls = [sweep = Sweep{problem, batched_vectors}, adds = problem.a.present,
                       y = problem.out,
                       weight](rocblas::Handle& handle, const Arguments& arguments) {
    const rocblas::Scalar factor = scalar_for(y, weight, arguments, handle);
    sweep.each(arguments, [&](const Patch& patch) {
      const rocblas::Output to = vectors_of(patch, Slot::out, y.dtype);
      if (!adds) return rocblas::scal(handle, patch.line.size, factor, to, patch.batch.size);
      rocblas::axpy(handle, patch.line.size, factor, vectors_of(patch, Slot::a, y.dtype), to,
                    patch.batch.size);
    });
  };
  return offer_calls("rocblas", calls).plan;
}

}  // namespace

Ref Passes::scratch_like(const Ref& like) {
  return scratch(like.dtype, like.shape, order_of(like.shape, like.strides));
}

void Passes::add(Ref x, const Ref& y, Weight weight) {
  if (x.dtype != y.dtype) throw Unsupported("rocBLAS has no kernel that adds two dtypes");
  if (x.conjugate != y.conjugate) {
    Ref like_y = scratch_like(y);
    like_y.conjugate = y.conjugate;
    copy(x, like_y);
    x = like_y;
  }
  step(pass_for({.a = x, .out = y}, weight), {.a = x, .out = y}, formula_of(weight));
}

void Passes::scale(const Ref& y, Weight weight) {
  step(pass_for({.out = y}, weight), {.out = y}, formula_of(weight));
}

Offer copy_by_rocblas(const Problem& problem, const Planner& /*planner*/) {
  const std::int64_t bytes = bytes_of(problem.out.dtype);
  if (bytes < 4) return refusal("rocBLAS copies nothing under 4 bytes");
  if (problem.a.conjugate != problem.out.conjugate || problem.a.shape != problem.out.shape) {
    return refusal("it only moves elements");
  }
  // Integers are moved as the floats of their size, bit for bit.
  const DType moved = bytes == 4 ? DType::f32 : (bytes == 8 ? DType::f64 : DType::c128);
  return offer_calls("rocblas", [sweep = Sweep{problem, batched_vectors}, moved](
                                    rocblas::Handle& handle, const Arguments& arguments) {
    if (sweep.is_in_place(arguments)) return;
    sweep.each(arguments, [&](const Patch& patch) {
      rocblas::copy(handle, patch.line.size, vectors_of(patch, Slot::a, moved),
                    vectors_of(patch, Slot::out, moved), patch.batch.size);
    });
  });
}

}  // namespace gemmet::detail::rocm
