#pragma once

// gemmet cuts a BLAS call into blocks of its output, and OpenBLAS runs each on one thread.
// OpenBLAS's own threading spins while another caller has its pool, and gives other bits under
// another omp_set_num_threads.

#include <gemmet/dtype.hpp>

#include "backends/cpu/common/parallel.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "vendor/openblas.hpp"

namespace gemmet::detail::cpu {

/// Packing or streaming one element of an input takes about as long as this many multiply-adds.
inline constexpr double packing_cost = 16;

/// The time of an m by n block per step of k, in multiply-adds.
inline double block_cost(std::int64_t m, std::int64_t n) {
  return (static_cast<double>(m) * static_cast<double>(n)) +
         (packing_cost * static_cast<double>(m + n));
}

inline std::int64_t blas_thread_count() {
  return std::min(thread_count(), vendor::openblas::most_callers());
}

/// How many threads are worth waking for `cost` multiply-adds.
inline std::int64_t threads_for(double cost, DType dtype) {
  constexpr double least_per_thread = 3 << 16;
  const double weight = static_cast<double>(bytes_of(dtype)) / (is_complex(dtype) ? 2 : 4);
  return static_cast<std::int64_t>(std::clamp<double>(cost * weight / least_per_thread, 1,
                                                      static_cast<double>(blas_thread_count())));
}

/// A length that cuts `size` into at most `parts`, in whole tiles of a microkernel.
inline std::int64_t block_length(std::int64_t size, std::int64_t parts) {
  const std::int64_t length = divide_up(size, parts);
  return std::min(size, round_up<std::int64_t>(length, length > 128 ? 16 : 4));
}

/// The part of op(matrix) that starts at a row and a column.
inline vendor::openblas::Input from_element(vendor::openblas::Input matrix, std::int64_t row,
                                            std::int64_t column, std::int64_t element_bytes) {
  if (matrix.operation != vendor::openblas::Operation::none) std::swap(row, column);
  matrix.data = static_cast<const std::byte*>(matrix.data) +
                ((row + (column * matrix.leading)) * element_bytes);
  return matrix;
}

/// Calls `body(block)` for each of `blocks`, on at most `threads`. It may call OpenBLAS.
template <class Body>
void parallel_blas(std::int64_t blocks, std::int64_t threads, const Body& body) {
  const ForkGuard guard;
  parallel_ranges(blocks, std::min(blocks, threads), [&](std::int64_t begin, std::int64_t end) {
    const vendor::openblas::SerialScope serial;
    for (std::int64_t block = begin; block < end; ++block) body(block);
  });
}

}  // namespace gemmet::detail::cpu
