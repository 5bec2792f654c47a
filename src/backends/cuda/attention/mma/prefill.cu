// The kernel for many rows. Shared memory holds the tile of q, and one tile each of k and v, of
// which each warp copies a slab. The next k arrives during the product with v, and v during that
// with k.

#include "backends/cuda/attention/mma/launch.cuh"
#include "backends/cuda/attention/mma/logits.cuh"
#include "backends/cuda/attention/mma/nonfinite.cuh"
#include "backends/cuda/attention/mma/partials.cuh"

namespace gemmet::detail::cuda::kernels::mma_attention {
namespace {

/// A barrier too. The vote tells the compiler that a branch on the answer does not diverge.
__device__ __forceinline__ bool is_true_in_block(bool condition) {
  return __any_sync(all_lanes, __syncthreads_or(condition));
}

template <class T, int Size>
class Prefiller {
 public:
  __device__ __forceinline__ Prefiller(const Params& params, const Work& work)
      : params_(params), work_(work), index_(uniform_warp_index()) {}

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

  __device__ __forceinline__ void stream_keys() {
    KeyFinder<Size> finder{params_, work_};
    int key = work_.keys.begin & -prefill_keys;
    const auto own_slab = [&] { return key + (index_ * mma_rows); };
    LoadedIndex next_page = finder.load_page(own_slab());
    int page = 0;
    const auto copy_k = [&] {
      page = finder.checked(next_page);
      finder.copy_k(own_slab(), page, k_slab(index_));
      cp_async_commit();
      if (params_.page_table) next_page = finder.load_page(own_slab() + prefill_keys);
    };
    const auto copy_v = [&] {
      finder.copy_v(own_slab(), page, v_slab(index_));
      cp_async_commit();
    };
#pragma unroll
    for (int i = 0; i < row_slabs; ++i) rows_of(params_.q, i, params_.head_size).copy_to(q_slab(i));
    copy_k();
    copy_v();

    const Logits<T, row_slabs, key_slabs> logits{params_, work_, first_row()};
    const KeyRange common = work_.bands_of(params_, 0, work_.rows).all;
    Work::Bands own = work_.bands_of(params_, first_row(), warp_rows);
    if (first_row() >= work_.rows) own.any = {};
    cp_async_wait<1>();
    __syncthreads();

#pragma unroll 1
    for (;;) {
      const KeyRange tile{key, key + prefill_keys};
      const bool takes_part = !own.any.within(tile).is_empty();
      typename Sums::Tile scores;
      if (takes_part) {
        logits.prefetch_mask(tile.end);
        scores = Sums::dot_products(params_, q_slab(0), k_slab(0));
        logits.apply(scores, key, own.all.covers(tile));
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
      key = tile.end;
      if (key < work_.keys.end) copy_k();
      if (takes_part) warp_.add(params_, scores, v_slab(0));
      if (key >= work_.keys.end) break;
      cp_async_wait<0>();
      __syncthreads();
      copy_v();
    }
    finder.report_bad_pages();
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
#pragma unroll
    for (int row = 0; row < Sums::rows; ++row) {
      const float factor = __shfl_sync(all_lanes, own_factor, row, 4);
      const int first = slab_offset<Size>(warp_row(row), 0) + (4 * (lane_index() % 4));
#pragma unroll
      for (int i = 0; i < Size / 8; ++i) {
        *reinterpret_cast<std::uint32_t*>(q_slab(0) + moved_by(first, i)) =
            packed<T>(warp_.total(row, 2 * i) * factor, warp_.total(row, (2 * i) + 1) * factor);
      }
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < row_slabs; ++i)
      rows_of(params_.out, i, params_.value_size).store_from(q_slab(i));
  }

  const Params& params_;
  const Work& work_;
  int index_;
  Sums warp_;
};

template <class T, int Size>
__global__ void __launch_bounds__(32 * prefill_warps, 2)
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
