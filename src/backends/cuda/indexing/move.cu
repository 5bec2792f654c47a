// Gathers and scatters in which each thread moves a few units, wherever they lie.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/indexing/units.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

/// With inner columns, positions and outer columns in one dimension each.
__device__ __forceinline__ SlicePlace<int> plain_place(const SliceNest& units, int unit) {
  const auto& inner = units.dims[0];
  const auto& positions = units.dims[1];
  const auto& outer = units.dims[2];
  const auto times = [](int steps, std::int64_t stride) {
    return steps * static_cast<int>(stride);
  };
  const int column = inner.size.divmod(unit);
  const int position = positions.size.divmod(unit);
  return {times(column, inner.strides.table) + times(unit, outer.strides.table),
          times(column, inner.strides.slices) + times(position, positions.strides.slices) +
              times(unit, outer.strides.slices),
          times(position, positions.strides.indices), position};
}

/// Small units need more loads in flight.
template <class Unit, bool IsPlain>
constexpr int units_per_thread =
    move_block_units / block_threads * (IsPlain && sizeof(Unit) < 8 ? 2 : 1);

template <class Unit, bool Gathers, bool IsPlain>
__global__ void __launch_bounds__(block_threads)
    move_kernel(const __grid_constant__ MoveParams params) {
  using Offset = std::conditional_t<IsPlain, int, std::int64_t>;
  constexpr int count = units_per_thread<Unit, IsPlain>;
  const Offset first = (static_cast<Offset>(blockIdx.x) * count * block_threads) + threadIdx.x;
  const Offset last = static_cast<Offset>(params.units.count) - 1;
  SlicePlace<Offset> places[count];
  Offset in_indices[count];
#pragma unroll
  for (int i = 0; i < count; ++i) {
    // Past the end it repeats the last unit, so only the stores have a condition.
    const Offset unit = min(first + (i * block_threads), last);
    if constexpr (IsPlain) {
      places[i] = plain_place(params.units, unit);
    } else {
      places[i] = params.units.offsets(unit);
    }
    in_indices[i] = places[i].indices;
  }
  pdl_wait_and_trigger();

  auto* const slices = static_cast<Unit*>(params.slices);
  Unit values[count];
  if constexpr (!Gathers) {
#pragma unroll
    for (int i = 0; i < count; ++i) values[i] = slices[places[i].slices];
  }
  std::int64_t indices[count];
  load_indices(params.indices, in_indices, indices);
  const auto in_table = [&](int i) {
    return static_cast<Unit*>(params.table) +
           (places[i].table +
            (static_cast<Offset>(indices[i]) * static_cast<Offset>(params.axis_stride)));
  };
  if constexpr (Gathers) {
    bool are_valid = true;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const bool is_valid = is_below(indices[i], params.bound);
      values[i] = is_valid ? *in_table(i) : with_signs(Unit{}, params);
      are_valid &= is_valid;
    }
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (first + (i * block_threads) > last) break;
      slices[places[i].slices] = with_signs(values[i], params);
    }
    if (!are_valid) params.fault.report(BadIndex::gather);
  } else {
    int winners[count];
#pragma unroll
    for (int i = 0; i < count; ++i) {
      winners[i] = is_below(indices[i], params.bound) ? params.winners[indices[i]] : -1;
    }
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (first + (i * block_threads) > last || winners[i] != places[i].position) continue;
      *in_table(i) = with_signs(values[i], params);
    }
  }
}

/// The part of a row that falls in one aligned vector of out.
struct RowPiece {
  const char* from;
  char* to;
  int first;
  /// The row's bytes, or 0 to load or to store none.
  int loaded;
  int stored;
};

/// A row is stored as aligned vectors, each shifted out of the two that cover it in x.
template <bool Gathers>
__global__ void __launch_bounds__(block_threads)
    realigned_move_kernel(const __grid_constant__ MoveParams params) {
  constexpr int count = units_per_thread<uint4, true>;
  const int first = (static_cast<int>(blockIdx.x) * count * block_threads) + threadIdx.x;
  const int last = static_cast<int>(params.units.count) - 1;
  SlicePlace<int> places[count];
  int in_indices[count];
  int vectors[count];
#pragma unroll
  for (int i = 0; i < count; ++i) {
    int item = min(first + (i * block_threads), last);
    places[i] = plain_place(params.units, item);
    in_indices[i] = places[i].indices;
    vectors[i] = params.units.dims[0].size.divmod(item);
  }
  pdl_wait_and_trigger();

  std::int64_t indices[count];
  load_indices(params.indices, in_indices, indices);
  RowPiece pieces[count];
#pragma unroll
  for (int i = 0; i < count; ++i) {
    bool moves = is_below(indices[i], params.bound);
    if (Gathers && !moves) params.fault.report(BadIndex::gather);
    const int in_table = places[i].table + ((moves ? static_cast<int>(indices[i]) : 0) *
                                            static_cast<int>(params.axis_stride));
    if (!Gathers) moves = moves && params.winners[indices[i]] == places[i].position;
    char* const table =
        static_cast<char*>(params.table) + (std::int64_t{in_table} * params.unit_bytes);
    char* const slice =
        static_cast<char*>(params.slices) + (std::int64_t{places[i].slices} * params.unit_bytes);
    char* const to = Gathers ? slice : table;
    const bool stores = (Gathers || moves) && first + (i * block_threads) <= last;
    pieces[i] = {Gathers ? table : slice, to,
                 (16 * vectors[i]) - static_cast<int>(reinterpret_cast<std::uintptr_t>(to) % 16),
                 moves ? params.row_bytes : 0, stores ? params.row_bytes : 0};
  }
  const auto x = reinterpret_cast<std::uintptr_t>(Gathers ? params.table : params.slices);
  const Span span{x + params.x_span.begin, x + params.x_span.end};
  const auto load = [&](int i) {
    return ChunkLoad<char, 16>{pieces[i].from, 1, pieces[i].first, pieces[i].loaded, span};
  };
  const ChunkLoad<char, 16> loads[count] = {load(0), load(1), load(2), load(3)};
#pragma unroll
  for (int i = 0; i < count; ++i) {
    store_chunk(loads[i].get(), pieces[i].to, 1, pieces[i].first, pieces[i].stored);
  }
}

template <bool Gathers>
cudaError_t launch_realigned(const MoveParams& params, const Target& target, cudaStream_t stream) {
  return launch(realigned_move_kernel<Gathers>,
                grid_for_threads(params.units.count, units_per_thread<uint4, true>), 0, target,
                stream, params);
}

template <class Unit, bool Gathers, bool IsPlain>
cudaError_t launch_move(const MoveParams& params, const Target& target, cudaStream_t stream) {
  return launch(move_kernel<Unit, Gathers, IsPlain>,
                grid_for_threads(params.units.count, units_per_thread<Unit, IsPlain>), 0, target,
                stream, params);
}

}  // namespace

Launcher<MoveParams> move_launcher(int unit_bytes, bool gathers, bool is_plain) {
  return with_unit(unit_bytes, [&](auto unit) -> Launcher<MoveParams> {
    using Unit = decltype(unit);
    if (gathers) return is_plain ? launch_move<Unit, true, true> : launch_move<Unit, true, false>;
    return is_plain ? launch_move<Unit, false, true> : launch_move<Unit, false, false>;
  });
}

Launcher<MoveParams> realigned_move_launcher(bool gathers) {
  return gathers ? launch_realigned<true> : launch_realigned<false>;
}

}  // namespace gemmet::detail::cuda::kernels
