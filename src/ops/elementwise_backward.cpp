#include <gemmet/backward/elementwise.hpp>

#include "families/binary_gradient.hpp"
#include "families/pointwise_gradient.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"
#include "ops/scalars.hpp"

namespace gemmet {
namespace detail {
namespace {

struct UnarySettings {
  Derivative derivative;
  Activation activation;

  auto fields() const { return std::tie(derivative, activation); }
};

void reduce_unary_gradient(Request<PointwiseGradientProblem>& request,
                           const UnarySettings& settings) {
  PointwiseGradientProblem& problem = request.problem;
  problem.derivative = settings.derivative;
  problem.activation = settings.activation;
  check_real(problem.x, "a gradient");
  check_dout(problem.dout, problem.x.shape, problem.x.dtype);
  check_gradient(problem.dx, "dx", problem.x, "x");
  check_range(settings.activation, problem.x.dtype);
}

void run_unary_gradient(Context& ctx, const UnarySettings& settings, const ConstView& x,
                        const ConstView& dout, const View& dx, const Scalar& alpha = 1) {
  invocation(reduce_unary_gradient, {.x = &x, .dout = &dout, .dx = &dx}, settings, [&] {
    return scalars_of(alpha, 0, dx, "dx");
  }).run(ctx);
}

struct BinarySettings {
  Binary operation;
  Activation activation;
  bool accumulate;
  /// Whether b is gated_activate's x, against which a broadcasts.
  bool b_has_shape;

  auto fields() const { return std::tie(operation, activation, accumulate, b_has_shape); }
};

void reduce_binary_gradient(Request<BinaryGradientProblem>& request,
                            const BinarySettings& settings) {
  BinaryGradientProblem& problem = request.problem;
  const Names<BinaryGradientProblem>& names = request.names;
  auto& [a, b, dout, da, db] = problem.named();
  problem.operation = settings.operation;
  problem.activation = settings.activation;
  problem.accumulate = settings.accumulate;
  if (!a && !b) refuse("b", "is a number, and so is a; one must be an array");
  const DType dtype = a ? a.dtype : b.dtype;
  check_real(a ? a : b, "a gradient", a ? names.a : names.b);
  if (b && b.dtype != dtype) {
    refuse(names.b, "is {}, but {} is {}", to_string(b.dtype), names.a, to_string(dtype));
  }
  check_range(settings.activation, dtype);
  const Dims shape = settings.b_has_shape ? b.shape : broadcast_shape(a.shape, b.shape);
  check_dout(dout, shape, dtype);
  check_parameter_gradient(da, names.da, a, a ? names.a : "array a");
  check_parameter_gradient(db, names.db, b, b ? names.b : "array b");
  broadcast_to_out(a, names.a, shape);
  broadcast_to_out(b, names.b, shape);
  raise_rank(da, shape.size());
  raise_rank(db, shape.size());
}

/// The one of a and b that is a number, if either is.
Scalars number_among(const ArrayOrNumber& a, const ArrayOrNumber& b, const ConstView& dout) {
  const bool a_is_number = a.array() == nullptr;
  const ArrayOrNumber::Value& value = (a_is_number ? a : b).value();
  std::complex<double> number;
  if (const auto* whole = std::get_if<std::int64_t>(&value)) number = static_cast<double>(*whole);
  if (const auto* other = std::get_if<std::complex<double>>(&value)) number = *other;
  return {.beta = factor_of(number, a_is_number ? "a" : "b", dout, "dout")};
}

void run_binary_gradient(Context& ctx, Binary operation, const ArrayOrNumber& a,
                         const ArrayOrNumber& b, const ConstView& dout,
                         const BinaryGradients& gradients) {
  invocation(
      reduce_binary_gradient,
      {a.array(), b.array(), &dout, address_or_null(gradients.da), address_or_null(gradients.db)},
      {operation, {}, gradients.accumulate, false}, [&] { return number_among(a, b, dout); })
      .run(ctx);
}

}  // namespace
}  // namespace detail

using detail::Binary;
using detail::Derivative;

void activate_backward(Context& ctx, const ConstView& x, Activation activation,
                       const ConstView& dout, const View& dx, const ActivateOptions& options) {
  detail::run_unary_gradient(ctx, {Derivative::activation, activation}, x, dout, dx, options.alpha);
}

void gated_activate_backward(Context& ctx, const ConstView& x, const ConstView& gate,
                             Activation activation, const ConstView& dout,
                             const GatedGradients& gradients) {
  using namespace detail;
  static constexpr Names<BinaryGradientProblem> names{"gate", "x", "dout", "dgate", "dx"};
  invocation(
      reduce_binary_gradient,
      {&gate, &x, &dout, address_or_null(gradients.dgate), address_or_null(gradients.dx)},
      {Binary::gated, activation, false, true}, [] { return Scalars{}; }, names)
      .run(ctx);
}

void add_backward(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b,
                  const ConstView& dout, const BinaryGradients& gradients) {
  detail::run_binary_gradient(ctx, Binary::add, a, b, dout, gradients);
}

void subtract_backward(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b,
                       const ConstView& dout, const BinaryGradients& gradients) {
  detail::run_binary_gradient(ctx, Binary::subtract, a, b, dout, gradients);
}

void multiply_backward(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b,
                       const ConstView& dout, const BinaryGradients& gradients) {
  detail::run_binary_gradient(ctx, Binary::gated, a, b, dout, gradients);
}

void divide_backward(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b,
                     const ConstView& dout, const BinaryGradients& gradients) {
  detail::run_binary_gradient(ctx, Binary::divide, a, b, dout, gradients);
}

void maximum_backward(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b,
                      const ConstView& dout, const BinaryGradients& gradients) {
  detail::run_binary_gradient(ctx, Binary::maximum, a, b, dout, gradients);
}

void minimum_backward(Context& ctx, const ArrayOrNumber& a, const ArrayOrNumber& b,
                      const ConstView& dout, const BinaryGradients& gradients) {
  detail::run_binary_gradient(ctx, Binary::minimum, a, b, dout, gradients);
}

void exp_backward(Context& ctx, const ConstView& x, const ConstView& dout, const View& dx) {
  detail::run_unary_gradient(ctx, {Derivative::exp, {}}, x, dout, dx);
}

void log_backward(Context& ctx, const ConstView& x, const ConstView& dout, const View& dx) {
  detail::run_unary_gradient(ctx, {Derivative::reciprocal, {}}, x, dout, dx);
}

void sqrt_backward(Context& ctx, const ConstView& x, const ConstView& dout, const View& dx) {
  detail::run_unary_gradient(ctx, {Derivative::sqrt, {}}, x, dout, dx);
}

void rsqrt_backward(Context& ctx, const ConstView& x, const ConstView& dout, const View& dx) {
  detail::run_unary_gradient(ctx, {Derivative::rsqrt, {}}, x, dout, dx);
}

}  // namespace gemmet
