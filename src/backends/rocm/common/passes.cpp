#include "backends/rocm/common/passes.hpp"

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "families/blas_vectors.hpp"

namespace gemmet::detail::rocm {
namespace {

rocblas::Output side_of(const VectorBatch& vectors, std::byte* first, std::int64_t Axis::* stride,
                        DType dtype) {
  const Operand operand{.present = true,
                        .dtype = dtype,
                        .shape = {vectors.batch.size, vectors.vector.size},
                        .strides = {vectors.batch.*stride, vectors.vector.*stride}};
  return native_operand(operand, first, vectors.vector.*stride, vectors.batch.*stride);
}

/// The factor for the memory under `y`. It stays on the device if rocBLAS can use it as it is.
rocblas::Scalar scalar_for(const Operand& y, Weight weight, const Scalars& scalars,
                           const rocblas::Handle& handle) {
  if (weight == Weight::one || weight == Weight::minus_one) return weight == Weight::one ? 1 : -1;
  const Factor& factor = weight == Weight::alpha ? scalars.alpha : scalars.beta;
  if (factor.address != nullptr && factor.dtype == accumulator_of(y.dtype) &&
      factor.conjugate == y.conjugate) {
    return rocblas::OnDevice{rocblas::data_type(factor.dtype), factor.address};
  }
  const std::complex<double> value = value_of(factor, handle.stream());
  return y.conjugate ? std::conj(value) : value;
}

/// axpy, or with no x scal, on operands of any rank.
void update_pass(RecipeBase& recipe, const Refs<VectorUpdateProblem>& operands, Weight weight) {
  const auto problem = with_operands(VectorUpdateProblem{}, operands);
  const auto calls = [loop = strided_batched_loop(problem.x, problem.y), adds = problem.x.present,
                      y = problem.y,
                      weight](rocblas::Handle& handle, const VectorUpdateArguments& arguments) {
    const rocblas::Scalar factor = scalar_for(y, weight, arguments, handle);
    loop.for_each(arguments.data.x, arguments.data.y, [&](const VectorBatch& vectors) {
      const rocblas::Output to = out_of(vectors, y.dtype);
      if (!adds) return rocblas::scal(handle, vectors.vector.size, factor, to, vectors.batch.size);
      rocblas::axpy(handle, vectors.vector.size, factor, x_of(vectors, y.dtype), to,
                    vectors.batch.size);
    });
  };
  const Epilogue used{weight == Weight::alpha ? ScalarUse::any : ScalarUse::none,
                      weight == Weight::beta ? ScalarUse::any : ScalarUse::none};
  recipe.step<VectorUpdateProblem>(offer_calls<VectorUpdateProblem>("rocblas", calls).plan,
                                   operands, scalars_for(used));
}

}  // namespace

Ref scratch_like(RecipeBase& recipe, const Ref& like) {
  return recipe.scratch(like.dtype, like.shape, order_of(like.shape, like.strides));
}

void add_pass(RecipeBase& recipe, Ref x, const Ref& y, Weight weight) {
  if (x.dtype != y.dtype) throw Unsupported("rocBLAS has no kernel that adds two dtypes");
  if (x.conjugate != y.conjugate) {
    Ref like_y = scratch_like(recipe, y);
    like_y.conjugate = y.conjugate;
    recipe.copy(x, like_y);
    x = like_y;
  }
  update_pass(recipe, {.x = x, .y = y}, weight);
}

void scale_pass(RecipeBase& recipe, const Ref& y, Weight weight) {
  update_pass(recipe, {.y = y}, weight);
}

void sum_passes(RecipeBase& recipe, const Refs<EpilogueProblem>& operands, bool has_alpha) {
  const Ref& total = operands.out;
  bool has_begun = false;
  for (const Ref* addend : {&operands.x, &operands.bias, &operands.residual}) {
    if (!*addend) continue;
    if (std::exchange(has_begun, true)) {
      add_pass(recipe, *addend, total);
      continue;
    }
    recipe.copy(*addend, total);
    if (addend == &operands.x && has_alpha) scale_pass(recipe, total, Weight::alpha);
  }
  if (!has_begun) recipe.zero(total);
}

HostLoop strided_batched_loop(const Operand& x, const Operand& out) {
  constexpr HostLoop::Takes takes{
      [](const Axis& vector) { return std::max(std::abs(vector.x), vector.out) <= int32_limit; },
      [](const Axis& /*vector*/, const Axis& batch) { return batch.x >= 0; }};
  return {x, out, takes};
}

rocblas::Output x_of(const VectorBatch& vectors, DType dtype) {
  return side_of(vectors, vectors.x, &Axis::x, dtype);
}

rocblas::Output out_of(const VectorBatch& vectors, DType dtype) {
  return side_of(vectors, vectors.out, &Axis::out, dtype);
}

}  // namespace gemmet::detail::rocm
