#pragma once

// How a block's threads get their coefficients, and add up their sums, through shared memory.

#include "backends/common/channel_norm/math.hpp"
#include "backends/cuda/channel_norm/any_element.cuh"
#include "backends/cuda/channel_norm/column.cuh"

namespace gemmet::detail::cuda::kernels {

/// Neighbouring threads are a vector's elements apart. The padding spreads them over the banks.
__host__ __device__ constexpr int padded(int index) { return index + (index / 8); }

/// One that does not exist has the tile's first channel, so that it is safe to load from.
struct Segment {
  __device__ __forceinline__ Segment(const channel_norm::Params& p, const Column& column,
                                     int in_tile)
      : exists(in_tile < column.tiling.tile_segments &&
               column.segment(in_tile) < column.tiling.segments),
        index(exists ? in_tile : 0),
        number(column.segment(index)),
        // A row of several pixels is short.
        channel(number < p.shape[1]
                    ? number
                    : static_cast<unsigned>(number) % static_cast<unsigned>(p.shape[1])),
        group(channel_norm::Group::holding(p, column.image, channel)) {}

  bool exists;
  /// In the tile, and in a row.
  int index;
  std::int64_t number;
  std::int64_t channel;
  channel_norm::Group group;
};

/// The coefficients of a thread's places. One thread works out each segment's.
template <class Real, int Width>
struct Places {
  static constexpr int shared_bytes(int segments) {
    return (segments * sizeof(double2)) + ((padded(segments) + 1) * 6 * sizeof(Real));
  }

  __device__ __forceinline__ Places(const channel_norm::Params& p, const Column& column,
                                    char* shared, bool is_backward)
      : gains(reinterpret_cast<double2*>(shared)) {
    const ChannelTiling& tiling = column.tiling;
    auto* const affines = reinterpret_cast<Chunk<Real, 4>*>(gains + tiling.tile_segments);
    auto* const extras =
        reinterpret_cast<Chunk<Real, 2>*>(affines + padded(tiling.tile_segments) + 1);
    const bool projects = is_backward && p.projections != nullptr;
    for (int i = static_cast<int>(threadIdx.x); i < tiling.tile_segments; i += block_threads) {
      const Segment segment{p, column, i};
      if (!segment.exists) break;
      const channel_norm::Sums projection =
          projects ? p.projections[segment.group.number(p)] : channel_norm::Sums{};
      const auto k =
          channel_norm::coefficients_of<Real, AnyElement>(p, segment.group, segment.channel);
      affines[padded(i)] = {{k.prescale, k.centre, k.factor, k.bias}};
      if (is_backward) gains[i] = {k.gain, k.offset};
      if (projects) extras[padded(i)] = {{k.slope(projection), k.shift(projection)}};
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      const int segment = column.rows > 0 ? column.segment_of(i, Width) : 0;
      affine[i] = affines[padded(segment)];
      extra[i] = projects ? extras[padded(segment)] : Chunk<Real, 2>{};
    }
  }

  __device__ __forceinline__ Real prescale(int i) const { return affine[i % Width].values[0]; }
  __device__ __forceinline__ Real factor(int i) const { return affine[i % Width].values[2]; }
  __device__ __forceinline__ Real term(int i, Real x) const {
    return channel_norm::term_of(x, prescale(i), affine[i % Width].values[1]);
  }
  __device__ __forceinline__ Real preactivation(int i, Real term) const {
    return channel_norm::affine_of(term, factor(i), affine[i % Width].values[3]);
  }

  /// Each segment's gain and offset, in shared memory.
  double2* gains;
  Chunk<Real, 4> affine[Width];
  /// dx's slope and shift. In a pass that needs neither, these are the sums, from 0.
  Chunk<Real, 2> extra[Width];
};

/// Writes the block's partial sums, and overwrites the start of shared memory. Each thread has an
/// entry for each of its places. `adder_for(segment)` gives an object whose `add` takes some of
/// that segment's entries, and whose `finished()` is then their share of the sums. Its `joined`
/// adds two of a thread's.
template <class Entry, int Width, class AdderFor>
__device__ __forceinline__ void write_partials(const channel_norm::Params& p, const Column& column,
                                               const Entry (&entries)[Width],
                                               const AdderFor& adder_for) {
  const ChannelTiling& tiling = column.tiling;
  const int length = tiling.segment_length.size();
  const int threads_log = tiling.segment_threads_log;
  const int threads = 1 << threads_log;
  // To avoid bank conflicts, neighbouring lanes take neighbouring entries. Those are of one
  // segment, unless segments are single places in rows.
  const int spacing_log = length == 1 && !tiling.is_planar ? 5 - threads_log : 0;
  const int spacing = 1 << spacing_log;
  const int thread = static_cast<int>(threadIdx.x);
  const int member = (thread >> spacing_log) & (threads - 1);
  const int team =
      (thread >> (spacing_log + threads_log) << spacing_log) + (thread & (spacing - 1));
  Entry* const shared = dynamic_shared<Entry>();
  // Its loads are in flight during the barriers.
  Segment segment{p, column, team};
  auto adder = adder_for(segment);
  __syncthreads();
  if (tiling.is_planar) {
    // A thread's places have one channel.
    Entry total = entries[0];
#pragma unroll
    for (int i = 1; i < Width; ++i) total = decltype(adder)::joined(total, entries[i]);
    shared[padded(thread)] = total;
  } else {
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      shared[padded((((column.down * tiling.across) + column.across) * Width) + i)] = entries[i];
    }
  }
  __syncthreads();
  for (int first = 0; first < tiling.tile_segments; first += block_threads >> threads_log) {
    if (first > 0) {
      segment = {p, column, first + team};
      adder = adder_for(segment);
    }
    const int count = segment.exists ? (tiling.is_planar ? 1 : length) * tiling.down : 0;
#pragma unroll 4
    for (int i = member; i < count; i += threads) {
      int row = i;
      const int place = (segment.index * length) + tiling.segment_length.divmod(row);
      adder.add(shared[padded(tiling.is_planar ? (segment.index * count) + i
                                               : (row * tiling.across * Width) + place)]);
    }
    channel_norm::Sums sums = adder.finished();
    for (int distance = spacing; distance < spacing * threads; distance *= 2) {
      sums.first += __shfl_xor_sync(~0U, sums.first, distance);
      sums.second += __shfl_xor_sync(~0U, sums.second, distance);
    }
    if (segment.exists && member == 0) {
      p.partials[(column.strip * tiling.segments) + segment.number] = sums;
    }
  }
}

}  // namespace gemmet::detail::cuda::kernels
