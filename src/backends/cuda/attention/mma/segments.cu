// Batch-invariant attention. A sequence's keys are cut into segments at fixed places. A row's
// softmax starts afresh in each, and the segments' results are folded in order. Keys that a row
// leaves out change nothing, and nor does a segment of them.
//
// So a block may take all of a tile's segments and fold them in registers. Or many blocks leave
// theirs in the workspace, and a second kernel folds those. The bits are the same.
//
// This file is compiled without FMA contraction, which could differ between its kernels.

#include "backends/cuda/attention/mma/logits.cuh"
#include "backends/cuda/attention/mma/nonfinite.cuh"
#include "backends/cuda/attention/mma/partials.cuh"
#include "backends/cuda/common/launch.cuh"

namespace gemmet::detail::cuda::kernels::mma_attention {
namespace {

/// A row's segments so far, for some of its columns.
template <int Columns>
struct Folded {
  float most = -INFINITY;
  float sum = 0;
  float totals[Columns] = {};

  /// `total_of(column)` is the segment's.
  template <class TotalOf>
  __device__ __forceinline__ void add(float unit, float its_most, float its_sum,
                                      const TotalOf& total_of) {
    const float top = max_or_nan(most, its_most);
    const float base = top == -INFINITY ? 0 : top;
    const float old_weight = fast_exp2((most - base) * unit);
    const float weight = fast_exp2((its_most - base) * unit);
    most = top;
    sum = fmaf(its_sum, weight, sum * old_weight);
#pragma unroll
    for (int i = 0; i < Columns; ++i) totals[i] = fmaf(total_of(i), weight, totals[i] * old_weight);
  }

  /// Two results. `check` stays 0 while all are finite.
  template <class T>
  __device__ __forceinline__ std::uint32_t pair_at(int column, float factor, float& check) const {
    // An empty segment would turn -0 into 0.
    const std::uint32_t pair = packed_means<T>(totals[column] + 0, totals[column + 1] + 0, factor);
    const float2 rounded = unpacked_pair<T>(pair);
    check = fmaf(rounded.x, 0, fmaf(rounded.y, 0, check));
    return pair;
  }
};

/// The segments that hold a tile's keys.
struct Segments {
  __device__ __forceinline__ explicit Segments(KeyRange keys)
      : first(keys.begin / segment_keys),
        count(keys.is_empty() ? 0 : ((keys.end - 1) / segment_keys) - first + 1) {}

  int first;
  int count;
};

/// Where a tile has its row's first segment in the workspace. The others follow.
__device__ __forceinline__ float* segments_of(const Params& params, int tile, int row) {
  const std::int64_t place = (std::int64_t{tile} * params.most_rows) + row;
  return params.partials + (place * params.most_segments * (params.size + partial_padding));
}

/// Shared memory holds one tile each of k and v, and q. Each warp has 16 rows, and copies a slab of
/// each tile.
template <class T, int Size>
class SegmentBlock {
 public:
  __device__ __forceinline__ SegmentBlock(const Params& params, const Work& work)
      : params_(params),
        work_(work),
        first_row_(uniform_warp_index() * mma_rows),
        finder_(params, work),
        logits_(params, work, first_row_) {}

  __device__ __forceinline__ int first_row() const { return first_row_; }

  /// `use(sums, number)` for the block's share of the segments, in order.
  template <class Use>
  __device__ __forceinline__ void for_each_segment(int first, int step, const Use& use) {
    const Segments segments{work_.keys};
    if (first >= segments.count) return;
    const int skipped = (step - 1) * segment_keys;
    const auto after = [&](int key) {
      key += prefill_keys;
      return key % segment_keys == 0 ? key + skipped : key;
    };
    int key = max((segments.first + first) * segment_keys, work_.keys.begin & -prefill_keys);
    next_page_ = finder_.load_page(key + first_row_);
    rows_of(params_.q, params_.head_size).copy_to(q_slab());
    copy_k(key, after(key));
    const KeyRange common = work_.bands_of(params_, 0, work_.rows).all;
    Work::Bands own = work_.bands_of(params_, first_row_, mma_rows);
    if (first_row_ >= work_.rows) own.any = {};
    copy_v(key);

#pragma unroll 1
    for (int number = first; number < segments.count; number += step) {
      Sums sums;
      const int end = min((segments.first + number + 1) * segment_keys, work_.keys.end);
#pragma unroll 1
      while (key < end) {
        const int next = after(key);
        add_tile(sums, key, next, after(next), common, own);
        key = next;
      }
      sums.complete_sums();
      use(sums, number);
    }
    finder_.report_bad_pages();
  }

  /// The rows pass through q's slab, and so leave as whole vectors.
  __device__ __forceinline__ void finish(const Folded<Size / 4> (&rows)[2]) const {
    if (first_row_ >= work_.rows) return;
    float check = 0;
    __syncwarp();
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float factor =
          RowEnd<T>::of(params_, work_, first_row_ + warp_row(row))
              .close(params_, rows[row].most, rows[row].sum, lane_index() % 4 == 0);
      const int first = slab_offset<Size>(warp_row(row), 0) + (4 * (lane_index() % 4));
#pragma unroll
      for (int i = 0; i < Size / 8; ++i) {
        *reinterpret_cast<std::uint32_t*>(q_slab() + moved_by(first, i)) =
            rows[row].template pair_at<T>(2 * i, factor, check);
      }
    }
    __syncwarp();
    rows_of(params_.out, params_.value_size).store_from(q_slab());
    if (!__any_sync(all_lanes, check != 0)) return;
    __syncwarp();  // Orders the stores above before other lanes' loads.
    redo_rows<T>(params_, work_, first_row_, min(first_row_ + mma_rows, work_.rows), 1);
  }

 private:
  static constexpr int key_slabs = prefill_keys / mma_rows;
  static_assert(key_slabs == prefill_warps);
  using Sums = Warp<T, Size, 1, key_slabs>;

  __device__ __forceinline__ static char* k_slab(int key) {
    return dynamic_shared() + (key / mma_rows * slab_bytes<Size>);
  }
  __device__ __forceinline__ static char* v_slab(int key) { return k_slab(prefill_keys + key); }
  __device__ __forceinline__ char* q_slab() const { return v_slab(prefill_keys + first_row_); }

  /// Of this warp's own, in q or out.
  __device__ __forceinline__ SlabRows<Size> rows_of(const HeadArray& array,
                                                    std::int64_t columns) const {
    return SlabRows<Size>::of_lanes(work_.address_of<T>(params_, array, first_row_ + lane_index()),
                                    0, work_.rows - first_row_, columns);
  }

  /// Each of these two commits a group, which past the last key is empty.
  __device__ __forceinline__ void copy_k(int key, int next) {
    if (key < work_.keys.end) {
      page_ = finder_.checked(next_page_);
      next_page_ = finder_.load_page(next + first_row_);
      finder_.copy_k(key + first_row_, page_, k_slab(first_row_));
    }
    cp_async_commit();
  }
  __device__ __forceinline__ void copy_v(int key) const {
    if (key < work_.keys.end) finder_.copy_v(key + first_row_, page_, v_slab(first_row_));
    cp_async_commit();
  }

  /// `next` and `later` begin the block's following two tiles.
  __device__ __forceinline__ void add_tile(Sums& sums, int key, int next, int later,
                                           KeyRange common, const Work::Bands& own) {
    const KeyRange tile{key, key + prefill_keys};
    const bool takes_part = !own.any.within(tile).is_empty();
    typename Sums::Tile scores{};
    cp_async_wait<1>();
    __syncthreads();
    if (takes_part) {
      logits_.prefetch_mask(next);
      scores = Sums::dot_products(params_, q_slab(), k_slab(0));
      logits_.template apply<true>(scores, key, own.all.covers(tile));
    }
    cp_async_wait<0>();
    __syncthreads();
    copy_k(next, later);
    if (may_leave_out(params_, work_, common, tile) &&
        is_true_in_block(has_nonfinite<T, Size>(v_slab(first_row_)))) {
      if (takes_part) add_nonfinite(sums, scores, v_slab(0));
      __syncthreads();
      zero_nonfinite<T, Size>(v_slab(first_row_));
      __syncthreads();
    }
    if (takes_part) sums.add(params_, scores, v_slab(0), params_.mask.data != nullptr);
    __syncthreads();
    copy_v(next);
  }

  const Params& params_;
  const Work& work_;
  int first_row_;
  KeyFinder<Size> finder_;
  Logits<T, 1, key_slabs> logits_;
  /// Of the warp's slab in the tile that was copied last, and in the next.
  int page_ = 0;
  LoadedIndex next_page_;
};

template <class T, int Size>
__global__ void __launch_bounds__(32 * prefill_warps, prefill_blocks(Size))
    attend_in_order(const __grid_constant__ Params params) {
  pdl_wait_and_trigger();
  const Work work = work_of(params, static_cast<int>(blockIdx.x));
  if (work.is_idle()) return;
  SegmentBlock<T, Size> block{params, work};
  Folded<Size / 4> rows[2];
  block.for_each_segment(0, 1, [&](auto& sums, int /*number*/) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      rows[row].add(params.scaling.binary_unit, sums.most[row], sums.sum[row],
                    [&](int column) { return sums.total(row, column); });
    }
  });
  block.finish(rows);
}

/// The grid's second dimension shares out a tile's segments.
template <class T, int Size>
__global__ void __launch_bounds__(32 * prefill_warps, Size <= 128 ? 3 : 2)
    attend_to_segments(const __grid_constant__ Params params) {
  pdl_wait_and_trigger();
  const auto tile = static_cast<int>(blockIdx.x);
  const Work work = work_of(params, tile);
  if (work.is_idle()) return;
  constexpr int pitch = Size + partial_padding;
  SegmentBlock<T, Size> block{params, work};
  block.for_each_segment(blockIdx.y, gridDim.y, [&](auto& sums, int number) {
    sums.store_partials(segments_of(params, tile, block.first_row()) + (number * pitch),
                        params.most_segments * pitch, work.rows - block.first_row());
  });
}

/// A block takes a row, and a thread two columns. The segments pass through shared memory, `batch`
/// at a time, so that many loads are in flight.
template <class T>
__global__ void __launch_bounds__(128, 6)
    fold_segments(const __grid_constant__ Params params, int batch) {
  // The previous kernel is the segments', and has itself waited. So all inputs are final.
  pdl_trigger();
  const auto tile = static_cast<int>(blockIdx.x);
  const auto row = static_cast<int>(blockIdx.y);
  const auto column = static_cast<int>(2 * threadIdx.x);
  const Work work = work_of(params, tile);
  const RowEnd<T> end = row < work.rows ? RowEnd<T>::of(params, work, row) : RowEnd<T>{};
  pdl_wait();
  if (row >= work.rows) return;

  Folded<2> folded;
  const int pitch = params.size + partial_padding;
  const int count = Segments{work.keys}.count;
  float* const staged = dynamic_shared<float>();
#pragma unroll 1
  for (int first = 0; first < count; first += batch) {
    const float* const from = segments_of(params, tile, row) + (std::int64_t{first} * pitch);
    const int size = min(count - first, batch) * pitch;
    __syncthreads();
    for (int at = 0; at < size; at += pitch) {
      // The threads' pairs, and then the maximum and the sum. The padding was never written.
      cp_async_or_zero<8>(shared_address(staged + at + column), from + at + column, true);
      if (column != 0) continue;
      cp_async_or_zero<8>(shared_address(staged + at + params.size), from + at + params.size, true);
    }
    cp_async_commit();
    cp_async_wait<0>();
    __syncthreads();
#pragma unroll 4
    for (const float* segment = staged; segment < staged + size; segment += pitch) {
      const float2 softmax = *reinterpret_cast<const float2*>(segment + params.size);
      const float2 totals = *reinterpret_cast<const float2*>(segment + column);
      folded.add(params.scaling.binary_unit, softmax.x, softmax.y,
                 [&](int own) { return own == 0 ? totals.x : totals.y; });
    }
  }
  float check = 0;
  if (column < params.value_size) {
    const float factor = end.close(params, folded.most, folded.sum, column == 0);
    *reinterpret_cast<std::uint32_t*>(end.out + column) = folded.pair_at<T>(0, factor, check);
  }
  if (__syncthreads_or(check != 0) && threadIdx.x < 32) redo_rows<T>(params, work, row, row + 1, 1);
}

template <class T, int Size>
cudaError_t launch_segments(const Params& params, const Target& target, cudaStream_t stream) {
  const bool folds_later = params.most_segments > 0;
  const cudaError_t status =
      launch_clusters(folds_later ? attend_to_segments<T, Size> : attend_in_order<T, Size>,
                      dim3(params.blocks, params.segment_blocks), 32 * prefill_warps, 1,
                      params.shared_bytes, target, stream, params);
  if (status != cudaSuccess || !folds_later) return status;
  constexpr int segment_bytes = 4 * (Size + partial_padding);
  const int batch = std::min(params.most_segments, (36 << 10) / segment_bytes);
  return launch_clusters(fold_segments<T>, dim3(params.blocks, params.most_rows), Size / 2, 1,
                         batch * segment_bytes, target, stream, params, batch);
}

template <class T, int Size>
Launcher<Params> segments_launcher_of() {
  const bool is_allowed = allow_shared_memory(attend_in_order<T, Size>, opt_in_shared_bytes()) &&
                          allow_shared_memory(attend_to_segments<T, Size>, opt_in_shared_bytes());
  return is_allowed ? launch_segments<T, Size> : nullptr;
}

}  // namespace

Launcher<Params> segments_launcher(DType dtype, int size) {
  const auto of = [&](auto element) {
    using T = decltype(element);
    if (size == 64) return segments_launcher_of<T, 64>();
    return size == 128 ? segments_launcher_of<T, 128>() : segments_launcher_of<T, 256>();
  };
  return dtype == DType::f16 ? of(__half{}) : of(__nv_bfloat16{});
}

}  // namespace gemmet::detail::cuda::kernels::mma_attention
