#pragma once

#include <cmath>
#include <limits>
#include <optional>

#include "backends/cpu/pool/row_pooling.hpp"
#include "core/compensated_sum.hpp"
#include "core/inline.hpp"

namespace gemmet::detail::cpu {

/// A maximum that propagates NaN, or a sum.
template <class Number, bool IsMax>
struct Reducer {
  using Real = Number;
  static constexpr bool is_max = IsMax;
  static constexpr Real identity = IsMax ? -std::numeric_limits<Real>::infinity() : 0;

  GEMMET_INLINE static Real combine(Real total, Real value) {
    if constexpr (!IsMax) return total + value;
    const Real larger = value > total ? value : total;
    return std::isnan(value) ? value : larger;
  }
};

/// Reduces any number of rows into `accumulators`, several in a pass.
template <class R>
class RowReducer {
 public:
  using Real = typename R::Real;

  RowReducer(const RowPoolParams& params, std::int64_t stride, std::int64_t count,
             Real* accumulators)
      : params_(params), stride_(stride), count_(count), accumulators_(accumulators) {}

  GEMMET_INLINE void add(const std::byte* row) {
    if (pending_ == rows_.size()) make_room();
    if (params_.reads_in_place) {
      // Short rows defeat the hardware prefetcher.
      constexpr std::int64_t ahead = 2048;
      for (std::int64_t at = 0; at < count_ * std::int64_t{sizeof(Real)}; at += 64) {
        __builtin_prefetch(row + ahead + at);
      }
    } else {
      params_.load(row, stride_, count_, buffers_[pending_].data());
      row = buffers_[pending_].data();
    }
    rows_[pending_++] = reinterpret_cast<const Real*>(row);
  }

  GEMMET_INLINE void flush() {
    if (pending_ == 1) pass<1>();
    if (pending_ == 2) pass<2>();
    if (pending_ == 3) pass<3>();
    if (pending_ == 4) pass<4>();
    if (pending_ == 5) pass<5>();
    if (!partials_) return;
    for (std::int64_t i = 0; i < count_; ++i) accumulators_[i] += (*partials_)[i].value();
  }

 private:
  static constexpr std::size_t most_rows = 5;
  static constexpr std::int64_t passes_per_partial = 32;

  GEMMET_INLINE void make_room() {
    pass<most_rows>();
    rows_[0] = accumulators_;
    pending_ = 1;
    // A long sum is a Kahan sum of partial sums, or its last addends would be rounded away.
    if (R::is_max || ++passes_ % passes_per_partial != 0) return;
    auto& partials = partials_ ? *partials_ : partials_.emplace();
    for (std::int64_t i = 0; i < count_; ++i) partials[i].add(accumulators_[i]);
    pending_ = 0;
  }

  template <std::size_t Count>
  GEMMET_INLINE void pass() {
    std::array<const Real*, Count> rows;
    for (std::size_t row = 0; row < Count; ++row) rows[row] = rows_[row];
    Real* const accumulators = accumulators_;
    const std::int64_t count = count_;
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) {
      Real value = rows[0][i];
      for (std::size_t row = 1; row < Count; ++row) value = R::combine(value, rows[row][i]);
      accumulators[i] = value;
    }
  }

  const RowPoolParams& params_;
  std::int64_t stride_;
  std::int64_t count_;
  Real* accumulators_;
  std::size_t pending_ = 0;
  std::array<const Real*, most_rows> rows_{};
  std::array<RowBuffer, most_rows> buffers_;
  std::int64_t passes_ = 0;
  std::optional<std::array<CompensatedSum<Real>, row_capacity>> partials_;
};

/// `visit(Reducer{})`, with the reducer of a problem.
template <class Visit>
PoolRowKernel with_reducer(const PoolProblem& problem, const Visit& visit) {
  if (problem.x.dtype == DType::f64) {
    return problem.is_max ? visit(Reducer<double, true>{}) : visit(Reducer<double, false>{});
  }
  return problem.is_max ? visit(Reducer<float, true>{}) : visit(Reducer<float, false>{});
}

}  // namespace gemmet::detail::cpu
