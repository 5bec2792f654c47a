#pragma once

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/norm/rows.cuh"

namespace gemmet::detail::cuda::kernels {

/// `values[i] = combine(values[i], weights[at + i])`, unless `weights` is null.
template <class T, bool IsAligned, int Count, class Combine>
__device__ __forceinline__ void apply_weights(Accumulator<T> (&values)[Count], const void* weights,
                                              bool is_wide, std::int64_t at,
                                              const Combine& combine) {
  const auto with = [&](auto type) {
    using Weight = decltype(type);
    const Weight* const first = static_cast<const Weight*>(weights) + at;
    using Vectors = Chunk<uint4, Count / per_vector<Weight>>;
    const auto chunk = IsAligned ? as_chunk<Weight>(*reinterpret_cast<const Vectors*>(first))
                                 : load_unaligned<Count>(first);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      values[i] = combine(values[i], static_cast<Accumulator<T>>(chunk.values[i]));
    }
  };
  if (weights == nullptr) return;
  if (sizeof(T) == 2 && is_wide) {
    with(Accumulator<T>{});
  } else {
    with(T{});
  }
}

/// A norm's scale and bias from `column` on, which may be absent or wide.
template <class T, class Row, bool IsAligned, int Count>
__device__ __forceinline__ void apply_any_weights(const RowNormParams& params,
                                                  Accumulator<T> (&values)[Count],
                                                  const RowNormOffsets& start, int column) {
  using Real = Accumulator<T>;
#pragma unroll
  for (Real& value : values) value *= share_before_bias(Row::is_centred && params.bias != nullptr);
  apply_weights<T, IsAligned>(values, params.scale, params.scale_is_wide, start.scale + column,
                              [](Real value, Real scale) { return value * scale; });
  if constexpr (Row::is_centred) {
    apply_weights<T, IsAligned>(values, params.bias, params.bias_is_wide, start.bias + column,
                                [](Real value, Real bias) { return fma(value, Real{2}, bias); });
  }
}

}  // namespace gemmet::detail::cuda::kernels
