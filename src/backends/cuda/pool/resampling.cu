// Resizing, and the gradients of that and of pooling.

#include "backends/cuda/common/nest.hpp"
#include "backends/cuda/pool/shares.cuh"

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

/// 2 x 2 targets that take all from 2 x 2 sources. With no loop, the sums of only one row are live,
/// so twice as many threads fit an SM as in `resample_blocks`. Marks are taps.
template <class T, bool IsVectorised, bool HasMarks>
__global__ void __launch_bounds__(block_threads, IsVectorised ? 4 : 3)
    resample_cells(const __grid_constant__ ResamplingParams params) {
  constexpr int count = per_vector<T>;
  using OwnLanes = Lanes<count, IsVectorised>;
  const Resampling& work = params.work;
  if (global_thread_index() >= params.lanes.threads) return;
  const OwnLanes lanes{params.lanes, params.blocks[0], params.blocks[1], params.blocks[2]};
  int first[3];
  int sources[3];
  // By axis, target and source.
  Share shares[3][2][2];
#pragma unroll
  for (int axis = 1; axis < 3; ++axis) {
    first[axis] = (2 * lanes.index[axis]) - params.shifts[axis];
    sources[axis] = range_of(params, axis, max(first[axis], 0)).begin;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Share& share = shares[axis][i / 2][i % 2];
      share = share_of<HasMarks>(params, axis, first[axis] + (i / 2), sources[axis] + (i % 2));
      share.reaches &= sources[axis] + (i % 2) < params.axes[axis].sources;
    }
  }
  const auto corner = [&](auto* data, std::int64_t ResamplingStrides::* operand, int i) {
    return lanes.origin(data, work.image_strides.*operand, work.channel_strides.*operand) +
           (((sources[1] + (i / 2)) * static_cast<int>(work.strides[1].*operand)) +
            ((sources[2] + (i % 2)) * static_cast<int>(work.strides[2].*operand)));
  };

  typename OwnLanes::template Loaded<T> loaded[4] = {};
  typename OwnLanes::template Loaded<std::uint8_t> taps[4] = {};
  pdl_wait_and_trigger();
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (!((shares[1][0][i / 2].reaches | shares[1][1][i / 2].reaches) &
          (shares[2][0][i % 2].reaches | shares[2][1][i % 2].reaches))) {
      continue;
    }
    loaded[i] =
        lanes.load(corner(static_cast<const T*>(work.source), &ResamplingStrides::source, i),
                   work.channel_strides.source);
    if (HasMarks) {
      taps[i] = lanes.load(
          corner(static_cast<const std::uint8_t*>(work.marks), &ResamplingStrides::marks, i),
          work.channel_strides.marks);
    }
  }
  Chunk<T, count> chunks[4];
  Marks<count, true> marks[4];
  std::uint32_t excess = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    chunks[i] = loaded[i].get();
    const Chunk<std::uint8_t, count> bytes = taps[i].get();
    memcpy(marks[i].words, &bytes, sizeof bytes);
    if (HasMarks) excess |= marks[i].excess(static_cast<std::uint32_t>(work.mark_count));
  }
#pragma unroll
  for (int y = 0; y < 2; ++y) {
    float sums[2][count];
#pragma unroll
    for (int i = 0; i < 2 * count; ++i) {
      sums[i / count][i % count] = !HasMarks && work.is_forward ? -0.0F : 0.0F;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!shares[1][y][i / 2].reaches) continue;
      float values[count];
      widen<HasMarks>(params, chunks[i], 0, sources[1] + (i / 2), sources[2] + (i % 2), values);
#pragma unroll
      for (int x = 0; x < 2; ++x) {
        add_share<HasMarks>(sums[x], values, marks[i], {true, 0, 1}, shares[1][y][i / 2],
                            shares[2][x][i % 2]);
      }
    }
    store_pair<T>(params, lanes, 0, first[1] + y, first[2], sums);
  }
  if (excess != 0) params.fault.report(work.bad_mark());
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
    Share down[2][2];
    Share across[2][2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      down[i / 2][i % 2] = share_of<HasMarks>(params, 1, first[1] + (i / 2), h[i % 2]);
      across[i / 2][i % 2] = share_of<HasMarks>(params, 2, first[2] + (i / 2), w[i % 2]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!has(i)) continue;
      float values[count];
      widen<HasMarks>(params, loaded[i].get(), d, h[i / 2], w[i % 2], values);
      if (HasMarks) excess |= marks[i].excess(static_cast<std::uint32_t>(work.mark_count));
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        add_share<HasMarks>(sums[j / 2][j % 2], values, marks[i], deep, down[j / 2][i / 2],
                            across[j % 2][i % 2]);
      }
    }
  }
#pragma unroll
  for (int y = 0; y < 2; ++y) {
    store_pair<T>(params, lanes, first[0], first[1] + y, first[2], sums[y]);
  }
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
                                                     bool has_marks, bool has_cells) {
  return with_lanes(dtype, is_vectorised, [&](auto element, auto vectorised) {
    const auto with = [&](auto marked) -> Launcher<ResamplingParams> {
      using T = decltype(element);
      constexpr bool by_vectors = decltype(vectorised)::value;
      if (has_cells) return launch_threads<resample_cells<T, by_vectors, decltype(marked)::value>>;
      return launch_threads<resample_blocks<T, by_vectors, decltype(marked)::value>>;
    };
    return has_marks ? with(std::true_type{}) : with(std::false_type{});
  });
}

}  // namespace gemmet::detail::cuda::kernels
