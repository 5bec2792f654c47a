#pragma once

// Merges the results of parts of a row's keys, always in the same order, and finishes the row.

#include "backends/cuda/attention/mma/work.cuh"
#include "backends/cuda/attention/redo.cuh"

namespace gemmet::detail::cuda::kernels::mma_attention {

template <class T>
__device__ __forceinline__ std::uint32_t packed_means(float low, float high, float factor) {
  return packed_pair<T>(kept_in_range<T>(low * factor), kept_in_range<T>(high * factor));
}

/// What a finished row still needs from global memory, and where it goes.
template <class T>
struct alignas(16) RowEnd {
  T* out;
  /// Null if it is not wanted.
  float* logsumexp;
  float sink;

  __device__ __forceinline__ static RowEnd of(const Params& params, const Work& work, int row) {
    RowEnd end{work.address_of<T>(params, params.out, row), nullptr, -INFINITY};
    if (params.logsumexp.data != nullptr && row < work.rows) {
      end.logsumexp = work.address_of<float>(params, params.logsumexp, row);
    }
    if (params.sinks.data != nullptr && work.is_of_sequence) {
      end.sink = load_real<T>(params.sinks.data, work.offset_of(params, params.sinks, row),
                              params.sinks_dtype == DType::f32);
    }
    return end;
  }

  /// Adds the sink to the softmax, and returns the factor that normalises the weighted sums.
  __device__ __forceinline__ float close(const Params& params, float most, float sum,
                                         bool writes_logsumexp) const {
    RunningSoftmax<float> softmax{most * params.scaling.unit, sum};
    const float factor = sink != -INFINITY ? softmax.add_sink(sink) : 1;
    if (logsumexp != nullptr && writes_logsumexp) *logsumexp = softmax.logsumexp();
    return softmax.sum == 0 ? 0 : factor * fast_reciprocal(softmax.sum);
  }
};

__device__ __forceinline__ QueryPlace query_of(const Params& params, const Work& work, int row) {
  int query = work.first_row + row;
  const int head = (work.key_head * params.group.size()) + params.group.divmod(query);
  return {work.sequence, head, query};
}

/// Does again those of the rows from `row` on whose results are not finite. A whole warp calls it,
/// as a divergent loop would cost the kernel's main loop its uniform branches.
template <class T>
__device__ __forceinline__ void redo_rows(const Params& params, const Work& work, int row, int end,
                                          int step) {
#pragma unroll 1
  for (; row < end; row += step) {
    const T* const out = work.address_of<T>(params, params.out, row);
    bool is_finite = true;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int column = (32 * i) + lane_index();
      if (column < params.value_size) is_finite &= isfinite(static_cast<float>(out[column]));
    }
    if (__all_sync(all_lanes, is_finite)) continue;
    redo_query<T>(params, query_of(params, work, row), {0, params.value_size});
  }
}

/// Four columns of a row's partial result.
struct Partial {
  float4 totals = {};
  float most = -INFINITY;
  float sum = 0;

  /// Of the first `count` of `Most` partials that lie `pitch` apart.
  template <int Most>
  __device__ __forceinline__ static Partial merged(const Params& params, const float* first,
                                                   int count, int pitch, int size, int column) {
    Partial parts[Most];
#pragma unroll
    for (int i = 0; i < Most; ++i) {
      if (i < count) parts[i] = load(first + (i * pitch), size, column);
    }
    Partial all{{}, parts[0].most};
#pragma unroll
    for (int i = 1; i < Most; ++i) all.most = max_or_nan(all.most, parts[i].most);
#pragma unroll
    for (const Partial& part : parts) all.add(part, params.scaling.binary_unit);
    return all;
  }

  /// Of this lane's and the one's that is `distance` away.
  __device__ __forceinline__ Partial merged_across(const Params& params, int distance) const {
    const auto its = [&](float own) { return __shfl_xor_sync(all_lanes, own, distance); };
    const Partial other{
        {its(totals.x), its(totals.y), its(totals.z), its(totals.w)}, its(most), its(sum)};
    Partial both{{}, max_or_nan(most, other.most)};
    both.add(*this, params.scaling.binary_unit);
    both.add(other, params.scaling.binary_unit);
    return both;
  }

  __device__ __forceinline__ static Partial load(const float* partial, int size, int column) {
    const float2 softmax = *reinterpret_cast<const float2*>(partial + size);
    return {*reinterpret_cast<const float4*>(partial + column), softmax.x, softmax.y};
  }

  __device__ __forceinline__ void store(float* partial, int size, int column) const {
    *reinterpret_cast<float4*>(partial + column) = totals;
    if (column == 0) *reinterpret_cast<float2*>(partial + size) = {most, sum};
  }

  /// This one's maximum is the larger.
  __device__ __forceinline__ void add(const Partial& part, float unit) {
    const float weight = fast_exp2((part.most - (most == -INFINITY ? 0 : most)) * unit);
    totals = {fmaf(part.totals.x, weight, totals.x), fmaf(part.totals.y, weight, totals.y),
              fmaf(part.totals.z, weight, totals.z), fmaf(part.totals.w, weight, totals.w)};
    sum = fmaf(part.sum, weight, sum);
  }

  /// Returns whether the scores or the sums of values may have overflowed.
  template <class T>
  __device__ __forceinline__ bool finish(const Params& params, const RowEnd<T>& end,
                                         int column) const {
    if (column >= static_cast<int>(params.value_size)) return false;
    const float factor = end.close(params, most, sum, column == 0);
    __stwb(reinterpret_cast<uint2*>(end.out + column),
           uint2{packed_means<T>(totals.x, totals.y, factor),
                 packed_means<T>(totals.z, totals.w, factor)});
    return !isfinite((totals.x + totals.y) + (totals.z + totals.w));
  }
};

/// Where a block has its partial of a row in the workspace. The next split's follows it.
__device__ __forceinline__ float* workspace_partial(const Params& params, int block, int row) {
  const int split = params.splits.divmod(block);
  const std::int64_t place = (std::int64_t{block} * params.most_rows) + row;
  return params.partials +
         (((place * params.splits.size()) + split) * (params.size + partial_padding));
}

}  // namespace gemmet::detail::cuda::kernels::mma_attention
