// Resizing, and the gradients of that and of pooling.

#include "backends/cuda/common/nest.hpp"
#include "backends/cuda/pool/lanes.cuh"
#include "backends/cuda/pool/resampling.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

template <class T>
__global__ void __launch_bounds__(block_threads)
    resample_elements(const __grid_constant__ ResamplingParams params) {
  const Resampling& work = params.work;
  const LaneGroups& channels = params.lanes;
  pdl_wait_and_trigger();
  for (std::int64_t i = global_thread_index(); i < channels.threads; i += grid_threads()) {
    std::int64_t image = i;
    std::int64_t channel = channels.are_innermost ? channels.count.divmod(image) : 0;
    std::int64_t pixel[3];
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) pixel[axis] = params.blocks[axis].divmod(image);
    if (!channels.are_innermost) channel = channels.count.divmod(image);
    const ResamplingStrides plane = advanced(
        advanced(ResamplingStrides{}, work.image_strides, image), work.channel_strides, channel);
    static_cast<T*>(work.target)[plane.target + work.offset(&ResamplingStrides::target, pixel)] =
        static_cast<T>(resampled<Accumulator<T>, T>(work, plane, pixel,
                                                    [&] { params.fault.report(work.bad_mark()); }));
  }
}

/// The sources of two neighbouring targets along one axis: the first's, and then the second's
/// others, which in a shrinking image lie further on.
struct SourceList {
  __device__ __forceinline__ SourceList(const ResamplingParams& params, int axis, int target) {
    const ResamplingAxis<int>& own = params.axes[axis];
    const auto pitches = [&](int number) {
      params.pitches[axis].divmod(number);
      return number;
    };
    const auto one = own.range(target, pitches);
    const auto two = axis == 0 ? one : own.range(min(target + 1, own.targets - 1), pitches);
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
    const int tent = own.tent(target, source);
    if (tent != own.unit()) share.weight = static_cast<float>(tent) * params.unit_weights[axis];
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
    const float quotient = value * reciprocal;
    // One Newton-Raphson step rounds it correctly, which 16 bits would not show.
    value = sizeof(T) == 4 && isfinite(quotient)
                ? fma(fma(-quotient, divisor, value), reciprocal, quotient)
                : quotient;
  }
}

template <class T, class OwnLanes, int Count>
__device__ __forceinline__ void store_block(const ResamplingParams& params, const OwnLanes& lanes,
                                            const int (&first)[3], bool is_vectorised,
                                            const float (&sums)[2][2][Count]) {
  const Resampling& work = params.work;
  const std::int64_t stride = work.channel_strides.target;
  T* const plane = lanes.origin(static_cast<T*>(work.target), work.image_strides.target, stride);
  const auto step = [&](int axis) { return static_cast<int>(work.strides[axis].target); };
#pragma unroll
  for (int y = 0; y < 2; ++y) {
    if (first[1] + y >= params.axes[1].targets) break;
    T* const row =
        plane + ((first[0] * step(0)) + ((first[1] + y) * step(1)) + (first[2] * step(2)));
    if (!is_vectorised && params.has_aligned_pairs) {
#pragma unroll
      for (int lane = 0; lane < Count; ++lane) {
        *reinterpret_cast<Chunk<T, 2>*>(row + lanes.offset(lane, stride)) =
            narrowed<T, float, 2>({sums[y][0][lane], sums[y][1][lane]});
      }
    } else {
      lanes.store(narrowed<T>(sums[y][0]), row, stride);
      if (first[2] + 1 < params.axes[2].targets)
        lanes.store(narrowed<T>(sums[y][1]), row + step(2), stride);
    }
  }
}

/// A thread's 2 x 2 targets share most of their sources, which it loads 2 x 2 at a time.
template <class T, bool IsVectorised, bool HasMarks>
__global__ void __launch_bounds__(block_threads, 2)
    resample_blocks(const __grid_constant__ ResamplingParams params) {
  constexpr int count = per_vector<T>;
  using OwnLanes = Lanes<count, IsVectorised>;
  const Resampling& work = params.work;
  if (global_thread_index() >= params.lanes.threads) return;
  const OwnLanes lanes{params.lanes, params.blocks[0], params.blocks[1], params.blocks[2]};
  const int first[]{lanes.index[0], 2 * lanes.index[1], 2 * lanes.index[2]};
  const SourceList slices{params, 0, first[0]};
  const SourceList rows{params, 1, first[1]};
  const SourceList columns{params, 2, first[2]};
  const T* const plane = lanes.origin(static_cast<const T*>(work.source), work.image_strides.source,
                                      work.channel_strides.source);

  float sums[2][2][count];
#pragma unroll
  for (int i = 0; i < 4 * count; ++i) {
    sums[i / count / 2][i / count % 2][i % count] = !HasMarks && work.is_forward ? -0.0F : 0.0F;
  }
  std::uint32_t excess = 0;
  pdl_wait_and_trigger();
  const int slice_count = rows.count > 0 && columns.count > 0 ? slices.count : 0;
#pragma unroll 1
  for (BoxWalk walk; walk.slice < slice_count; walk.advance(2, rows.count, 2, columns.count)) {
    const int top = walk.top;
    const int left = walk.left;
    const int d = slices.begin + walk.slice;
    const Share deep = share_of<HasMarks>(params, 0, first[0], d);
    const int h[]{rows[top], rows[top + 1]};
    const int w[]{columns[left], columns[left + 1]};
    const auto has = [&](int i) {
      return top + (i / 2) < rows.count && left + (i % 2) < columns.count;
    };
    typename OwnLanes::template Loaded<T> loaded[4] = {};
    Marks<count, IsVectorised> marks[4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto offset = [&](std::int64_t ResamplingStrides::* operand) {
        return (d * static_cast<int>(work.strides[0].*operand)) +
               (h[i / 2] * static_cast<int>(work.strides[1].*operand)) +
               (w[i % 2] * static_cast<int>(work.strides[2].*operand));
      };
      if (!IsVectorised && !has(i)) continue;
      loaded[i] =
          lanes.load(plane + offset(&ResamplingStrides::source), work.channel_strides.source);
      if constexpr (HasMarks) marks[i].load(work, lanes, offset(&ResamplingStrides::marks));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!has(i)) continue;
      float values[count];
      const Chunk<T, count> chunk = loaded[i].get();
#pragma unroll
      for (int lane = 0; lane < count; ++lane)
        values[lane] = static_cast<float>(chunk.values[lane]);
      if constexpr (HasMarks) {
        excess |= marks[i].excess(static_cast<std::uint32_t>(work.mark_count));
      } else if (work.weights == Weights::average) {
        divide<T>(values, static_cast<float>(params.axes[0].divisor(d)) *
                              static_cast<float>(params.axes[1].divisor(h[i / 2])) *
                              static_cast<float>(params.axes[2].divisor(w[i % 2])));
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const Share down = share_of<HasMarks>(params, 1, first[1] + (j / 2), h[i / 2]);
        const Share across = share_of<HasMarks>(params, 2, first[2] + (j % 2), w[i % 2]);
        // A weight of 0 would pass a NaN on.
        if (!down.reaches || !across.reaches) continue;
        float(&sum)[count] = sums[j / 2][j % 2];
#pragma unroll
        for (int lane = 0; lane < count; ++lane) {
          if constexpr (HasMarks) {
            if (marks[i].is(lane, deep.mark + down.mark + across.mark)) sum[lane] += values[lane];
          } else {
            sum[lane] += values[lane] * (deep.weight * down.weight * across.weight);
          }
        }
      }
    }
  }
  store_block<T>(params, lanes, first, IsVectorised, sums);
  if (excess != 0) params.fault.report(work.bad_mark());
}

template <void (*Kernel)(ResamplingParams)>
cudaError_t launch_threads(const ResamplingParams& params, const Target& target,
                           cudaStream_t stream) {
  return launch(Kernel, grid_for_threads(params.lanes.threads), 0, target, stream, params);
}

}  // namespace

Launcher<ResamplingParams> resampling_element_launcher(DType dtype) {
  return with_real_type(dtype, [](auto element) -> Launcher<ResamplingParams> {
    return launch_threads<resample_elements<decltype(element)>>;
  });
}

Launcher<ResamplingParams> resampling_block_launcher(DType dtype, bool is_vectorised,
                                                     bool has_marks) {
  return with_lanes(dtype, is_vectorised,
                    [&](auto element, auto vectorised) -> Launcher<ResamplingParams> {
                      using T = decltype(element);
                      constexpr bool by_vectors = decltype(vectorised)::value;
                      if (has_marks) return launch_threads<resample_blocks<T, by_vectors, true>>;
                      return launch_threads<resample_blocks<T, by_vectors, false>>;
                    });
}

}  // namespace gemmet::detail::cuda::kernels
