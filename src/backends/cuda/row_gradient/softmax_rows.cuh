#pragma once

// A row of each operation of softmax_rows.hpp. Kernels hand it batches of the row's elements, as
// `values[input][i]` of the columns `first + i * step`:
//
//   add            into the thread's sums, unless `needs_sums` is false
//   finish         with the whole row's
//   to_gradients   in place of the first input's values, unless `has_gradient` is false
//
// Only the first `length` columns are read. All the others' gradients are 0.

#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/row_gradient/row_group.cuh"
#include "backends/cuda/row_gradient/softmax_rows.hpp"
#include "core/bad_index.hpp"

namespace gemmet::detail::cuda::kernels {

template <class Real>
struct DotSum {
  __device__ __forceinline__ static DotSum none() { return {0}; }
  __device__ __forceinline__ void add(DotSum other) { value += other.value; }
  Real value;
};

template <class T, class Index>
class SoftmaxGradientRow {
 public:
  using Params = SoftmaxGradientParams;
  using Real = Accumulator<T>;
  using Sums = DotSum<Real>;

  __device__ __forceinline__ SoftmaxGradientRow(const Params& params, Index row, bool exists)
      : params_(params) {
    const SoftmaxGradientOffsets start = params.rows.offsets(exists ? row : 0);
    inputs[0] = static_cast<const T*>(params.x) + start.x;
    inputs[1] = static_cast<const T*>(params.dout) + start.dout;
    gradient = exists ? static_cast<T*>(params.out) + start.out : nullptr;
    const std::int64_t size = params.columns.count;
    const std::int64_t given = params.lengths ? params.lengths.at_offset(start.lengths) : size;
    length = exists ? unmasked_length(size, given, params.causal, start.query, params.queries) : 0;
  }

  __device__ __forceinline__ static std::int64_t stride_of(const Params& params, int input) {
    return input == 0 ? params.columns.dims[0].strides.x : params.columns.dims[0].strides.dout;
  }
  __device__ __forceinline__ void load_scalars(bool /*is_leader*/) {
    scale_ = value_of<Real>(params_.scale);
  }

  template <int Count>
  __device__ __forceinline__ void add(Sums& sums, const Real (&values)[2][Count], Index /*first*/,
                                      int /*step*/) const {
#pragma unroll
    for (int i = 0; i < Count; ++i)
      sums.value += (params_.is_log ? 1 : values[0][i]) * values[1][i];
  }

  __device__ __forceinline__ void finish(const Sums& sums, bool /*is_leader*/) {
    sum_ = sums.value;
  }

  template <int Count>
  __device__ __forceinline__ void to_gradients(Real (&values)[2][Count], Index /*first*/,
                                               int /*step*/) const {
    if (params_.is_log) {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        values[0][i] =
            (values[1][i] - (nonpositive_exp < sizeof(T) == 2 > (values[0][i]) * sum_)) * scale_;
      }
    } else {
#pragma unroll
      for (int i = 0; i < Count; ++i) values[0][i] = (values[1][i] - sum_) * values[0][i] * scale_;
    }
  }

  const T* inputs[2];
  /// Null if none is written.
  T* gradient;
  Index length;
  static constexpr bool needs_sums = true;
  static constexpr bool has_gradient = true;

 private:
  const Params& params_;
  Real scale_ = 1;
  Real sum_ = 0;
};

/// The target of the row at `offset`, or -1 if it is ignored or out of range.
__device__ __forceinline__ std::int64_t target_at(const LossParams& params, std::int64_t offset) {
  const std::int64_t target = params.targets.at_offset(offset);
  if (target == params.ignore_index) return -1;
  if (target >= 0 && target < params.columns.count) return target;
  params.fault.report(BadIndex::targets);
  return -1;
}

template <class T>
__device__ __forceinline__ Accumulator<T> weight_of(const LossParams& params, std::int64_t column) {
  if (params.weight == nullptr) return 1;
  return load_real<T>(params.weight, column * params.columns.dims[0].strides.weight,
                      params.weight_is_wide);
}

template <class T>
__device__ __forceinline__ void store_loss(const LossParams& params, std::int64_t at,
                                           Accumulator<T> loss) {
  if (params.loss_is_wide) {
    static_cast<Accumulator<T>*>(params.loss)[at] = loss;
  } else {
    static_cast<T*>(params.loss)[at] = static_cast<T>(loss);
  }
}

template <class T, class Index, bool MayWeighClasses>
class CrossEntropyRow {
 public:
  using Params = LossParams;
  using Real = Accumulator<T>;
  using Sums = LogitSums<Real, sizeof(T) == 2>;

  __device__ __forceinline__ CrossEntropyRow(const Params& params, Index row, bool exists)
      : params_(params), row_(exists ? row : -1) {
    const LossOffsets start = params.rows.offsets(exists ? row : 0);
    inputs[0] = static_cast<const T*>(params.x) + start.x;
    gradient = exists && params.out != nullptr ? static_cast<T*>(params.out) + start.out : nullptr;
    target_ = exists ? target_at(params, start.targets) : -1;
    has_gradient = target_ >= 0 && gradient != nullptr;
    const bool writes_logsumexp = params.loss != nullptr && params.logsumexp != nullptr;
    length = target_ >= 0 || (exists && writes_logsumexp) ? params.columns.count : 0;
  }

  __device__ __forceinline__ static std::int64_t stride_of(const Params& params, int /*input*/) {
    return params.columns.dims[0].strides.x;
  }

  /// The target's logit is read here, as a gradient may overwrite it after the reduction.
  __device__ __forceinline__ void load_scalars(bool is_leader) {
    if (target_ < 0) return;
    const LossOffsets start = params_.rows.offsets(row_);
    if (params_.reads_logsumexp) {
      logit_ = static_cast<const Real*>(params_.logsumexp)[start.logsumexp];
      needs_sums = !can_subtract(logit_, sizeof(T) == 2);
    } else if (is_leader && params_.loss != nullptr) {
      logit_ = static_cast<Real>(inputs[0][target_ * stride_of(params_, 0)]);
    }
    on_target_ = static_cast<Real>(params_.on_target) * weight_of<T>(params_, target_);
    if (!has_gradient) return;
    if (params_.dout != nullptr) {
      upstream_ = load_real<T>(params_.dout, start.dout, params_.dout_is_wide);
    }
    if (params_.is_mean) upstream_ /= static_cast<Real>(params_.scratch->divisor.weights);
  }

  template <int Count>
  __device__ __forceinline__ void add(Sums& sums, const Real (&values)[1][Count], Index first,
                                      int step) const {
    Real maximum = sums.maximum;
#pragma unroll
    for (const Real logit : values[0]) maximum = larger(maximum, logit);
    sums.raise_to(maximum);
#pragma unroll
    for (const Real logit : values[0]) {
      sums.exponentials += nonpositive_exp < sizeof(T) == 2 > (logit - maximum);
    }
    if (!params_.smooths) return;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const Real weight = class_weight(first + (i * step));
      sums.weights += weight;
      sums.gaps += weight * (maximum - values[0][i]);
    }
  }

  __device__ __forceinline__ void finish(Sums sums, bool is_leader) {
    const auto spread = static_cast<Real>(params_.spread);
    if (!needs_sums) sums = {logit_, 1, static_cast<Real>(params_.columns.count), 0};
    if (has_gradient) loss_ = {sums, on_target_, spread, upstream_};
    if (!is_leader || row_ < 0 || params_.loss == nullptr) return;
    const LossOffsets start = params_.rows.offsets(row_);
    if (params_.logsumexp != nullptr) {
      static_cast<Real*>(params_.logsumexp)[start.logsumexp] = LossRow<Real>::logsumexp(sums);
    }
    const Real loss = target_ < 0 ? 0 : LossRow<Real>::loss(sums, on_target_, spread, logit_);
    if (params_.row_losses != nullptr) {
      static_cast<Real*>(params_.row_losses)[row_ - params_.first_row] = loss;
    } else {
      store_loss<T>(params_, start.loss, loss);
    }
  }

  template <int Count>
  __device__ __forceinline__ void to_gradients(Real (&values)[1][Count], Index first,
                                               int step) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      values[0][i] =
          loss_.gradient(nonpositive_exp < sizeof(T) == 2 > (loss_.exponent(values[0][i])),
                         class_weight(first + (i * step)));
    }
    if (static_cast<std::make_unsigned_t<Index>>(target_ - first) >=
        static_cast<unsigned>(Count * step))
      return;
    const int place = static_cast<int>(target_ - first);
#pragma unroll
    for (int i = 0; i < Count; ++i) values[0][i] -= place == i * step ? loss_.on_target() : 0;
  }

  const T* inputs[1];
  T* gradient;
  Index length;
  bool needs_sums = true;
  bool has_gradient;

 private:
  __device__ __forceinline__ Real class_weight(std::int64_t column) const {
    return MayWeighClasses && params_.smooths ? weight_of<T>(params_, column) : 1;
  }

  const Params& params_;
  /// These two are negative where there is none.
  Index row_;
  Index target_;
  /// The target's, or the logsumexp that was given.
  Real logit_ = 0;
  Real on_target_ = 0;
  Real upstream_ = 1;
  LossRow<Real> loss_;
};

/// The general kernel counts in 64 bits, and takes weights of classes.
template <class T, class Params, bool IsGeneral,
          class Index = std::conditional_t<IsGeneral, std::int64_t, int>>
using GradientRow =
    std::conditional_t<std::is_same_v<Params, LossParams>, CrossEntropyRow<T, Index, IsGeneral>,
                       SoftmaxGradientRow<T, Index>>;

}  // namespace gemmet::detail::cuda::kernels
