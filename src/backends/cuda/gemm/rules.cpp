#include "backends/cuda/gemm/rules.hpp"

#include <algorithm>

#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/gemm/candidates.hpp"
#include "backends/cuda/gemm/hopper/tiling.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "families/blas_form.hpp"
#include "rewrites/stage_matmul.hpp"
#include "rewrites/unfuse.hpp"

namespace gemmet::detail::cuda {
namespace {

/// The cost of cuBLAS's kernels for one alignment. `arithmetic` and `memory` multiply the times
/// that the device's peak rates would give.
struct KernelModel {
  double start_seconds;
  double arithmetic;
  double memory;
  /// Small GEMMs are bound by the latency of their k loop, until k is long enough for split-K.
  double seconds_per_k;
  double max_k_loop_seconds;
};

KernelModel model_for(std::uint64_t access_bytes) {
  switch (access_bytes) {
    case 2: return {2e-6, 8, 2.5, 20e-9, 5.5e-6};
    case 4: return {2e-6, 5, 1.6, 8e-9, 4.5e-6};
    case 8: return {2e-6, 4.2, 1.6, 6e-9, 4e-6};
    default: return {3e-6, 1.35, 1, 1e-9, 3e-6};
  }
}

double seconds_for(const MatmulProblem& problem, const KernelModel& model,
                   const DeviceTraits& device) {
  const auto waste = [&](int dim) {
    constexpr std::int64_t tile = 64;
    const std::int64_t size = problem.out.size(dim);
    return static_cast<double>(round_up(size, tile)) / static_cast<double>(size);
  };
  const double operations = operation_count(problem) * waste(-2) * waste(-1);
  const double bytes =
      distinct_bytes(problem.a) + distinct_bytes(problem.b) + distinct_bytes(problem.out);
  return model.start_seconds +
         std::max(model.arithmetic * operations / device.operations_per_second,
                  model.memory * bytes / device.bytes_per_second) +
         std::min(model.seconds_per_k * static_cast<double>(problem.a.size(-1)),
                  model.max_k_loop_seconds);
}

/// The widest access, in bytes, that the alignment of a, b and out allows.
std::uint64_t access_bytes(const MatmulProblem& problem) {
  std::uint64_t bytes = vector_bytes;
  for (const Operand* operand : {&problem.a, &problem.b, &problem.out}) {
    std::int64_t counts = 0;
    if (const auto order = matrix_order(*operand)) {
      counts = order->leading | operand->size(order->contiguous);
    }
    for (int dim = 0; dim < operand->rank() - 2; ++dim) counts |= operand->strides[dim];
    bytes = alignment_of(static_cast<std::uint64_t>(counts * bytes_of(operand->dtype)),
                         std::min<std::uint64_t>(bytes, operand->alignment));
  }
  return bytes;
}

/// cuBLASLt's unaligned kernels lose NaN in their ReLU, and round between adding C and the bias:
/// see errata.cpp.
bool has_barred_unaligned_epilogue(const MatmulProblem& problem) {
  const bool has_two_addends = problem.bias && is_16_bit_float(problem.out.dtype) &&
                               (problem.residual || problem.epilogue.beta != ScalarUse::none);
  return (problem.epilogue.activation.kind() == ActivationKind::relu || has_two_addends) &&
         access_bytes(problem) < vector_bytes;
}

/// cuBLAS's time without padding, but with any copies that it needs to address the operands.
double vendor_seconds(const MatmulProblem& problem, const DeviceTraits& device, bool is_unfused) {
  const double seconds = seconds_for(problem, model_for(access_bytes(problem)), device) +
                         cheapest_staging(problem, 1, device).seconds;
  if (!is_unfused) return seconds;
  // A separate epilogue kernel with addends reads f32 accumulators, which the GEMM must write.
  const bool is_wide =
      is_16_bit_float(problem.out.dtype) && !unfuses_in_place(problem, cublaslt_fuses);
  const double pass = device.launch_seconds +
                      ((is_wide ? 4 : 2) * distinct_bytes(problem.out) / device.bytes_per_second);
  return seconds + pass;
}

MatmulStaging padding_for(const MatmulProblem& problem, const DeviceTraits& device) {
  return cheapest_staging(problem, vector_bytes / bytes_of(problem.a.dtype), device);
}

double padded_seconds(const MatmulProblem& problem, const DeviceTraits& device) {
  return seconds_for(problem, model_for(vector_bytes), device) +
         padding_for(problem, device).seconds;
}

}  // namespace

bool outer_product_pays(const MatmulProblem& problem, const DeviceTraits& /*device*/) {
  return problem.a.size(-1) == 1 && count_of(problem.out.shape) <= 1 << 22;
}

bool splitting_batch_pays(const MatmulProblem& problem, const DeviceTraits& device) {
  const int rank = problem.out.rank();
  if (rank <= 3) return false;
  const Dims batch = part_of(problem.out.shape, 0, rank - 2);
  const std::int64_t more_calls = (count_of(batch) / std::ranges::max(batch)) - 1;
  return static_cast<double>(more_calls) * 2 * device.launch_seconds <
         cheapest_staging(problem, 1, device).seconds;
}

bool few_rows_pay(const MatmulProblem& problem, const DeviceTraits& device) {
  const auto [rows, outputs] = std::minmax({problem.out.size(-2), problem.out.size(-1)});
  const std::int64_t k = problem.a.size(-1);
  const std::int64_t millions = outputs * k / 1'000'000;
  // Every warp reads the rows again.
  if (rows > 4 && (k < 256 || millions >= 8)) return false;
  const bool swap_ab = problem.out.size(-1) < problem.out.size(-2);
  const std::int64_t k_stride = swap_ab ? problem.a.stride(-1) : problem.b.stride(-2);
  // Split-K goes no further than one cluster.
  if (k_stride == 1) return k <= (outputs >= 1024 ? 65536 : 16384);
  if (k > 16384) return false;

  // In an MN-major matrix a warp reads 128 bytes for each k, which should be one cache line. The
  // tiles are few and split-K counts are powers of two, so the last wave may leave many SMs idle.
  std::int64_t blocks = divide_up<std::int64_t>(outputs, 64);
  while (2 * blocks <= device.multiprocessors) blocks *= 2;
  const bool is_even = 5 * blocks >= 3 * round_up<std::int64_t>(blocks, device.multiprocessors);
  return (millions < 3 || is_even) && (millions < 8 || k_stride % 64 == 0) &&
         (millions < 16 || rows <= 2);
}

bool hopper_pays(const MatmulProblem& problem, const DeviceTraits& device) {
  const auto kind = hopper_mma_kind(problem);
  if (!kind) return false;
  const std::int64_t k = problem.a.size(-1);
  if (kind == kernels::hopper::MmaKind::bf16x3) {
    constexpr double f32_slowness = 15;
    const double plain =
        8e-6 + (f32_slowness * operation_count(problem) / device.operations_per_second);
    // With a short k, plain f32 has too little error for bf16x3 to match.
    return k >= 256 && 1.05 * hopper_tilings(problem, device).front().seconds < plain;
  }
  const bool is_unfused =
      has_barred_unaligned_epilogue(problem) || (has_epilogue(problem) && !cublaslt_fuses(problem));
  // cuBLAS has its own GEMV kernels.
  if (problem.out.size(-2) == 1 || problem.out.size(-1) == 1) return false;
  // cuBLASLt's GELU takes a second kernel to check it, which weighs only on a small GEMM.
  if (!is_unfused && problem.epilogue.activation.kind() == ActivationKind::gelu_tanh) {
    const HopperTiling tiling = hopper_tilings(problem, device).front();
    if (tiling.block_n == kernels::hopper::narrow_block_n &&
        tiling.seconds < 4 * device.launch_seconds) {
      return true;
    }
  }
  if (access_bytes(problem) == vector_bytes && !is_unfused) {
    return ping_pong_beats_cublas(problem, device);
  }
  // In a batch of single tiles nothing is read twice, so no copy is repaid by aligned loads.
  const bool is_tiles =
      problem.out.rank() > 2 && std::max({problem.out.size(-2), problem.out.size(-1), k}) <= 64;
  if (is_tiles && !is_unfused && rows_are_aligned(problem.out, problem.out.rank() - 1)) {
    return false;
  }
  const double own = hopper_tilings(problem, device).front().seconds;
  if (1.1 * own >= vendor_seconds(problem, device, is_unfused)) return false;
  if (is_unfused) return true;
  // The model of cuBLAS overestimates a long k, which shows when both ways copy only inputs.
  const bool is_close = k >= 512 && !padding_for(problem, device).contiguous.out;
  return own < (is_close ? 0.85 : 1) * padded_seconds(problem, device);
}

bool scaled_cublaslt_pays(const MatmulProblem& problem, const DeviceTraits& device) {
  const auto [rows, outputs] = std::minmax({problem.out.size(-2), problem.out.size(-1)});
  if (rows > kernels::hopper::narrow_block_n) return true;
  if (!is_fp8(problem.a.dtype)) return false;
  const bool has_vector_scales =
      distinct_bytes(problem.a_scale) > 4 || distinct_bytes(problem.b_scale) > 4;
  // With row-wise scales its tiles have 128 outputs, which only a wide layer has enough of.
  return !has_vector_scales || (rows > 16 && outputs >= std::int64_t{96} * device.multiprocessors);
}

bool padding_pays(const MatmulProblem& problem, const DeviceTraits& device) {
  if (!uses_tensor_cores(problem.a.dtype, problem.precision) || problem.out.size(-2) == 1 ||
      problem.out.size(-1) == 1) {
    return false;
  }
  if (access_bytes(problem) == vector_bytes) return false;
  // The models are off by a fifth, and a close call goes to cuBLAS without padding.
  constexpr double margin = 1.05;
  return margin * padded_seconds(problem, device) <
         vendor_seconds(problem, device, has_barred_unaligned_epilogue(problem));
}

bool matmul_needs_staging(const MatmulProblem& problem, const DeviceTraits& device) {
  return cheapest_staging(problem, 1, device).seconds > 0;
}

}  // namespace gemmet::detail::cuda
