// asum, nrm2, iamax and dot, in one launch. Each block leaves its state in memory, and the last to
// finish merges them in the blocks' own order, so the result is the same whichever that is.

#include "backends/cuda/kernels/vectors.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

template <class T>
__device__ __forceinline__ auto parts_of(T value, bool conjugate) {
  const Wide<T> wide = widened(value, conjugate);
  if constexpr (is_real<T>) {
    return Parts<Wide<T>>{wide};
  } else {
    return Parts<decltype(T::real)>{wide.real, wide.imaginary};
  }
}

/// A state that is moved as words, each by `move(index, word)`.
template <class State, class Move>
__device__ __forceinline__ State moved(State state, const Move& move) {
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
    state.merge(
        moved(state, [&](int, unsigned word) { return __shfl_down_sync(~0U, word, distance); }));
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

__device__ __forceinline__ void store(std::int64_t index, const Vectors& work) {
  *static_cast<std::int64_t*>(work.formula.data.out) = index;
}

__device__ __forceinline__ void store(Parts<double> result, const Vectors& work) {
  void* const out = work.formula.data.out;
  const auto real = static_cast<float>(result.real);
  const double imaginary = work.formula.conjugate.out ? -result.imaginary : result.imaginary;
  switch (work.result_dtype) {
    case DType::f32: *static_cast<float*>(out) = real; break;
    case DType::f64: *static_cast<double*>(out) = result.real; break;
    case DType::f16: *static_cast<__half*>(out) = real; break;
    case DType::bf16: *static_cast<__nv_bfloat16*>(out) = real; break;
    case DType::c64: *static_cast<float2*>(out) = {real, static_cast<float>(imaginary)}; break;
    default: *static_cast<double2*>(out) = {result.real, imaginary};
  }
}

template <class T, Access How>
using Reading = Walk<T, How, How == Access::elements>;

/// A packet on its way. One that is not aligned comes in the two aligned vectors that hold it.
template <class T, Access How>
class Incoming {
  using Path = Reading<T, How>;

 public:
  __device__ __forceinline__ void load(void* data, std::int64_t stride, std::int64_t packet) {
    if constexpr (How == Access::elements) {
      const auto* const aligned =
          reinterpret_cast<const uint4*>(static_cast<const char*>(data) - skew_of(data));
      held_[0] = aligned[packet];
      held_[1] = aligned[packet + 1];
    } else {
      held_ = *Path::at(data, stride, packet);
    }
  }

  __device__ __forceinline__ typename Path::Packet get(const void* data) const {
    if constexpr (How == Access::elements) {
      return unskewed<T, Path::width>(held_, skew_of(data));
    } else {
      return held_;
    }
  }

 private:
  __device__ static int skew_of(const void* data) {
    return static_cast<int>(reinterpret_cast<std::uintptr_t>(data) & (16 - sizeof(T)));
  }
  std::conditional_t<How == Access::elements, uint4[2], typename Path::Packet> held_;
};

template <Routine Which, class T, Access How>
__global__ void __launch_bounds__(block_threads, 4) reduce(const __grid_constant__ Vectors work) {
  using Path = Reading<T, How>;
  using State = Reduction<Which, decltype(parts_of(T{}, false).real), !is_real<T>>;
  static_assert(sizeof(State) <= most_state_bytes);
  constexpr bool has_y = Which == Routine::dot;
  const Formula& formula = work.formula;
  State state;
  const auto add = [&](T x, T y, std::int64_t index) {
    state.add(parts_of(x, formula.conjugate.a), parts_of(y, formula.conjugate.b), index);
  };

  // A thread's sum goes by runs, or its last addends would be lost beside its total.
  constexpr bool sums_in_runs = Which == Routine::asum || Which == Routine::dot;
  constexpr int tiles_per_run = 32;
  State earlier_runs;
  int tiles = 0;

  wait_for_earlier_kernels();
  Incoming<T, How> xs[Path::depth];
  Incoming<T, How> ys[Path::depth];
  Path::run(
      work,
      [&](int slot, std::int64_t packet) {
        xs[slot].load(formula.data.a, work.strides.a, packet);
        if constexpr (has_y) ys[slot].load(formula.data.b, work.strides.b, packet);
      },
      [&](int slot, std::int64_t packet) {
        const auto x = xs[slot].get(formula.data.a);
        const auto y = has_y ? ys[slot].get(formula.data.b) : x;
#pragma unroll
        for (int i = 0; i < Path::width; ++i) {
          add(x.values[i], y.values[i], (packet * Path::width) + i);
        }
        if (sums_in_runs && slot == Path::depth - 1 && ++tiles % tiles_per_run == 0) {
          earlier_runs.merge(state);
          state = {};
        }
      });
  if (sums_in_runs) state.merge(earlier_runs);
  if (const std::int64_t index = Path::leftover(work); index != Path::none) {
    add(static_cast<const T*>(formula.data.a)[index],
        static_cast<const T*>(has_y ? formula.data.b : formula.data.a)[index], index);
  }
  merge_block(state);

  if (gridDim.x > 1) {
    auto* const states = static_cast<State*>(work.states);
    bool is_last = false;
    if (threadIdx.x == 0) {
      states[blockIdx.x] = state;
      __threadfence();
      // It wraps round to 0, ready for the next launch.
      is_last = atomicInc(work.counter, gridDim.x - 1) == gridDim.x - 1;
      if (is_last) __threadfence();
    }
    if (__syncthreads_or(is_last) == 0) return;
    state = {};
#pragma unroll 3
    for (unsigned block = threadIdx.x; block < gridDim.x; block += block_threads) {
      const auto* const words = reinterpret_cast<const unsigned*>(states + block);
      state.merge(moved(state, [&](int i, unsigned) { return __ldcg(words + i); }));
    }
    merge_block(state);
  }
  if (threadIdx.x == 0) store(state.result(), work);
}

template <Routine Which, class T, Access How>
struct Reductions {
  using Path = Reading<T, How>;
  static constexpr auto kernel = reduce<Which, T, How>;
};

}  // namespace

VectorKernel reduction_kernel(Routine routine, DType dtype, Access access) {
  switch (routine) {
    case Routine::asum: return kernel_of<Reductions, Routine::asum>(dtype, access);
    case Routine::nrm2: return kernel_of<Reductions, Routine::nrm2>(dtype, access);
    case Routine::dot: return kernel_of<Reductions, Routine::dot>(dtype, access);
    default: return kernel_of<Reductions, Routine::iamax>(dtype, access);
  }
}

}  // namespace gemmet::detail::cuda::kernels
