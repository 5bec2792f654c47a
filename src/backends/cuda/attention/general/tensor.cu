#include "backends/cuda/attention/general/tensor_warp.cuh"
#include "backends/cuda/common/launch.cuh"

namespace gemmet::detail::cuda::kernels::general {
namespace {

template <class T>
__global__ void __launch_bounds__(threads, 2) attend_by_mma(const __grid_constant__ Params params) {
  pdl_wait_and_trigger();
  const auto blocks = static_cast<unsigned>(params.tensor_blocks);
  const Part part{params, blockIdx.x / blocks, tall_rows, tensor_step};
  bool is_finite = true;
  if (part.has_rows) {
    const int first_column = blockIdx.x % blocks * tensor_value_chunks * Chunks<T>::columns;
    Chunks<T> chunks{params, part, first_column};
    TensorWarp<T> warp{params, part};
    for (std::int64_t key = part.keys.begin; key < part.keys.end; key += tensor_step) {
      warp.add_keys(chunks, key);
    }
    is_finite = warp.write(first_column);
  }
  const bool needs_redo = __syncthreads_or(!is_finite);
  if (threadIdx.x == 0) params.needs_redo[blockIdx.x] = needs_redo;
}

template <class T>
cudaError_t launch_tensor(const Params& params, const Target& target, cudaStream_t stream) {
  const cudaError_t status =
      launch_clusters(attend_by_mma<T>, params.parts * params.tensor_blocks, threads, 1,
                      params.tensor_shared_bytes, target, stream, params);
  return status != cudaSuccess ? status : launch_fma<T, tall_rows>(params, target, stream);
}

}  // namespace

Launcher<Params> tensor_launcher(DType dtype) {
  if (fma_launcher(dtype, tall_rows) == nullptr) return nullptr;
  return with_real_type(dtype, [](auto element) -> Launcher<Params> {
    using T = decltype(element);
    if constexpr (sizeof(T) <= sizeof(float)) {
      if (allow_shared_memory(attend_by_mma<T>, opt_in_shared_bytes())) return launch_tensor<T>;
    }
    return nullptr;
  });
}

}  // namespace gemmet::detail::cuda::kernels::general
