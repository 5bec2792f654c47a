#pragma once

// Element-wise arithmetic on any strides, out of rocBLAS's axpy and scal.

#include "backends/rocm/calls.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail::rocm {

enum class Weight : std::uint8_t { one, minus_one, alpha, beta };

/// A Recipe with two more kinds of step. Each throws Unsupported if it has no plan.
class Passes : public Recipe {
 public:
  using Recipe::Recipe;

  /// Dense, in the order of `like`.
  Ref scratch_like(const Ref& like);
  /// y += weight * x. With a weight of 0, x is not read.
  void add(Ref x, const Ref& y, Weight weight = Weight::one);
  /// y *= weight, even by 0.
  void scale(const Ref& y, Weight weight);
};

/// A copy of elements of 4 bytes or more, by rocBLAS's copy.
Offer copy_by_rocblas(const Problem& problem, const Planner& planner);

}  // namespace gemmet::detail::rocm
