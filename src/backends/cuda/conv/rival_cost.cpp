#include "backends/cuda/conv/rival_cost.hpp"

#include <cmath>

#include "backends/cuda/conv/rules.hpp"
#include "backends/cuda/conv/traffic.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "rewrites/conv_as_matmul.hpp"

namespace gemmet::detail::cuda {
namespace {

/// In microseconds. `arithmetic` and `memory` multiply the times that the device's rates would
/// give, the latter for the images alone.
struct RivalModel {
  double start;
  double arithmetic;
  double memory;
  /// Small problems are bound by the latency of their k loop, which split-K shortens.
  double per_root_of_k;
  /// The passes over out that an unfused epilogue adds: one with no more than a ReLU, and any
  /// other.
  double plain_epilogue;
  double curved_epilogue;
};

/// For 16 bits, and for TF32.
using RivalModels = RivalModel[2];

constexpr RivalModels gemv{{2.04, 0.7, 0.693, 0, 0.272, 2}, {2.3, 0.7, 0, 0.04, 0.053, 2}};
constexpr RivalModels aligned_gemm{{2.38, 0.7, 0.812, 0.037, 1, 2.34},
                                   {5.21, 1.1, 1.27, 0.023, 0.794, 2}};
constexpr RivalModels unaligned_gemm{{2.2, 5.07, 1.77, 0.123, 0, 1.93},
                                     {2.62, 9.74, 2.04, 0.177, 0.434, 2}};
/// For channels-first images: a GEMM for each, or GEMMs on a copy.
constexpr RivalModels aligned_batch{{3.29, 0.7, 1.03, 0.001, 1.87, 2.59},
                                    {2.78, 2.71, 0.801, 0.085, 3.61, 3.16}};
constexpr RivalModels unaligned_batch{{4.42, 0.823, 1.9, 0.043, 0.439, 1.33},
                                      {3.62, 11.8, 0.851, 0.121, 2.34, 2.6}};
constexpr RivalModels copied_gemm{{6.58, 0.988, 2.17, 0.031, 3.91, 1.47},
                                  {5.49, 2.52, 2.49, 0.126, 1.59, 1.96}};
constexpr RivalModels cudnn_pointwise{{1.87, 0.799, 0.768, 0.205, 1, 2},
                                      {6.94, 1.23, 0.979, 0.054, 1, 2}};
constexpr RivalModels cudnn_strided{{4.14, 1.24, 0.466, 0.143, 1, 2},
                                    {4.65, 2.63, 0.046, 0.136, 1, 2}};
constexpr RivalModels cudnn_in_place{{1.5, 0.862, 1.38, 0.23, 1, 2},
                                     {1.5, 1.67, 1.17, 0.271, 1, 2}};
constexpr RivalModels cudnn_after_copies{{7.53, 2, 3.51, 0.079, 0.287, 1.02},
                                         {5.77, 3.02, 3.48, 0.152, 0, 0.994}};
constexpr RivalModel folded{2.89, 5.08, 1.95, 0.23, 0.185, 2};
constexpr RivalModel unaligned_folded{1.77, 2.65, 6.09, 0.294, 0.098, 2};

bool is_channels_last(const ConvProblem& problem) { return problem.x.stride(1) == 1; }

/// Whether it is one GEMM for each image, as it lies.
bool is_batch(const ConvProblem& problem) {
  return is_pointwise(problem) && !is_channels_last(problem) && !is_strided(problem) &&
         !transposing_pays(problem);
}

/// Whether both images' contiguous dimensions, and the filters', are whole vectors.
bool is_aligned(const ConvProblem& problem) {
  const Operand& x = problem.x;
  const Operand& out = problem.out;
  const std::int64_t count = is_channels_last(problem) ? out.size(1) : out.size(2) * out.size(3);
  return x.alignment >= vector_bytes && (count | x.size(1)) * bytes_of(x.dtype) % vector_bytes == 0;
}

/// The vendors then copy nothing.
bool runs_in_place(const ConvProblem& problem) {
  return is_aligned(problem) && is_channels_last(problem);
}

const RivalModel& model_for(const ConvProblem& problem, const DeviceTraits& device) {
  const Operand& x = problem.x;
  const std::size_t dtype = x.dtype == DType::f32 ? 1 : 0;
  if (implicit_gemm_pays(problem, device)) {
    return is_channels_last(problem) && problem.out.size(1) % 8 != 0 ? unaligned_folded : folded;
  }
  if (is_pointwise(problem)) {
    const std::int64_t pixels = count_of(problem.out.shape) / problem.out.size(1);
    if (pixels == 1 || (pixels <= 8 && dtype == 0 && x.size(1) % 8 == 0)) return gemv[dtype];
    if (is_batch(problem)) return (is_aligned(problem) ? aligned_batch : unaligned_batch)[dtype];
    if (!is_channels_last(problem)) return copied_gemm[dtype];
    if (matmul_pays(problem, device))
      return (is_aligned(problem) ? aligned_gemm : unaligned_gemm)[dtype];
  }
  if (!runs_in_place(problem)) return cudnn_after_copies[dtype];
  if (is_pointwise(problem)) return cudnn_pointwise[dtype];
  return (is_strided(problem) ? cudnn_strided : cudnn_in_place)[dtype];
}

/// In place, the vendors fuse a bias, a residual and a ReLU. cuBLASLt's f32 ReLU loses NaN.
bool is_fused(const ConvProblem& problem, const DeviceTraits& device) {
  const ActivationKind kind = problem.epilogue.activation.kind();
  const bool takes_relu = problem.x.dtype != DType::f32 || !matmul_pays(problem, device);
  return !has_epilogue(problem) ||
         (runs_in_place(problem) &&
          (kind == ActivationKind::identity || (kind == ActivationKind::relu && takes_relu)));
}

/// With the tiles' waste at the ends of m, n and k.
double padded_operations(const ConvProblem& problem) {
  const auto padded = [](std::int64_t size, std::int64_t tile) {
    return static_cast<double>(round_up(size, tile));
  };
  const Operand& out = problem.out;
  const Operand& w = problem.w;
  const std::int64_t plane = out.size(2) * out.size(3);
  const std::int64_t taps = w.size(2) * w.size(3);
  // Channels-first images are a batch of GEMMs, and few channels are folded with the taps.
  const double m = is_batch(problem) ? padded(plane, 64) * static_cast<double>(out.size(0))
                                     : padded(plane * out.size(0), 64);
  const double k = w.size(1) > 8 ? padded(w.size(1), 32) * static_cast<double>(taps)
                                 : padded(w.size(1) * taps, 32);
  return 2 * m * padded(out.size(1), 64) * k;
}

}  // namespace

double rival_conv_seconds(const ConvProblem& problem, const DeviceTraits& device) {
  const RivalModel& model = model_for(problem, device);
  const std::int64_t k = count_of(problem.w.shape) / problem.w.size(0);
  const double arithmetic = 1e6 * padded_operations(problem) / device.operations_per_second;
  const double filter_bytes = distinct_bytes(problem.w);
  const double memory = microseconds_to_move(
      filter_bytes + (model.memory * (bytes_moved(problem) - filter_bytes)), device);
  const bool is_curved = problem.epilogue.activation.kind() > ActivationKind::relu;
  const double passes = is_curved ? model.curved_epilogue : model.plain_epilogue;
  const double pass = 1 + microseconds_to_move(distinct_bytes(problem.out), device);
  return 1e-6 * (model.start + (model.per_root_of_k * std::sqrt(static_cast<double>(k))) +
                 std::hypot(model.arithmetic * arithmetic, memory) +
                 (is_fused(problem, device) ? 0 : passes * pass));
}

}  // namespace gemmet::detail::cuda
