#pragma once

#include <concepts>
#include <gemmet/dims.hpp>

namespace gemmet {

/// A border round an image: `3` on every side, `{1, 2}` on both sides of each dimension in turn, or
/// `Padding::before_after({0, 0}, {1, 1})`.
class Padding {
 public:
  constexpr Padding() : Padding(0) {}

  template <std::integral... Integers>
    requires(sizeof...(Integers) >= 1)
  constexpr Padding(Integers... amounts) : Padding(Dims{amounts...}) {}

  constexpr Padding(const Dims& amounts) : before_(amounts), after_(amounts) {}

  /// Each list has one number, or one number a dimension.
  static constexpr Padding before_after(const Dims& before, const Dims& after) {
    Padding padding{before};
    padding.after_ = after;
    return padding;
  }

  constexpr const Dims& before() const noexcept { return before_; }
  constexpr const Dims& after() const noexcept { return after_; }

 private:
  Dims before_;
  Dims after_;
};

}  // namespace gemmet
