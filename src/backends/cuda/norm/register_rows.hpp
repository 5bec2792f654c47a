#pragma once

#include "backends/cuda/norm/rows.hpp"

namespace gemmet::detail::cuda::kernels {

/// The most vectors of a row that a thread holds.
inline constexpr int register_vectors = 4;

/// It takes no mask. x's rows must be aligned as out's are, and a norm's be whole vectors. A
/// row needs a thread for each scalar that is peeled off one end.
template <class Params>
Launcher<Params> register_rows_launcher(const Params& params, DType dtype);

/// The most elements of a row that a thread holds.
inline constexpr int short_row_slots = 8;

/// It takes no mask, and up to a warp a row.
template <class Params>
Launcher<Params> short_rows_launcher(const Params& params, DType dtype);

}  // namespace gemmet::detail::cuda::kernels
