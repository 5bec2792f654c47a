#include "backends/cpu/conv/candidates.hpp"

#include "backends/cpu/common/naive.hpp"
#include "backends/cpu/common/vectors.hpp"
#include "backends/cpu/conv/cropped_conv.hpp"
#include "backends/cpu/conv/tile_multiplier.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "rewrites/conv_as_matmul.hpp"
#include "rewrites/stage_conv.hpp"
#include "vendor/onednn.hpp"

namespace gemmet::detail::cpu {
namespace {

/// A GEMV reads its matrix once and in place: the filters if there are few pixels, which would not
/// repay packing them, or a channels-last image if there are few filters.
bool is_gemv(const ConvProblem& problem) {
  if (problem.groups > 1 || !has_disjoint_windows(problem)) return false;
  const std::int64_t filters = problem.w.size(0);
  if (count_of(problem.out.shape) / filters <= 8) return true;
  return filters <= 4 && is_pointwise(problem) && problem.x.stride(1) == 1 &&
         problem.x.size(1) >= 32 * filters;
}

/// The packed GEMM has the processor's bf16 products too, and unlike oneDNN fuses the epilogue.
bool is_bf16_gemm(const ConvProblem& problem) {
  return problem.x.dtype == DType::bf16 && has_bf16_products() && problem.groups == 1 &&
         is_pointwise(problem);
}

/// The microkernels multiply in f32, which a processor's own 16-bit products outrun
/// unless the groups are too narrow to fill them.
bool suits_microkernels(const ConvProblem& problem, const DeviceTraits& /*device*/) {
  if (is_gemv(problem) || is_bf16_gemm(problem)) return false;
  if (problem.x.dtype != DType::bf16 || (problem.groups > 1 && problem.w.size(1) <= 8)) return true;
  return !has_bf16_products() || !vendor::onednn::is_present();
}

/// A direct convolution then has a region for nearly each pixel, and so tiles of one row, while the
/// many taps repay transposing channels-last images.
bool has_wide_windows(const ConvProblem& problem) {
  return problem.w.size(-2) * problem.w.size(-1) > 100 && problem.out.size(-2) >= tile_rows &&
         std::max(problem.x.size(-2), problem.x.size(-1)) >= 12;
}

/// Its copies are repaid by a conversion that the others make a pass for, by many taps, or by short
/// rows.
bool suits_depthwise(const ConvProblem& problem, const DeviceTraits& /*device*/) {
  if (problem.w.size(1) > 1 || problem.groups < 8) return false;
  if (problem.x.dtype != DType::f32) return true;
  const std::int64_t taps = problem.w.size(-2) * problem.w.size(-1);
  if (problem.x.stride(1) != 1) return taps > 100 || problem.out.size(-1) < 12;
  if (taps > 40 || problem.x.size(-1) < 6) return true;
  // An AVX2 vector is half a cache line. Where pixels share a few sets, or a window has many taps,
  // the direct kernel loses a line before it comes to the other half.
  const bool shares_sets = problem.x.stride(-1) * bytes_of(problem.x.dtype) % 2048 == 0;
  return widest_lanes() == 8 &&
         ((taps > 20 && problem.groups >= 128) || (shares_sets && problem.x.size(-1) < 20));
}

/// Few filters in a group leave the lanes of a direct convolution idle, and do not repay im2col.
bool suits_stencil(const ConvProblem& problem, const DeviceTraits& device) {
  if (!suits_microkernels(problem, device)) return false;
  const std::int64_t filters = problem.w.size(0) / problem.groups;
  const std::int64_t channels = problem.w.size(1);
  if (filters <= 8 && channels <= 8 && has_wide_windows(problem)) return true;
  if (problem.out.size(-1) < 12) return false;
  if (problem.x.stride(1) != 1 || problem.x.size(1) == 1) {
    return filters <= (channels <= 8 ? 8 : 4) && (problem.out.stride(1) != 1 || filters == 1);
  }
  return filters <= 4 && product_for(problem, widest_lanes()) == Product::dense;
}

/// On channels-first images a direct convolution pays for transposing x and out, and for packing
/// the filters. It wins where im2col would copy each pixel many times, and many pixels share that.
bool suits_im2col(const ConvProblem& problem, const DeviceTraits& device) {
  if (!suits_microkernels(problem, device) || problem.out.stride(1) == 1) return false;
  const std::int64_t pixels = count_of(part_of(problem.out.shape, 2, problem.out.rank()));
  const std::int64_t depth = count_of(problem.w.shape) / problem.w.size(0);
  const std::int64_t filters = problem.w.size(0) / problem.groups;
  if (filters <= 4 || pixels < (problem.out.size(0) == 1 ? 4 : 16)) return false;
  // The share of the lanes that a plane's last vector leaves idle.
  const bool fills_vectors = 8 * (round_up<std::int64_t>(pixels, 16) - pixels) < pixels;
  if (pixels * problem.out.size(0) < (fills_vectors ? 256 : 128)) return filters >= 32;
  return fills_vectors && (is_pointwise(problem) || depth <= 32);
}

/// Padding cuts out into regions, and `direct` declines the many that a huge window makes.
bool suits_padded_copy(const ConvProblem& problem, const DeviceTraits& device) {
  return suits_microkernels(problem, device) && widens_to_f32(problem.x.dtype) &&
         widest_lanes() > 0 && count_of(part_of(problem.w.shape, 2, problem.w.rank())) > 100;
}

bool suits_onednn(const ConvProblem& problem, const DeviceTraits& /*device*/) {
  return problem.x.dtype != DType::f64 && !is_gemv(problem) && vendor::onednn::is_present();
}

bool suits_matmul(const ConvProblem& problem, const DeviceTraits& /*device*/) {
  return is_gemv(problem) || (is_pointwise(problem) && problem.groups == 1);
}

/// With so few filters in a group, im2col costs more than the GEMM.
bool has_narrow_groups(const ConvProblem& problem, const DeviceTraits& /*device*/) {
  return problem.w.size(0) / problem.groups <= 2;
}

}  // namespace

void add_conv_candidates(CandidateTable& table) {
  table.add<ConvProblem>({
      {"crop_filters", crops_to_no_padding, cropped_conv},
      {"depthwise", suits_depthwise, depthwise_conv, narrower_vectors},
      {"stencil", suits_stencil, stencil_conv, narrower_vectors},
      {"im2col", suits_im2col, im2col_conv, narrower_vectors},
      {"direct", suits_microkernels, direct_conv, narrower_vectors},
      {"pad_image", suits_padded_copy, pad_image},
      {"as_matmul", suits_matmul, conv_as_matmul},
      {"onednn", suits_onednn, onednn_conv},
      {"unfuse", suits_onednn, onednn_conv_unfused},
      {"loops", has_narrow_groups, naive, nullptr, naive_seconds},
      {"tiles", always, tiled_conv},
  });
}

}  // namespace gemmet::detail::cpu
