#pragma once

// A slab is 16 rows of q, k or v in shared memory, which one warp copies. Each lane works out the
// address of one row, and passes it by a shuffle to the lanes that copy that row. So packed heads
// and pages of any size cost no more than a dense array.

#include "backends/cuda/attention/mma/work.cuh"

namespace gemmet::detail::cuda::kernels::mma_attention {

template <int Size>
inline constexpr int slab_bytes = mma_rows * Size * 2;

/// Where a 16-byte vector lies. The swizzle puts those of eight rows in different banks.
template <int Size>
__device__ __forceinline__ int slab_offset(int row, int vector) {
  return (row * Size * 2) + ((vector ^ (row % 8)) * 16);
}

/// The same for the vector that is `vectors` further on, where the two share no bit. Only four
/// values of an offset need a register, and the rest is an immediate.
__device__ __forceinline__ int moved_by(int offset, int vectors) {
  return (offset ^ (vectors % 8 * 16)) + (vectors / 8 * 128);
}

/// `visit(row, offset, column)` for each of this lane's vectors. Eight lanes take 128 bytes.
template <int Size, class Visit>
__device__ __forceinline__ void for_own_vectors(const Visit& visit) {
  const int row = lane_index() / 8;
  const int vector = lane_index() % 8;
  const int first = slab_offset<Size>(row, vector);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
#pragma unroll
    for (int line = 0; line < Size / 64; ++line) {
      visit(i, (first ^ (i % 2 * 64)) + (4 * i * Size * 2) + (128 * line),
            (8 * vector) + (64 * line));
    }
  }
}

/// The rows in global memory of this lane's vectors.
template <class T>
class SlabRows {
 public:
  SlabRows() = default;
  /// The 16 lanes from `first_lane` on give a row each, or null.
  __device__ __forceinline__ SlabRows(T* lanes_row, int first_lane) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      rows_[i] =
          reinterpret_cast<T*>(__shfl_sync(all_lanes, reinterpret_cast<std::uintptr_t>(lanes_row),
                                           first_lane + (4 * i) + (lane_index() / 8)));
    }
  }

  /// Starts the copies. A null row is filled with zeros, as is what lies past `columns`.
  template <int Size>
  __device__ __forceinline__ void copy_to(char* slab, std::int64_t columns) const {
    for_own_vectors<Size>([&](int row, int offset, int column) {
      cp_async_or_zero<16>(shared_address(slab) + offset, rows_[row] + column,
                           rows_[row] != nullptr && column < static_cast<int>(columns));
    });
  }

  template <int Size>
  __device__ __forceinline__ void store_from(const char* slab, std::int64_t columns) const {
    for_own_vectors<Size>([&](int row, int offset, int column) {
      const uint4 vector = *reinterpret_cast<const uint4*>(slab + offset);
      if (rows_[row] == nullptr || column >= static_cast<int>(columns)) return;
      __stwb(reinterpret_cast<uint4*>(rows_[row] + column), vector);
    });
  }

 private:
  T* rows_[4];
};

/// A slab's keys are permuted, so that the four whose scores a lane holds are neighbours, and it
/// loads their mask as one vector.
__device__ __forceinline__ int key_at(int slab_row) {
  return (slab_row % 8 / 2 * 4) + (slab_row % 16 / 8 * 2) + (slab_row % 2);
}

/// Lanes 0 to 15 find the rows of a slab of k, and the others those of v.
template <class T>
class KeyFinder {
 public:
  static constexpr int k_lane = 0;
  static constexpr int v_lane = 16;

  KeyFinder() = default;
  __device__ __forceinline__ KeyFinder(const Params& params, const Work& work)
      : params_(&params),
        keys_(work.keys),
        table_(LoadedIndex::address(params.page_table,
                                    times(work.sequence, params.page_table_batch))) {
    const auto head_of = [&](const HeadArray& array) {
      return static_cast<const T*>(array.data) + times(work.key_head, array.head) +
             times(params.page_table ? 0 : work.sequence, array.batch) +
             times(work.first_key, array.row);
    };
    head_ = reinterpret_cast<const char*>(is_v() ? head_of(params.v) : head_of(params.k));
  }

  __device__ __forceinline__ static bool is_v() { return lane_index() >= v_lane; }

  /// Starts the load of the page, for the slab that begins at `slab_key`. It is 0 without pages,
  /// and for a key that is not to be read.
  __device__ __forceinline__ LoadedIndex page_at(int slab_key) const {
    int page = slab_key + key_at(lane_index());
    const bool is_read = keys_.holds(page) && params_->page_table;
    params_->page_size.divmod(page);
    return LoadedIndex::at(params_->page_table, advanced(table_, page, params_->table_step),
                           is_read);
  }

  /// Null for a key that is not to be read, or whose page is out of range.
  __device__ __forceinline__ const T* row_at(int slab_key, LoadedIndex page) {
    int key = slab_key + key_at(lane_index());
    const bool is_kept = keys_.holds(key);
    // A negative i32 is out of range as a u32 too.
    const bool is_bad =
        (page.high != 0) | (page.low >= static_cast<std::uint32_t>(params_->all_pages));
    has_bad_page_ |= is_kept & is_bad;
    const KeySteps steps = is_v() ? params_->v_steps : params_->k_steps;
    const char* const row = advanced(advanced(head_, params_->page_size.divmod(key), steps.row),
                                     static_cast<int>(page.low), steps.page);
    return is_kept & !is_bad ? reinterpret_cast<const T*>(row) : nullptr;
  }

  /// It follows the main loop, where a divergent store would cost the uniform registers.
  __device__ __forceinline__ void report_bad_pages() const {
    if (has_bad_page_) params_->fault.report(BadIndex::page_table);
  }

 private:
  const Params* params_;
  KeyRange keys_;
  const char* table_;
  const char* head_;
  bool has_bad_page_ = false;
};

}  // namespace gemmet::detail::cuda::kernels::mma_attention
