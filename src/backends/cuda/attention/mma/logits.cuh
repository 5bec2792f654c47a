#pragma once

// From a warp's dot products to its logits: the softcap, the mask and the band. A key that is left
// out gets minus infinity by a select, as its dot product may be NaN.

#include "backends/cuda/attention/mma/warp.cuh"

namespace gemmet::detail::cuda::kernels::mma_attention {

/// Good to 17 bits. tanh.approx has 11, and the softcap multiplies its error.
__device__ __forceinline__ float fast_tanh(float x) {
  constexpr float twice_log2_e = 2.88539008F;
  const float far = fmaf(fast_reciprocal(fast_exp2(x * twice_log2_e) + 1), -2, 1);
  return fabsf(x) < 0x1p-5F ? fmaf(x * x, x * (-1.F / 3), x) : far;
}

/// Four neighbouring keys' entries of a mask of u8, T or float.
template <class Entry>
struct MaskVector {
  using Bits = std::conditional_t<sizeof(Entry) == 1, std::uint32_t,
                                  std::conditional_t<sizeof(Entry) == 2, uint2, uint4>>;

  __device__ __forceinline__ float applied(int key, float dot, float factor) const {
    if constexpr (sizeof(Entry) == 1) {
      return (bits & (0xffU << (8 * key))) != 0 ? dot : -INFINITY;
    } else if constexpr (sizeof(Entry) == 2) {
      const float2 pair = unpacked_pair<Entry>(key < 2 ? bits.x : bits.y);
      return masked_fma(key % 2 == 0 ? pair.x : pair.y, dot, factor);
    } else {
      const std::uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
      return masked_fma(bits_as<float>(words[key]), dot, factor);
    }
  }

  Bits bits;
};

/// Lane r knows the warp's row r, and tells the lanes that hold its scores.
template <class T, int RowSlabs, int KeySlabs>
class Logits {
 public:
  using Tile = Scores<RowSlabs, KeySlabs>;
  static constexpr int tile_keys = KeySlabs * mma_rows;

  Logits() = default;
  __device__ __forceinline__ Logits(const Params& params, const Work& work, int first_row)
      : params_(&params), length_(work.length) {
    const int row = first_row + (lane_index() % (RowSlabs * mma_rows));
    place_ = work.place_of(params, row);
    if (params.mask.data == nullptr) return;
    const int bytes =
        params.mask_dtype == DType::u8 ? 1 : (params.mask_dtype == DType::f32 ? 4 : 2);
    mask_ = static_cast<const char*>(params.mask.data) +
            (work.offset_of(params, params.mask, row) * bytes) +
            (std::int64_t{work.first_key} * params.mask_step);
  }

  /// The mask goes straight to registers, so it should at least be in the L2 cache by then.
  __device__ __forceinline__ void prefetch_mask(int first_key) const {
    if (params_->mask.data == nullptr || first_key >= length_) return;
    prefetch_to_l2(advanced(mask_, first_key, params_->mask_step));
  }

  /// `is_inside` if the whole tile is in the band of each of the warp's rows. With `IsInvariant`
  /// that has no say in which rows are done again.
  template <bool IsInvariant = false>
  __device__ __forceinline__ void apply(Tile& scores, int first_key, bool is_inside) const {
    const Scaling& scaling = params_->scaling;
    if (!IsInvariant && scaling.is_plain && is_inside) return scores.template flag_overflow<T>();
    // An added mask checks its own sums.
    if ((IsInvariant || dots_may_overflow<T>) && (scaling.has_softcap || !scaling.adds_mask)) {
      scores.change_all([](float dot) { return nan_if_infinite(dot); });
    }
    if (scaling.has_softcap) {
      scores.change_all([&](float dot) { return fast_tanh(dot * scaling.capped); });
    }
    if (scaling.multiplies) {
      scores.change_all([&](float dot) { return nan_if_infinite(dot * scaling.factor); });
    }
    const int key = first_key + (4 * (lane_index() % 4));
    if (params_->mask.data != nullptr) {
      const bool has_vectors = params_->mask_has_vectors && first_key + tile_keys <= length_;
      if (params_->mask_dtype == DType::u8) {
        apply_mask<std::uint8_t>(scores, key, has_vectors);
      } else if (params_->mask_dtype == DType::f32) {
        apply_mask<float>(scores, key, has_vectors);
      } else {
        apply_mask<T>(scores, key, has_vectors);
      }
    }
    if (!is_inside) apply_band(scores, key);
  }

 private:
  __device__ __forceinline__ const char* mask_of(int row) const {
    return shuffled(mask_, warp_row(row));
  }

  template <class Entry>
  __device__ __forceinline__ void apply_mask(Tile& scores, int key, bool has_vectors) const {
    // A single slab has too few entries to repay the code.
    if (KeySlabs > 1 && has_vectors) {
      apply_mask_vectors<Entry>(scores, key);
    } else {
      apply_mask_entries<Entry>(scores, key);
    }
  }

  template <class Entry>
  __device__ __forceinline__ void apply_mask_vectors(Tile& scores, int key) const {
    using Vector = MaskVector<Entry>;
#pragma unroll
    for (int row = 0; row < Tile::rows; ++row) {
      const auto* const vectors = reinterpret_cast<const typename Vector::Bits*>(
          advanced(mask_of(row), key, sizeof(Entry)));
#pragma unroll
      for (int slab = 0; slab < KeySlabs; ++slab) {
        const Vector vector{vectors[slab * mma_rows / 4]};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          float& score = scores.at(row, (4 * slab) + i);
          score = vector.applied(i, score, params_->scaling.factor);
        }
      }
    }
  }

  /// Keys past the last are outside the band anyway.
  template <class Entry>
  __device__ __forceinline__ void apply_mask_entries(Tile& scores, int key) const {
    using Bits = std::conditional_t<sizeof(Entry) == 2, std::uint16_t, Entry>;
    const int step = params_->mask_step;
    const char* entries[Tile::rows];
#pragma unroll
    for (int row = 0; row < Tile::rows; ++row) entries[row] = advanced(mask_of(row), key, step);
#pragma unroll
    for (int i = 0; i < Tile::keys; ++i) {
#pragma unroll
      for (int row = 0; row < Tile::rows; ++row) {
        const MaskVector<Entry> first{load_or_zero(reinterpret_cast<const Bits*>(entries[row]),
                                                   Tile::distance_of(i) < length_ - key)};
        scores.at(row, i) = first.applied(0, scores.at(row, i), params_->scaling.factor);
        entries[row] += std::int64_t{step} * (Tile::distance_of(i + 1) - Tile::distance_of(i));
      }
    }
  }

  __device__ __forceinline__ void apply_band(Tile& scores, int key) const {
#pragma unroll
    for (int row = 0; row < Tile::rows; ++row) {
      const KeyRange band =
          band_at(*params_, __shfl_sync(all_lanes, place_, warp_row(row)), length_);
      const auto bits_below = [&](int end) {
        return (std::uint64_t{1} << (min(max(end, key), key + 63) - key)) - 1;
      };
      const std::uint64_t kept = bits_below(band.end) & ~bits_below(band.begin);
#pragma unroll
      for (int i = 0; i < Tile::keys; ++i) {
        const auto word = static_cast<std::uint32_t>(kept >> (Tile::distance_of(i) / 32 * 32));
        if ((word & (1U << (Tile::distance_of(i) % 32))) == 0) scores.at(row, i) = -INFINITY;
      }
    }
  }

  const Params* params_;
  int length_;
  int place_ = 0;
  const char* mask_ = nullptr;
};

}  // namespace gemmet::detail::cuda::kernels::mma_attention
