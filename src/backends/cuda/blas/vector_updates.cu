// axpy, scal, swap and copy.

#include "backends/cuda/blas/vectors.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

template <Routine Which, class T>
__device__ __forceinline__ void update_one(T& x, T& y, Accumulator<T> alpha,
                                           const UpdateParams& params) {
  if constexpr (Which == Routine::axpy || Which == Routine::scal) {
    Accumulator<T> value = widened(y, params.conjugate_y);
    if constexpr (Which == Routine::axpy) value += alpha * widened(x, params.conjugate_x);
    if constexpr (Which == Routine::scal) value = alpha * value;
    y = static_cast<T>(conjugated_if(params.conjugate_y, value));
  } else {
    const T source = conjugated_if(params.conjugate_x != params.conjugate_y, x);
    if constexpr (Which == Routine::swap) {
      x = conjugated_if(params.conjugate_x != params.conjugate_y, y);
    }
    y = source;
  }
}

template <Routine Which, class T, Access How>
__global__ void __launch_bounds__(block_threads)
    update(const __grid_constant__ UpdateParams params) {
  using Loop = TileLoop<T, How>;
  constexpr bool reads_x = Which != Routine::scal;
  pdl_wait_and_trigger();
  Accumulator<T> alpha{};
  if constexpr (Which == Routine::axpy || Which == Routine::scal) {
    alpha = value_of<Accumulator<T>>(params.alpha);
  }

  typename Loop::Packet xs[Loop::unroll];
  typename Loop::Packet ys[Loop::unroll];
  Loop::run(
      params.range,
      [&](int slot, std::int64_t packet) {
        if constexpr (reads_x) xs[slot] = *Loop::at(params.x, params.x_stride, packet);
        if constexpr (Which != Routine::copy) {
          ys[slot] = *Loop::at(params.y, params.y_stride, packet);
        }
      },
      [&](int slot, std::int64_t packet) {
#pragma unroll
        for (int i = 0; i < Loop::width; ++i) {
          update_one<Which>(xs[slot].values[i], ys[slot].values[i], alpha, params);
        }
        if constexpr (Which == Routine::swap) {
          *Loop::at(params.x, params.x_stride, packet) = xs[slot];
        }
        *Loop::at(params.y, params.y_stride, packet) = ys[slot];
      });
  if (const std::int64_t index = Loop::remainder(params.range); index != Loop::none) {
    T& y = static_cast<T*>(params.y)[index];
    update_one<Which>(reads_x ? static_cast<T*>(params.x)[index] : y, y, alpha, params);
  }
}

template <Routine Which, class T, Access How>
struct Updates {
  using Params = UpdateParams;
  using Loop = TileLoop<T, How>;
  static constexpr auto kernel = update<Which, T, How>;
};

}  // namespace

VectorKernel<UpdateParams> update_kernel(Routine routine, DType dtype, Access access) {
  switch (routine) {
    case Routine::axpy: return kernel_of<Updates, Routine::axpy>(dtype, access);
    case Routine::scal: return kernel_of<Updates, Routine::scal>(dtype, access);
    case Routine::swap: return kernel_of<Updates, Routine::swap>(dtype, access);
    default: return kernel_of<Updates, Routine::copy>(dtype, access);
  }
}

cudaError_t launch_vectors(const VectorKernel<UpdateParams>& kernel, std::int64_t blocks,
                           const UpdateParams& params, const Target& target, cudaStream_t stream) {
  return launch(kernel.function, grid_for(blocks), 0, target, stream, params);
}

}  // namespace gemmet::detail::cuda::kernels
