#pragma once

// A block's radix select and bitonic sort. The block has a power of two of threads, 32 or more.

#include "backends/cuda/common/shared_memory.cuh"
#include "backends/cuda/top_k/entries.cuh"

namespace gemmet::detail::cuda::kernels::largest {

/// `count` of a row's entries, from `first` on. Each thread holds its first few in registers, and
/// reads any others again at each visit.
template <class Entry>
class Segment {
  static constexpr int batch = 4;
  static constexpr int held = held_bytes / sizeof(Entry);

 public:
  __device__ __forceinline__ Segment(const Row<Entry>& row, std::int64_t first, unsigned count)
      : row_(row), first_(first + threadIdx.x) {
    own_ = static_cast<int>((count + blockDim.x - 1 - threadIdx.x) >> (31 - __clz(blockDim.x)));
    row_.load(held_, first_, blockDim.x, own_);
  }

  __device__ __forceinline__ int bits() const { return row_.bits(); }

  template <class Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < held; ++i) {
      if (i % batch == 0 && i >= own_) return;
      if (i < own_) visit(held_[i]);
    }
#pragma unroll 1
    for (int done = held; done < own_; done += batch) {
      Entry loaded[batch];
      row_.load(loaded, first_ + (std::int64_t{done} * blockDim.x), blockDim.x, own_ - done);
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (done + i < own_) visit(loaded[i]);
      }
    }
  }

 private:
  const Row<Entry>& row_;
  /// This thread's first entry, and how many it has.
  std::int64_t first_;
  int own_;
  Entry held_[held];
};

/// The sum of the values of the threads before this one. It has one barrier.
__device__ __forceinline__ unsigned exclusive_sum(unsigned value) {
  __shared__ unsigned of_warps[32];
  const unsigned lane = threadIdx.x % 32;
  unsigned sum = value;
#pragma unroll
  for (unsigned distance = 1; distance < 32; distance *= 2) {
    const unsigned before = __shfl_up_sync(~0U, sum, distance);
    if (lane >= distance) sum += before;
  }
  if (lane == 31) of_warps[threadIdx.x / 32] = sum;
  __syncthreads();
  return sum - value + __reduce_add_sync(~0U, lane < threadIdx.x / 32 ? of_warps[lane] : 0);
}

/// A floor such that from `wanted` to `capacity` of the entries lie between it and `top`. More than
/// `capacity` are at most `top`. Each pass makes a histogram of the next digit, with four bins a
/// thread in the dynamic shared memory, and narrows the range to the bin of the last wanted entry.
template <class Entry>
__device__ __forceinline__ Entry radix_select(const Segment<Entry>& segment, Entry top,
                                              unsigned wanted, unsigned capacity) {
  struct Found {
    unsigned bin;
    /// The entries above the bin, and those and its own.
    unsigned above;
    unsigned through;
  };
  __shared__ Found shared_found;
  uint4& own_bins = dynamic_shared<uint4>()[blockDim.x - 1 - threadIdx.x];
  const int digit_bits = 33 - __clz(static_cast<int>(blockDim.x));

  Entry floor = 0;
  Found found{0, 0, ~0U};
#pragma unroll 1
  for (int shift = segment.bits(); shift > 0 && found.through > capacity;) {
    shift = max(shift - digit_bits, 0);
    own_bins = {};
    __syncthreads();
    segment.for_each([&](Entry entry) {
      if (entry - floor > top - floor) return;
      atomicAdd(dynamic_shared<unsigned>() + static_cast<unsigned>((entry - floor) >> shift), 1U);
    });
    __syncthreads();
    const uint4 bins = own_bins;
    const unsigned counts[4] = {bins.w, bins.z, bins.y, bins.x};
    unsigned above = found.above + exclusive_sum(bins.x + bins.y + bins.z + bins.w);
#pragma unroll
    for (unsigned i = 0; i < 4; above += counts[i++]) {
      if (above < wanted && wanted <= above + counts[i]) {
        shared_found = {(4 * (blockDim.x - threadIdx.x)) - 1 - i, above, above + counts[i]};
      }
    }
    __syncthreads();
    found = shared_found;
    floor += Entry{found.bin} << shift;
    const Entry top_of_bin = floor + ((Entry{1} << shift) - 1);
    top = top_of_bin < top ? top_of_bin : top;
  }
  return floor;
}

/// Sorts a power of two of entries, the largest first, between two barriers of its own.
template <class Entry>
__device__ __forceinline__ void bitonic_sort(Entry* entries, unsigned count) {
  __syncthreads();
#pragma unroll 1
  for (unsigned run = 2; run <= count; run *= 2) {
#pragma unroll 1
    for (unsigned stride = run / 2; stride > 0; stride /= 2) {
      for (unsigned pair = threadIdx.x; pair < count / 2; pair += blockDim.x) {
        const unsigned low = (2 * pair) - (pair & (stride - 1));
        const Entry first = entries[low];
        const Entry second = entries[low + stride];
        if ((first < second) == ((low & run) == 0)) {
          entries[low] = second;
          entries[low + stride] = first;
        }
      }
      // Up to a stride of 32, a warp's pairs are the same 64 entries.
      if (stride > 32 || (stride == 1 && run > 32)) {
        __syncthreads();
      } else {
        __syncwarp();
      }
    }
  }
  __syncthreads();
}

}  // namespace gemmet::detail::cuda::kernels::largest
