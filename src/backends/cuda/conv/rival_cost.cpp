#include "backends/cuda/conv/rival_cost.hpp"

#include <cmath>

#include "backends/cuda/conv/rules.hpp"
#include "backends/cuda/conv/traffic.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "rewrites/conv_as_matmul.hpp"
#include "rewrites/preactivation.hpp"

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

constexpr RivalModels gemv{{1.96, 0.7, 0.691, 0, 0.28, 2}, {2.3, 0.7, 0, 0.04, 0.053, 2}};
/// One with outputs enough for every SM.
constexpr RivalModel wide_gemv{1.9, 0.7, 0, 0, 0.121, 2};
constexpr RivalModels aligned_gemm{{2.31, 0.7, 0.762, 0.033, 1, 2.12},
                                   {5.63, 0.956, 0.991, 0, 0.577, 2}};
constexpr RivalModels unaligned_gemm{{2.07, 5.03, 1.43, 0.117, 0, 2.02},
                                     {2.51, 9.53, 2.05, 0.162, 0.292, 2}};
/// For channels-first images: a GEMM for each, or GEMMs on a copy.
constexpr RivalModels aligned_batch{{2.23, 0.7, 0.982, 0.024, 1.87, 2.59},
                                    {3.68, 3.49, 0.775, 0.068, 2.8, 3.01}};
constexpr RivalModels unaligned_batch{{3.43, 0.7, 1.85, 0.066, 0.439, 1.33},
                                      {3.08, 11.5, 0.517, 0.132, 2.73, 2.84}};
constexpr RivalModels copied_gemm{{6.39, 0.964, 2.01, 0, 1.82, 1.69},
                                  {6.09, 2, 2.73, 0.039, 1.88, 2.15}};
constexpr RivalModels cudnn_pointwise{{1.5, 0.766, 0.771, 0.177, 1, 2},
                                      {5.42, 1.2, 0.89, 0.096, 1, 2}};
/// These two have a margin of a tenth in TF32, where cuDNN's first choice may take 1.7 times as
/// long as its best.
constexpr RivalModels cudnn_strided{{8.63, 1.1, 0.414, 0.063, 1, 2},
                                    {8.35, 2.78, 0.388, 0.066, 1, 2}};
constexpr RivalModels cudnn_in_place{{1.5, 0.82, 1.39, 0.23, 1, 2},
                                     {1.65, 1.67, 1.28, 0.301, 1, 2}};
constexpr RivalModels after_copies{{7.53, 2, 3.51, 0.079, 0.287, 1.02},
                                   {8.19, 5.05, 1.92, 0.069, 0.603, 1.85}};
constexpr RivalModel folded{1.5, 5.72, 1.79, 0.227, 0.369, 2};
constexpr RivalModel unaligned_folded{1.8, 2.28, 6.36, 0.292, 0.084, 2};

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
    if (pixels == 1 && problem.out.size(1) >= 512) return wide_gemv;
    if (pixels == 1 || (pixels <= 8 && dtype == 0 && x.size(1) % 8 == 0)) return gemv[dtype];
    if (is_batch(problem)) return (is_aligned(problem) ? aligned_batch : unaligned_batch)[dtype];
    if (!is_channels_last(problem)) return copied_gemm[dtype];
    if (matmul_pays(problem, device)) {
      return (is_aligned(problem) ? aligned_gemm : unaligned_gemm)[dtype];
    }
  }
  // A GEMM needs a copy of several patches.
  const bool has_patches =
      problem.out.size(2) * problem.out.size(3) > 1 && matmul_pays(problem, device);
  if (!runs_in_place(problem) || has_patches) return after_copies[dtype];
  if (is_pointwise(problem) && (!is_strided(problem) || problem.out.size(1) % 64 == 0)) {
    return cudnn_pointwise[dtype];
  }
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
  const bool has_wide_tiles = out.size(1) > 128 && runs_in_place(problem) && taps > 1;
  return 2 * m * padded(out.size(1), has_wide_tiles ? 128 : 64) * k;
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
  // f32 scratch doubles what the convolution writes, and what the pass reads.
  const double passes = (is_curved ? model.curved_epilogue : model.plain_epilogue) +
                        (could_overflow_first(problem.out.dtype, problem.epilogue) ? 2 : 0);
  const double pass = 1 + microseconds_to_move(distinct_bytes(problem.out), device);
  return 1e-6 * (model.start + (model.per_root_of_k * std::sqrt(static_cast<double>(k))) +
                 std::hypot(model.arithmetic * arithmetic, memory) +
                 (is_fused(problem, device) ? 0 : passes * pass));
}

}  // namespace gemmet::detail::cuda
