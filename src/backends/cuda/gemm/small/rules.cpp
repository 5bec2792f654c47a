// The limits come from races against cuBLAS on an H100, over 4000 random shapes.

#include "backends/cuda/gemm/rules.hpp"

#include <algorithm>

#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/gemm/candidates.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

/// A problem's sizes, with m as out's longer side.
struct Extents {
  explicit Extents(const MatmulProblem& problem)
      : m(std::max(problem.out.size(-2), problem.out.size(-1))),
        n(std::min(problem.out.size(-2), problem.out.size(-1))),
        k(problem.a.size(-1)),
        batch(count_of(problem.out.shape) / (m * n)),
        megabytes(1e-6 * (distinct_bytes(problem.a) + distinct_bytes(problem.b) +
                          distinct_bytes(problem.out))) {}

  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  std::int64_t batch;
  double megabytes;
};

bool has_aligned_lines(const Operand& operand) {
  return rows_are_aligned(operand, operand.rank() - (operand.stride(-1) == 1 ? 1 : 2));
}

/// Whether cuBLAS can use its fast 16-bit or TF32 kernels.
bool suits_tensor_cores(const MatmulProblem& problem) {
  return uses_tensor_cores(problem.a.dtype, problem.precision) && has_aligned_lines(problem.a) &&
         has_aligned_lines(problem.b);
}

/// Gathering a bias halves the kernel's speed, and costs cuBLASLt's aligned kernels nothing.
bool has_free_bias(const MatmulProblem& problem) {
  return problem.bias && cublaslt_fuses(problem) &&
         (!is_16_bit_float(problem.a.dtype) || suits_tensor_cores(problem));
}

bool pays_for_batch(const Extents& size, const MatmulProblem& problem) {
  const DType dtype = problem.a.dtype;
  const bool is_double = real_part_of(dtype) == DType::f64;
  if (size.n > (is_double ? 12 : 16) && !is_16_bit_float(dtype) && has_free_bias(problem)) {
    return false;
  }
  if (size.k > 32) {
    const bool is_narrow = size.m <= 32 && size.n <= 8 && size.k <= 128 && !is_double;
    return size.n > 1 && size.megabytes >= 4 && (is_narrow || (size.m <= 16 && size.k <= 256));
  }
  if (size.n > (is_double ? 24 : 32)) return false;
  if (std::max(size.m, size.k) <= 16) return size.megabytes >= 0.3;
  return size.megabytes >= (size.m <= 24 ? 1.5 : 3);
}

bool pays_for_tall(const Extents& size, const MatmulProblem& problem) {
  const DType dtype = problem.a.dtype;
  const auto [narrow, wide] = std::minmax(size.n, size.k);
  if (wide <= 8) return size.megabytes >= (is_complex(dtype) ? 3 : 1);
  if (has_free_bias(problem)) return false;
  if (wide <= 16) {
    if (narrow > 12) return size.megabytes >= 30;
    return size.megabytes >= (uses_tensor_cores(dtype, problem.precision) ? 10 : 3);
  }
  if (wide > 32 || size.megabytes < 15 || suits_tensor_cores(problem)) return false;
  if (is_16_bit_float(dtype)) return narrow <= 16;
  if (real_part_of(dtype) == DType::f64) return size.n <= 24;
  // Many short, unaligned columns end in partial sectors.
  const bool is_by_columns = problem.out.stride(problem.out.size(-1) == size.m ? -1 : -2) == 1;
  return narrow <= 20 || !is_by_columns || has_aligned_lines(problem.out);
}

}  // namespace

bool small_matmul_pays(const MatmulProblem& problem, const DeviceTraits& /*device*/) {
  const Extents size{problem};
  // cuBLAS's GEMV reaches the memory bandwidth on complex rows of this length.
  if (size.n == 1 && size.k >= 16 && is_complex(problem.a.dtype)) return false;
  return size.m <= 64 ? pays_for_batch(size, problem) : pays_for_tall(size, problem);
}

bool small_split_k_pays(const MatmulProblem& problem, const DeviceTraits& /*device*/) {
  const Extents size{problem};
  const DType dtype = problem.a.dtype;
  if (size.m > 48 || size.n > 32 || (suits_tensor_cores(problem) && size.n > 16)) return false;
  if (dtype == DType::c128 && size.n > 20 && size.megabytes > 100) return false;
  const bool is_half = is_16_bit_float(dtype);
  if (size.m > (is_half ? 16 : 32) && size.megabytes < 4) return false;
  // cuBLAS's GEMV starts faster.
  if (size.n == 1 && size.batch == 1) return size.megabytes >= 40;
  if (size.n == 1 && size.k < 2048) return false;
  if (size.n > 1 && size.m <= 16 && size.megabytes >= 8) return size.k > (is_half ? 512 : 256);
  // cuBLAS does not split a batch's k, which matters while the matrices are few.
  return size.k >= (is_half ? 2048 : (dtype == DType::f64 ? 1024 : 512)) &&
         size.k >= size.batch * (size.m * size.n > 256 ? 32 : (size.m > 16 ? 16 : 4));
}

}  // namespace gemmet::detail::cuda
