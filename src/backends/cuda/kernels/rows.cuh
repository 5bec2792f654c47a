#pragma once

// What the kernels for softmax and the row norms share.

#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/numbers.cuh"
#include "backends/cuda/kernels/rows.hpp"
#include "core/compensated_sum.hpp"
#include "core/row_math.hpp"

namespace gemmet::detail::cuda::kernels {

/// The two numbers of a survey or a tally.
template <class Real>
struct alignas(2 * sizeof(Real)) Totals {
  Real first;
  Real second;
};

template <bool IsSurvey, class Real>
__device__ __forceinline__ Totals<Real> merged(Totals<Real> left, Totals<Real> right) {
  return {left.first + right.first,
          IsSurvey ? larger(left.second, right.second) : left.second + right.second};
}

template <bool IsSurvey, class Real>
__device__ __forceinline__ Totals<Real> no_totals() {
  return {0, IsSurvey ? static_cast<Real>(-INFINITY) : Real{0}};
}

/// Gathers the totals of many short runs of a row, with no drift in its sums.
template <bool IsSurvey, class Real>
class LongTotals {
 public:
  __device__ __forceinline__ void add(Totals<Real> run) {
    first_.add(run.first);
    if constexpr (IsSurvey) {
      top_ = larger(top_, run.second);
    } else {
      second_.add(run.second);
    }
  }
  __device__ __forceinline__ Totals<Real> value() const {
    return {first_.value(), IsSurvey ? top_ : second_.value()};
  }

 private:
  CompensatedSum<Real> first_;
  CompensatedSum<Real> second_;
  Real top_ = -INFINITY;
};

/// Adds one value to a survey's or a tally's totals.
template <bool IsSurvey, class Row, class Real>
__device__ __forceinline__ void gather(const Row& row, Real value, Totals<Real>& totals) {
  if constexpr (IsSurvey) {
    row.survey(value, totals.first, totals.second);
  } else {
    Row::tally(row.term(value), totals.first, totals.second);
  }
}

/// `step` threads lie between two lanes of a row.
template <bool IsSurvey, class Real>
__device__ __forceinline__ Totals<Real> across_lanes(Totals<Real> own, int lane, int lanes,
                                                     int step) {
  __shared__ Totals<Real> shared[block_threads];
  if (lanes == 1) return own;
  shared[threadIdx.x] = own;
  __syncthreads();
  for (int half = lanes / 2; half > 0; half /= 2) {
    if (lane < half) {
      shared[threadIdx.x] = own = merged<IsSurvey>(own, shared[threadIdx.x + (half * step)]);
    }
    __syncthreads();
  }
  own = shared[threadIdx.x - (lane * step)];
  __syncthreads();
  return own;
}

/// A thread's place among a block's rows and their lanes.
struct Seat {
  __device__ __forceinline__ explicit Seat(const Rows& work)
      : lanes(1 << work.lanes_log),
        rows(block_threads >> work.lanes_log),
        lane(work.goes_across ? threadIdx.x >> (block_threads_log - work.lanes_log)
                              : threadIdx.x & (lanes - 1)),
        row(work.goes_across ? threadIdx.x & (rows - 1) : threadIdx.x >> work.lanes_log),
        step(work.goes_across ? rows : 1) {}
  int lanes;
  int rows;
  int lane;
  int row;
  int step;
};

/// One of the first two passes, over a block's lanes. `for_each_value(use)` passes each of the
/// thread's values to `use`, and they may be many only if `IsLong`.
template <bool IsSurvey, bool IsLong, class Real, class Row, class ForEach>
__device__ __forceinline__ Totals<Real> totals_of(const Row& row, const Seat& seat,
                                                  const ForEach& for_each_value) {
  Totals<Real> totals = no_totals<IsSurvey, Real>();
  [[maybe_unused]] LongTotals<IsSurvey, Real> all;
  for_each_value([&](Real value, auto /*entry*/) {
    gather<IsSurvey>(row, value, totals);
    if constexpr (IsLong) {
      all.add(totals);
      totals = no_totals<IsSurvey, Real>();
    }
  });
  return across_lanes<IsSurvey>(IsLong ? all.value() : totals, seat.lane, seat.lanes, seat.step);
}

template <bool IsLong, class Real, class Row, class ForEach>
__device__ __forceinline__ void measure_row(Row& row, const Seat& seat,
                                            const ForEach& for_each_value) {
  const Totals<Real> survey = totals_of<true, IsLong, Real>(row, seat, for_each_value);
  row.end_survey(survey.first, survey.second);
  const Totals<Real> tally = totals_of<false, IsLong, Real>(row, seat, for_each_value);
  row.end_tally(tally.first, tally.second);
}

/// The entries of a row that are not masked.
template <class Row>
__device__ __forceinline__ std::int64_t length_of(const Rows& work, const Offsets& start) {
  const std::int64_t size = work.entries.count;
  const void* const lengths = work.formula.data.c;
  if (Row::is_norm || (lengths == nullptr && work.causal == Causal::none)) return size;
  std::int64_t given = size;
  if (lengths != nullptr) {
    given = work.is_wide.c ? static_cast<const std::int64_t*>(lengths)[start.c]
                           : static_cast<const std::int32_t*>(lengths)[start.c];
  }
  return unmasked_length(size, given, work.causal, start.d, work.queries);
}

template <class T, class Row>
__device__ __forceinline__ Row begin_row(const Rows& work, const T* x, bool exists) {
  using Real = Wide<T>;
  return {{Row::is_norm ? Real{1} : value_of<Real>(work.formula.alpha),
           static_cast<Real>(work.formula.epsilon), static_cast<Real>(work.formula.root_of_epsilon),
           static_cast<Real>(work.share)},
          Row::is_norm && exists ? static_cast<Real>(*x) : Real{0}};
}

/// One entry's result, with its scale and bias.
template <class T, class Row>
__device__ __forceinline__ T finish_entry(const Rows& work, const Row& row, Wide<T> x,
                                          std::int64_t scale_at, std::int64_t bias_at) {
  const Each<void*>& data = work.formula.data;
  Wide<T> value = row.result(row.term(x));
  if constexpr (Row::is_norm) {
    if (data.b != nullptr) value *= load_real<T>(data.b, scale_at, work.is_wide.b);
    if (data.bias != nullptr) value += load_real<T>(data.bias, bias_at, work.is_wide.bias);
  }
  return static_cast<T>(value);
}

template <class T, class Row>
__device__ __forceinline__ void store_statistics(const Rows& work, const Row& row,
                                                 const Offsets& start) {
  const auto store = [](void* data, std::int64_t at, bool is_wide, Wide<T> value) {
    if (is_wide) {
      static_cast<Wide<T>*>(data)[at] = value;
    } else {
      static_cast<T*>(data)[at] = static_cast<T>(value);
    }
  };
  const Each<void*>& data = work.formula.data;
  if (data.c != nullptr) store(data.c, start.c, work.is_wide.c, row.mean());
  if (data.d != nullptr) store(data.d, start.d, work.is_wide.d, row.inverse_deviation());
}

/// `Way::of<T, Row>()`
template <class Way>
Launcher<Rows> rows_launcher(RowFunction function, DType dtype) {
  return with_real_type(dtype, [&](auto element) -> Launcher<Rows> {
    using T = decltype(element);
    using Real = Wide<T>;
    constexpr bool is_rough = sizeof(T) == 2;
    switch (function) {
      case RowFunction::softmax: return Way::template of<T, SoftmaxRow<Real, false, is_rough>>();
      case RowFunction::log_softmax: return Way::template of<T, SoftmaxRow<Real, true, is_rough>>();
      case RowFunction::layer_norm: return Way::template of<T, NormRow<Real, true>>();
      default: return Way::template of<T, NormRow<Real, false>>();
    }
  });
}

}  // namespace gemmet::detail::cuda::kernels
