#include "backends/cuda/conv/grouped/kernel.cuh"

namespace gemmet::detail::cuda::kernels::grouped {
namespace {

template <class T, int RowTiles, bool IsStrict = false>
Launcher<Params> launcher_for() {
  if (!allow_shared_memory(grouped_conv<T, RowTiles, IsStrict>, opt_in_shared_bytes()))
    return nullptr;
  return [](const Params& params, const Target& target, cudaStream_t stream) {
    const auto blocks = static_cast<unsigned>(params.slab_blocks * params.slabs.value);
    return launch_clusters(grouped_conv<T, RowTiles, IsStrict>, blocks,
                           32 * (params.consumer_warps() + params.producer_warps), 1,
                           params.shared.bytes, target, stream, params);
  };
}

template <class T>
Launcher<Params> launcher_for(int warp_pixels) {
  return warp_pixels == 64 ? launcher_for<T, 4>() : launcher_for<T, 2>();
}

}  // namespace

Launcher<Params> launcher(DType dtype, bool is_strict, int warp_pixels) {
  if (is_strict) return launcher_for<float, 2, true>();
  if (dtype == DType::f32) return launcher_for<float>(warp_pixels);
  return dtype == DType::f16 ? launcher_for<__half>(warp_pixels)
                             : launcher_for<__nv_bfloat16>(warp_pixels);
}

}  // namespace gemmet::detail::cuda::kernels::grouped
