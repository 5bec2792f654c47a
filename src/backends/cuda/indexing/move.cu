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

/// A row is stored as aligned vectors, each shifted out of the two that cover it in x. The bytes at
/// either end go one by one, so that nothing outside the row is read.
template <bool Gathers>
__global__ void __launch_bounds__(block_threads)
    realigned_move_kernel(const __grid_constant__ MoveParams params) {
  int item = (static_cast<int>(blockIdx.x) * block_threads) + threadIdx.x;
  pdl_wait_and_trigger();
  if (item >= params.units.count) return;
  const SlicePlace<int> place = plain_place(params.units, item);
  const int thread = params.units.dims[0].size.divmod(item);
  const std::int64_t index = params.indices.at_offset(place.indices);
  const bool is_valid = is_below(index, params.bound);
  if (!Gathers && (!is_valid || params.winners[index] != place.position)) return;
  char* const slice =
      static_cast<char*>(params.slices) + (std::int64_t{place.slices} * params.unit_bytes);
  if (!is_valid) {
    params.fault.report(BadIndex::gather);
#pragma unroll 1
    for (int at = thread; at < params.row_bytes; at += params.units.dims[0].size.size()) {
      slice[at] = 0;
    }
    return;
  }
  char* const table = static_cast<char*>(params.table) +
                      ((place.table + (index * params.axis_stride)) * params.unit_bytes);
  const char* const from = Gathers ? table : slice;
  char* const to = Gathers ? slice : table;
  const auto skew = static_cast<int>(
      (reinterpret_cast<std::uintptr_t>(from) - reinterpret_cast<std::uintptr_t>(to)) % 16);
  int head = static_cast<int>(-reinterpret_cast<std::uintptr_t>(to) % 16);
  if (head < skew) head += 16;
  const int vectors = max(params.row_bytes - head - (-skew & 15), 0) / 16;

  const int lane = thread % piece_threads;
  const int first = ((thread - lane) * piece_thread_vectors) + lane;
  const auto* const source = reinterpret_cast<const uint4*>(from + head - skew) + first;
  uint4 loaded[piece_thread_vectors][2] = {};
#pragma unroll
  for (int i = 0; i < piece_thread_vectors; ++i) {
    const bool exists = first + (i * piece_threads) < vectors;
    if (exists) loaded[i][0] = source[i * piece_threads];
    if (exists && skew != 0) loaded[i][1] = source[(i * piece_threads) + 1];
  }
  if (thread < piece_threads) {
    // Each end has under 32 bytes.
    constexpr int rounds = 32 / piece_threads;
    const int tail = head + (16 * vectors);
    int places[2 * rounds];
    char bytes[2 * rounds];
#pragma unroll
    for (int i = 0; i < 2 * rounds; ++i) {
      const int at = (i < rounds ? 0 : tail) + (i % rounds * piece_threads) + lane;
      places[i] = at < params.row_bytes && (i >= rounds || at < head) ? at : -1;
      if (places[i] >= 0) bytes[i] = from[at];
    }
#pragma unroll
    for (int i = 0; i < 2 * rounds; ++i) {
      if (places[i] >= 0) to[places[i]] = bytes[i];
    }
  }
#pragma unroll
  for (int i = 0; i < piece_thread_vectors; ++i) {
    if (first + (i * piece_threads) >= vectors) break;
    reinterpret_cast<uint4*>(to + head)[first + (i * piece_threads)] =
        funnel_shifted<uint4, 1>(loaded[i], skew).values[0];
  }
}

template <bool Gathers>
cudaError_t launch_realigned(const MoveParams& params, const Target& target, cudaStream_t stream) {
  return launch(realigned_move_kernel<Gathers>, grid_for_threads(params.units.count), 0, target,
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
