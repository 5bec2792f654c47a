// The kernel for many rows. Shared memory holds the tile of q, and one tile each of k and v, of
// which each warp copies a slab. The next k arrives during the product with v, and v during that
// with k.

#include "backends/cuda/attention/mma/launch.cuh"
#include "backends/cuda/attention/mma/logits.cuh"
#include "backends/cuda/attention/mma/nonfinite.cuh"
#include "backends/cuda/attention/mma/partials.cuh"

namespace gemmet::detail::cuda::kernels::mma_attention {
namespace {

template <class T, int Size>
class Prefiller {
 public:
  __device__ __forceinline__ Prefiller(const Params& params, const Work& work)
      : params_(params), work_(work), index_(uniform_warp_index()), finder_(params, work) {}

  __device__ __forceinline__ void run() {
    if (!work_.keys.is_empty()) stream_keys();
    if (first_row() >= work_.rows) return;
    warp_.complete_sums();
    if (work_.used_splits == 1) {
      finish();
    } else {
      warp_.store_partials(workspace_partial(params_, blockIdx.x, first_row()),
                           params_.splits.size() * (Size + partial_padding),
                           work_.rows - first_row());
    }
  }

 private:
  static constexpr int warp_rows = prefill_warp_rows(Size);
  static constexpr int row_slabs = warp_rows / mma_rows;
  static constexpr int key_slabs = prefill_keys / mma_rows;
  static_assert(key_slabs == prefill_warps);
  using Sums = Warp<T, Size, row_slabs, key_slabs>;

  __device__ __forceinline__ static char* k_slab(int slab) {
    return dynamic_shared() + (slab * slab_bytes<Size>);
  }
  __device__ __forceinline__ static char* v_slab(int slab) { return k_slab(key_slabs + slab); }
  /// Of this warp's own.
  __device__ __forceinline__ char* q_slab(int slab) const {
    return v_slab(key_slabs + (index_ * row_slabs) + slab);
  }
  __device__ __forceinline__ int first_row() const { return index_ * warp_rows; }

  /// Of this warp's own, in q or out.
  __device__ __forceinline__ SlabRows<Size> rows_of(const HeadArray& array, int slab,
                                                    std::int64_t columns) const {
    return SlabRows<Size>::of_lanes(work_.address_of<T>(params_, array, first_row() + lane_index()),
                                    slab, work_.rows - first_row(), columns);
  }

  /// Moves on to the tile that begins at `key`.
  template <bool InOnePage = false>
  __device__ __forceinline__ void copy_k(int key) {
    slab_key_ = key + (index_ * mma_rows);
    page_ = 0;
    if (params_.page_table) {
      page_ = finder_.checked(next_page_);
      next_page_ = finder_.load_page(slab_key_ + prefill_keys);
    }
    finder_.template copy_k<InOnePage>(slab_key_, page_, k_slab(index_));
    cp_async_commit();
  }
  template <bool InOnePage = false>
  __device__ __forceinline__ void copy_v() {
    finder_.template copy_v<InOnePage>(slab_key_, page_, v_slab(index_));
    cp_async_commit();
  }

  __device__ __forceinline__ static void wait_for_tile() {
    cp_async_wait<0>();
    __syncthreads();
  }

  __device__ __forceinline__ void stream_keys() {
    int key = work_.keys.begin & -prefill_keys;
    next_page_ = finder_.load_page(key + (index_ * mma_rows));
#pragma unroll
    for (int i = 0; i < row_slabs; ++i) rows_of(params_.q, i, params_.head_size).copy_to(q_slab(i));
    copy_k(key);
    copy_v();

    const Logits<T, row_slabs, key_slabs> logits{params_, work_, first_row()};
    const KeyRange common = work_.bands_of(params_, 0, work_.rows).all;
    Work::Bands own = work_.bands_of(params_, first_row(), warp_rows);
    if (first_row() >= work_.rows) own.any = {};
    const bool may_be_plain =
        params_.scaling.is_plain && params_.pages_hold_slabs && work_.rows > 2 * warp_rows;
    // Where tiles begin that every row keeps whole, and that a whole one follows.
    const KeyRange plain{
        common.begin,
        may_be_plain ? min(common.end, work_.keys.end - prefill_keys) - prefill_keys + 1 : 0};
    cp_async_wait<1>();
    __syncthreads();

#pragma unroll 1
    for (;;) {
#pragma unroll 1
      for (; plain.holds(key); key += prefill_keys) add_plain_tile(key);
      add_tile(key, logits, common, own);
      key += prefill_keys;
      if (key >= work_.keys.end) break;
      wait_for_tile();
      copy_v();
    }
    finder_.report_bad_pages();
  }

  /// A loop of its own spares most tiles the options' tests, and their registers.
  __device__ __forceinline__ void add_plain_tile(int key) {
    auto scores = Sums::dot_products(params_, q_slab(0), k_slab(0));
    wait_for_tile();
    copy_k<true>(key + prefill_keys);
    scores.template flag_overflow<T>();
    warp_.add(params_, scores, v_slab(0), false);
    wait_for_tile();
    copy_v<true>();
  }

  __device__ __forceinline__ void add_tile(int key, const Logits<T, row_slabs, key_slabs>& logits,
                                           KeyRange common, const Work::Bands& own) {
    const KeyRange tile{key, key + prefill_keys};
    const bool takes_part = !own.any.within(tile).is_empty();
    typename Sums::Tile scores;
    if (takes_part) {
      logits.prefetch_mask(tile.end);
      scores = Sums::dot_products(params_, q_slab(0), k_slab(0));
      logits.apply(scores, key, own.all.covers(tile));
    } else {
      scores = {};
    }
    cp_async_wait<0>();
    if (!may_leave_out(params_, work_, common, tile)) {
      __syncthreads();
    } else if (is_true_in_block(has_nonfinite<T, Size>(v_slab(index_)))) {
      if (takes_part) add_nonfinite(warp_, scores, v_slab(0));
      __syncthreads();
      zero_nonfinite<T, Size>(v_slab(index_));
      __syncthreads();
    }
    if (tile.end < work_.keys.end) copy_k(tile.end);
    if (takes_part) warp_.add(params_, scores, v_slab(0), params_.mask.data != nullptr);
  }

  /// The rows pass through q's slabs, and so leave as whole vectors.
  __device__ __forceinline__ void finish() {
    // Each lane of a quad closes one of its rows.
    const int own = lane_index() % Sums::rows;
    float most = 0;
    float sum = 0;
#pragma unroll
    for (int row = 0; row < Sums::rows; ++row) {
      most = row == own ? warp_.most[row] : most;
      sum = row == own ? warp_.sum[row] : sum;
    }
    const float own_factor = RowEnd<T>::of(params_, work_, first_row() + warp_row(own))
                                 .close(params_, most, sum, lane_index() % 4 < Sums::rows);
    // It stays 0 while all is finite.
    float check = 0;
#pragma unroll
    for (int row = 0; row < Sums::rows; ++row) {
      const float factor = __shfl_sync(all_lanes, own_factor, row, 4);
      const int first = slab_offset<Size>(warp_row(row), 0) + (4 * (lane_index() % 4));
#pragma unroll
      for (int i = 0; i < Size / 8; ++i) {
        *reinterpret_cast<std::uint32_t*>(q_slab(0) + moved_by(first, i)) =
            packed_means<T>(warp_.total(row, 2 * i), warp_.total(row, (2 * i) + 1), factor);
        check = fmaf(warp_.total(row, 2 * i) + warp_.total(row, (2 * i) + 1), 0, check);
      }
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < row_slabs; ++i)
      rows_of(params_.out, i, params_.value_size).store_from(q_slab(i));
    if (!__any_sync(all_lanes, check != 0)) return;
    __syncwarp();  // Orders the stores above before other lanes' loads.
    const Work work = work_of(params_, static_cast<int>(opaque(blockIdx.x)));
    redo_rows<T>(params_, work, first_row(), min(first_row() + warp_rows, work.rows), 1);
  }

  const Params& params_;
  const Work& work_;
  int index_;
  Sums warp_;
  KeyFinder<Size> finder_;
  /// The slab that this warp copies of the latest tile, its page, and that of the next.
  int slab_key_ = 0;
  int page_ = 0;
  LoadedIndex next_page_;
};

template <class T, int Size>
__global__ void __launch_bounds__(32 * prefill_warps, prefill_blocks(Size))
    prefill(const __grid_constant__ Params params) {
  pdl_wait_and_trigger();
  const Work work = work_of(params, static_cast<int>(blockIdx.x));
  if (!work.is_idle()) Prefiller<T, Size>{params, work}.run();
}

struct PrefillKernels {
  template <class T, int Size>
  static constexpr auto of = prefill<T, Size>;
};

}  // namespace

Launcher<Params> prefill_launcher(DType dtype, int size) {
  return launcher_among<PrefillKernels>(dtype, size);
}

}  // namespace gemmet::detail::cuda::kernels::mma_attention
