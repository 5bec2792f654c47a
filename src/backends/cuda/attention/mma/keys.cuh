#pragma once

// Finds the slabs of a block's keys and values, in pages or in a dense array.

#include "backends/cuda/attention/mma/slabs.cuh"

namespace gemmet::detail::cuda::kernels::mma_attention {

/// A slab's keys are permuted, so that the four whose scores a lane holds are neighbours, and it
/// loads their mask as one vector. Each bit of the row gives one of the key.
__device__ __forceinline__ int key_at(int slab_row) {
  return (slab_row & 1) | ((slab_row & 6) << 1) | ((slab_row & 8) >> 2);
}

/// A slab is named by its first key. Lane i knows the page of its key i.
template <int Size>
class KeyFinder {
 public:
  KeyFinder() = default;
  __device__ __forceinline__ KeyFinder(const Params& params, const Work& work)
      : params_(&params),
        keys_(work.keys),
        table_(
            LoadedIndex::address(params.page_table, times(work.sequence, params.page_table_batch))),
        k_(head_of(params.k, work)),
        v_(head_of(params.v, work)) {}

  /// Starts the load of the page. It reads only entries that some row needs, and else gives 0.
  /// Loads return in order, so it should precede the copies that it is not to wait for.
  __device__ __forceinline__ LoadedIndex load_page(int slab) const {
    int page = max(min(slab + (lane_index() % mma_rows), keys_.end - 1), keys_.begin);
    params_->page_size.divmod(page);
    return LoadedIndex::at(params_->page_table, advanced(table_, page, params_->table_step),
                           params_->page_table && slab < keys_.end);
  }

  /// Negative if it is out of range, as a negative i32 is as a u32.
  __device__ __forceinline__ int checked(LoadedIndex page) {
    const bool is_good =
        page.high == 0 && page.low < static_cast<std::uint32_t>(params_->all_pages);
    const int number = is_good ? static_cast<int>(page.low) : -1;
    least_page_ = min(least_page_, number);
    return number;
  }

  /// It follows the main loop, where a divergent store would cost the uniform registers.
  __device__ __forceinline__ void report_bad_pages() const {
    if (least_page_ < 0) params_->fault.report(BadIndex::page_table);
  }

  /// Each starts the copy of a slab. `InOnePage` promises what `is_in_one_page` would say.
  template <bool InOnePage = false>
  __device__ __forceinline__ void copy_k(int slab, int page, char* to) const {
    copy<InOnePage>(k_, params_->k_steps, params_->head_size, slab, page, to);
  }
  template <bool InOnePage = false>
  __device__ __forceinline__ void copy_v(int slab, int page, char* to) const {
    copy<InOnePage>(v_, params_->v_steps, params_->value_size, slab, page, to);
  }

  /// Into the L2 cache. Half of the lanes take a row of k each, and the others one of v.
  __device__ __forceinline__ void prefetch(int slab, int page) const {
    const bool is_v = lane_index() >= mma_rows;
    const int key = slab + (lane_index() % mma_rows);
    const char* const row =
        row_at(is_v ? v_ : k_, is_v ? params_->v_steps : params_->k_steps, page, key);
    const int columns = static_cast<int>(is_v ? params_->value_size : params_->head_size);
    const int kept_columns = page >= 0 && keys_.holds(key) ? columns : 0;
#pragma unroll
    for (int column = 0; column < Size; column += 64) {
      if (column < kept_columns) prefetch_to_l2(row + (2 * column));
    }
  }

 private:
  __device__ __forceinline__ const char* head_of(const HeadArray& array, const Work& work) const {
    return static_cast<const char*>(array.data) +
           (2 * (times(work.key_head, array.head) + times(work.first_key, array.row) +
                 times(params_->page_table ? 0 : work.sequence, array.batch)));
  }

  __device__ __forceinline__ const char* row_at(const char* head, KeySteps steps, int page,
                                                int key) const {
    return advanced(advanced(head, page, steps.page), params_->page_size.divmod(key), steps.row);
  }

  /// Whether all of a slab's keys are read, and from one page. Most slabs are so.
  __device__ __forceinline__ bool is_in_one_page(int slab) const {
    return params_->pages_hold_slabs && keys_.covers({slab, slab + mma_rows});
  }

  template <bool InOnePage>
  __device__ __forceinline__ void copy(const char* head, KeySteps steps, std::int64_t columns,
                                       int slab, int page, char* to) const {
    head += 2 * own_column();
    const int room = static_cast<int>(columns) - own_column();
    const int first = key_at(own_row(0));
    if (InOnePage || is_in_one_page(slab)) {
      SlabRows<Size> rows{{}, 0xfU, page >= 0 ? room : 0};
      const char* const row = row_at(head, steps, page, slab + first);
#pragma unroll
      for (int i = 0; i < 4; ++i) rows.first[i] = row + (std::int64_t{steps.row} * key_at(4 * i));
      rows.copy_to(to);
      return;
    }
    SlabRows<Size> rows{{}, 0, room};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int key = first + key_at(4 * i);
      const int its_page = __shfl_sync(all_lanes, page, key);
      rows.first[i] = row_at(head, steps, its_page, slab + key);
      rows.exist |= its_page >= 0 && keys_.holds(slab + key) ? 1U << i : 0;
    }
    rows.copy_to(to);
  }

  const Params* params_;
  KeyRange keys_;
  const char* table_;
  const char* k_;
  const char* v_;
  int least_page_ = 0;
};

}  // namespace gemmet::detail::cuda::kernels::mma_attention
