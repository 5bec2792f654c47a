// axpy, scal, swap and copy.

#include "backends/cuda/kernels/vectors.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

template <Routine Which, class T>
__device__ __forceinline__ void update_one(T& x, T& y, Wide<T> alpha, const Each<bool>& conjugate) {
  if constexpr (Which == Routine::axpy || Which == Routine::scal) {
    Wide<T> value = widened(y, conjugate.out);
    if constexpr (Which == Routine::axpy) value += alpha * widened(x, conjugate.a);
    if constexpr (Which == Routine::scal) value = alpha * value;
    y = static_cast<T>(conjugated_if(conjugate.out, value));
  } else {
    const T source = conjugated_if(conjugate.a != conjugate.out, x);
    if constexpr (Which == Routine::swap) x = conjugated_if(conjugate.a != conjugate.out, y);
    y = source;
  }
}

template <Routine Which, class T, Access How>
__global__ void __launch_bounds__(block_threads) update(const __grid_constant__ Vectors work) {
  using Path = Walk<T, How>;
  constexpr bool reads_x = Which != Routine::scal;
  const Formula& formula = work.formula;
  wait_for_earlier_kernels();
  Wide<T> alpha{};
  if constexpr (Which == Routine::axpy || Which == Routine::scal) {
    alpha = value_of<Wide<T>>(formula.alpha);
  }

  typename Path::Packet xs[Path::depth];
  typename Path::Packet ys[Path::depth];
  Path::run(
      work,
      [&](int slot, std::int64_t packet) {
        if constexpr (reads_x) xs[slot] = *Path::at(formula.data.a, work.strides.a, packet);
        if constexpr (Which != Routine::copy) {
          ys[slot] = *Path::at(formula.data.out, work.strides.out, packet);
        }
      },
      [&](int slot, std::int64_t packet) {
#pragma unroll
        for (int i = 0; i < Path::width; ++i) {
          update_one<Which>(xs[slot].values[i], ys[slot].values[i], alpha, formula.conjugate);
        }
        if constexpr (Which == Routine::swap) {
          *Path::at(formula.data.a, work.strides.a, packet) = xs[slot];
        }
        *Path::at(formula.data.out, work.strides.out, packet) = ys[slot];
      });
  if (const std::int64_t index = Path::leftover(work); index != Path::none) {
    T& y = static_cast<T*>(formula.data.out)[index];
    update_one<Which>(reads_x ? static_cast<T*>(formula.data.a)[index] : y, y, alpha,
                      formula.conjugate);
  }
}

template <Routine Which, class T, Access How>
struct Updates {
  using Path = Walk<T, How>;
  static constexpr auto kernel = update<Which, T, How>;
};

}  // namespace

VectorKernel update_kernel(Routine routine, DType dtype, Access access) {
  switch (routine) {
    case Routine::axpy: return kernel_of<Updates, Routine::axpy>(dtype, access);
    case Routine::scal: return kernel_of<Updates, Routine::scal>(dtype, access);
    case Routine::swap: return kernel_of<Updates, Routine::swap>(dtype, access);
    default: return kernel_of<Updates, Routine::copy>(dtype, access);
  }
}

cudaError_t launch_vectors(const VectorKernel& kernel, std::int64_t blocks, const Vectors& work,
                           const Target& target, cudaStream_t stream) {
  return launch(kernel.function, grid_for(blocks), 0, target, stream, work);
}

}  // namespace gemmet::detail::cuda::kernels
