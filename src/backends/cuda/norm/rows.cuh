#pragma once

// What the kernels for softmax and the row norms share. `Row` is one of core/row_math.hpp's
// classes. A row takes three passes: the max pass (`reduce_first`) reduces it to a sum and a
// maximum, the sum pass (`reduce_second`) reduces it to two sums, and the last writes the results.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/norm/rows.hpp"
#include "core/compensated_sum.hpp"
#include "core/row_math.hpp"

namespace gemmet::detail::cuda::kernels {

/// A partial reduction of a row. `second` is the maximum in the max pass, and else a sum.
template <class Real>
struct alignas(2 * sizeof(Real)) RowPartial {
  Real first;
  Real second;
};

template <bool IsMaxPass, class Real>
__device__ __forceinline__ RowPartial<Real> combined(RowPartial<Real> left,
                                                     RowPartial<Real> right) {
  return {left.first + right.first,
          IsMaxPass ? larger(left.second, right.second) : left.second + right.second};
}

template <bool IsMaxPass, class Real>
__device__ __forceinline__ RowPartial<Real> empty_partial() {
  return {0, IsMaxPass ? static_cast<Real>(-INFINITY) : Real{0}};
}

/// Combines many partials with compensated summation, so that a long row's sums do not drift.
template <bool IsMaxPass, class Real>
class CompensatedPartial {
 public:
  __device__ __forceinline__ void add(RowPartial<Real> partial) {
    first_.add(partial.first);
    if constexpr (IsMaxPass) {
      max_ = larger(max_, partial.second);
    } else {
      second_.add(partial.second);
    }
  }
  __device__ __forceinline__ RowPartial<Real> value() const {
    return {first_.value(), IsMaxPass ? max_ : second_.value()};
  }

 private:
  CompensatedSum<Real> first_;
  CompensatedSum<Real> second_;
  Real max_ = -INFINITY;
};

template <bool IsMaxPass, class Row, class Real>
__device__ __forceinline__ void accumulate(const Row& row, Real value, RowPartial<Real>& partial) {
  if constexpr (IsMaxPass) {
    row.reduce_first(value, partial.first, partial.second);
  } else {
    Row::reduce_second(row.term(value), partial.first, partial.second);
  }
}

/// A tree reduction in shared memory over a row's `lanes` threads, which are `step` apart.
template <bool IsMaxPass, class Real>
__device__ __forceinline__ RowPartial<Real> reduce_lanes(RowPartial<Real> own, int lane, int lanes,
                                                         int step) {
  __shared__ RowPartial<Real> shared[block_threads];
  if (lanes == 1) return own;
  shared[threadIdx.x] = own;
  __syncthreads();
  for (int half = lanes / 2; half > 0; half /= 2) {
    if (lane < half) {
      shared[threadIdx.x] = own = combined<IsMaxPass>(own, shared[threadIdx.x + (half * step)]);
    }
    __syncthreads();
  }
  own = shared[threadIdx.x - (lane * step)];
  __syncthreads();
  return own;
}

/// Lays a block's threads out as `rows` rows of `lanes` threads.
struct RowThreadMap {
  template <class Offsets>
  __device__ __forceinline__ explicit RowThreadMap(const RowParams<Offsets>& params)
      : lanes(1 << params.row_threads_log),
        rows(block_threads >> params.row_threads_log),
        lane(params.is_column_major ? threadIdx.x >> (block_threads_log - params.row_threads_log)
                                    : threadIdx.x & (lanes - 1)),
        row(params.is_column_major ? threadIdx.x & (rows - 1)
                                   : threadIdx.x >> params.row_threads_log),
        step(params.is_column_major ? rows : 1) {}
  int lanes;
  int rows;
  /// This thread's.
  int lane;
  int row;
  /// The difference in threadIdx.x between consecutive lanes of a row.
  int step;
};

/// One reducing pass. `for_each_value(use)` calls `use(value, column)` for each of the thread's
/// values. If they may be many, `IsCompensated` must be set.
template <bool IsMaxPass, bool IsCompensated, class Real, class Row, class ForEach>
__device__ __forceinline__ RowPartial<Real> reduce_pass(const Row& row, const RowThreadMap& map,
                                                        const ForEach& for_each_value) {
  RowPartial<Real> partial = empty_partial<IsMaxPass, Real>();
  [[maybe_unused]] CompensatedPartial<IsMaxPass, Real> all;
  for_each_value([&](Real value, auto /*column*/) {
    accumulate<IsMaxPass>(row, value, partial);
    if constexpr (IsCompensated) {
      all.add(partial);
      partial = empty_partial<IsMaxPass, Real>();
    }
  });
  return reduce_lanes<IsMaxPass>(IsCompensated ? all.value() : partial, map.lane, map.lanes,
                                 map.step);
}

/// Both reducing passes.
template <bool IsCompensated, class Real, class Row, class ForEach>
__device__ __forceinline__ void reduce_row(Row& row, const RowThreadMap& map,
                                           const ForEach& for_each_value) {
  const auto maximum = reduce_pass<true, IsCompensated, Real>(row, map, for_each_value);
  row.end_survey(maximum.first, maximum.second);
  const auto sums = reduce_pass<false, IsCompensated, Real>(row, map, for_each_value);
  row.end_tally(sums.first, sums.second);
}

/// How many leading columns of the row at `start` are not masked.
__device__ __forceinline__ std::int64_t row_length(const SoftmaxParams& params,
                                                   const SoftmaxOffsets& start) {
  const std::int64_t size = params.columns.count;
  if (params.lengths == nullptr && params.causal == Causal::none) return size;
  std::int64_t given = size;
  if (params.lengths != nullptr) {
    given = params.lengths_are_i64
                ? static_cast<const std::int64_t*>(params.lengths)[start.lengths]
                : static_cast<const std::int32_t*>(params.lengths)[start.lengths];
  }
  return unmasked_length(size, given, params.causal, start.query, params.queries);
}

__device__ __forceinline__ std::int64_t row_length(const RowNormParams& params,
                                                   const RowNormOffsets& /*start*/) {
  return params.columns.count;
}

/// `x` is the row's first element, which is read only if the row `exists`.
template <class Row, class T, class Params>
__device__ __forceinline__ Row begin_row(const Params& params, [[maybe_unused]] const T* x,
                                         [[maybe_unused]] bool exists) {
  using Real = Accumulator<T>;
  if constexpr (Row::is_norm) {
    return {{Real{1}, static_cast<Real>(params.epsilon), static_cast<Real>(params.root_of_epsilon),
             static_cast<Real>(params.inverse_length)},
            exists ? static_cast<Real>(*x) : Real{0}};
  } else {
    return {{value_of<Real>(params.scale), 0, 0, 0}, 0};
  }
}

/// Applies a norm's scale and bias at those offsets, if it has them.
template <class T>
__device__ __forceinline__ Accumulator<T> weighted(const RowNormParams& params,
                                                   Accumulator<T> value, std::int64_t scale_at,
                                                   std::int64_t bias_at) {
  value *= share_before_bias(params.bias != nullptr);
  if (params.scale != nullptr) value *= load_real<T>(params.scale, scale_at, params.scale_is_wide);
  if (params.bias != nullptr) {
    value = fma(value, Accumulator<T>{2}, load_real<T>(params.bias, bias_at, params.bias_is_wide));
  }
  return value;
}

/// The output for the element `x`. A norm reads its scale and bias at the offsets `at`.
template <class T, class Row, class Params>
__device__ __forceinline__ T output_of([[maybe_unused]] const Params& params, const Row& row,
                                       Accumulator<T> x,
                                       [[maybe_unused]] const typename Params::Offsets& at) {
  Accumulator<T> value = row.result(row.term(x));
  if constexpr (Row::is_norm) value = weighted<T>(params, value, at.scale, at.bias);
  return static_cast<T>(value);
}

template <class T, class Row>
__device__ __forceinline__ void store_statistics(const RowNormParams& params, const Row& row,
                                                 const RowNormOffsets& start) {
  const auto store = [](void* data, std::int64_t at, bool is_wide, Accumulator<T> value) {
    if (is_wide) {
      static_cast<Accumulator<T>*>(data)[at] = value;
    } else {
      static_cast<T*>(data)[at] = static_cast<T>(value);
    }
  };
  if (params.mean != nullptr) store(params.mean, start.mean, params.mean_is_wide, row.mean());
  if (params.inverse_deviation != nullptr) {
    store(params.inverse_deviation, start.inverse_deviation, params.inverse_deviation_is_wide,
          row.inverse_deviation());
  }
}

/// `Dispatch::of<T, Row, Params>()`, for the dtype and the operation. Null unless it is a real
/// float.
template <class Dispatch, class Params>
Launcher<Params> rows_launcher(const Params& params, DType dtype) {
  return with_real_type(dtype, [&](auto element) -> Launcher<Params> {
    using T = decltype(element);
    using Real = Accumulator<T>;
    if constexpr (std::is_same_v<Params, RowNormParams>) {
      return params.is_rms ? Dispatch::template of<T, NormRow<Real, false>, Params>()
                           : Dispatch::template of<T, NormRow<Real, true>, Params>();
    } else {
      constexpr bool is_approximate = sizeof(T) == 2;
      return params.is_log
                 ? Dispatch::template of<T, SoftmaxRow<Real, true, is_approximate>, Params>()
                 : Dispatch::template of<T, SoftmaxRow<Real, false, is_approximate>, Params>();
    }
  });
}

/// Of a kernel that gives each row a power of two of threads, and needs no dynamic shared memory.
template <class Params, void (*Kernel)(Params)>
cudaError_t launch_by_rows(const Params& params, const Target& target, cudaStream_t stream) {
  return launch(Kernel, grid_for_threads(params.rows.count << params.row_threads_log), 0, target,
                stream, params);
}

}  // namespace gemmet::detail::cuda::kernels
