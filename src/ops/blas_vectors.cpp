// Level 1.

#include "families/blas_vectors.hpp"

#include <gemmet/blas.hpp>

#include "ops/blas_checks.hpp"
#include "ops/call.hpp"
#include "ops/scalars.hpp"

namespace gemmet::blas {
namespace {

using namespace detail;

void check_pair(const ConstView& x, const ConstView& y) {
  check_blas_dtype(x, "x");
  check_like(y, "y", x, "x", x.shape());
}

DType result_dtype(Routine routine, DType x) {
  if (routine == Routine::iamax) return DType::i64;
  return routine == Routine::dot ? accumulator_of(x) : real_part_of(accumulator_of(x));
}

struct UpdateSettings {
  Routine routine;
  ScalarUse alpha;

  auto fields() const {
    const auto& [first, second] = *this;
    return std::tie(first, second);
  }
};

void reduce_update(Request<VectorUpdateProblem>& request, const UpdateSettings& settings) {
  request.problem.routine = settings.routine;
  request.problem.alpha = settings.alpha;
}

/// x is null for scal.
void update(Context& ctx, Routine routine, const Scalar& alpha, const ConstView* x, const View& y) {
  const Names<VectorUpdateProblem> names{"x", x != nullptr ? "y" : "x"};
  invocation(
      reduce_update, {x, &y}, {routine, std::max(alpha_use(alpha), ScalarUse::host)},
      [&] { return scalars_of(alpha, 0, y, names.y); }, names)
      .run(ctx);
}

void reduce_reduction(Request<VectorReductionProblem>& request, const Routine& routine) {
  request.problem.routine = routine;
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
  invocation(reduce_reduction, {&x, y, &result}, routine).run(ctx);
}

template <class Result>
Result reduce_to_host(Context& ctx, Routine routine, const ConstView& x,
                      const ConstView* y = nullptr) {
  check_blas_dtype(x, "x");
  const Submission submission{ContextState::of(ctx)};
  submission.forbid_capture("return a result to the host");
  const DType dtype = result_dtype(routine, x.dtype());
  const View cell{ctx.device(), submission.result_cell(), vector_bytes, Layout{dtype, {}}};
  reduce(ctx, routine, x, y, cell);
  const auto fetch = [&](auto value) {
    submission.queue().transfer(&value, cell.data(), cell.layout().span_bytes());
    submission.synchronize();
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
  update(ctx, Routine::axpy, alpha, &x, y);
}

void scal(Context& ctx, const Scalar& alpha, const View& x) {
  check_blas_dtype(x, "x");
  update(ctx, Routine::scal, alpha, nullptr, x);
}

void copy(Context& ctx, const ConstView& x, const View& y) {
  check_pair(x, y);
  update(ctx, Routine::copy, 1, &x, y);
}

// NOLINTNEXTLINE(bugprone-exception-escape): this is BLAS's swap, not the standard's.
void swap(Context& ctx, const View& x, const View& y) {
  check_pair(x, y);
  invocation(as_given<SwapProblem>, {&x, &y}).run(ctx);
}

}  // namespace gemmet::blas
