#pragma once

// Element-wise arithmetic on any strides, out of rocBLAS's axpy and scal.

#include "backends/rocm/common/calls.hpp"
#include "backends/rocm/common/host_loop.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail::rocm {

enum class Weight : std::uint8_t { one, minus_one, alpha, beta };

/// Dense, in the order of `like`.
Ref scratch_like(RecipeBase& recipe, const Ref& like);

// These add steps to a recipe, and throw Unsupported if a step has no plan.

/// y += weight * x. With a weight of 0, x is not read.
void add_pass(RecipeBase& recipe, Ref x, const Ref& y, Weight weight = Weight::one);
/// y *= weight, even by 0.
void scale_pass(RecipeBase& recipe, const Ref& y, Weight weight);
/// out = alpha * x + bias + residual, of those that are present. The first is copied, and so is not
/// rounded.
void sum_passes(RecipeBase& recipe, const Refs<EpilogueProblem>& operands, bool has_alpha);

/// A loop of rocBLAS's strided batched level-1 calls.
HostLoop strided_batched_loop(const Operand& x, const Operand& out);
/// The x and the out of one such call.
rocblas::Output x_of(const VectorBatch& vectors, DType dtype);
rocblas::Output out_of(const VectorBatch& vectors, DType dtype);

}  // namespace gemmet::detail::rocm
