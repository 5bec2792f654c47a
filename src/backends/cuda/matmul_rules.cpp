#include <algorithm>

#include "backends/cuda/rules.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "plan/blas_form.hpp"
#include "rewrites/stage_matmul.hpp"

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

bool padding_pays(const Problem& problem, const DeviceTraits& device) {
  if (!uses_tensor_cores(problem) || problem.out.size(-2) == 1 || problem.out.size(-1) == 1) {
    return false;
  }
  const std::uint64_t access = access_bytes(problem);
  if (access == vector_bytes) return false;
  const double padded =
      seconds_for(problem, model_for(vector_bytes), device) +
      cheapest_staging(problem, vector_bytes / bytes_of(problem.a.dtype), device).seconds;
  double ragged = seconds_for(problem, model_for(access), device) +
                  cheapest_staging(problem, 1, device).seconds;
  // No ragged kernel's ReLU is trusted, so that takes a pass.
  if (problem.formula.activation.kind() == ActivationKind::relu) {
    ragged += device.launch_seconds + (2 * distinct_bytes(problem.out) / device.bytes_per_second);
  }
  // The models are off by a fifth, and a doubt goes to the vendor's own way.
  constexpr double margin = 1.05;
  return margin * padded < ragged;
}

bool matmul_needs_staging(const Problem& problem, const DeviceTraits& device) {
  return cheapest_staging(problem, 1, device).seconds > 0;
}

}  // namespace gemmet::detail::cuda
