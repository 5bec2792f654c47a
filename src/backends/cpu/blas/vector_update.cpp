#include "backends/cpu/blas/candidates.hpp"
#include "backends/cpu/common/function_plan.hpp"
#include "backends/cpu/common/numbers.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/scalars.hpp"
#include "backends/cpu/common/simd.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class T>
struct Params {
  T* x;
  T* y;
  std::int64_t x_stride;
  std::int64_t y_stride;
  Accumulator<T> alpha;
};

/// `Conjugate` is whether just one of x and y is conjugated. y's own conjugation is folded into
/// alpha.
template <Routine Which, class T, bool Conjugate>
GEMMET_INLINE void update_range(const Params<T>* params, std::int64_t begin, std::int64_t end) {
  T* const x = params->x;
  T* const y = params->y;
  const std::int64_t x_stride = params->x_stride;
  const std::int64_t y_stride = params->y_stride;
  const auto alpha = params->alpha;
  const auto update = [=](T& from, T& to) {
    const T source = conjugated_if<Conjugate>(from);
    if constexpr (Which == Routine::axpy) {
      to = static_cast<T>(static_cast<Accumulator<T>>(to) +
                          times(alpha, static_cast<Accumulator<T>>(source)));
    } else if constexpr (Which == Routine::scal) {
      to = static_cast<T>(times(alpha, static_cast<Accumulator<T>>(to)));
    } else {
      if constexpr (Which == Routine::swap) from = conjugated_if<Conjugate>(to);
      to = source;
    }
  };
  if (x_stride == 1 && y_stride == 1) {
#pragma omp simd
    for (std::int64_t i = begin; i < end; ++i) update(x[i], y[i]);
  } else {
    for (std::int64_t i = begin; i < end; ++i) update(x[i * x_stride], y[i * y_stride]);
  }
}

/// axpy, scal, swap or copy. scal passes y as x too.
template <class T>
class VectorUpdate {
 public:
  VectorUpdate(Routine routine, const Operand& x, const Operand& y)
      : x_stride_(x.stride(0)),
        y_(y),
        loop_(x.conjugate != y.conjugate ? loop_for<!is_real<T>>(routine)
                                         : loop_for<false>(routine)) {}

  void operator()(const SwapArguments& arguments) const {
    run(arguments.data.x, arguments.data.y, 1);
  }

  void operator()(const VectorUpdateArguments& arguments) const {
    const auto [x, y] = arguments.data;
    run(x != nullptr ? x : y, y, value_of(arguments.alpha));
  }

 private:
  using Loop = void (*)(const Params<T>*, std::int64_t, std::int64_t);

  void run(std::byte* x, std::byte* y, std::complex<double> alpha) const {
    const Params<T> params{reinterpret_cast<T*>(x), reinterpret_cast<T*>(y), x_stride_,
                           y_.stride(0),
                           scalar_as<Accumulator<T>>(y_.conjugate ? std::conj(alpha) : alpha)};
    parallel_for(y_.size(0), 1,
                 [&](std::int64_t begin, std::int64_t end) { loop_(&params, begin, end); });
  }

  template <bool Conjugate>
  static Loop loop_for(Routine routine) {
    switch (routine) {
      case Routine::axpy: return dispatch_avx2<update_range<Routine::axpy, T, Conjugate>>();
      case Routine::scal: return dispatch_avx2<update_range<Routine::scal, T, false>>();
      case Routine::swap: return dispatch_avx2<update_range<Routine::swap, T, Conjugate>>();
      default: return dispatch_avx2<update_range<Routine::copy, T, Conjugate>>();
    }
  }

  std::int64_t x_stride_;
  Operand y_;
  Loop loop_;
};

template <class P>
Offer offer_update(Routine routine, const Operand& x, const Operand& y) {
  return with_type(y.dtype, [&]<class T>() {
    return offer_function<P>("update", VectorUpdate<T>{routine, x, y});
  });
}

}  // namespace

Offer vector_update(const VectorUpdateProblem& problem, const Planner& /*planner*/) {
  return offer_update<VectorUpdateProblem>(problem.routine, problem.x ? problem.x : problem.y,
                                           problem.y);
}

Offer vector_swap(const SwapProblem& problem, const Planner& /*planner*/) {
  return offer_update<SwapProblem>(Routine::swap, problem.x, problem.y);
}

}  // namespace gemmet::detail::cpu
