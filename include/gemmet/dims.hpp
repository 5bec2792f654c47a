#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <gemmet/export.hpp>
#include <ranges>
#include <string>
#include <utility>

namespace gemmet {

/// The most dimensions that an array can have.
inline constexpr int max_rank = 8;

namespace detail {
[[noreturn]] GEMMET_API void throw_rank_too_high();
[[noreturn]] GEMMET_API void throw_integer_too_large(std::uint64_t value);
[[noreturn, gnu::cold]] GEMMET_API void throw_no_such_index(std::int64_t index, int size);

template <std::integral Integer>
constexpr std::int64_t to_int64(Integer value) {
  if (!std::in_range<std::int64_t>(value)) throw_integer_too_large(value);
  return static_cast<std::int64_t>(value);
}
}  // namespace detail

/// A shape, a list of strides or the like: up to max_rank integers, held without allocating.
/// It is made from any mix of integer types, as in `{rows, 3}`, or from a range of them.
class Dims {
 public:
  constexpr Dims() = default;

  template <std::integral... Integers>
    requires(sizeof...(Integers) >= 1)
  constexpr Dims(Integers... values) {
    (push_back(detail::to_int64(values)), ...);
  }

  template <std::ranges::input_range Range>
    requires std::integral<std::ranges::range_value_t<Range>>
  constexpr Dims(const Range& values) {
    for (const auto value : values) push_back(detail::to_int64(value));
  }

  constexpr int size() const noexcept { return size_; }
  constexpr bool empty() const noexcept { return size_ == 0; }
  /// -1 is the last. Throws InvalidArgument for an index that names no value.
  constexpr std::int64_t operator[](std::int64_t index) const { return begin()[position(index)]; }
  constexpr std::int64_t& operator[](std::int64_t index) { return begin()[position(index)]; }
  constexpr const std::int64_t* begin() const noexcept { return values_.data(); }
  constexpr const std::int64_t* end() const noexcept { return begin() + size_; }
  constexpr std::int64_t* begin() noexcept { return values_.data(); }
  constexpr std::int64_t* end() noexcept { return begin() + size_; }

  /// Throws InvalidArgument beyond max_rank.
  constexpr void push_back(std::int64_t value) {
    if (size_ == max_rank) detail::throw_rank_too_high();
    begin()[size_++] = value;
  }

  friend constexpr bool operator==(const Dims& left, const Dims& right) noexcept {
    if (left.size_ != right.size_) return false;
    for (int index = 0; index < left.size_; ++index) {
      if (left.begin()[index] != right.begin()[index]) return false;
    }
    return true;
  }

 private:
  constexpr std::int64_t position(std::int64_t index) const {
    if (static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(size_)) return index;
    if (index < -size_ || index >= 0) detail::throw_no_such_index(index, size_);
    return index + size_;
  }

  std::array<std::int64_t, max_rank> values_{};
  int size_ = 0;
};

/// For example "(2, 3)".
GEMMET_API std::string to_string(const Dims& dims);

}  // namespace gemmet
