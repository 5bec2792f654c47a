// A thread for each output. It is the way back for what no vendor runs, not a fast kernel.

#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/loops.hpp"
#include "backends/cuda/kernels/numbers.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

/// Sums over the window axes from `Axis` on, and then over the depth.
template <int Axis, class Input>
__device__ __forceinline__ void accumulate(const Loops& work, const std::int64_t (&pixel)[3],
                                           const Input* a, const Input* b, Wide<Input>& sum) {
  if constexpr (Axis == 3) {
    for (std::int64_t depth = 0; depth < work.depth; ++depth) {
      sum += widened(a[depth * work.a_depth_stride], work.formula.conjugate.a) *
             widened(b[depth * work.b_depth_stride], work.formula.conjugate.b);
    }
  } else {
    const WindowLoop& axis = work.axes[Axis];
    std::int64_t at = (pixel[Axis] * axis.stride) - axis.before;
#pragma unroll 1
    for (std::int64_t tap = 0; tap < axis.taps; ++tap, at += axis.dilation) {
      if (at < 0 || at >= axis.image_size) continue;
      accumulate<Axis + 1>(work, pixel, a + (at * axis.a_stride), b + (tap * axis.b_stride), sum);
    }
  }
}

template <class Input, class Out>
__global__ void __launch_bounds__(block_threads) loops(const __grid_constant__ Loops work) {
  const Formula& formula = work.formula;
  wait_for_earlier_kernels();
  for (std::int64_t output = (std::int64_t{blockIdx.x} * block_threads) + threadIdx.x;
       output < work.outputs; output += std::int64_t{gridDim.x} * block_threads) {
    Each<std::int64_t> offsets;
    std::int64_t pixel[3] = {};
    std::int64_t position = output;
#pragma unroll 1
    for (int number = 0; number < work.rank; ++number) {
      const OutputLoop& loop = work.loops[number];
      const std::int64_t index = loop.size.take(position);
      offsets.a += index * loop.strides.a;
      offsets.b += index * loop.strides.b;
      offsets.bias += index * loop.strides.bias;
      offsets.residual += index * loop.strides.residual;
      offsets.out += index * loop.strides.out;
#pragma unroll
      for (int axis = 0; axis < 3; ++axis) pixel[axis] = loop.axis == axis ? index : pixel[axis];
    }
    Wide<Input> sum[1] = {};
    accumulate<0>(work, pixel, static_cast<const Input*>(formula.data.a) + offsets.a,
                  static_cast<const Input*>(formula.data.b) + offsets.b, sum[0]);
    apply_formula(formula, sum, [&](auto pick) {
      return Chunk<Out, 1>{{static_cast<const Out*>(pick(formula.data))[pick(offsets)]}};
    });
    static_cast<Out*>(formula.data.out)[offsets.out] = static_cast<Out>(sum[0]);
  }
}

template <class Input, class Out>
cudaError_t launch_loops(const Loops& work, const Target& target, cudaStream_t stream) {
  return launch(loops<Input, Out>, grid_for((work.outputs + block_threads - 1) / block_threads), 0,
                target, stream, work);
}

struct PickLoops {
  template <class Input, class Out>
  static Launcher<Loops> of() {
    return launch_loops<Input, Out>;
  }
};

}  // namespace

Launcher<Loops> loops_launcher(DType input, DType out) { return with_types<PickLoops>(input, out); }

}  // namespace gemmet::detail::cuda::kernels
