#pragma once

#include <concepts>
#include <gemmet/dims.hpp>

namespace gemmet {

/// The padding of an image: `3` on every side, `{1, 2}` on both sides of each dimension in turn,
/// `Padding::before_after({0, 0}, {1, 1})`, or `Padding::same()`.
class Padding {
 public:
  constexpr Padding() : Padding(0) {}

  template <std::integral... Integers>
    requires(sizeof...(Integers) >= 1)
  constexpr Padding(Integers... amounts) : Padding(Dims{amounts...}) {}

  constexpr Padding(const Dims& amounts) : before_(amounts), after_(amounts) {}

  /// Each list has one number, or one per spatial dimension.
  static constexpr Padding before_after(const Dims& before, const Dims& after) {
    Padding padding{before};
    padding.after_ = after;
    return padding;
  }

  /// As much as makes each output size ceil(input size / stride). An odd total puts the extra
  /// element at the end, as in PyTorch, TensorFlow and ONNX's SAME_UPPER.
  static constexpr Padding same() {
    Padding padding;
    padding.is_same_ = true;
    return padding;
  }

  /// If so, before() and after() are not used.
  constexpr bool is_same() const noexcept { return is_same_; }
  constexpr const Dims& before() const noexcept { return before_; }
  constexpr const Dims& after() const noexcept { return after_; }

 private:
  Dims before_;
  Dims after_;
  bool is_same_ = false;
};

}  // namespace gemmet
