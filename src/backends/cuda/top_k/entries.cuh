#pragma once

#include "backends/cuda/common/step_by.cuh"
#include "backends/cuda/top_k/params.hpp"

namespace gemmet::detail::cuda::kernels::largest {

using NarrowEntry = std::uint64_t;
using WideEntry = unsigned __int128;

/// One row of a pass: where its entries come from, and where they go.
template <class Entry>
class Row {
  static constexpr bool is_wide = sizeof(Entry) == 16;
  using Bits = std::conditional_t<is_wide, std::uint64_t, std::uint32_t>;

 public:
  /// `row` counts from the launch's first.
  __device__ __forceinline__ Row(const TopKParams& params, std::int64_t row)
      : params_(params), row_(row), at_(params.rows.offsets(params.first_row + row)) {}

  /// Of an entry, from its key's highest.
  __device__ __forceinline__ int bits() const {
    return (8 * params_.element_bytes) + params_.index_bits;
  }

  /// Loads up to `count` entries, `hop` apart from `first` on, all at once. The others become 0.
  template <int Count>
  __device__ __forceinline__ void load(Entry (&loaded)[Count], std::int64_t first, int hop,
                                       int count) const {
    if (const Entry* const from = entries()) {
#pragma unroll
      for (int i = 0; i < Count; ++i) loaded[i] = i < count ? (from + first)[i * hop] : 0;
      return;
    }
    Bits elements[Count];
    load_elements(elements, first, hop, count);
    const int spare = 8 * (static_cast<int>(sizeof(Bits)) - params_.element_bytes);
    // Indices fit Bits.
    const auto last_bits = static_cast<Bits>(complement(first));
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      Bits key = elements[i] << spare;
      if constexpr (is_wide) {
        key = params_.wide_key(key);
      } else {
        key = params_.narrow_key(key);
      }
      const Entry entry = (Entry{key >> spare} << params_.index_bits) | Bits{last_bits - (i * hop)};
      loaded[i] = i < count ? entry : 0;
    }
  }

  /// Null if the pass reads x.
  __device__ __forceinline__ const Entry* entries() const {
    const auto* const from = static_cast<const Entry*>(params_.pass.from);
    return from == nullptr ? nullptr : from + (row_ * params_.pass.length);
  }

  /// Only for a pass that writes to the workspace.
  __device__ __forceinline__ Entry* results() const {
    return static_cast<Entry*>(params_.pass.to) + (row_ * params_.pass.to_length);
  }

  /// The value is read from x again, as a key has lost a zero's sign and a NaN's payload.
  __device__ __forceinline__ void store(std::int64_t place, Entry entry) const {
    if (params_.pass.to != nullptr) {
      results()[place] = entry;
      return;
    }
    const auto index = static_cast<std::int64_t>(complement(static_cast<std::uint64_t>(entry)));
    Bits value[1];
    load_elements(value, index, 0, 1);
    put(params_.values, at_.values + (place * params_.step.values), params_.element_bytes, *value);
    put(params_.indices, at_.indices + (place * params_.step.indices),
        params_.has_wide_indices ? 8 : 4, index);
  }

 private:
  template <int Count>
  __device__ __forceinline__ void load_elements(Bits (&elements)[Count], std::int64_t first,
                                                int hop, int count) const {
    const auto load_as = [&](auto type) {
      using T = decltype(type);
      const auto* x = reinterpret_cast<const char*>(static_cast<const T*>(params_.x) + at_.x +
                                                    (first * params_.step.x));
      const std::int64_t hop_bytes = params_.step.x * hop * static_cast<int>(sizeof(T));
#pragma unroll
      for (int i = 0; i < Count; ++i, step_by(x, hop_bytes)) {
        elements[i] = i < count ? __ldca(reinterpret_cast<const T*>(x)) : 0;
      }
    };
    if (params_.element_bytes == 2) {
      load_as(std::uint16_t{});
    } else if (params_.element_bytes == 4 || !is_wide) {
      load_as(std::uint32_t{});
    } else {
      load_as(Bits{});
    }
  }

  __device__ __forceinline__ std::uint64_t complement(std::uint64_t index) const {
    return ~index & ((std::uint64_t{1} << params_.index_bits) - 1);
  }

  __device__ __forceinline__ static void put(void* data, std::int64_t at, int bytes,
                                             std::uint64_t bits) {
    if (bytes == 2) static_cast<std::uint16_t*>(data)[at] = static_cast<std::uint16_t>(bits);
    if (bytes == 4) static_cast<std::uint32_t*>(data)[at] = static_cast<std::uint32_t>(bits);
    if (bytes == 8) static_cast<std::uint64_t*>(data)[at] = bits;
  }

  const TopKParams& params_;
  std::int64_t row_;
  Offsets at_;
};

}  // namespace gemmet::detail::cuda::kernels::largest
