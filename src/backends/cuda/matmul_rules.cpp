#include <algorithm>

#include "backends/cuda/candidates.hpp"
#include "backends/cuda/hopper_tiling.hpp"
#include "backends/cuda/rules.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "plan/blas_form.hpp"
#include "rewrites/stage_matmul.hpp"
#include "rewrites/unfuse.hpp"

namespace gemmet::detail::cuda {
namespace {

/// What a family of cuBLAS's kernels takes, as multiples of the device's best.
struct KernelModel {
  double start_seconds;
  double arithmetic;
  double memory;
  /// Small products step through k at this rate, until the sum is long enough to be split.
  double seconds_per_term;
  double most_stepping_seconds;
};

KernelModel model_for(std::uint64_t access_bytes) {
  switch (access_bytes) {
    case 2: return {2e-6, 8, 2.5, 20e-9, 5.5e-6};
    case 4: return {2e-6, 5, 1.6, 8e-9, 4.5e-6};
    case 8: return {2e-6, 4.2, 1.6, 6e-9, 4e-6};
    default: return {3e-6, 1.35, 1, 1e-9, 3e-6};
  }
}

double seconds_for(const Problem& problem, const KernelModel& model, const DeviceTraits& device) {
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
         std::min(model.seconds_per_term * static_cast<double>(problem.a.size(-1)),
                  model.most_stepping_seconds);
}

/// The widest access, in bytes, that suits every line of a, b and out.
std::uint64_t access_bytes(const Problem& problem) {
  std::uint64_t bytes = vector_bytes;
  for (const Operand* operand : {&problem.a, &problem.b, &problem.out}) {
    std::int64_t counts = 0;
    if (const auto lines = lines_of(*operand)) {
      counts = lines->leading | operand->size(lines->contiguous);
    }
    for (int dim = 0; dim < operand->rank() - 2; ++dim) counts |= operand->strides[dim];
    bytes = alignment_of(static_cast<std::uint64_t>(counts * bytes_of(operand->dtype)),
                         std::min<std::uint64_t>(bytes, operand->alignment));
  }
  return bytes;
}

/// The ragged kernels' ReLU loses NaN, and they round between a matrix and a bias: see errata.cpp.
bool has_barred_ragged_epilogue(const Problem& problem) {
  const bool adds_two_terms = problem.bias && is_16_bit_float(problem.out.dtype) &&
                              (problem.residual || problem.formula.beta != ScalarUse::none);
  return (problem.formula.activation.kind() == ActivationKind::relu || adds_two_terms) &&
         access_bytes(problem) < vector_bytes;
}

/// On the operands as they lie, or after the copies without which cuBLAS cannot address them.
double vendor_seconds(const Problem& problem, const DeviceTraits& device, bool takes_a_pass) {
  const double seconds = seconds_for(problem, model_for(access_bytes(problem)), device) +
                         cheapest_staging(problem, 1, device).seconds;
  if (!takes_a_pass) return seconds;
  // A pass that adds terms reads unrounded sums, which the product must first write.
  const bool is_wide =
      is_16_bit_float(problem.out.dtype) && !unfuses_in_place(problem, cublaslt_fuses);
  const double pass = device.launch_seconds +
                      ((is_wide ? 4 : 2) * distinct_bytes(problem.out) / device.bytes_per_second);
  return seconds + pass;
}

MatmulStaging padding_for(const Problem& problem, const DeviceTraits& device) {
  return cheapest_staging(problem, vector_bytes / bytes_of(problem.a.dtype), device);
}

double padded_seconds(const Problem& problem, const DeviceTraits& device) {
  return seconds_for(problem, model_for(vector_bytes), device) +
         padding_for(problem, device).seconds;
}

}  // namespace

bool outer_product_pays(const Problem& problem, const DeviceTraits& /*device*/) {
  return problem.a.size(-1) == 1 && count_of(problem.out.shape) <= 1 << 22;
}

bool splitting_batch_pays(const Problem& problem, const DeviceTraits& device) {
  const int rank = problem.out.rank();
  if (rank <= 3) return false;
  const Dims batch = part_of(problem.out.shape, 0, rank - 2);
  const std::int64_t more_calls = (count_of(batch) / std::ranges::max(batch)) - 1;
  return static_cast<double>(more_calls) * 2 * device.launch_seconds <
         cheapest_staging(problem, 1, device).seconds;
}

bool few_rows_pay(const Problem& problem, const DeviceTraits& device) {
  const auto [rows, outputs] = std::minmax({problem.out.size(-2), problem.out.size(-1)});
  const std::int64_t depth = problem.a.size(-1);
  const std::int64_t millions = outputs * depth / 1'000'000;
  // Every warp reads the rows again.
  if (rows > 4 && (depth < 256 || millions >= 8)) return false;
  const bool is_turned = problem.out.size(-1) < problem.out.size(-2);
  const std::int64_t depth_stride = is_turned ? problem.a.stride(-1) : problem.b.stride(-2);
  // No more than a cluster shares one sum.
  if (depth_stride == 1) return depth <= (outputs >= 1024 ? 65536 : 16384);
  if (depth > 16384) return false;

  // Across the lines a warp takes 128 bytes of each, which should be one cache line. Its tiles are
  // few, and are shared out by powers of two, which may leave many multiprocessors with half a
  // load.
  std::int64_t blocks = divide_up<std::int64_t>(outputs, 64);
  while (2 * blocks <= device.multiprocessors) blocks *= 2;
  const bool is_even = 5 * blocks >= 3 * round_up<std::int64_t>(blocks, device.multiprocessors);
  return (millions < 3 || is_even) && (millions < 8 || depth_stride % 64 == 0) &&
         (millions < 16 || rows <= 2);
}

bool hopper_pays(const Problem& problem, const DeviceTraits& device) {
  const auto feed = hopper_feed(problem);
  if (!feed) return false;
  const std::int64_t depth = problem.a.size(-1);
  if (feed == kernels::hopper::Feed::thirds) {
    constexpr double f32_slowness = 15;
    const double plain =
        8e-6 + (f32_slowness * operation_count(problem) / device.operations_per_second);
    // A short sum in f32 has too little error for the tensor cores to match.
    return depth >= 256 && 1.05 * hopper_tilings(problem, device).front().seconds < plain;
  }
  const bool takes_a_pass =
      has_barred_ragged_epilogue(problem) || (problem.has_epilogue() && !cublaslt_fuses(problem));
  // cuBLAS has its own kernels for a vector, and more shapes of tile for aligned matrices.
  if (problem.out.size(-2) == 1 || problem.out.size(-1) == 1 ||
      (access_bytes(problem) == vector_bytes && !takes_a_pass)) {
    return false;
  }
  const double own = hopper_tilings(problem, device).front().seconds;
  if (1.1 * own >= vendor_seconds(problem, device, takes_a_pass)) return false;
  if (takes_a_pass) return true;
  // The model of cuBLAS is too slow on a long sum, which shows when both ways copy only inputs.
  const bool is_close = depth >= 512 && !padding_for(problem, device).contiguous.out;
  return own < (is_close ? 0.85 : 1) * padded_seconds(problem, device);
}

bool scaled_cublaslt_pays(const Problem& problem, const DeviceTraits& device) {
  const auto [rows, outputs] = std::minmax({problem.out.size(-2), problem.out.size(-1)});
  if (rows > kernels::hopper::narrow_columns) return true;
  if (!is_fp8(problem.a.dtype)) return false;
  const bool has_vector_scales = distinct_bytes(problem.c) > 4 || distinct_bytes(problem.d) > 4;
  // With those its tiles have 128 outputs, which only a wide layer has enough of.
  return !has_vector_scales || (rows > 16 && outputs >= std::int64_t{96} * device.multiprocessors);
}

bool padding_pays(const Problem& problem, const DeviceTraits& device) {
  if (!uses_tensor_cores(problem) || problem.out.size(-2) == 1 || problem.out.size(-1) == 1) {
    return false;
  }
  if (access_bytes(problem) == vector_bytes) return false;
  // The models are off by a fifth, and a doubt goes to the vendor's own way.
  constexpr double margin = 1.05;
  return margin * padded_seconds(problem, device) <
         vendor_seconds(problem, device, has_barred_ragged_epilogue(problem));
}

bool matmul_needs_staging(const Problem& problem, const DeviceTraits& device) {
  return cheapest_staging(problem, 1, device).seconds > 0;
}

}  // namespace gemmet::detail::cuda
