// The mosaic kernel for convolutions and data gradients.

#include <iterator>

#include "backends/cuda/conv/mosaic/conv_warp.cuh"

namespace gemmet::detail::cuda::kernels::mosaic {
namespace {

template <class T, int Units, int Rows, int Warps, bool IsPaired>
__global__ void __launch_bounds__(32 * Warps, 1) conv(const __grid_constant__ ConvParams params) {
  const Band band(params, blockIdx.x);
  const int index = uniform_warp_index();
  auto x = mover_of_x<IsPaired>(params, band, index);
  ConvWarp<T, Units, Rows, IsPaired> warp(params, band, index);
  pdl_wait_and_trigger();
  run_pipeline(
      params.stages, band.steps(Rows),
      [&](int number, int stage) { load_x<(Rows > 5 ? 2 : 4)>(params, x, number, stage); },
      [&](int number, int stage) { warp.use(x, number, stage); });
  warp.finish(band.steps(Rows));
}

struct Convs {
  template <class T, int Index>
  static Launcher<ConvParams> of() {
    constexpr Shape shape = conv_shapes[Index];
    static constexpr auto kernel =
        conv<T, shape.units, shape.rows, shape.resident_warps, shape.is_paired>;
    if (!allow_shared_memory(kernel, opt_in_shared_bytes())) return nullptr;
    return [](const ConvParams& params, const Target& target, cudaStream_t stream) {
      return launch_clusters(kernel, params.blocks, params.threads, 1, params.shared_bytes, target,
                             stream, params);
    };
  }
};

}  // namespace

Launcher<ConvParams> conv_launcher(DType dtype, int shape) {
  return launcher_for<Convs, std::size(conv_shapes)>(dtype, shape);
}

}  // namespace gemmet::detail::cuda::kernels::mosaic
