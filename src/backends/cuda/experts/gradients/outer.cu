// A grouped outer product on any card. A block takes a square tile of one group's out, and passes
// that group's rows of a and b through a cp.async pipeline, with zeros past the last.

#include "backends/cuda/common/mma.cuh"
#include "backends/cuda/experts/copies.cuh"
#include "backends/cuda/experts/gradients/outer.cuh"
#include "backends/cuda/experts/portable.cuh"

namespace gemmet::detail::cuda::kernels::experts {
namespace {

template <class T>
struct Stage {
  static constexpr int side = sizeof(T) == 8 ? 64 : 128;
  static constexpr int rows = sizeof(T) == 2 ? 32 : 16;
  /// The padding spreads an ldmatrix over the banks.
  using Box = T[rows][side + per_vector<T>];
  Box a;
  Box b;
};

struct OuterTile {
  std::int64_t group;
  std::int64_t top;
  std::int64_t left;
};

template <class T>
__device__ __forceinline__ void load_box(typename Stage<T>::Box& box, const Rows& from,
                                         bool has_vectors, std::int64_t row, std::int64_t rows_left,
                                         std::int64_t column, std::int64_t columns_left) {
  constexpr int side = Stage<T>::side;
  constexpr int row_vectors = side / per_vector<T>;
  const T* const first =
      static_cast<const T*>(from.data) + (row * from.row_stride) + (column * from.column_stride);
  if (has_vectors) {
#pragma unroll
    for (int i = 0; i < Stage<T>::rows * row_vectors / block_threads; ++i) {
      const int line = ((i * block_threads) + threadIdx.x) / row_vectors;
      const int at = threadIdx.x % row_vectors * per_vector<T>;
      const int bytes =
          line < rows_left
              ? vector_bytes_left((columns_left - at) * static_cast<int>(sizeof(T) / 2))
              : 0;
      cp_async_part(shared_address(&box[line][at]),
                    bytes > 0 ? first + (line * from.row_stride) + at : first, bytes);
    }
    return;
  }
#pragma unroll 4
  for (int line = threadIdx.x / side; line < Stage<T>::rows; line += block_threads / side) {
    const int at = threadIdx.x % side;
    box[line][at] = line < rows_left && at < columns_left
                        ? first[(line * from.row_stride) + (at * from.column_stride)]
                        : T{};
  }
}

/// A warp has 64 by 32 sums. Both operands are MN-major, so ldmatrix transposes them.
template <class T>
struct MmaSums {
  __device__ __forceinline__ static int top() { return threadIdx.x / 128 * 64; }
  __device__ __forceinline__ static int left() { return threadIdx.x / 32 % 4 * 32; }
  __device__ __forceinline__ static void load(std::uint32_t (&words)[4], const T& row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(&row))
                 : "memory");
  }

  __device__ __forceinline__ void add(const Stage<T>& stage) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int k = 0; k < Stage<T>::rows; k += 16) {
      std::uint32_t b[2][4];
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        load(b[j], stage.b[k + (lane % 16)][left() + (16 * j) + (lane / 16 * 8)]);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        std::uint32_t a[4];
        load(a, stage.a[k + (lane % 8) + (lane / 16 * 8)][top() + (16 * i) + (lane / 8 % 2 * 8)]);
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          mma_m16n8k16<T>(sums[i][j], a, {b[j / 2][j % 2 * 2], b[j / 2][(j % 2 * 2) + 1]});
        }
      }
    }
  }

  __device__ __forceinline__ void store(const OuterParams& params, const OuterTile& tile) const {
    const std::int64_t column = tile.left + left() + (threadIdx.x % 4 * 2);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const std::int64_t row = tile.top + top() + (8 * i) + (threadIdx.x % 32 / 4);
      const auto sum = [&](int j, int e) { return sums[i / 2][j][(i % 2 * 2) + e]; };
      if (!params.has_pairs) {
#pragma unroll
        for (int j = 0; j < 8; ++j) {
          store_sum(params, tile.group, row, column + (j / 2 * 8) + (j % 2), sum(j / 2, j % 2));
        }
      } else if (params.out.dtype == DType::f32) {
        store_pairs<float, 4>(params, tile.group, row, column, sum);
      } else {
        store_pairs<T, 4>(params, tile.group, row, column, sum);
      }
    }
  }

  float sums[4][4][4] = {};
};

/// A thread has two vectors of rows by two of columns, each half a tile from the other.
template <class T>
struct FmaSums {
  static constexpr int width = per_vector<T>;
  __device__ __forceinline__ static int place(int thread, int i) {
    return (i / width * (Stage<T>::side / 2)) + (thread * width) + (i % width);
  }

  __device__ __forceinline__ void add(const Stage<T>& stage) {
    using Vector = Chunk<T, width>;
#pragma unroll 4
    for (int k = 0; k < Stage<T>::rows; ++k) {
      Vector a[2];
      Vector b[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        a[i] = reinterpret_cast<const Vector&>(stage.a[k][place(threadIdx.x / 16, i * width)]);
        b[i] = reinterpret_cast<const Vector&>(stage.b[k][place(threadIdx.x % 16, i * width)]);
      }
#pragma unroll
      for (int i = 0; i < 2 * width; ++i) {
#pragma unroll
        for (int j = 0; j < 2 * width; ++j) {
          sums[i][j] =
              fma(a[i / width].values[i % width], b[j / width].values[j % width], sums[i][j]);
        }
      }
    }
  }

  __device__ __forceinline__ void store(const OuterParams& params, const OuterTile& tile) const {
#pragma unroll
    for (int i = 0; i < 2 * width; ++i) {
      const std::int64_t row = tile.top + place(threadIdx.x / 16, i);
#pragma unroll
      for (int j = 0; j < 2 * width; j += 2) {
        const std::int64_t column = tile.left + place(threadIdx.x % 16, j);
        if (!params.has_pairs) {
          store_sum(params, tile.group, row, column, sums[i][j]);
          store_sum(params, tile.group, row, column + 1, sums[i][j + 1]);
        } else if (row < params.m && column < params.n) {
          auto& pair = reinterpret_cast<Chunk<T, 2>&>(
              static_cast<T*>(params.out.data)[offset_in_out(params, tile.group, row, column)]);
          const Chunk<T, 2> old = params.accumulate ? pair : Chunk<T, 2>{};
          pair = {{old.values[0] + sums[i][j], old.values[1] + sums[i][j + 1]}};
        }
      }
    }
  }

  T sums[2 * width][2 * width] = {};
};

template <class T>
__global__ void __launch_bounds__(block_threads, 2)
    grouped_outer(const __grid_constant__ OuterParams params, std::int64_t down,
                  std::int64_t across) {
  constexpr int side = Stage<T>::side;
  Stage<T>* const stages = dynamic_shared<Stage<T>>();
  pdl_wait_and_trigger();
  for (std::int64_t task = blockIdx.x; task < params.groups.count * down * across;
       task += gridDim.x) {
    const OuterTile tile{task / across / down, task / across % down * side, task % across * side};
    const GroupEnds ends{params.groups, tile.group};
    const std::int64_t rows = ends.checked_rows(params);
    if (rows == 0 && params.accumulate) continue;
    std::conditional_t<sizeof(T) == 2, MmaSums<T>, FmaSums<T>> sums;
    run_pipeline(
        rows, Stage<T>::rows,
        [&](int stage, std::int64_t row) {
          load_box<T>(stages[stage].a, params.a, params.has_vectors, ends.begin + row, rows - row,
                      tile.top, params.m - tile.top);
          load_box<T>(stages[stage].b, params.b, params.has_vectors, ends.begin + row, rows - row,
                      tile.left, params.n - tile.left);
        },
        [&](int stage) { sums.add(stages[stage]); });
    sums.store(params, tile);
  }
}

template <class T>
cudaError_t launch_outer(const OuterParams& params, const Target& target, cudaStream_t stream) {
  constexpr int side = Stage<T>::side;
  const std::int64_t down = (params.m + side - 1) / side;
  const std::int64_t across = (params.n + side - 1) / side;
  return launch(grouped_outer<T>, grid_for(params.groups.count * down * across),
                portable_stages * sizeof(Stage<T>), target, stream, params, down, across);
}

}  // namespace

Launcher<OuterParams> outer_launcher(DType dtype) {
  return with_real_type(dtype, [](auto type) -> Launcher<OuterParams> {
    using T = decltype(type);
    const bool fits = allow_shared_memory(grouped_outer<T>, portable_stages * sizeof(Stage<T>));
    return fits ? launch_outer<T> : nullptr;
  });
}

}  // namespace gemmet::detail::cuda::kernels::experts
