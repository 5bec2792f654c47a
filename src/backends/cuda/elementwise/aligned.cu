#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/elementwise/aligned.hpp"
#include "core/activation_math.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// With one vector a thread, blocks would finish faster than an SM can start them.
constexpr int vectors_per_thread = 2;

template <class T>
__global__ void __launch_bounds__(block_threads)
    activate_contiguous(const __grid_constant__ ContiguousActivationParams params,
                        const int per_thread) {
  using Real = Accumulator<T>;
  constexpr int count = per_vector<T>;

  const T* const x = static_cast<const T*>(params.x);
  T* const out = static_cast<T*>(params.out);
  const auto apply = [&](Real* values, int size) {
    activate_all<sizeof(T) == 2>(params.activation, static_cast<Real>(params.parameter), values,
                                 size, values);
  };
  const std::int64_t vectors = params.size / count;
  const std::int64_t first = (std::int64_t{blockIdx.x} * per_thread * block_threads) + threadIdx.x;
  const std::int64_t end = min(vectors, first + (per_thread * block_threads));
  pdl_wait_and_trigger();
  uint4 next = first < vectors ? reinterpret_cast<const uint4*>(x)[first] : uint4{};
  const uint4 second = first + block_threads < end
                           ? reinterpret_cast<const uint4*>(x)[first + block_threads]
                           : uint4{};
#pragma unroll 1
  for (std::int64_t at = first; at < end; at += block_threads, next = second) {
    const Chunk<T, count> chunk = as_chunk<T>(next);
    Real values[count];
#pragma unroll
    for (int i = 0; i < count; ++i) values[i] = static_cast<Real>(chunk.values[i]);
    apply(values, count);
    reinterpret_cast<Chunk<T, count>*>(out)[at] = narrowed<T>(values);
  }
  if (const std::int64_t at = (vectors * count) + first; at < params.size) {
    auto value = static_cast<Real>(x[at]);
    apply(&value, 1);
    out[at] = static_cast<T>(value);
  }
}

__global__ void __launch_bounds__(block_threads)
    copy_contiguous(const __grid_constant__ ContiguousCopyParams params) {
  const auto* const from = static_cast<const uint4*>(params.x);
  const std::int64_t first =
      (std::int64_t{blockIdx.x} * vectors_per_thread * block_threads) + threadIdx.x;
  pdl_wait_and_trigger();
  uint4 vectors[vectors_per_thread];
#pragma unroll
  for (int i = 0; i < vectors_per_thread; ++i) {
    const std::int64_t at = first + (i * block_threads);
    vectors[i] = from != nullptr && at < params.vectors ? from[at] : params.pattern;
  }
#pragma unroll
  for (int i = 0; i < vectors_per_thread; ++i) {
    const std::int64_t at = first + (i * block_threads);
    if (at < params.vectors) __stwb(static_cast<uint4*>(params.out) + at, vectors[i]);
  }
}

/// How many tiles cover each dimension. A block's tile is 8 fragments (a cache line) by 32, with
/// its long side along the longer dimension.
struct TransposeTiles {
  Divisor inner;
  Divisor transposed;
  bool transposed_is_longer;
};

/// Each thread transposes one 8x8 fragment in registers, by byte permutes.
__global__ void __launch_bounds__(block_threads)
    transpose_8x8(const __grid_constant__ Transpose8x8Params params, const TransposeTiles tiles) {
  int tile = blockIdx.x;
  const int narrow = threadIdx.x % 8;
  const int wide = threadIdx.x / 8;
  std::int64_t inner = 0;
  std::int64_t transposed = 0;
  if (tiles.transposed_is_longer) {
    inner = (std::int64_t{tiles.inner.divmod(tile)} * 8) + narrow;
    transposed = (std::int64_t{tiles.transposed.divmod(tile)} * 32) + wide;
  } else {
    transposed = (std::int64_t{tiles.transposed.divmod(tile)} * 8) + narrow;
    inner = (std::int64_t{tiles.inner.divmod(tile)} * 32) + wide;
  }
  if (inner >= params.inner.size.value || transposed >= params.transposed.size.value) return;
  const CopyOffsets corner =
      advanced(advanced(params.outer.offsets(tile), params.inner.strides, inner * fragment_side),
               params.transposed.strides, transposed * fragment_side);
  const auto* const from = static_cast<const std::uint16_t*>(params.x) + corner.x;
  auto* const to = static_cast<std::uint16_t*>(params.out) + corner.out;

  pdl_wait_and_trigger();
  Chunk<std::uint32_t, 4> rows[fragment_side];
#pragma unroll
  for (int row = 0; row < fragment_side; ++row) {
    rows[row] = as_chunk<std::uint32_t>(
        *reinterpret_cast<const uint4*>(from + (row * params.inner.strides.x)));
  }
#pragma unroll
  for (int column = 0; column < fragment_side; ++column) {
    const auto pair = [&](int row) {
      return __byte_perm(rows[row].values[column / 2], rows[row + 1].values[column / 2],
                         column % 2 == 0 ? 0x5410 : 0x7632);
    };
    __stwb(reinterpret_cast<uint4*>(to + (column * params.transposed.strides.out)),
           make_uint4(pair(0), pair(2), pair(4), pair(6)));
  }
}

}  // namespace

Launcher<ContiguousActivationParams> contiguous_activation_launcher(DType dtype) {
  return with_real_type(dtype, [](auto element) -> Launcher<ContiguousActivationParams> {
    using T = decltype(element);
    return [](const ContiguousActivationParams& params, const Target& target, cudaStream_t stream) {
      // While all are resident at once, more threads start their arithmetic sooner.
      const auto vectors = divide_up<std::int64_t>(params.size, per_vector<T>);
      const int per_thread = vectors > target.multiprocessors * 2048 ? vectors_per_thread : 1;
      return launch(activate_contiguous<T>, grid_for_threads(vectors, per_thread), 0, target,
                    stream, params, per_thread);
    };
  });
}

Launcher<ContiguousCopyParams> contiguous_copy_launcher() {
  return [](const ContiguousCopyParams& params, const Target& target, cudaStream_t stream) {
    return launch(copy_contiguous, grid_for_threads(params.vectors, vectors_per_thread), 0, target,
                  stream, params);
  };
}

Launcher<Transpose8x8Params> transpose_8x8_launcher() {
  return [](const Transpose8x8Params& params, const Target& target, cudaStream_t stream) {
    const bool transposed_is_longer = params.transposed.size.value > params.inner.size.value;
    const TransposeTiles tiles{
        Divisor{divide_up<std::int64_t>(params.inner.size.value, transposed_is_longer ? 8 : 32)},
        Divisor{
            divide_up<std::int64_t>(params.transposed.size.value, transposed_is_longer ? 32 : 8)},
        transposed_is_longer};
    return launch(transpose_8x8,
                  grid_for(tiles.inner.value * tiles.transposed.value * params.outer.count), 0,
                  target, stream, params, tiles);
  };
}

}  // namespace gemmet::detail::cuda::kernels
