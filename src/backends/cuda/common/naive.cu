// One thread an output. It is the fallback for what no vendor library runs, not a fast kernel.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/epilogue.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/naive.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// Sums over the window axes from `Axis` on, and then over k.
template <int Axis, class Input>
__device__ __forceinline__ void accumulate(const NaiveParams& params,
                                           const std::int64_t (&pixel)[3], const Input* a,
                                           const Input* b, Accumulator<Input>& sum) {
  if constexpr (Axis == 3) {
    for (std::int64_t k = 0; k < params.k; ++k) {
      sum += widened(a[k * params.a_k_stride], params.conjugate_a) *
             widened(b[k * params.b_k_stride], params.conjugate_b);
    }
  } else {
    const NaiveParams::WindowLoop& axis = params.axes[Axis];
    std::int64_t at = (pixel[Axis] * axis.stride) - axis.before;
#pragma unroll 1
    for (std::int64_t tap = 0; tap < axis.taps; ++tap, at += axis.dilation) {
      std::int64_t own = at;
      if (own < 0 || (axis.upsampling.value > 1 && axis.upsampling.divmod(own) != 0)) continue;
      if (own >= axis.image_size) continue;
      accumulate<Axis + 1>(params, pixel, a + (own * axis.a_stride), b + (tap * axis.b_stride),
                           sum);
    }
  }
}

template <class Input, class Out>
__global__ void __launch_bounds__(block_threads) naive(const __grid_constant__ NaiveParams params) {
  const Epilogue& epilogue = params.epilogue;
  pdl_wait_and_trigger();
  for (std::int64_t output = global_thread_index(); output < params.outputs;
       output += grid_threads()) {
    NaiveParams::Offsets offsets;
    std::int64_t pixel[3] = {};
    std::int64_t position = output;
#pragma unroll 1
    for (int number = 0; number < params.rank; ++number) {
      const NaiveParams::OutputLoop& loop = params.loops[number];
      const std::int64_t index = loop.size.divmod(position);
      offsets = advanced(offsets, loop.strides, index);
#pragma unroll
      for (int axis = 0; axis < 3; ++axis) pixel[axis] = loop.axis == axis ? index : pixel[axis];
    }
    Accumulator<Input> sum[1] = {};
    accumulate<0>(params, pixel, static_cast<const Input*>(params.a) + offsets.a,
                  static_cast<const Input*>(params.b) + offsets.b, sum[0]);
    apply_epilogue(epilogue, sum, [&](auto select) {
      return Chunk<Out, 1>{{static_cast<const Out*>(select(epilogue.data))[select(offsets)]}};
    });
    static_cast<Out*>(epilogue.data.out)[offsets.out] = static_cast<Out>(sum[0]);
  }
}

template <class Input, class Out>
cudaError_t launch_naive(const NaiveParams& params, const Target& target, cudaStream_t stream) {
  return launch(naive<Input, Out>, grid_for_threads(params.outputs), 0, target, stream, params);
}

struct Dispatch {
  template <class Input, class Out>
  static Launcher<NaiveParams> of() {
    return launch_naive<Input, Out>;
  }
};

}  // namespace

Launcher<NaiveParams> naive_launcher(DType input, DType out) {
  return with_types<Dispatch>(input, out);
}

}  // namespace gemmet::detail::cuda::kernels
