#pragma once

// What the kernels on 2 x 2 targets share: which sources reach a target, and what each adds to it.

#include "backends/cuda/pool/lanes.cuh"
#include "backends/cuda/pool/resampling.hpp"

namespace gemmet::detail::cuda::kernels {

__device__ __forceinline__ auto range_of(const ResamplingParams& params, int axis, int target) {
  return params.axes[axis].range(target, [&](int number) {
    params.pitches[axis].divmod(number);
    return number;
  });
}

/// The sources of two neighbouring targets along one axis: the first's, and then the second's
/// others, which in a shrinking image lie further on.
struct SourceList {
  __device__ __forceinline__ SourceList(const ResamplingParams& params, int axis, int target) {
    const auto one = range_of(params, axis, target);
    const auto two =
        axis == 0 ? one : range_of(params, axis, min(target + 1, params.axes[axis].targets - 1));
    begin = one.begin;
    gap_begin = one.end;
    gap = max(two.begin - one.end, 0);
    count = two.end - gap - begin;
  }
  /// Places past the end repeat the last.
  __device__ __forceinline__ int operator[](int place) const {
    const int source = begin + min(place, count - 1);
    return source < gap_begin ? source : source + gap;
  }

  int begin;
  int gap_begin;
  int gap;
  int count;
};

/// One Newton-Raphson step turns value * reciprocal into the correctly rounded quotient.
__device__ __forceinline__ float quotient_of(float value, float divisor, float reciprocal) {
  const float quotient = value * reciprocal;
  return fma(fma(-quotient, divisor, value), reciprocal, quotient);
}

/// How one source bears on one target along one axis.
struct Share {
  bool reaches;
  /// This axis's addend of the mark.
  int mark;
  float weight;
};

template <bool HasMarks>
__device__ __forceinline__ Share share_of(const ResamplingParams& params, int axis, int target,
                                          int source) {
  const ResamplingAxis<int>& own = params.axes[axis];
  const int distance = own.distance(target, source);
  Share share{static_cast<unsigned>(distance) <= static_cast<unsigned>(own.reach), 0, 1};
  if constexpr (HasMarks) {
    share.mark = (params.work.weights == Weights::tap ? distance : target) *
                 (axis == 2 ? 1 : params.mark_steps[axis]);
  } else if (params.work.weights == Weights::linear) {
    share.weight = quotient_of(own.tent(target, source), own.unit(), params.unit_weights[axis]);
  }
  return share;
}

/// The marks of a source pixel's lanes.
template <int Count, bool AreBytes>
struct Marks {
  template <class OwnLanes>
  __device__ __forceinline__ void load(const Resampling& work, const OwnLanes& lanes, int offset) {
    const auto stride = static_cast<int>(work.channel_strides.marks);
    const auto each = [&](auto element) {
      const auto* const first = static_cast<const decltype(element)*>(work.marks) +
                                (lanes.image * work.image_strides.marks) + offset;
      if constexpr (AreBytes) {
        memcpy(words, lanes.load(first + lanes.channel(0), 1).bits, sizeof words);
      } else {
#pragma unroll
        for (int lane = 0; lane < Count; ++lane) {
          const auto mark = __ldg(first + (lanes.channel(lane) * stride));
          words[lane] = sizeof mark < 8
                            ? mark
                            : min(static_cast<std::uint64_t>(mark), std::uint64_t{UINT32_MAX});
        }
      }
    };
    if constexpr (AreBytes) {
      each(std::uint8_t{});
    } else if (work.mark_bytes == 1) {
      each(std::uint8_t{});
    } else if (work.mark_bytes == 4) {
      each(std::uint32_t{});
    } else {
      each(static_cast<unsigned long long>(0));
    }
  }

  __device__ __forceinline__ bool is(int lane, int mark) const {
    if constexpr (AreBytes) {
      return ((words[lane / 4] ^ (mark * 0x01010101U)) & (0xffU << (8 * (lane % 4)))) == 0;
    } else {
      return words[lane] == static_cast<std::uint32_t>(mark);
    }
  }

  /// Not 0 if any is `count` or more.
  __device__ __forceinline__ std::uint32_t excess(std::uint32_t count) const {
    std::uint32_t any = 0;
#pragma unroll
    for (const std::uint32_t word : words) {
      if constexpr (AreBytes) {
        // The carry out of each byte, when 256 - count is added to it.
        const std::uint32_t addend = (256 - count) * 0x01010101U;
        const std::uint32_t low = (word & 0x7f7f7f7fU) + (addend & 0x7f7f7f7fU);
        any |= ((word & addend) | ((word | addend) & low)) & 0x80808080U;
      } else {
        any |= word >= count ? 1 : 0;
      }
    }
    return any;
  }

  std::uint32_t words[AreBytes ? Count / 4 : Count];
};

template <class T, int Count>
__device__ __forceinline__ void divide(float (&values)[Count], float divisor) {
  const float reciprocal = __frcp_rn(divisor);
#pragma unroll
  for (float& value : values) {
    // 16 bits would not show the correction.
    value = sizeof(T) == 4 && isfinite(value) ? quotient_of(value, divisor, reciprocal)
                                              : value * reciprocal;
  }
}

/// A source pixel's lanes, over its divisor if it has one.
template <bool HasMarks, class T, int Count>
__device__ __forceinline__ void widen(const ResamplingParams& params, const Chunk<T, Count>& chunk,
                                      int d, int h, int w, float (&values)[Count]) {
  uint4 bits;
  memcpy(&bits, &chunk, sizeof bits);
  const Chunk<T, Count> here = unpacked_here<T>(bits);
#pragma unroll
  for (int lane = 0; lane < Count; ++lane) values[lane] = static_cast<float>(here.values[lane]);
  if (HasMarks || params.work.weights != Weights::average) return;
  divide<T>(values, static_cast<float>(params.axes[0].divisor(d)) *
                        static_cast<float>(params.axes[1].divisor(h)) *
                        static_cast<float>(params.axes[2].divisor(w)));
}

template <bool HasMarks, int Count, class OwnMarks>
__device__ __forceinline__ void add_share(float (&sums)[Count], const float (&values)[Count],
                                          const OwnMarks& marks, Share deep, Share down,
                                          Share across) {
  // A weight of 0 would pass a NaN on.
  if (!down.reaches || !across.reaches) return;
#pragma unroll
  for (int lane = 0; lane < Count; ++lane) {
    if constexpr (HasMarks) {
      if (marks.is(lane, deep.mark + down.mark + across.mark)) sums[lane] += values[lane];
    } else {
      sums[lane] += values[lane] * (deep.weight * down.weight * across.weight);
    }
  }
}

/// Two neighbours in a row of the target, where they exist.
template <class T, bool IsVectorised, int Count>
__device__ __forceinline__ void store_pair(const ResamplingParams& params,
                                           const Lanes<Count, IsVectorised>& lanes, int slice,
                                           int y, int x, const float (&sums)[2][Count]) {
  if (y < 0 || y >= params.axes[1].targets) return;
  const Resampling& work = params.work;
  const std::int64_t stride = work.channel_strides.target;
  const auto step = [&](int axis) { return static_cast<int>(work.strides[axis].target); };
  T* const row = lanes.origin(static_cast<T*>(work.target), work.image_strides.target, stride) +
                 ((slice * step(0)) + (y * step(1)) + (x * step(2)));
  if (!IsVectorised && params.has_aligned_pairs) {
#pragma unroll
    for (int lane = 0; lane < Count; ++lane) {
      *reinterpret_cast<Chunk<T, 2>*>(row + lanes.offset(lane, stride)) =
          narrowed<T, float, 2>({sums[0][lane], sums[1][lane]});
    }
    return;
  }
  if (x >= 0) lanes.store(narrowed<T>(sums[0]), row, stride);
  if (x + 1 < params.axes[2].targets) lanes.store(narrowed<T>(sums[1]), row + step(2), stride);
}

}  // namespace gemmet::detail::cuda::kernels
