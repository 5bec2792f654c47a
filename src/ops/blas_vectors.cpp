// Level 1.

#include <gemmet/blas.hpp>

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/overlap.hpp"
#include "ops/blas_checks.hpp"
#include "plan/normalise.hpp"

namespace gemmet::blas {
namespace {

using namespace detail;

void check_pair(const ConstView& x, const ConstView& y) {
  check_operand(x, "x", 1);
  check_like(y, "y", x, "x", x.shape());
}

DType result_dtype(Routine routine, DType x) {
  if (routine == Routine::iamax) return DType::i64;
  return routine == Routine::dot ? accumulator_of(x) : real_part_of(accumulator_of(x));
}

void run(Context& ctx, Routine routine, const Views& views, const Names& names,
         const Scalar& alpha) {
  ContextState& state = ContextState::of(ctx);
  check_writable(views.out->layout(), names.out);
  // An element-wise routine's x may be exactly y, as a residual may be out.
  const bool in_place = !is_reduction(routine) && views.a != nullptr &&
                        views.a->data() == views.out->data() &&
                        views.a->device() == views.out->device() &&
                        same_placement(views.a->layout(), views.out->layout());
  Arguments arguments =
      detail::bind(ctx.device(), in_place ? Views{.out = views.out} : views, names, alpha, 0);
  if (in_place) arguments.data.a = arguments.data.out;
  if (views.out->layout().element_count() == 0) return;

  Problem problem = problem_of(Kind::vector, views, state.backend().traits());
  problem.routine = routine;
  problem.formula.alpha = std::max(alpha_use(alpha), ScalarUse::host);
  if (is_reduction(routine)) problem.out.shape = problem.out.strides = {1};
  normalise(problem);
  Submission{state}.run(problem, arguments);
}

/// y is null but for dot.
void reduce(Context& ctx, Routine routine, const ConstView& x, const ConstView* y,
            const View& result) {
  check_pair(x, y != nullptr ? *y : x);
  if (result.layout().element_count() != 1) {
    refuse("result", "needs one element, not shape {}", to_string(result.shape()));
  }
  const DType usual = result_dtype(routine, x.dtype());
  const bool may_be_narrow = routine != Routine::iamax && is_16_bit_float(x.dtype());
  if (result.dtype() != usual && !(may_be_narrow && result.dtype() == x.dtype())) {
    refuse("result", "is {}, and must be {}", to_string(result.dtype()), to_string(usual));
  }
  run(ctx, routine, {.a = &x, .b = y, .out = &result}, {.a = "x", .b = "y", .out = "result"}, 1);
}

template <class Result>
Result reduce_to_host(Context& ctx, Routine routine, const ConstView& x,
                      const ConstView* y = nullptr) {
  check_operand(x, "x", 1);
  const Submission submission{ContextState::of(ctx)};
  submission.forbid_capture("return a result to the host");
  const DType dtype = result_dtype(routine, x.dtype());
  const View cell{ctx.device(), submission.result_cell(), vector_bytes, Layout{dtype, {}}};
  reduce(ctx, routine, x, y, cell);
  const auto fetch = [&](auto value) {
    submission.queue().transfer(&value, cell.data(), cell.layout().span_bytes());
    submission.queue().synchronize();
    return value;
  };
  if constexpr (std::is_same_v<Result, std::int64_t>) {
    return fetch(Result{});
  } else {
    // A real number is the start of a complex one.
    return real_part_of(dtype) == DType::f32 ? Result{fetch(std::complex<float>{})}
                                             : fetch(Result{});
  }
}

using Complex = std::complex<double>;
constexpr Names pair_names{.a = "x", .out = "y"};

}  // namespace

double asum(Context& ctx, const ConstView& x) {
  return reduce_to_host<Complex>(ctx, Routine::asum, x).real();
}

void asum(Context& ctx, const ConstView& x, const View& result) {
  reduce(ctx, Routine::asum, x, nullptr, result);
}

double nrm2(Context& ctx, const ConstView& x) {
  return reduce_to_host<Complex>(ctx, Routine::nrm2, x).real();
}

void nrm2(Context& ctx, const ConstView& x, const View& result) {
  reduce(ctx, Routine::nrm2, x, nullptr, result);
}

std::optional<std::int64_t> iamax(Context& ctx, const ConstView& x) {
  const auto index = reduce_to_host<std::int64_t>(ctx, Routine::iamax, x);
  return index < 0 ? std::nullopt : std::optional{index};
}

void iamax(Context& ctx, const ConstView& x, const View& result) {
  reduce(ctx, Routine::iamax, x, nullptr, result);
}

template <Number Result>
Result dot(Context& ctx, const ConstView& x, const ConstView& y) {
  if constexpr (std::is_same_v<Result, double>) {
    if (is_complex(x.dtype())) {
      refuse("x", "is {}, so call dot<std::complex<double>>", to_string(x.dtype()));
    }
    return dot<Complex>(ctx, x, y).real();
  } else {
    return reduce_to_host<Complex>(ctx, Routine::dot, x, &y);
  }
}

template double dot(Context&, const ConstView&, const ConstView&);
template std::complex<double> dot(Context&, const ConstView&, const ConstView&);

void dot(Context& ctx, const ConstView& x, const ConstView& y, const View& result) {
  reduce(ctx, Routine::dot, x, &y, result);
}

std::complex<double> dotc(Context& ctx, const ConstView& x, const ConstView& y) {
  return dot<std::complex<double>>(ctx, x.conj(), y);
}

void dotc(Context& ctx, const ConstView& x, const ConstView& y, const View& result) {
  dot(ctx, x.conj(), y, result);
}

void axpy(Context& ctx, const Scalar& alpha, const ConstView& x, const View& y) {
  check_pair(x, y);
  run(ctx, Routine::axpy, {.a = &x, .out = &y}, pair_names, alpha);
}

void scal(Context& ctx, const Scalar& alpha, const View& x) {
  check_operand(x, "x", 1);
  run(ctx, Routine::scal, {.out = &x}, {.out = "x"}, alpha);
}

void copy(Context& ctx, const ConstView& x, const View& y) {
  check_pair(x, y);
  run(ctx, Routine::copy, {.a = &x, .out = &y}, pair_names, 1);
}

// NOLINTNEXTLINE(bugprone-exception-escape): this is BLAS's swap, not the standard's.
void swap(Context& ctx, const View& x, const View& y) {
  check_pair(x, y);
  check_writable(x.layout(), "x");
  run(ctx, Routine::swap, {.a = &x, .out = &y}, pair_names, 1);
}

}  // namespace gemmet::blas
