// Levels 2 and 3. gemv and ger are products.

#include <gemmet/blas.hpp>

#include "ops/blas_checks.hpp"
#include "ops/matmul.hpp"
#include "plan/normalise.hpp"

namespace gemmet::blas {
namespace {

using detail::check_like;
using detail::check_operand;
using detail::ContextState;
using detail::Kind;
using detail::refuse;

bool is_upper(Triangle triangle) {
  if (triangle > Triangle::upper) {
    refuse("triangle", "{} is no Triangle", static_cast<int>(triangle));
  }
  return triangle == Triangle::upper;
}

struct TriangularCall {
  Kind kind;
  detail::Triangle triangle;
  std::string_view out_name;
  const Scalar& alpha;
  const Scalar& beta;
};

void run(Context& ctx, const ConstView& a, const View& out, const TriangularCall& call) {
  if (detail::is_16_bit_float(a.dtype())) {
    throw Unsupported(fmt::format("a: syrk and trsm take no {}", to_string(a.dtype())));
  }
  ContextState& state = ContextState::of(ctx);
  const detail::Views views{.a = &a, .out = &out};
  detail::Arguments arguments =
      detail::bind(ctx.device(), views, {.a = "a", .out = call.out_name}, call.alpha, call.beta);
  if (out.layout().element_count() == 0) return;
  detail::Problem problem = detail::problem_of(call.kind, views, state.backend().traits());
  problem.triangle = call.triangle;
  // Here an alpha of 0 is left to the vendor, which then does not read a.
  problem.formula = {call.alpha.address() != nullptr ? ScalarUse::any : ScalarUse::host,
                     detail::beta_use(call.beta),
                     {}};
  normalise(problem);
  detail::Submission{state}.run(problem, arguments);
}

}  // namespace

void gemv(Context& ctx, const ConstView& a, const ConstView& x, const View& y,
          const GemvOptions& options) {
  check_operand(a, "a", 2);
  check_like(x, "x", a, "a", {a.shape()[1]});
  check_like(y, "y", a, "a", {a.shape()[0]});
  ContextState& state = ContextState::of(ctx);
  submit(state, check_matmul_as({.a = "a", .b = "x", .out = "y"}, state, a,
                                x.reshape({a.shape()[1], 1}), y.reshape({a.shape()[0], 1}),
                                {.alpha = options.alpha, .beta = options.beta}));
}

void ger(Context& ctx, const ConstView& x, const ConstView& y, const View& a,
         const GerOptions& options) {
  check_operand(a, "a", 2);
  check_like(x, "x", a, "a", {a.shape()[0]});
  check_like(y, "y", a, "a", {a.shape()[1]});
  ContextState& state = ContextState::of(ctx);
  submit(state,
         check_matmul_as({.a = "x", .b = "y", .out = "a"}, state, x.reshape({a.shape()[0], 1}),
                         y.reshape({1, a.shape()[1]}), a, {.alpha = options.alpha, .beta = 1}));
}

void syrk(Context& ctx, const ConstView& a, const View& c, const SyrkOptions& options) {
  check_operand(a, "a", 2);
  check_like(c, "c", a, "a", {a.shape()[0], a.shape()[0]});
  detail::check_writable(c.layout(), "c");
  run(ctx, a, c,
      {Kind::syrk, {.is_upper = is_upper(options.triangle)}, "c", options.alpha, options.beta});
}

void trsm(Context& ctx, const ConstView& a, const View& b, const TrsmOptions& options) {
  if (options.side > Side::right) refuse("side", "{} is no Side", static_cast<int>(options.side));
  const bool is_right = options.side == Side::right;
  check_operand(b, "b", 2);
  const std::int64_t order = b.shape()[is_right ? 1 : 0];
  check_like(a, "a", b, "b", {order, order});
  detail::check_writable(b.layout(), "b");
  // x a = b is a^T x^T = b^T.
  run(ctx, is_right ? a.t() : a, is_right ? b.t() : b,
      {Kind::trsm,
       {is_upper(options.triangle) != is_right, options.unit_diagonal},
       "b",
       options.alpha,
       0});
}

}  // namespace gemmet::blas
