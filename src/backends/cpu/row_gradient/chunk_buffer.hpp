#pragma once

// The loops of this folder take contiguous chunks of the accumulator's type. An operand that has
// those is used in place, and any other passes through a buffer.

#include <array>
#include <utility>

#include "backends/cpu/norm/accessor.hpp"
#include "backends/cpu/norm/f64_exponential.hpp"
#include "core/exponentials.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {

/// Sums of so many stay accurate in f32.
inline constexpr std::int64_t most_in_chunk = 2048;

/// For one operand, on one thread, during one run.
template <class Real>
class ChunkBuffer {
 public:
  explicit ChunkBuffer(const Accessor& operand)
      : operand_(operand),
        is_direct_(operand && bytes_of(operand.dtype) == sizeof(Real) && operand.stride(-1) == 1) {}
  /// An absent operand reads as `otherwise`.
  ChunkBuffer(const Accessor& operand, Real otherwise, std::int64_t length) : ChunkBuffer(operand) {
    if (!operand) std::fill_n(values_.data(), std::min(length, most_in_chunk), otherwise);
  }

  /// The chunk that was read last is not converted again.
  const Real* read(const std::byte* first, std::int64_t count) {
    if (is_direct_) return reinterpret_cast<const Real*>(first);
    if (operand_ && (first != held_ || count != held_count_)) {
      operand_.load(first, count, values_.data());
      held_ = first;
      held_count_ = count;
    }
    return values_.data();
  }

  /// Where to compute what `write` then stores.
  Real* destination(std::byte* first) {
    return is_direct_ ? reinterpret_cast<Real*>(first) : values_.data();
  }
  void write(std::byte* first, std::int64_t count) const {
    if (operand_ && !is_direct_) operand_.store(values_.data(), count, first);
  }

 private:
  const Accessor& operand_;
  bool is_direct_;
  const std::byte* held_ = nullptr;
  std::int64_t held_count_ = 0;
  alignas(64) std::array<Real, most_in_chunk> values_;
};

/// The address of a row's column.
inline std::byte* column_of(const Operand& operand, std::byte* row, std::int64_t column) {
  return row + (column * operand.stride(-1) * bytes_of(operand.dtype));
}

/// Loads and stores along the last dimension but one.
inline Accessor across_rows(Operand operand) {
  if (operand) std::swap(operand.strides[-1], operand.strides[-2]);
  return Accessor{operand};
}

/// Fills a row from column `begin` on.
template <class Real>
void store_zeros(const Accessor& operand, std::byte* row, std::int64_t begin) {
  static constexpr std::array<Real, 256> zeros{};
  for (; begin < operand.size(-1); begin += std::ssize(zeros)) {
    operand.store(zeros.data(), std::min(std::ssize(zeros), operand.size(-1) - begin),
                  column_of(operand, row, begin));
  }
}

/// Of an exponent that is at most a little above 0.
GEMMET_INLINE float vectorised_exp(float exponent) { return exponential(exponent); }
GEMMET_INLINE double vectorised_exp(double exponent) { return f64_exponential(exponent); }

/// Cuts the rows into tiles of up to `most` neighbours along the last dimension that counts them.
class RowTiles {
 public:
  RowTiles(const Dims& shape, std::int64_t most)
      : sizes_(part_of(shape, 0, shape.size() - 1)), most_(most) {
    if (sizes_.empty()) return;
    line_ = sizes_[-1];
    sizes_[-1] = divide_up(line_, most);
  }

  std::int64_t count() const { return count_of(sizes_); }

  /// Calls `body(index, rows)` with the first row and the size of each of these tiles.
  template <class Body>
  GEMMET_INLINE void for_each(std::int64_t begin, std::int64_t end, const Body& body) const {
    Dims tile = index_at(begin, sizes_);
    for (; begin < end; ++begin, advance(tile, sizes_)) {
      Dims index = tile;
      if (!index.empty()) index[-1] *= most_;
      body(index, index.empty() ? 1 : std::min(most_, line_ - index[-1]));
    }
  }

 private:
  Dims sizes_;
  std::int64_t most_;
  std::int64_t line_ = 1;
};

}  // namespace gemmet::detail::cpu
