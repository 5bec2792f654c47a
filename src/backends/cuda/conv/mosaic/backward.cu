// The mosaic kernel for both gradients, which reads dout once. Each warp computes a part of dx, and
// the sums of dw for the same pixels of x.

#include <iterator>

#include "backends/cuda/conv/mosaic/conv_warp.cuh"
#include "backends/cuda/conv/mosaic/gradient_warp.cuh"

namespace gemmet::detail::cuda::kernels::mosaic {
namespace {

template <class T, int Units, int Rows, int Warps, bool IsPaired>
__global__ void __launch_bounds__(32 * Warps, 1)
    backward(const __grid_constant__ BackwardParams params) {
  constexpr int even_units = (Units + 1) / 2 * 2;
  using Warp = GradientWarp<MmaProducts<T, even_units, Rows, 1>, even_units, Rows, 1, IsPaired>;
  const Job job = Warp::job_of(params.dw, blockIdx.x);
  const int index = uniform_warp_index();
  auto dout = mover_of_x<IsPaired>(params.dx, job.band, index);
  ConvWarp<T, Units, Rows, IsPaired> dx(params.dx, job.band, index);
  Warp dw(params.dw, job, index);
  pdl_wait_and_trigger();
  run_pipeline(
      params.dx.stages, job.band.steps(Rows),
      [&](int number, int stage) {
        load_x<1>(params.dx, dout, number, stage);
        dw.template load<1>(number, stage);
      },
      [&](int number, int stage) {
        dx.use(dout, number, stage);
        dw.use(dout, number, stage);
      });
  dw.finish();
  dx.finish(job.band.steps(Rows));
}

struct Backwards {
  template <class T, int Index>
  static Launcher<BackwardParams> of() {
    constexpr Shape shape = backward_shapes[Index];
    static constexpr auto kernel =
        backward<T, shape.units, shape.rows, shape.resident_warps, shape.is_paired>;
    if (!allow_shared_memory(kernel, opt_in_shared_bytes())) return nullptr;
    return [](const BackwardParams& params, const Target& target, cudaStream_t stream) {
      const Tiled& tiled = params.dx;
      const cudaError_t status = launch_clusters(kernel, tiled.blocks, tiled.threads, 1,
                                                 tiled.shared_bytes, target, stream, params);
      return status != cudaSuccess ? status : launch_merge(params.dw.merge, target, stream);
    };
  }
};

}  // namespace

Launcher<BackwardParams> backward_launcher(DType dtype, int shape) {
  return launcher_for<Backwards, std::size(backward_shapes)>(dtype, shape);
}

}  // namespace gemmet::detail::cuda::kernels::mosaic
