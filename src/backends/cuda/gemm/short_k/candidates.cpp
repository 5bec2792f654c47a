#include "backends/cuda/gemm/short_k/candidates.hpp"

#include "backends/cuda/common/variants.hpp"
#include "backends/cuda/gemm/bind.hpp"
#include "backends/cuda/gemm/short_k/tiling.hpp"
#include "core/strides.hpp"
#include "rewrites/conv_as_matmul.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::short_k::Params;

/// Makes an image [pixels, channels], if the pixels of all its images are evenly spaced.
bool flatten(Operand& image) {
  if (!image) return true;
  const Dims pixels = without(image.shape, 1);
  const auto spacing = reshaped_strides(pixels, without(image.strides, 1), {count_of(pixels)});
  if (!spacing) return false;
  image.shape = {count_of(pixels), image.size(1)};
  image.strides = {image.size(0) > 1 ? (*spacing)[0] : 0, image.stride(1)};
  return true;
}

std::vector<ShortKTiling> tilings_for(const MatmulProblem& problem, const DeviceTraits& device) {
  return short_k_tilings(problem, device);
}

std::vector<ShortKTiling> tilings_for(const ConvProblem& problem, const DeviceTraits& device) {
  if (!is_pointwise(problem) || problem.groups > 1 ||
      without(problem.x.shape, 1) != without(problem.out.shape, 1)) {
    return {};
  }
  MatmulProblem gemm;
  gemm.named() = {.a = problem.x,
                  .b = problem.w,
                  .bias = problem.bias,
                  .residual = problem.residual,
                  .out = problem.out};
  gemm.b.shape = {problem.w.size(1), problem.w.size(0)};
  gemm.b.strides = {problem.w.stride(1), problem.w.stride(0)};
  gemm.epilogue = problem.epilogue;
  gemm.precision = problem.precision;
  if (!flatten(gemm.a) || !flatten(gemm.bias) || !flatten(gemm.residual) || !flatten(gemm.out)) {
    return {};
  }
  return short_k_tilings(gemm, device);
}

/// Other kernels start sooner, and reach the memory's rate too where rows are whole pairs of
/// sectors. So the shorter and the less aligned the rows are, the fewer bytes it takes to win.
bool streaming_pays(const Params& params, DType dtype, const DeviceTraits& device) {
  const int k_bytes = params.a_rows.length;
  const int lengths = k_bytes | params.out_rows.length;
  // The shortest rows, one row and a k of 1 each have a kernel of their own.
  if (k_bytes + params.out_rows.length <= 16 || params.m == 1 || k_bytes == bytes_of(dtype)) {
    return false;
  }
  const double bytes_per_sm = bytes_moved(params) / device.multiprocessors;
  const int b_bytes = params.n * k_bytes;
  // The vendors' ReLU for unaligned rows loses NaN, so they would take a second pass.
  if (k_bytes % 16 != 0 && k_bytes <= 80 && b_bytes <= 16 << 10 &&
      params.epilogue.activation != ActivationKind::identity) {
    return true;
  }
  if (bytes_per_sm < 5 * b_bytes) return false;
  if (lengths % 64 == 0) return k_bytes <= 64 && bytes_per_sm >= 400'000;
  const int most_k_bytes = params.out_rows.length % 64 == 0 && params.n > 64 ? 192 : 320;
  if (lengths % 16 == 0) return k_bytes <= most_k_bytes && bytes_per_sm >= 1280 * k_bytes;
  return k_bytes <= 640 && bytes_per_sm >= 400 * k_bytes;
}

void bind_short_k(Params& params, const MatmulArguments& arguments) {
  bind_gemm(params, arguments);
}

void bind_short_k(Params& params, const ConvArguments& arguments) {
  params.a = arguments.data.x;
  params.b = arguments.data.w;
  bind(params.epilogue, arguments);
}

}  // namespace

template <class P>
Offer short_k(const P& problem, const Planner& planner) {
  const std::vector<ShortKTiling> tilings = tilings_for(problem, planner.backend().traits());
  const ShortKTiling* const tiling = chosen_tiling(tilings, planner);
  if (tiling == nullptr) return refusal("it takes short, dense rows in 16 bits or TF32");
  return offer_kernel<P>("short_k:" + tiling->name(),
                         kernels::short_k::launcher(tiling->params, problem.out.dtype),
                         tiling->params, bind_short_k, planner);
}

template <class P>
std::vector<std::string> short_k_variants(const P& problem, const Planner& planner) {
  constexpr std::size_t most_tried = 6;
  return other_tilings(tilings_for(problem, planner.backend().traits()), most_tried);
}

template <class P>
bool short_k_pays(const P& problem, const DeviceTraits& device) {
  const std::vector<ShortKTiling> tilings = tilings_for(problem, device);
  return !tilings.empty() && streaming_pays(tilings.front().params, problem.out.dtype, device);
}

template Offer short_k(const MatmulProblem&, const Planner&);
template Offer short_k(const ConvProblem&, const Planner&);
template std::vector<std::string> short_k_variants(const MatmulProblem&, const Planner&);
template std::vector<std::string> short_k_variants(const ConvProblem&, const Planner&);
template bool short_k_pays(const MatmulProblem&, const DeviceTraits&);
template bool short_k_pays(const ConvProblem&, const DeviceTraits&);

}  // namespace gemmet::detail::cuda
