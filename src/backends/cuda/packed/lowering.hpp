#pragma once

// Either family's problem as the kernels take it.

#include <string>

#include "backends/cuda/packed/params.hpp"
#include "families/grouped_matmul.hpp"
#include "families/packed_matmul.hpp"

namespace gemmet::detail::cuda::packed {

using kernels::packed::Product;

/// All of a product that is known at planning, but for its grid.
struct Lowered {
  /// Empty if the kernels take it.
  std::string refusal;
  Product product{};
  kernels::prologue::Norm norm{};
  PackedFormat format{};
  DType dtype = DType::f16;
  bool has_groups = false;
  bool has_take = false;
  bool is_invariant = false;
  /// Whether a fusion marks it as one of a chain of layers, among other kernels of gemmet's.
  bool is_chained = false;
};

Lowered lowered(const PackedMatmulProblem& problem);
Lowered lowered(const GroupedMatmulProblem& problem);

/// Adds a run's pointers and scalars.
void bind(Product& product, const PackedMatmulArguments& arguments);
void bind(Product& product, const GroupedMatmulArguments& arguments);

}  // namespace gemmet::detail::cuda::packed
