#pragma once

// Each reducer's kernels. A .cu file a reducer lets them compile side by side.

#include "backends/cuda/reduce/columns.cuh"
#include "backends/cuda/reduce/rows.cuh"
#include "backends/cuda/reduce/slabs.cuh"

namespace gemmet::detail::cuda::kernels::over_axes {

template <class Reducer>
auto kernel_for(Kernel which) -> void (*)(ReduceParams) {
  using T = typename Reducer::Element;
  if (which == Kernel::rows) return reduce_rows<Reducer>;
  if (which == Kernel::slabs) return reduce_slabs<Reducer>;
  if (which == Kernel::columns) return reduce_columns<Reducer, Kernel::columns>;
  if constexpr (is_real<T> && sizeof(T) <= 4) {
    if (which != Kernel::general) return reduce_columns<Reducer, Kernel::unaligned_columns>;
  }
  return reduce_columns<Reducer, Kernel::general>;
}

template <class Reducer>
cudaError_t launch_reduction(const ReduceParams& params, const Target& target,
                             cudaStream_t stream) {
  const dim3 grid(static_cast<unsigned>(params.blocks), params.splits);
  const cudaError_t status =
      launch(kernel_for<Reducer>(params.kernel), grid, 0, target, stream, params);
  if (status != cudaSuccess || params.splits == 1) return status;
  const std::int64_t width = params.merging_block.width.value;
  return launch(merge_splits<Reducer>, grid_for((params.kept.count + width - 1) / width), 0, target,
                stream, params);
}

template <template <class> class Reducer>
Kernels kernels_of(DType dtype) {
  const auto of = [](auto element) {
    using Own = Reducer<decltype(element)>;
    return Kernels{launch_reduction<Own>, sizeof(typename Own::State)};
  };
  if (dtype == DType::i32) return of(std::int32_t{});
  if (dtype == DType::i64) return of(std::int64_t{});
  return with_real_type(dtype, of);
}

}  // namespace gemmet::detail::cuda::kernels::over_axes
