#include "backends/cuda/kernels/aligned.hpp"
#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/numbers.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

constexpr int depth = 2;

template <class T>
__global__ void __launch_bounds__(block_threads)
    activate_flat(const __grid_constant__ FlatActivation work) {
  using Real = Wide<T>;
  constexpr int count = per_vector<T>;
  const Formula& formula = work.formula;
  const T* const x = static_cast<const T*>(formula.data.a);
  T* const out = static_cast<T*>(formula.data.out);
  const auto apply = [&](Real* values, int size) {
    activate_all<sizeof(T) == 2>(formula.activation, static_cast<Real>(formula.parameter), values,
                                 size, values);
  };
  const std::int64_t vectors = work.size / count;
  const std::int64_t first = (std::int64_t{blockIdx.x} * depth * block_threads) + threadIdx.x;
  wait_for_earlier_kernels();
  uint4 next = first < vectors ? reinterpret_cast<const uint4*>(x)[first] : uint4{};
  const uint4 second = first + block_threads < vectors
                           ? reinterpret_cast<const uint4*>(x)[first + block_threads]
                           : uint4{};
#pragma unroll 1
  for (std::int64_t at = first; at < min(vectors, first + (depth * block_threads));
       at += block_threads, next = second) {
    const Chunk<T, count> chunk = as_chunk<T>(next);
    Real values[count];
#pragma unroll
    for (int i = 0; i < count; ++i) values[i] = static_cast<Real>(chunk.values[i]);
    apply(values, count);
    reinterpret_cast<Chunk<T, count>*>(out)[at] = narrowed<T>(values);
  }
  if (const std::int64_t at = (vectors * count) + first; at < work.size) {
    auto value = static_cast<Real>(x[at]);
    apply(&value, 1);
    out[at] = static_cast<T>(value);
  }
}

/// A block of one vector a thread would be done sooner than the next can be started.
__global__ void __launch_bounds__(block_threads) move_flat(const __grid_constant__ FlatMove work) {
  const auto* const from = static_cast<const uint4*>(work.formula.data.a);
  const std::int64_t first = (std::int64_t{blockIdx.x} * depth * block_threads) + threadIdx.x;
  wait_for_earlier_kernels();
  uint4 vectors[depth];
#pragma unroll
  for (int turn = 0; turn < depth; ++turn) {
    const std::int64_t at = first + (turn * block_threads);
    vectors[turn] = from != nullptr && at < work.vectors ? from[at] : work.formula.pattern;
  }
#pragma unroll
  for (int turn = 0; turn < depth; ++turn) {
    const std::int64_t at = first + (turn * block_threads);
    if (at < work.vectors) __stwb(static_cast<uint4*>(work.formula.data.out) + at, vectors[turn]);
  }
}

/// A block takes 8 squares along one dimension, which is a cache line, and 32 along the other.
struct SquareTiles {
  Divisor inner;
  Divisor across;
  bool is_long_across;
};

/// Each thread turns one square in its registers.
__global__ void __launch_bounds__(block_threads)
    transpose_squares(const __grid_constant__ SquareTransposition work, const SquareTiles tiles) {
  int tile = blockIdx.x;
  const int narrow = threadIdx.x % 8;
  const int wide = threadIdx.x / 8;
  std::int64_t inner = 0;
  std::int64_t across = 0;
  if (tiles.is_long_across) {
    inner = (std::int64_t{tiles.inner.take(tile)} * 8) + narrow;
    across = (std::int64_t{tiles.across.take(tile)} * 32) + wide;
  } else {
    across = (std::int64_t{tiles.across.take(tile)} * 8) + narrow;
    inner = (std::int64_t{tiles.inner.take(tile)} * 32) + wide;
  }
  if (inner >= work.inner.size.value || across >= work.across.size.value) return;
  const Offsets corner =
      Nest::moved(Nest::moved(work.outer.offsets(tile), work.inner.strides, inner * square_side),
                  work.across.strides, across * square_side);
  const auto* const from = static_cast<const std::uint16_t*>(work.formula.data.a) + corner.a;
  auto* const to = static_cast<std::uint16_t*>(work.formula.data.out) + corner.out;

  wait_for_earlier_kernels();
  Chunk<std::uint32_t, 4> rows[square_side];
#pragma unroll
  for (int row = 0; row < square_side; ++row) {
    rows[row] = as_chunk<std::uint32_t>(
        *reinterpret_cast<const uint4*>(from + (row * work.inner.strides.a)));
  }
#pragma unroll
  for (int column = 0; column < square_side; ++column) {
    const auto pair = [&](int row) {
      return __byte_perm(rows[row].values[column / 2], rows[row + 1].values[column / 2],
                         column % 2 == 0 ? 0x5410 : 0x7632);
    };
    __stwb(reinterpret_cast<uint4*>(to + (column * work.across.strides.out)),
           make_uint4(pair(0), pair(2), pair(4), pair(6)));
  }
}

}  // namespace

Launcher<FlatActivation> flat_activation_launcher(DType dtype) {
  return with_real_type(dtype, [](auto element) -> Launcher<FlatActivation> {
    using T = decltype(element);
    return [](const FlatActivation& work, const Target& target, cudaStream_t stream) {
      return launch(activate_flat<T>,
                    grid_for_threads(divide_up<std::int64_t>(work.size, per_vector<T>), depth), 0,
                    target, stream, work);
    };
  });
}

Launcher<FlatMove> flat_move_launcher() {
  return [](const FlatMove& work, const Target& target, cudaStream_t stream) {
    return launch(move_flat, grid_for_threads(work.vectors, depth), 0, target, stream, work);
  };
}

Launcher<SquareTransposition> square_transposition_launcher() {
  return [](const SquareTransposition& work, const Target& target, cudaStream_t stream) {
    const bool is_long_across = work.across.size.value > work.inner.size.value;
    const SquareTiles tiles{
        Divisor{divide_up<std::int64_t>(work.inner.size.value, is_long_across ? 8 : 32)},
        Divisor{divide_up<std::int64_t>(work.across.size.value, is_long_across ? 32 : 8)},
        is_long_across};
    return launch(transpose_squares,
                  grid_for(tiles.inner.value * tiles.across.value * work.outer.count), 0, target,
                  stream, work, tiles);
  };
}

}  // namespace gemmet::detail::cuda::kernels
