#include "backends/cpu/candidates.hpp"
#include "backends/cpu/epilogue.hpp"
#include "backends/cpu/numbers.hpp"
#include "backends/cpu/parallel.hpp"
#include "backends/cpu/simd.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class T>
struct Update {
  T* x;
  T* y;
  std::int64_t x_stride;
  std::int64_t y_stride;
  Wide<T> alpha;
};

/// `Conjugate` says that x and y differ in that. y's own conjugation is folded into alpha.
template <Routine Which, class T, bool Conjugate>
GEMMET_INLINE void update_range(const Update<T>* work, std::int64_t begin, std::int64_t end) {
  T* const x = work->x;
  T* const y = work->y;
  const std::int64_t x_stride = work->x_stride;
  const std::int64_t y_stride = work->y_stride;
  const auto alpha = work->alpha;
  const auto update = [=](T& from, T& to) {
    const T source = conjugated_if<Conjugate>(from);
    if constexpr (Which == Routine::axpy) {
      to = static_cast<T>(static_cast<Wide<T>>(to) + times(alpha, static_cast<Wide<T>>(source)));
    } else if constexpr (Which == Routine::scal) {
      to = static_cast<T>(times(alpha, static_cast<Wide<T>>(to)));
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

template <class T>
class VectorUpdate final : public Plan {
 public:
  explicit VectorUpdate(const Problem& problem)
      : Plan("update"),
        x_(problem.a ? problem.a : problem.out),
        y_(problem.out),
        loop_(x_.conjugate != y_.conjugate ? loop_for<!is_real<T>>(problem.routine)
                                           : loop_for<false>(problem.routine)) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const std::complex<double> alpha = Epilogue::resolve(arguments).alpha.value;
    Update<T> work{
        reinterpret_cast<T*>(arguments.data.a != nullptr ? arguments.data.a : arguments.data.out),
        reinterpret_cast<T*>(arguments.data.out),
        x_.stride(0),
        y_.stride(0),
        {}};
    work.alpha = scalar_as<Wide<T>>(y_.conjugate ? std::conj(alpha) : alpha);
    parallel_for(y_.size(0), 1,
                 [&](std::int64_t begin, std::int64_t end) { loop_(&work, begin, end); });
  }

 private:
  using Loop = void (*)(const Update<T>*, std::int64_t, std::int64_t);

  template <bool Conjugate>
  static Loop loop_for(Routine routine) {
    switch (routine) {
      case Routine::axpy: return fastest<update_range<Routine::axpy, T, Conjugate>>();
      case Routine::scal: return fastest<update_range<Routine::scal, T, false>>();
      case Routine::swap: return fastest<update_range<Routine::swap, T, Conjugate>>();
      default: return fastest<update_range<Routine::copy, T, Conjugate>>();
    }
  }

  Operand x_;
  Operand y_;
  Loop loop_;
};

}  // namespace

Offer vector_update(const Problem& problem, const Planner& /*planner*/) {
  if (is_reduction(problem.routine)) return refusal("it is a reduction");
  return with_type(problem.out.dtype, [&]<class T>() { return offer<VectorUpdate<T>>(problem); });
}

}  // namespace gemmet::detail::cpu
