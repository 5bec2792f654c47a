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

  /// `use(rows)`. Most slabs lie whole in one page, and their copy then needs no test of each row.
  template <class Use>
  __device__ __forceinline__ void with_k_rows(int slab, int page, const Use& use) const {
    with_rows(k_, params_->k_steps, params_->head_size, slab, page, use);
  }
  template <class Use>
  __device__ __forceinline__ void with_v_rows(int slab, int page, const Use& use) const {
    with_rows(v_, params_->v_steps, params_->value_size, slab, page, use);
  }
  __device__ __forceinline__ void copy_k(int slab, int page, char* to) const {
    with_k_rows(slab, page, [&](const SlabRows<Size>& rows) { rows.copy_to(to); });
  }
  __device__ __forceinline__ void copy_v(int slab, int page, char* to) const {
    with_v_rows(slab, page, [&](const SlabRows<Size>& rows) { rows.copy_to(to); });
  }

 private:
  __device__ __forceinline__ const char* head_of(const HeadArray& array, const Work& work) const {
    return static_cast<const char*>(array.data) +
           (2 * (times(work.key_head, array.head) + times(work.first_key, array.row) +
                 times(params_->page_table ? 0 : work.sequence, array.batch) + own_column()));
  }

  __device__ __forceinline__ const char* row_at(const char* head, KeySteps steps, int page,
                                                int key) const {
    return advanced(advanced(head, page, steps.page), params_->page_size.divmod(key), steps.row);
  }

  template <class Use>
  __device__ __forceinline__ void with_rows(const char* head, KeySteps steps, std::int64_t columns,
                                            int slab, int page, const Use& use) const {
    SlabRows<Size> rows;
    rows.room = static_cast<int>(columns) - own_column();
    const int first = key_at(own_row(0));
    if (params_->pages_hold_slabs && keys_.covers({slab, slab + mma_rows})) {
      const char* const row = row_at(head, steps, page, slab + first);
#pragma unroll
      for (int i = 0; i < 4; ++i) rows.first[i] = row + (std::int64_t{steps.row} * key_at(4 * i));
      rows.exist = 0xfU;
      rows.room = page >= 0 ? rows.room : 0;
      use(rows);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int key = first + key_at(4 * i);
        const int its_page = __shfl_sync(all_lanes, page, key);
        rows.first[i] = row_at(head, steps, its_page, slab + key);
        rows.exist |= its_page >= 0 && keys_.holds(slab + key) ? 1U << i : 0;
      }
      use(rows);
    }
  }

  const Params* params_;
  KeyRange keys_;
  const char* table_;
  const char* k_;
  const char* v_;
  int least_page_ = 0;
};

}  // namespace gemmet::detail::cuda::kernels::mma_attention
