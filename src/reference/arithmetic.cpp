#include "reference/arithmetic.hpp"

#include <algorithm>

#include "reference/sums.hpp"

namespace gemmet::reference {
namespace {

/// Its range holds the square of any f64.
using Long = long double;
__extension__ using Wide = __int128;

/// The format that `dtype` is computed in.
Format working_format(DType dtype) {
  return format_of(dtype == DType::f64 || dtype == DType::c128 ? DType::f64 : DType::f32);
}

Expected complex_arithmetic(std::string_view operation, Value a, Value b, DType dtype) {
  if (operation == "add") return exactly(a + b, dtype);
  if (operation == "subtract") return exactly(a - b, dtype);
  const std::complex<Long> x{a};
  const std::complex<Long> y{b};
  const bool divides = operation == "divide";
  if (divides && b == 0.0) return {{a.real() / 0.0, a.imag() / 0.0}};
  const std::complex<Long> result = divides ? x * std::conj(y) / std::norm(y) : x * y;
  if (!divides && is_small_integer(a) && is_small_integer(b)) return {Value{result}};
  const Format format = format_of(dtype);
  return {Value{result},
          static_cast<double>(6 * format.roundoff * (std::abs(result) + format.least_normal))};
}

/// Those that IEEE 754 rounds correctly.
double basic_operation(std::string_view operation, double a, double b) {
  if (operation == "add") return a + b;
  if (operation == "subtract") return a - b;
  if (operation == "multiply") return a * b;
  if (operation == "divide") return a / b;
  if (operation == "sqrt") return std::sqrt(a);
  if (std::isnan(a) || std::isnan(b)) return a + b;
  return operation == "maximum" ? std::max(a, b) : std::min(a, b);
}

}  // namespace

std::int64_t integer_arithmetic(std::string_view operation, std::int64_t a, std::int64_t b,
                                DType dtype) {
  Wide result = operation == "maximum" ? std::max(a, b) : std::min(a, b);
  if (operation == "add") result = Wide{a} + b;
  if (operation == "subtract") result = Wide{a} - b;
  if (operation == "multiply") result = Wide{a} * b;
  if (operation == "divide") result = b == 0 ? 0 : Wide{a} / b;
  return dtype == DType::i32 ? static_cast<std::int32_t>(result)
                             : static_cast<std::int64_t>(result);
}

Expected arithmetic(std::string_view operation, Value a, Value b, DType dtype) {
  if (dtype == DType::i32 || dtype == DType::i64) {
    return {static_cast<double>(integer_arithmetic(operation, static_cast<std::int64_t>(a.real()),
                                                   static_cast<std::int64_t>(b.real()), dtype))};
  }
  // A number that the caller gave is rounded to the working format first.
  const Format working = working_format(dtype);
  for (Value* input : {&a, &b}) {
    *input = {rounded(input->real(), working), rounded(input->imag(), working)};
  }
  if (dtype == DType::c64 || dtype == DType::c128) {
    return complex_arithmetic(operation, a, b, dtype);
  }
  if (operation != "exp" && operation != "log" && operation != "rsqrt") {
    return exactly(rounded(basic_operation(operation, a.real(), b.real()), working), dtype);
  }
  const Long x = a.real();
  const Long if_not_exp = operation == "log" ? std::log(x) : 1 / std::sqrt(x);
  const auto result = static_cast<double>(operation == "exp" ? std::exp(x) : if_not_exp);
  const Format format = format_of(dtype);
  // A GPU takes the logarithm of a 16-bit number from its special function unit.
  const double error =
      operation == "log" && format.roundoff > working.roundoff ? 0x1p-18 : 6 * working.roundoff;
  return {result, (error * (std::abs(result) + working.least_normal)) +
                      (format.roundoff * (std::abs(result) + format.least_normal))};
}

}  // namespace gemmet::reference
