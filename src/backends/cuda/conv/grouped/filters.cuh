#pragma once

#include "backends/cuda/conv/grouped/loads.cuh"

namespace gemmet::detail::cuda::kernels::grouped {

/// A slab's filters. Each is a row of `k_vectors` in shared memory.
template <class Bits, bool IsStrict>
class SlabFilters {
 public:
  __device__ __forceinline__ SlabFilters(const Params& params, int first_filter)
      : params_(params),
        w_(static_cast<const Bits*>(params.w) + (first_filter * params.conv.image_strides.w)),
        first_(first_filter),
        count_(
            min(params.slab_filters, (params.conv.groups * params.conv.filters) - first_filter)) {}

  /// Starts what cp.async can do. `full` takes an arrival from each consumer thread.
  __device__ __forceinline__ void start(Barrier full) const {
    if (params_.conv.filter_load == FilterLoad::gather) return;
    for_each_place(params_.filter_sweep, [&](int place, int first_filter) {
      Source source{place * per_vector<Bits>, 0, place};
      if (params_.conv.filter_load == FilterLoad::vectors) source = source_of(place);
      copy(source.tap + source.channel, source.k, first_filter);
    });
    full.arrive_after_copies();
  }

  /// Does the rest, and waits for the other threads' parts.
  __device__ __forceinline__ void finish(Barrier full) const {
    if (params_.conv.filter_load == FilterLoad::gather) {
      for_each_place(params_.filter_sweep, [&](int place, int first_filter) {
        const Source source = source_of(place);
        gather(source.tap, source.channel, source.k, first_filter);
      });
      full.arrive();
    }
    full.wait(0);
    if (params_.conv.filter_load == FilterLoad::planes) {
      transpose_planes();
    } else if (sizeof(Bits) == 4 && params_.conv.filter_load == FilterLoad::vectors) {
      round_in_place();
    } else {
      return;
    }
    full.arrive();
    full.wait(1);
  }

 private:
  /// Where in a filter a vector of k comes from: its tap's offset, and its first channel.
  struct Source {
    int tap;
    int channel;
    int k;
  };

  /// Places count a filter's vectors with the channels last.
  __device__ __forceinline__ Source source_of(int place) const {
    const Conv& conv = params_.conv;
    int row = place;
    const int vector = params_.group_vectors.divmod(row);
    const int column = params_.window_columns.divmod(row);
    return {(row * conv.rows.strides.w) + (column * conv.columns.strides.w),
            vector * per_vector<Bits>,
            (((vector * conv.columns.taps) + column) * conv.rows.taps) + row};
  }

  /// TF32 filters are rounded once, here, rather than for each tile.
  __device__ __forceinline__ static uint4 rounded(uint4 vector) {
    return sizeof(Bits) == 2 || IsStrict ? vector : rounded_to_tf32(vector);
  }

  __device__ __forceinline__ void round_in_place() const {
    uint4* const vectors = vector_at(0, 0);
    const int count = count_ * (params_.shared.filter_pitch / 16);
#pragma unroll 4
    for (int i = unhoisted_thread_index(); i < count; i += params_.filter_sweep.threads) {
      vectors[i] = rounded(vectors[i]);
    }
  }

  /// Turns each run of 9 vectors, once it has arrived, from [channel][row][column] into
  /// [column][row][channel].
  __device__ __forceinline__ void transpose_planes() const {
    constexpr int taps = 9;
#pragma unroll 1
    for (int run = unhoisted_thread_index(); run < count_ * params_.group_vectors.size();
         run += params_.filter_sweep.threads) {
      int filter = run;
      const int first = params_.group_vectors.divmod(filter) * taps;
      uint4* const vectors = vector_at(filter, first);
      Chunk<Bits, per_vector<Bits>> planes[taps];
#pragma unroll
      for (int i = 0; i < taps; ++i) planes[i] = as_chunk<Bits>(vectors[i]);
#pragma unroll
      for (int tap = 0; tap < taps; ++tap) {
        Gathered<Bits> channels;
#pragma unroll
        for (int i = 0; i < per_vector<Bits>; ++i) {
          const int at = (i * taps) + tap;
          channels.words[i] = planes[at / per_vector<Bits>].values[at % per_vector<Bits>];
        }
        vectors[(tap % 3 * 3) + (tap / 3)] = rounded(channels.packed());
      }
    }
  }

  __device__ __forceinline__ uint4* vector_at(int filter, int k) const {
    const SharedLayout& shared = params_.shared;
    return reinterpret_cast<uint4*>(dynamic_shared() + shared.filters +
                                    (filter * shared.filter_pitch)) +
           k;
  }

  __device__ __forceinline__ void copy(int from, int k, int first_filter) const {
    const Bits* const w = advanced(w_, from);
#pragma unroll 4
    for (int filter = first_filter; filter < count_; filter += params_.filter_sweep.step) {
      cp_async_16(vector_at(filter, k), advanced(w, filter * params_.conv.image_strides.w));
    }
  }

  __device__ __forceinline__ void gather(int tap, int channel, int k, int first_filter) const {
    constexpr int batch = 4;
    const Conv& conv = params_.conv;
    const int step = params_.filter_sweep.step;
#pragma unroll 1
    for (int first = first_filter; first < count_; first += batch * step) {
      Gathered<Bits> gathered[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const int filter = first + (i * step);
        int in_group = first_ + filter;
        in_group = params_.group_filters.divmod(in_group);
        gathered[i].load(advanced(w_, (filter * conv.image_strides.w) + tap),
                         conv.channel_strides.w,
                         channel - (quotient(in_group, conv.own_filters) * conv.own_channels),
                         filter < count_ ? conv.own_channels : 0);
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (first + (i * step) < count_)
          *vector_at(first + (i * step), k) = rounded(gathered[i].packed());
      }
    }
  }

  const Params& params_;
  const Bits* w_;
  int first_;
  int count_;
};

}  // namespace gemmet::detail::cuda::kernels::grouped
