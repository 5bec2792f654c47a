// asum, nrm2, iamax and dot, in one launch. Each block writes its partial result to global
// memory, and the last to finish merges them in block order, so the result is deterministic.

#include "backends/cuda/blas/vectors.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

template <class T>
__device__ __forceinline__ auto parts_of(T value, bool conjugate) {
  const Accumulator<T> wide = widened(value, conjugate);
  if constexpr (is_real<T>) {
    return Parts<Accumulator<T>>{wide};
  } else {
    return Parts<decltype(T::real)>{wide.real, wide.imaginary};
  }
}

/// The state with each 32-bit word replaced by `move(index, word)`: a shuffle, or a load.
template <class State, class Move>
__device__ __forceinline__ State map_words(State state, const Move& move) {
  unsigned words[sizeof(State) / 4];
  memcpy(words, &state, sizeof state);
#pragma unroll
  for (int i = 0; i < static_cast<int>(sizeof(State) / 4); ++i) words[i] = move(i, words[i]);
  memcpy(&state, words, sizeof state);
  return state;
}

template <int Lanes, class State>
__device__ __forceinline__ void merge_lanes(State& state) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    state.merge(map_words(
        state, [&](int, unsigned word) { return __shfl_down_sync(~0U, word, distance); }));
  }
}

/// Thread 0 ends with the whole block's state.
template <class State>
__device__ __forceinline__ void merge_block(State& state) {
  constexpr int warps = block_threads / 32;
  __shared__ alignas(State) unsigned char memory[warps * sizeof(State)];
  auto* const of_warps = reinterpret_cast<State*>(memory);
  merge_lanes<32>(state);
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = state;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  state = of_warps[threadIdx.x % warps];
  merge_lanes<warps>(state);
}

__device__ __forceinline__ void store(std::int64_t index, const ReductionParams& params) {
  *static_cast<std::int64_t*>(params.result) = index;
}

__device__ __forceinline__ void store(Parts<double> result, const ReductionParams& params) {
  void* const out = params.result;
  const auto real = static_cast<float>(result.real);
  const double imaginary = params.conjugate_result ? -result.imaginary : result.imaginary;
  switch (params.result_dtype) {
    case DType::f32: *static_cast<float*>(out) = real; break;
    case DType::f64: *static_cast<double*>(out) = result.real; break;
    case DType::f16: *static_cast<__half*>(out) = real; break;
    case DType::bf16: *static_cast<__nv_bfloat16*>(out) = real; break;
    case DType::c64: *static_cast<float2*>(out) = {real, static_cast<float>(imaginary)}; break;
    default: *static_cast<double2*>(out) = {result.real, imaginary};
  }
}

template <class T, Access How>
using ReadLoop = TileLoop<T, How, How == Access::contiguous>;

/// A packet in flight. An unaligned one is loaded as the two aligned vectors that cover it.
template <class T, Access How>
class PacketLoad {
  using Loop = ReadLoop<T, How>;

 public:
  __device__ __forceinline__ void load(const void* data, std::int64_t stride, std::int64_t packet) {
    if constexpr (How == Access::contiguous) {
      const auto* const aligned =
          reinterpret_cast<const uint4*>(static_cast<const char*>(data) - skew_of(data));
      held_[0] = aligned[packet];
      held_[1] = aligned[packet + 1];
    } else {
      held_ = static_cast<const typename Loop::Packet*>(data)[Loop::offset(stride, packet)];
    }
  }

  __device__ __forceinline__ typename Loop::Packet get(const void* data) const {
    if constexpr (How == Access::contiguous) {
      return realigned<T, Loop::width>(held_, skew_of(data));
    } else {
      return held_;
    }
  }

 private:
  __device__ static int skew_of(const void* data) {
    return static_cast<int>(reinterpret_cast<std::uintptr_t>(data) & (16 - sizeof(T)));
  }
  std::conditional_t<How == Access::contiguous, uint4[2], typename Loop::Packet> held_;
};

struct GatherOffsets {
  std::int64_t x = 0;
  std::int64_t y = 0;
};

/// Not inlined, as its 64-bit divisions would be repeated for each slot of the unrolled loop.
__device__ __noinline__ GatherOffsets offsets_of(const GatherLayout& layout, std::int64_t index) {
  GatherOffsets offsets;
  for (int dim = 0; dim < layout.rank; ++dim) {
    const std::int64_t outer = index / layout.sizes[dim];
    const std::int64_t inner = index - (outer * layout.sizes[dim]);
    offsets.x += inner * layout.x_strides[dim];
    offsets.y += inner * layout.y_strides[dim];
    index = outer;
  }
  return offsets;
}

template <Routine Which, class T, Access How>
__global__ void __launch_bounds__(block_threads, 4)
    reduce(const __grid_constant__ ReductionParams params) {
  using Loop = ReadLoop<T, How>;
  using State = Reduction<Which, decltype(parts_of(T{}, false).real), !is_real<T>>;
  static_assert(sizeof(State) <= most_state_bytes);
  constexpr bool has_y = Which == Routine::dot;
  State state;
  const auto add = [&](T x, T y, std::int64_t index) {
    state.add(parts_of(x, params.conjugate_x), parts_of(y, params.conjugate_y), index);
  };

  // Blocked summation: in one running sum, late addends would be lost to rounding.
  constexpr bool sums_in_runs = Which == Routine::asum || Which == Routine::dot;
  constexpr int tiles_per_run = 32;
  State earlier_runs;
  int tiles = 0;

  pdl_wait_and_trigger();
  PacketLoad<T, How> xs[Loop::unroll];
  PacketLoad<T, How> ys[Loop::unroll];
  Loop::run(
      params.range,
      [&](int slot, std::int64_t packet) {
        GatherOffsets at{packet, packet};
        if constexpr (How == Access::gathered) at = offsets_of(params.gather, packet);
        xs[slot].load(params.x, params.x_stride, at.x);
        if constexpr (has_y) ys[slot].load(params.y, params.y_stride, at.y);
      },
      [&](int slot, std::int64_t packet) {
        const auto x = xs[slot].get(params.x);
        const auto y = has_y ? ys[slot].get(params.y) : x;
#pragma unroll
        for (int i = 0; i < Loop::width; ++i) {
          add(x.values[i], y.values[i], (packet * Loop::width) + i);
        }
        if (sums_in_runs && slot == Loop::unroll - 1 && ++tiles % tiles_per_run == 0) {
          earlier_runs.merge(state);
          state = {};
        }
      });
  if (sums_in_runs) state.merge(earlier_runs);
  if (const std::int64_t index = Loop::remainder(params.range); index != Loop::none) {
    add(static_cast<const T*>(params.x)[index],
        static_cast<const T*>(has_y ? params.y : params.x)[index], index);
  }
  merge_block(state);

  if (gridDim.x > 1) {
    auto* const states = static_cast<State*>(params.states);
    bool is_last = false;
    if (threadIdx.x == 0) {
      states[blockIdx.x] = state;
      __threadfence();
      // The counter wraps round to 0, ready for the next launch.
      is_last = atomicInc(params.counter, gridDim.x - 1) == gridDim.x - 1;
      if (is_last) __threadfence();
    }
    if (__syncthreads_or(is_last) == 0) return;
    state = {};
#pragma unroll 3
    for (unsigned block = threadIdx.x; block < gridDim.x; block += block_threads) {
      const auto* const words = reinterpret_cast<const unsigned*>(states + block);
      state.merge(map_words(state, [&](int i, unsigned) { return __ldcg(words + i); }));
    }
    merge_block(state);
  }
  if (threadIdx.x == 0) store(state.result(), params);
}

template <Routine Which, class T, Access How>
struct Reductions {
  using Params = ReductionParams;
  using Loop = ReadLoop<T, How>;
  static constexpr auto kernel = reduce<Which, T, How>;
};

}  // namespace

VectorKernel<ReductionParams> reduction_kernel(Routine routine, DType dtype, Access access) {
  switch (routine) {
    case Routine::asum: return kernel_of<Reductions, Routine::asum>(dtype, access);
    case Routine::nrm2: return kernel_of<Reductions, Routine::nrm2>(dtype, access);
    case Routine::dot: return kernel_of<Reductions, Routine::dot>(dtype, access);
    default: return kernel_of<Reductions, Routine::iamax>(dtype, access);
  }
}

cudaError_t launch_vectors(const VectorKernel<ReductionParams>& kernel, std::int64_t blocks,
                           const ReductionParams& params, const Target& target,
                           cudaStream_t stream) {
  return launch(kernel.function, grid_for(blocks), 0, target, stream, params);
}

}  // namespace gemmet::detail::cuda::kernels
