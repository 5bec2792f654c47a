// The gradients of the row norms, in one pass over contiguous rows. A persistent block takes
// several rows at a time, each on a group of threads. A thread keeps its columns' scale, dscale and
// dbias in registers. That leaves few threads, so rows reach them through a pipeline of cp.async,
// which keeps enough bytes in flight whatever the rows' dtypes and alignment.

#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/row_gradient/norm_backward.cuh"
#include "backends/cuda/row_gradient/widen.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

using Params = NormBackwardParams;
using Offsets = NormBackwardOffsets;

__device__ __forceinline__ int element_bytes(const TypedArray& array) {
  return array.dtype == DType::f32 ? 4 : 2;
}

/// Where a block's columns lie in an array. These wait in shared memory, as registers are short.
struct alignas(16) BlockRows {
  __device__ __forceinline__ char* at(unsigned row) const {
    char* const address = first + (row * pitch);
    __builtin_assume(__isGlobal(address));
    return address;
  }
  char* first;
  std::int64_t pitch;
};

struct BlockArrays {
  BlockRows x;
  BlockRows residual;
  BlockRows dout;
  BlockRows dsum;
  BlockRows dx;
  BlockRows dresidual;
};

/// The last rows go first, as the kernel before is likely to have left those in the L2 cache.
__device__ __forceinline__ BlockArrays arrays_of(const Params& params, const Offsets& start,
                                                 int first_column) {
  const Offsets& pitch = params.row_pitch;
  const Offsets last = advanced(start, pitch, params.line_rows - 1);
  const auto of = [&](const TypedArray& array, std::int64_t at, std::int64_t step) -> BlockRows {
    return {static_cast<char*>(array.data) + ((at + first_column) * element_bytes(array)),
            -step * element_bytes(array)};
  };
  return {of(params.x, last.x, pitch.x),
          of(params.residual, last.residual, pitch.residual),
          of(params.dout, last.dout, pitch.dout),
          of(params.dsum, last.dsum, pitch.dsum),
          of(params.dx, last.dx, pitch.dx),
          of(params.dresidual, last.dresidual, pitch.dresidual)};
}

__device__ __forceinline__ int skew_of(const char* address) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(address) % 16);
}

/// Starts to copy the aligned vectors that cover a row's `columns`, `Batch` to a thread at a time.
template <int Batch>
__device__ __forceinline__ void fetch(const PipelinedArray& array, const BlockRows& rows, int row,
                                      int columns, const RowGroup<true>& group, char* slot) {
  if (array.data == nullptr) return;
  const char* const first = rows.at(row);
  const int skew = skew_of(first);
  const int end = skew + (columns * element_bytes(array));
  const char* const from = first - skew;
  const auto low = reinterpret_cast<std::uintptr_t>(from);
  if ((skew | end) % 16 != 0 && (low < array.span.begin || low + end + 15 > array.span.end)) {
    // Those vectors might leave the array.
#pragma unroll 1
    for (int byte = skew + (2 * group.thread); byte < end; byte += 2 * group.threads) {
      *reinterpret_cast<std::uint16_t*>(slot + array.offset + byte) =
          *reinterpret_cast<const std::uint16_t*>(from + byte);
    }
    return;
  }
  const unsigned to = shared_address(slot) + array.offset;
  const int step = 16 * group.threads;
#pragma unroll 1
  for (int byte = 16 * group.thread; byte < end;) {
#pragma unroll
    for (int i = 0; i < Batch; ++i, byte += step) {
      if (byte < end) cp_async_or_zero<16>(to + byte, from + static_cast<unsigned>(byte), true);
    }
  }
}

/// Until this thread's copies of the oldest row in the pipeline have landed.
__device__ __forceinline__ void wait_for_oldest(int stages) {
  static_assert(most_norm_stages == 4);
  if (stages == 2) cp_async_wait<0>();
  if (stages == 3) cp_async_wait<1>();
  if (stages == 4) cp_async_wait<2>();
}

/// A thread's pieces of its block's columns: every `threads`-th, from its own number on.
template <int Width, int Slots>
class OwnColumns {
 public:
  using Values = float[Slots][Width];

  __device__ __forceinline__ OwnColumns(const RowGroup<true>& group, int columns)
      : thread_(group.thread), threads_(group.threads), left_((columns / Width) - group.thread) {}

  __device__ __forceinline__ bool has(int slot) const { return slot * threads_ < left_; }

  /// Calls `use(slot, i)`, also for the slots past the row's end.
  template <class Use>
  __device__ __forceinline__ static void for_all(const Use& use) {
#pragma unroll
    for (int i = 0; i < Slots * Width; ++i) use(i / Width, i % Width);
  }
  __device__ __forceinline__ int column(int slot, int i) const {
    return (((slot * threads_) + thread_) * Width) + i;
  }

  /// Calls `use(value, loaded)` with the row that `fetch` has put in `stage`, or past its end, 0.
  template <class Use>
  __device__ __forceinline__ void read(Values& values, const PipelinedArray& array,
                                       const char* first, const char* stage, const Use& use) const {
    const char* const row = stage + array.offset + skew_of(first);
    with_type(array.dtype, [&](auto type) {
      using Piece = Chunk<decltype(type), Width>;
      const Piece* const own = reinterpret_cast<const Piece*>(row) + thread_;
#pragma unroll
      for (int slot = 0; slot < Slots; ++slot) {
        BitsOf<Piece> bits{};
        if (has(slot)) bits = reinterpret_cast<const BitsOf<Piece>*>(own)[slot * threads_];
        widen(type, bits, values[slot], use);
      }
    });
  }

  __device__ __forceinline__ void store(const Values& values, void* first, DType dtype) const {
    with_type(dtype, [&](auto type) {
      using T = decltype(type);
      auto* const own = reinterpret_cast<Chunk<T, Width>*>(first) + thread_;
#pragma unroll
      for (int slot = 0; slot < Slots; ++slot) {
        if (has(slot)) own[slot * threads_] = narrowed<T>(values[slot]);
      }
    });
  }

 private:
  template <class Piece>
  using BitsOf =
      std::conditional_t<Width == quad, std::conditional_t<sizeof(Piece) == 16, uint4, uint2>,
                         std::conditional_t<sizeof(Piece) == 4, std::uint32_t, std::uint16_t>>;

  template <class T, class Bits, class Use>
  __device__ __forceinline__ static void widen(T /*type*/, Bits bits, float (&values)[Width],
                                               const Use& use) {
    float wide[Width];
    widen_all(as_chunk<T>(bits), wide);
#pragma unroll
    for (int i = 0; i < Width; ++i) use(values[i], wide[i]);
  }

  int thread_;
  int threads_;
  int left_;
};

/// Adds up the sums of a block's groups, which lie in shared memory as [group][2][columns].
__device__ __forceinline__ void merge_groups(const Params& params, const Offsets& start,
                                             int cluster, int first_column, int columns) {
  const float* const sums = dynamic_shared<float>();
  const std::int64_t length = params.columns.count;
  for (int at = threadIdx.x; at < 2 * columns; at += blockDim.x) {
    const bool is_bias = at >= columns;
    if ((is_bias ? params.dbias : params.dscale).data == nullptr) continue;
    const int column = first_column + (is_bias ? at - columns : at);
    float sum = 0;
#pragma unroll 4
    for (int group = 0; group < params.rows_per_block; ++group) {
      sum += sums[(2 * group * columns) + at];
    }
    if (params.partials != nullptr) {
      static_cast<float*>(
          params.partials)[(((2 * std::int64_t{cluster}) + is_bias) * length) + column] = sum;
    } else {
      store_parameter(params, is_bias, advanced(start, params.columns.dims[0].strides, column),
                      sum);
    }
  }
}

template <int Width, int PerThread, int MostThreads>
__global__ void __launch_bounds__(MostThreads, 1)
    pipelined_norm(const __grid_constant__ Params params) {
  using Own = OwnColumns<Width, PerThread / Width>;
  __shared__ NormSums<float> slots[2][most_blocks_per_row * MostThreads / 32];
  static_assert(sizeof slots + sizeof(BlockArrays) <= norm_static_shared_bytes);
  const RowGroup<true> group{params.row_threads, params.blocks_per_row};
  const int first_column = group.block * params.block_columns;
  const int columns =
      min(params.block_columns, static_cast<int>(params.columns.count) - first_column);
  const Own own{group, columns};
  const Offsets start = params.groups.offsets(group.cluster / params.parts);
  const int rows = params.line_rows;
  const int line_parts = params.parts / static_cast<int>(params.rows.count);
  const int part = group.cluster % params.parts;
  const int row_step = line_parts * params.rows_per_block;
  __shared__ BlockArrays arrays;
  if (threadIdx.x == 0) {
    arrays =
        arrays_of(params, advanced(start, params.rows.offsets(part / line_parts), 1), first_column);
  }
  __syncthreads();
  const auto slot_of = [&](int stage) {
    return dynamic_shared() + (((stage * params.rows_per_block) + group.index) * params.slot_bytes);
  };
  const auto fetch_row = [&](int row, int stage) {
    if (row < rows) {
      constexpr int batch = PerThread / 8;
      fetch<batch>(params.x, arrays.x, row, columns, group, slot_of(stage));
      fetch<batch>(params.dout, arrays.dout, row, columns, group, slot_of(stage));
      fetch<batch>(params.residual, arrays.residual, row, columns, group, slot_of(stage));
      fetch<batch>(params.dsum, arrays.dsum, row, columns, group, slot_of(stage));
    }
    cp_async_commit();
  };

  int row = (part % line_parts * params.rows_per_block) + group.index;
  pdl_wait_and_trigger();
#pragma unroll 1
  for (int stage = 0; stage + 1 < params.stages; ++stage)
    fetch_row(row + (stage * row_step), stage);
  typename Own::Values scales;
  typename Own::Values dscales{};
  typename Own::Values dbiases{};
  Own::for_all([&](int slot, int i) { scales[slot][i] = 1; });
  if (params.scale.data != nullptr) {
    const int stride = static_cast<int>(params.columns.dims[0].strides.scale);
    with_type(params.scale.dtype, [&](auto type) {
      const auto* const first = static_cast<const decltype(type)*>(params.scale.data) + start.scale;
      Own::for_all([&](int slot, int i) {
        scales[slot][i] = first[(first_column + min(own.column(slot, i), columns - 1)) * stride];
      });
    });
  }
  group.wait_for_cluster();

  int parity = 0;
  for (int stage = 0; row - group.index < rows; row += row_step) {
    wait_for_oldest(params.stages);
    // It also frees the stage before.
    group.sync();
    fetch_row(row + ((params.stages - 1) * row_step), (stage == 0 ? params.stages : stage) - 1);
    const char* const held = slot_of(stage);
    stage = stage + 1 == params.stages ? 0 : stage + 1;
    // A group with no row goes through the motions, on whatever its slot holds.
    const bool exists = row < rows;
    typename Own::Values xs;
    typename Own::Values douts;
    const auto assign = [](float& value, float loaded) { value = loaded; };
    own.read(xs, params.x, arrays.x.at(row), held, assign);
    if (params.residual.data != nullptr) {
      own.read(xs, params.residual, arrays.residual.at(row), held,
               [](float& x, float residual) { x = (x / 2) + (residual / 2); });
    }
    own.read(douts, params.dout, arrays.dout.at(row), held, assign);

    NormGradientRow<float> coefficients = begin_gradients<float>(params);
    settle(coefficients, group, slots, parity, [&] {
      NormSums<float> sums{};
      Own::for_all([&](int slot, int i) {
        const float term = coefficients.term(xs[slot][i]);
        if (own.has(slot)) sums.add(term, douts[slot][i] * scales[slot][i]);
      });
      return sums;
    });
    if (!exists) continue;
    Own::for_all([&](int slot, int i) {
      const float normalised = coefficients.normalised(coefficients.term(xs[slot][i]));
      dscales[slot][i] += douts[slot][i] * normalised;
      dbiases[slot][i] += douts[slot][i];
      xs[slot][i] = coefficients.dx(normalised, douts[slot][i] * scales[slot][i]);
    });
    if (params.dsum.data != nullptr) {
      own.read(xs, params.dsum, arrays.dsum.at(row), held,
               [](float& dx, float dsum) { dx += dsum; });
    }
    if (params.dx.data != nullptr) own.store(xs, arrays.dx.at(row), params.dx.dtype);
    if (params.dresidual.data != nullptr)
      own.store(xs, arrays.dresidual.at(row), params.dresidual.dtype);
  }

  if (params.dscale.data == nullptr && params.dbias.data == nullptr) return;
  __syncthreads();
  float* const sums = dynamic_shared<float>() + (2 * group.index * columns);
  own.store(dscales, sums, DType::f32);
  own.store(dbiases, sums + columns, DType::f32);
  __syncthreads();
  merge_groups(params, params.groups.offsets(group.cluster / params.parts), group.cluster,
               first_column, columns);
}

template <int Tiling>
constexpr auto kernel_of =
    pipelined_norm<norm_tilings[Tiling].width, norm_tilings[Tiling].per_thread,
                   norm_tilings[Tiling].most_threads>;

template <int Tiling>
cudaError_t launch_pipelined(const Params& params, const Target& target, cudaStream_t stream) {
  const auto blocks =
      static_cast<unsigned>(params.groups.count * params.parts * params.blocks_per_row);
  const cudaError_t status =
      launch_clusters(kernel_of<Tiling>, blocks, params.row_threads * params.rows_per_block,
                      params.blocks_per_row, params.shared_bytes, target, stream, params);
  return status != cudaSuccess ? status : launch_norm_merge(params, target, stream);
}

template <int Tiling>
Launcher<Params> launcher_of(const Params& params, const Target& target, int& resident_clusters) {
  if (!allow_shared_memory(kernel_of<Tiling>, opt_in_shared_bytes() - norm_static_shared_bytes)) {
    return nullptr;
  }
  resident_clusters = target.multiprocessors;
  if (params.blocks_per_row == 1) return launch_pipelined<Tiling>;
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {static_cast<unsigned>(params.blocks_per_row), 1, 1};
  const cudaLaunchConfig_t launch{dim3(params.blocks_per_row),
                                  dim3(params.row_threads),
                                  static_cast<std::size_t>(params.shared_bytes),
                                  nullptr,
                                  &cluster,
                                  1};
  if (cudaOccupancyMaxActiveClusters(&resident_clusters, kernel_of<Tiling>, &launch) !=
      cudaSuccess) {
    cudaGetLastError();
    return nullptr;
  }
  return resident_clusters > 0 ? launch_pipelined<Tiling> : nullptr;
}

}  // namespace

Launcher<Params> pipelined_norm_launcher(const Params& params, int tiling, const Target& target,
                                         int& resident_clusters) {
  constexpr decltype(&launcher_of<0>) all[] = {launcher_of<0>, launcher_of<1>, launcher_of<2>};
  static_assert(std::size(all) == std::size(norm_tilings));
  return all[tiling](params, target, resident_clusters);
}

}  // namespace gemmet::detail::cuda::kernels
