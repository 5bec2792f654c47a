#pragma once

// Elements are compared as integers. So 16-bit floats are never widened, NaN needs no branch, and
// one kernel serves all dtypes of a size.

#include <algorithm>
#include <limits>

#include "core/sort_key.hpp"

namespace gemmet::detail::cpu {

/// Three of some elements, among which are the largest, the smallest and any NaN. Finding them
/// takes half the instructions that the elements' keys would.
template <class Bits>
struct Outliers {
  using Signed = std::make_signed_t<Bits>;

  GEMMET_INLINE explicit Outliers(Bits first)
      : signed_max(static_cast<Signed>(first)), signed_min(signed_max), unsigned_max(first) {}

  GEMMET_INLINE void add(Bits bits) {
    const auto value = static_cast<Signed>(bits);
    signed_max = value > signed_max ? value : signed_max;
    signed_min = value < signed_min ? value : signed_min;
    unsigned_max = bits > unsigned_max ? bits : unsigned_max;
  }

  Signed signed_max;
  Signed signed_min;
  Bits unsigned_max;
};

/// A one-to-one map of elements to signed keys, of which the largest is amax's result, or amin's.
/// It is IEEE 754's total order, rotated so that the NaNs at its bottom wrap round to the top.
template <class Bits>
class ExtremeKey {
 public:
  using Key = std::make_signed_t<Bits>;
  static constexpr Key least = std::numeric_limits<Key>::min();

  explicit ExtremeKey(DType dtype, bool is_min = false) {
    const SortKey<Bits> format{dtype};
    if (format.float_sign != 0) {
      magnitude_ = std::numeric_limits<Key>::max();
      nans_ = static_cast<Bits>(magnitude_ - format.infinity);
    }
    if (is_min) reversal_ = format.ones;
  }

  GEMMET_INLINE Key operator()(Bits bits) const {
    return static_cast<Key>((ordered(bits) ^ reversal_) - nans_);
  }
  GEMMET_INLINE Bits element_of(Key key) const {
    return ordered(static_cast<Bits>((static_cast<Bits>(key) + nans_) ^ reversal_));
  }

  GEMMET_INLINE Key largest(const Outliers<Bits>& of) const {
    const Key one = (*this)(static_cast<Bits>(of.signed_max));
    const Key other = (*this)(static_cast<Bits>(of.signed_min));
    return larger(larger(one, other), (*this)(of.unsigned_max));
  }

  /// Of at least one element.
  GEMMET_INLINE Key largest(const Bits* x, std::int64_t count, std::int64_t stride) const {
    Key key = least;
    if (stride != 1 || count < 8) {
      for (std::int64_t i = 0; i < count; ++i) key = larger(key, (*this)(x[i * stride]));
    } else if (count * sizeof(Bits) < 512) {
      for (std::int64_t i = 0; i < count; ++i) key = larger(key, (*this)(x[i]));
    } else {
      Outliers<Bits> outliers{*x};
#pragma GCC unroll 2
      for (std::int64_t i = 0; i < count; ++i) outliers.add(x[i]);
      key = largest(outliers);
    }
    return key;
  }

  GEMMET_INLINE static Key larger(Key one, Key other) { return one > other ? one : other; }

 private:
  /// Its own inverse.
  GEMMET_INLINE Bits ordered(Bits bits) const {
    const auto is_negative = static_cast<Bits>(static_cast<Key>(bits) >> ((8 * sizeof(Bits)) - 1));
    return static_cast<Bits>(bits ^ (is_negative & magnitude_));
  }

  Bits magnitude_ = 0;
  Bits nans_ = 0;
  Bits reversal_ = 0;
};

}  // namespace gemmet::detail::cpu
