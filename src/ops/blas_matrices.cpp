// Levels 2 and 3. gemv and ger are GEMMs.

#include <gemmet/blas.hpp>

#include "families/blas_triangular.hpp"
#include "ops/blas_checks.hpp"
#include "ops/matmul.hpp"
#include "ops/scalars.hpp"

namespace gemmet::blas {
namespace {

using detail::check_like;
using detail::check_matrix;
using detail::refuse;
using detail::TriangularProblem;

bool is_upper(Triangle triangle) {
  if (triangle > Triangle::upper) {
    refuse("triangle", "{} is no Triangle", static_cast<int>(triangle));
  }
  return triangle == Triangle::upper;
}

struct TriangularSettings {
  bool is_trsm;
  detail::Triangle triangle;
  detail::Epilogue epilogue;

  auto fields() const {
    const auto& [first, second, third] = *this;
    return std::tie(first, second, third);
  }
};

void reduce_triangular(detail::Request<TriangularProblem>& request,
                       const TriangularSettings& settings) {
  TriangularProblem& problem = request.problem;
  if (detail::is_16_bit_float(problem.a.dtype)) {
    throw Unsupported(fmt::format("a: syrk and trsm take no {}", to_string(problem.a.dtype)));
  }
  problem.is_trsm = settings.is_trsm;
  problem.triangle = settings.triangle;
  problem.epilogue = settings.epilogue;
}

void run_triangular(Context& ctx, bool is_trsm, detail::Triangle triangle, const ConstView& a,
                    const View& out, const Scalar& alpha, const Scalar& beta) {
  const detail::Names<TriangularProblem> names{"a", is_trsm ? "b" : "c"};
  const detail::Epilogue scalars{alpha.address() != nullptr ? ScalarUse::any : ScalarUse::host,
                                 detail::beta_use(beta)};
  detail::invocation(
      reduce_triangular, {&a, &out}, {is_trsm, triangle, scalars},
      [&] { return detail::scalars_of(alpha, beta, out, names.out); }, names)
      .run(ctx);
}

}  // namespace

void gemv(Context& ctx, const ConstView& a, const ConstView& x, const View& y,
          const GemvOptions& options) {
  check_matrix(a, "a");
  check_like(x, "x", a, "a", {a.shape()[1]});
  check_like(y, "y", a, "a", {a.shape()[0]});
  detail::matmul_as({.a = "a", .b = "x", .out = "y"}, ctx, a, x, y,
                    {.alpha = options.alpha, .beta = options.beta});
}

void ger(Context& ctx, const ConstView& x, const ConstView& y, const View& a,
         const GerOptions& options) {
  check_matrix(a, "a");
  check_like(x, "x", a, "a", {a.shape()[0]});
  check_like(y, "y", a, "a", {a.shape()[1]});
  detail::matmul_as({.a = "x", .b = "y", .out = "a"}, ctx, x.reshape({a.shape()[0], 1}),
                    y.reshape({1, a.shape()[1]}), a, {.alpha = options.alpha, .beta = 1});
}

void syrk(Context& ctx, const ConstView& a, const View& c, const SyrkOptions& options) {
  check_matrix(a, "a");
  check_like(c, "c", a, "a", {a.shape()[0], a.shape()[0]});
  run_triangular(ctx, false, {.is_upper = is_upper(options.triangle)}, a, c, options.alpha,
                 options.beta);
}

void trsm(Context& ctx, const ConstView& a, const View& b, const TrsmOptions& options) {
  if (options.side > Side::right) refuse("side", "{} is no Side", static_cast<int>(options.side));
  const bool is_right = options.side == Side::right;
  check_matrix(b, "b");
  const std::int64_t order = b.shape()[is_right ? 1 : 0];
  check_like(a, "a", b, "b", {order, order});
  detail::check_writable(b.layout(), "b");
  // x a = b is a^T x^T = b^T.
  run_triangular(ctx, true, {is_upper(options.triangle) != is_right, options.unit_diagonal},
                 is_right ? a.t() : a, is_right ? b.t() : b, options.alpha, 0);
}

}  // namespace gemmet::blas
