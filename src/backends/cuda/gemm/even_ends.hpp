#pragma once

#include <cstdint>

#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// A grouped product's `ends`, for groups that all have the same rows.
struct EvenEndsParams {
  std::int64_t* ends = nullptr;
  std::int64_t groups = 0;
  std::int64_t rows = 0;
};

Launcher<EvenEndsParams> even_ends_launcher();

}  // namespace gemmet::detail::cuda::kernels
