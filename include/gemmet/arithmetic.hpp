#pragma once

// Element-wise arithmetic. Every array has out's dtype, and nothing is promoted. a and b broadcast
// against each other as in NumPy, and out has exactly the shape that results. An input may be out
// itself: the same memory, strides and conjugation.
//
// f16 and bf16 are computed in f32 and rounded once. Integers wrap round on overflow.

#include <complex>
#include <concepts>
#include <cstdint>
#include <gemmet/context.hpp>
#include <gemmet/export.hpp>
#include <gemmet/tensor.hpp>
#include <gemmet/view.hpp>
#include <utility>
#include <variant>

namespace gemmet {

/// An input of a binary operation. One of the two may be a number, which is not rounded to a 16-bit
/// dtype first. With an integer dtype it must be a whole number in that dtype's range.
class ArrayOrNumber {
 public:
  using Value = std::variant<ConstView, std::int64_t, std::complex<double>>;

  ArrayOrNumber(const ConstView& array) : value_(array) {}
  ArrayOrNumber(const Tensor& array) : value_(ConstView{array}) {}
  ArrayOrNumber(const Tensor&& temporary) = delete;
  template <std::integral Integer>
    requires(!std::same_as<Integer, bool>)
  ArrayOrNumber(Integer number)
      : value_(std::in_range<std::int64_t>(+number)
                   ? Value{static_cast<std::int64_t>(number)}
                   : Value{std::complex<double>{static_cast<double>(number)}}) {}
  template <std::floating_point Real>
  ArrayOrNumber(Real number) : value_(std::complex<double>{static_cast<double>(number)}) {}
  template <class Real>
  ArrayOrNumber(std::complex<Real> number) : value_(std::complex<double>{number}) {}

  const Value& value() const noexcept { return value_; }
  /// Null for a number.
  const ConstView* array() const noexcept { return std::get_if<ConstView>(&value_); }

 private:
  Value value_;
};

/// The shape of a binary operation's out. A number's shape is empty.
GEMMET_API Dims broadcast_shape(const Dims& a, const Dims& b);

/// These four take f16, bf16, f32, f64, c64, c128, i32 and i64.
GEMMET_API void add(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b, const View& out);
GEMMET_API void subtract(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b,
                         const View& out);
GEMMET_API void multiply(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b,
                         const View& out);
/// An integer quotient is truncated toward zero, as in C++ and ONNX, and is 0 where b is 0.
GEMMET_API void divide(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b,
                       const View& out);

/// These two take the same dtypes but the complex ones. A NaN on either side gives NaN, and -0 is
/// less than +0.
GEMMET_API void maximum(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b,
                        const View& out);
GEMMET_API void minimum(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b,
                        const View& out);

/// These four take f16, bf16, f32 and f64. out has x's shape.
GEMMET_API void exp(Context& ctx, const ConstView& x, const View& out);
GEMMET_API void log(Context& ctx, const ConstView& x, const View& out);
GEMMET_API void sqrt(Context& ctx, const ConstView& x, const View& out);
/// 1 / sqrt(x)
GEMMET_API void rsqrt(Context& ctx, const ConstView& x, const View& out);

}  // namespace gemmet
