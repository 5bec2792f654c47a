#include "backends/cuda/conv/grouped/kernel.cuh"

namespace gemmet::detail::cuda::kernels::grouped {
namespace {

template <int Warps = resident_warps(32)>
cudaError_t launch_warps(void (*kernel)(Params), const Params& params, const Target& target,
                         cudaStream_t stream) {
  if constexpr (Warps > 1) {
    if (params.consumer_warps() + params.producer_warps < Warps) {
      return launch_warps<Warps - 1>(kernel, params, target, stream);
    }
  }
  const auto blocks = static_cast<unsigned>(params.slab_blocks * params.slabs.value);
  return launch_clusters<32 * Warps>(kernel, blocks, 1, params.shared.bytes, target, stream,
                                     params);
}

template <class T, int RowTiles>
Launcher<Params> launcher_for() {
  // The limit belongs to the kernel, which plans share, so it is set to the most that any needs.
  if (cudaFuncSetAttribute(grouped_conv<T, RowTiles>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                           most_shared_bytes()) != cudaSuccess) {
    cudaGetLastError();
    return nullptr;
  }
  return [](const Params& params, const Target& target, cudaStream_t stream) {
    return launch_warps(grouped_conv<T, RowTiles>, params, target, stream);
  };
}

template <class T>
Launcher<Params> launcher_for(int warp_pixels) {
  return warp_pixels == 64 ? launcher_for<T, 4>() : launcher_for<T, 2>();
}

}  // namespace

int most_shared_bytes() {
  int device = 0;
  int bytes = 0;
  if (cudaGetDevice(&device) != cudaSuccess ||
      cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device) !=
          cudaSuccess) {
    cudaGetLastError();
  }
  return bytes;
}

Launcher<Params> launcher(DType dtype, int warp_pixels) {
  if (dtype == DType::f32) return launcher_for<float>(warp_pixels);
  return dtype == DType::f16 ? launcher_for<__half>(warp_pixels)
                             : launcher_for<__nv_bfloat16>(warp_pixels);
}

}  // namespace gemmet::detail::cuda::kernels::grouped
