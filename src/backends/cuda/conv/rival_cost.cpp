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
/// give.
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

constexpr RivalModels gemv{{2.18, 3.5, 0.303, 0.00419, 0.0197, 2}, {1.91, 1.38, 1.07, 0.035, 0, 2}};
constexpr RivalModels aligned_gemm{{2.14, 0.824, 1.13, 0.0364, 1.49, 1.87},
                                   {3.09, 2.49, 1.05, 0.0808, 3.08, 2.39}};
constexpr RivalModels unaligned_gemm{{1.92, 1.45, 2.62, 0.0986, 0, 1.02},
                                     {2.23, 8.11, 1.37, 0.18, 0.0878, 3.41}};
constexpr RivalModels cudnn_in_place{{4.92, 1.08, 1.37, 0.0399, 0, 2.36},
                                     {4.27, 2.07, 1.52, 0.0909, 0, 2.15}};
constexpr RivalModels cudnn_after_copies{{10.7, 1.23, 3.58, 0, 0, 2.01},
                                         {8.82, 2.13, 3.51, 0.0902, 0.253, 2.11}};
constexpr RivalModel folded{2.03, 4.54, 2.44, 0.0986, 0, 2.43};

bool is_gemm(const ConvProblem& problem) {
  return is_pointwise(problem) && problem.x.size(3) == problem.out.size(3);
}

bool is_channels_last(const ConvProblem& problem) { return problem.x.stride(1) == 1; }

/// Whether both images' contiguous dimensions, and the filters', are whole vectors.
bool is_aligned(const ConvProblem& problem) {
  const Operand& x = problem.x;
  const std::int64_t count =
      is_channels_last(problem) ? problem.out.size(1) : x.size(2) * x.size(3);
  return x.alignment >= vector_bytes && (count | x.size(1)) * bytes_of(x.dtype) % vector_bytes == 0;
}

/// The vendors then copy nothing, and fuse a bias, a residual and a ReLU.
bool runs_in_place(const ConvProblem& problem) {
  return is_aligned(problem) && is_channels_last(problem);
}

const RivalModel& model_for(const ConvProblem& problem, const DeviceTraits& device) {
  const Operand& x = problem.x;
  const std::size_t dtype = x.dtype == DType::f32 ? 1 : 0;
  if (is_gemm(problem)) {
    const std::int64_t pixels = count_of(problem.out.shape) / problem.out.size(1);
    if (pixels == 1 || (pixels <= 8 && dtype == 0 && x.size(1) % 8 == 0)) return gemv[dtype];
    return (is_aligned(problem) ? aligned_gemm : unaligned_gemm)[dtype];
  }
  if (!is_pointwise(problem) && implicit_gemm_pays(problem, device)) return folded;
  return (runs_in_place(problem) ? cudnn_in_place : cudnn_after_copies)[dtype];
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
  const double m = is_gemm(problem) && !is_channels_last(problem)
                       ? padded(plane, 64) * static_cast<double>(out.size(0))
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
  const double memory = microseconds_to_move(bytes_moved(problem), device);
  const bool is_curved = problem.epilogue.activation.kind() > ActivationKind::relu;
  const bool is_fused = !has_epilogue(problem) || (!is_curved && runs_in_place(problem));
  const double passes = is_curved ? model.curved_epilogue : model.plain_epilogue;
  const double pass = 1 + microseconds_to_move(distinct_bytes(problem.out), device);
  return 1e-6 * (model.start + (model.per_root_of_k * std::sqrt(static_cast<double>(k))) +
                 std::hypot(model.arithmetic * arithmetic, model.memory * memory) +
                 (is_fused ? 0 : passes * pass));
}

}  // namespace gemmet::detail::cuda
