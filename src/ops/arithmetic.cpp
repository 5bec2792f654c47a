#include "families/arithmetic.hpp"

#include <cstring>
#include <gemmet/arithmetic.hpp>

#include "core/dtypes.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"

namespace gemmet {
namespace detail {
namespace {

using Complex = std::complex<double>;

bool is_integer(DType dtype) { return dtype == DType::i32 || dtype == DType::i64; }

bool takes(Arithmetic binary, DType dtype) {
  return is_complex(dtype) ? binary <= Arithmetic::divide : is_floating(dtype) || is_integer(dtype);
}

void reduce_arithmetic(Request<ArithmeticProblem>& request, const Arithmetic& operation) {
  ArithmeticProblem& problem = request.problem;
  problem.operation = operation;
  auto& [a, b, out] = problem.named();
  if (is_unary(operation)) return check_like_x(a, out, problem.name());
  if (!a && !b) refuse("b", "is a number, and so is a; one must be an array");
  const DType dtype = a ? a.dtype : b.dtype;
  const char* const first = a ? "a" : "b";
  if (!takes(operation, dtype)) {
    throw Unsupported(fmt::format("{}: {} takes no {}", first, problem.name(), to_string(dtype)));
  }
  for (const auto& [operand, name] : {std::pair{&b, "b"}, {&out, "out"}}) {
    if (!*operand || operand->dtype == dtype) continue;
    refuse(name, "is {}, but {} is {}", to_string(operand->dtype), first, to_string(dtype));
  }
  const Dims shape = broadcast_shape(a.shape, b.shape);
  if (out.shape != shape) {
    refuse("out", "has shape {}, but a {} and b {} give {}", to_string(out.shape),
           to_string(a.shape), to_string(b.shape), to_string(shape));
  }
  broadcast_to_out(a, "a", shape);
  broadcast_to_out(b, "b", shape);
}

template <class T>
ArithmeticValues values_with(T number) {
  ArithmeticValues values;
  std::memcpy(values.number.data(), &number, sizeof number);
  return values;
}

ArithmeticValues number_as(std::int64_t number, DType dtype, std::string_view name) {
  if (dtype == DType::i64) return values_with(number);
  if (real_part_of(dtype) == DType::f64) return values_with(static_cast<double>(number));
  // Straight to f32, as by way of f64 it would be rounded twice.
  if (dtype != DType::i32) return values_with(static_cast<float>(number));
  if (!std::in_range<std::int32_t>(number)) refuse(name, "{} is outside the range of i32", number);
  return values_with(static_cast<std::int32_t>(number));
}

ArithmeticValues number_as(Complex number, DType dtype, std::string_view name) {
  if (!is_complex(dtype) && number.imag() != 0) {
    refuse(name, "is complex, but out is {}", to_string(dtype));
  }
  if (const double real = number.real(); is_integer(dtype)) {
    if (real != std::trunc(real) || real < -0x1p63 || real >= 0x1p63) {
      refuse(name, "{} is no value of {}, and integers are not promoted", real, to_string(dtype));
    }
    return number_as(static_cast<std::int64_t>(real), dtype, name);
  }
  check_range(number, dtype, name);
  return real_part_of(dtype) == DType::f64 ? values_with(number)
                                           : values_with(std::complex<float>{number});
}

void run_arithmetic(Context& ctx, Arithmetic operation, const ArrayOrNumber& a,
                    const ArrayOrNumber& b, const View& out) {
  const auto values = [&]() -> ArithmeticValues {
    const bool a_is_number = a.array() == nullptr;
    const ArrayOrNumber::Value& number = (a_is_number ? a : b).value();
    const char* const name = a_is_number ? "a" : "b";
    if (const auto* whole = std::get_if<std::int64_t>(&number)) {
      return number_as(*whole, out.dtype(), name);
    }
    if (const auto* other = std::get_if<Complex>(&number)) {
      return number_as(*other, out.dtype(), name);
    }
    return {};
  };
  invocation(reduce_arithmetic, {a.array(), b.array(), &out}, operation, values).run(ctx);
}

void run_arithmetic(Context& ctx, Arithmetic operation, const ConstView& x, const View& out) {
  static constexpr Names<ArithmeticProblem> names{.a = "x", .out = "out"};
  invocation(
      reduce_arithmetic, {.a = &x, .out = &out}, operation, [] { return ArithmeticValues{}; },
      names)
      .run(ctx);
}

}  // namespace
}  // namespace detail

using detail::Arithmetic;

Dims broadcast_shape(const Dims& a, const Dims& b) {
  Dims shape;
  for (int from_end = std::max(a.size(), b.size()); from_end > 0; --from_end) {
    const std::int64_t of_a = from_end <= a.size() ? a[-from_end] : 1;
    const std::int64_t of_b = from_end <= b.size() ? b[-from_end] : 1;
    if (of_a < 0) detail::refuse("a", "{} has a negative size", to_string(a));
    if (of_b < 0) detail::refuse("b", "{} has a negative size", to_string(b));
    if (of_a != of_b && of_a != 1 && of_b != 1) {
      detail::refuse("b", "shape {} does not broadcast with a's {}", to_string(b), to_string(a));
    }
    shape.push_back(of_a == 1 ? of_b : of_a);
  }
  return shape;
}

void add(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b, const View& out) {
  detail::run_arithmetic(ctx, Arithmetic::add, a, b, out);
}

void subtract(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b, const View& out) {
  detail::run_arithmetic(ctx, Arithmetic::subtract, a, b, out);
}

void multiply(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b, const View& out) {
  detail::run_arithmetic(ctx, Arithmetic::multiply, a, b, out);
}

void divide(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b, const View& out) {
  detail::run_arithmetic(ctx, Arithmetic::divide, a, b, out);
}

void maximum(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b, const View& out) {
  detail::run_arithmetic(ctx, Arithmetic::maximum, a, b, out);
}

void minimum(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b, const View& out) {
  detail::run_arithmetic(ctx, Arithmetic::minimum, a, b, out);
}

void exp(Context& ctx, const ConstView& x, const View& out) {
  detail::run_arithmetic(ctx, Arithmetic::exp, x, out);
}

void log(Context& ctx, const ConstView& x, const View& out) {
  detail::run_arithmetic(ctx, Arithmetic::log, x, out);
}

void sqrt(Context& ctx, const ConstView& x, const View& out) {
  detail::run_arithmetic(ctx, Arithmetic::sqrt, x, out);
}

void rsqrt(Context& ctx, const ConstView& x, const View& out) {
  detail::run_arithmetic(ctx, Arithmetic::rsqrt, x, out);
}

}  // namespace gemmet
