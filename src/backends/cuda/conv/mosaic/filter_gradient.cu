// The mosaic kernel for filter gradients.

#include <iterator>

#include "backends/cuda/conv/mosaic/gradient_warp.cuh"

namespace gemmet::detail::cuda::kernels::mosaic {
namespace {

using Params = FilterGradientParams;

template <class Products, int Units, int Rows, int Octets, int Warps, bool IsPaired>
__global__ void __launch_bounds__(32 * Warps, 1)
    filter_gradient(const __grid_constant__ Params params) {
  using Warp = GradientWarp<Products, Units, Rows, Octets, IsPaired>;
  const Job job = Warp::job_of(params, blockIdx.x);
  const int index = uniform_warp_index();
  auto x = mover_of_x<IsPaired, typename Warp::Bits>(params, job.band, index, job.skipped_rows);
  Warp warp(params, job, index);
  pdl_wait_and_trigger();
  run_pipeline(
      params.stages, job.band.steps(Rows),
      [&](int number, int stage) {
        load_x<Warp::batch>(params, x, number, stage);
        warp.template load<Warp::batch>(number, stage);
      },
      [&](int number, int stage) { warp.use(x, number, stage); });
  warp.finish();
}

struct FilterGradients {
  template <class T, int Index>
  static Launcher<Params> of() {
    constexpr Shape shape =
        (sizeof(T) == 4 ? f32_filter_gradient_shapes : filter_gradient_shapes)[Index];
    using Products = std::conditional_t<shape.is_strict, FmaProducts<shape.units, shape.rows>,
                                        MmaProducts<T, shape.units, shape.rows, shape.octets>>;
    static constexpr auto kernel = filter_gradient<Products, shape.units, shape.rows, shape.octets,
                                                   shape.resident_warps, shape.is_paired>;
    if (!allow_shared_memory(kernel, opt_in_shared_bytes())) return nullptr;
    return [](const Params& params, const Target& target, cudaStream_t stream) {
      const cudaError_t status = launch_clusters(kernel, params.blocks, params.threads, 1,
                                                 params.shared_bytes, target, stream, params);
      return status != cudaSuccess ? status : launch_merge(params.merge, target, stream);
    };
  }
};

}  // namespace

Launcher<Params> filter_gradient_launcher(DType dtype, int shape) {
  if (dtype == DType::f32) {
    return launcher_of<FilterGradients, float, std::size(f32_filter_gradient_shapes)>(shape);
  }
  return launcher_for<FilterGradients, std::size(filter_gradient_shapes)>(dtype, shape);
}

}  // namespace gemmet::detail::cuda::kernels::mosaic
