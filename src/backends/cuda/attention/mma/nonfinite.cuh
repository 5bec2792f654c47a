#pragma once

// Tensor cores multiply a left-out key's weight of 0 by its value, so a NaN or an infinity there
// would reach rows that do not depend on it. Keys that no row's band holds are never read. Any
// other tile in which some row leaves out a key is searched. What is found is added to the rows
// that keep its key, and zeroed for the MMA.

#include "backends/cuda/attention/mma/warp.cuh"

namespace gemmet::detail::cuda::kernels::mma_attention {

/// A barrier too. The vote tells the compiler that a branch on the answer does not diverge.
__device__ __forceinline__ bool is_true_in_block(bool condition) {
  return __any_sync(all_lanes, __syncthreads_or(condition));
}

/// `common` is the band that all of the block's rows keep.
__device__ __forceinline__ bool may_leave_out(const Params& params, const Work& work,
                                              KeyRange common, KeyRange tile) {
  return params.mask.data != nullptr || !common.covers(tile.within(work.keys));
}

/// Zero times a number is NaN unless that is finite.
template <class T>
class FiniteTest {
 public:
  __device__ __forceinline__ void add(const char* address) {
    const uint4 vector = *reinterpret_cast<const uint4*>(address);
    for (const std::uint32_t word : {vector.x, vector.y, vector.z, vector.w}) {
      products_ = __hfma2(bits_as<PairOf<T>>(word), bits_as<PairOf<T>>(0U), products_);
    }
  }
  __device__ __forceinline__ bool has_failed() const {
    return bits_as<std::uint32_t>(products_) != 0;
  }

 private:
  PairOf<T> products_ = bits_as<PairOf<T>>(0U);
};

/// Among the vectors that this lane copied.
template <class T, int Size>
__device__ __forceinline__ bool has_nonfinite(const char* slab) {
  FiniteTest<T> test;
  for_own_vectors<Size>([&](int /*i*/, int /*line*/, int offset) { test.add(slab + offset); });
  return test.has_failed();
}

template <class T, int Size>
__device__ __forceinline__ void zero_nonfinite(char* slab) {
  auto* const words = reinterpret_cast<std::uint32_t*>(slab);
#pragma unroll 1
  for (int i = lane_index(); i < slab_bytes<Size> / 4; i += 32) {
    const float2 pair = unpacked_pair<T>(words[i]);
    words[i] &= (isfinite(pair.x) ? 0xffffU : 0) | (isfinite(pair.y) ? 0xffff0000U : 0);
  }
}

/// A weight does not change such a value. Rows whose logit is NaN need no more of it.
template <class T, int Size, int RowSlabs, int KeySlabs>
__device__ __forceinline__ void add_nonfinite(Warp<T, Size, RowSlabs, KeySlabs>& warp,
                                              Scores<RowSlabs, KeySlabs>& logits, const char* v) {
  constexpr int rows = 2 * RowSlabs;
  const int lane = lane_index();
  std::uint64_t kept = 0;
#pragma unroll
  for (int i = 0; i < rows * 4 * KeySlabs; ++i) {
    if (logits.at(i % rows, i / rows) > -INFINITY) kept |= std::uint64_t{1} << i;
  }
#pragma unroll 1
  for (int v_row = 0; v_row < KeySlabs * mma_rows; ++v_row) {
    const int key = key_at(v_row % mma_rows);
    const auto keepers =
        static_cast<unsigned>(__shfl_sync(all_lanes, kept, (lane / 4 * 4) + (key / 4)) >>
                              (rows * ((v_row / mma_rows * 4) + (key % 4))));
    FiniteTest<T> test;
    test.add(v + slab_offset<Size>(v_row, lane % (Size / 8)));
    if (!__any_sync(all_lanes, test.has_failed()) || keepers % (1U << rows) == 0) continue;
    const int first = slab_offset<Size>(v_row, 0) + (4 * (lane % 4));
#pragma unroll
    for (int i = 0; i < Size / 8; ++i) {
      const float2 pair =
          unpacked_pair<T>(*reinterpret_cast<const std::uint32_t*>(v + moved_by(first, i)));
#pragma unroll
      for (int row = 0; row < rows; ++row) {
        if ((keepers >> row & 1U) == 0) continue;
        warp.total(row, 2 * i) += isfinite(pair.x) ? 0 : pair.x;
        warp.total(row, (2 * i) + 1) += isfinite(pair.y) ? 0 : pair.y;
      }
    }
  }
}

}  // namespace gemmet::detail::cuda::kernels::mma_attention
