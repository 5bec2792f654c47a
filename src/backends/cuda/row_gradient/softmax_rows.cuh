#pragma once

// A row of each operation of softmax_rows.hpp. Kernels hand it batches of the row's elements, as
// `values[input][i]` of the columns `first + i * step`:
//
//   add            into the thread's sums, unless `needs_sums` is false
//   finish         with the whole row's
//   to_gradients   in place of the first input's values, unless `has_gradient` is false
//
// Only the first `length` columns are read. All the others' gradients are `filler()`. `locate()`
// gives the row's offsets, which are not kept, to spare registers.

#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/row_gradient/row_group.cuh"
#include "backends/cuda/row_gradient/softmax_rows.hpp"
#include "core/bad_index.hpp"

namespace gemmet::detail::cuda::kernels {

/// An input's own among a row's offsets, or among a dimension's strides.
template <class Offsets>
__device__ __forceinline__ std::int64_t of_input(const Offsets& offsets, int input) {
  return input == 0 ? offsets.x : offsets.dout;
}

template <class T, class Params, class Offsets>
__device__ __forceinline__ const T* input_at(const Params& params, const Offsets& at, int input) {
  return static_cast<const T*>(input == 0 ? params.x : params.dout) + of_input(at, input);
}

/// What softmax's two directions share.
template <class T, class Index, int Inputs>
class MaskedRow {
 public:
  using Params = SoftmaxRowParams<Inputs>;
  using Real = Accumulator<T>;

  __device__ __forceinline__ MaskedRow(const Params& params, const SoftmaxGradientOffsets& start,
                                       bool exists)
      : params_(params) {
    const std::int64_t size = params.columns.count;
    const std::int64_t given = params.lengths ? params.lengths.at_offset(start.lengths) : size;
    length = exists ? unmasked_length(size, given, params.causal, start.query, params.queries) : 0;
  }

  __device__ __forceinline__ static void prefetch(const Params&, const SoftmaxGradientOffsets&) {}
  template <class Locate>
  __device__ __forceinline__ void load_scalars(const Locate& /*locate*/, bool /*is_leader*/,
                                               const T* /*row*/, Index /*step*/) {
    scale_ = value_of<Real>(params_.scale);
  }
  __device__ __forceinline__ T filler() const {
    return static_cast<T>(Inputs == 1 && params_.is_log ? -INFINITY : 0.0F);
  }

  Index length;
  static constexpr bool needs_sums = true;
  static constexpr bool has_gradient = true;

 protected:
  const Params& params_;
  Real scale_ = 1;
};

/// The online softmax's sums. The maximum and `factor` are as in SoftmaxScale's `exponent`.
struct alignas(16) ScaledSums {
  __device__ __forceinline__ static ScaledSums none() { return {-FLT_MAX, 0, 0}; }
  __device__ __forceinline__ void raise_to(float higher) {
    if (exponentials != 0) exponentials *= exp((maximum - higher) * factor);
    maximum = higher;
  }
  __device__ __forceinline__ void add(ScaledSums other) {
    raise_to(larger(maximum, other.maximum));
    other.raise_to(maximum);
    exponentials += other.exponentials;
    factor = larger(factor, other.factor);
  }
  float maximum;
  float exponentials;
  float factor;
};

/// Its gradients are the results.
template <class T>
class OnlineSoftmaxRow : public MaskedRow<T, int, 1> {
 public:
  using Sums = ScaledSums;
  using MaskedRow<T, int, 1>::MaskedRow;

  template <int Count>
  __device__ __forceinline__ void add(Sums& sums, const float (&values)[1][Count], int /*first*/,
                                      int /*step*/) const {
    const SoftmaxScale<float> scale{this->scale_};
    float maximum = sums.maximum;
#pragma unroll
    for (const float x : values[0]) maximum = larger(maximum, scale.before * x);
    sums.factor = scale.after;
    sums.raise_to(maximum);
#pragma unroll
    for (const float x : values[0]) {
      sums.exponentials += nonpositive_exp < sizeof(T) == 2 > (scale.exponent(x, maximum));
    }
  }

  template <class Locate>
  __device__ __forceinline__ void finish(const Locate& /*locate*/, const Sums& sums,
                                         bool /*is_leader*/) {
    maximum_ = sums.maximum;
    normaliser_ = this->params_.is_log ? log(sums.exponentials) : 1 / sums.exponentials;
  }

  template <int Count>
  __device__ __forceinline__ void to_gradients(float (&values)[1][Count], int /*first*/,
                                               int /*step*/) const {
#pragma unroll
    for (float& value : values[0]) {
      value = SoftmaxScale<float>{this->scale_}.exponent(value, maximum_);
      value = this->params_.is_log ? value - normaliser_
                                   : nonpositive_exp < sizeof(T) == 2 > (value)*normaliser_;
    }
  }

 private:
  float maximum_ = 0;
  float normaliser_ = 0;
};

template <class Real>
struct DotSum {
  __device__ __forceinline__ static DotSum none() { return {0}; }
  __device__ __forceinline__ void add(DotSum other) { value += other.value; }
  Real value;
};

template <class T, class Index>
class SoftmaxGradientRow : public MaskedRow<T, Index, 2> {
  using Base = MaskedRow<T, Index, 2>;
  using Base::params_;
  using Base::scale_;

 public:
  using Real = Accumulator<T>;
  using Sums = DotSum<Real>;
  using Base::Base;

  template <int Count>
  __device__ __forceinline__ void add(Sums& sums, const Real (&values)[2][Count], Index /*first*/,
                                      int /*step*/) const {
#pragma unroll
    for (int i = 0; i < Count; ++i)
      sums.value += (params_.is_log ? 1 : values[0][i]) * values[1][i];
  }

  template <class Locate>
  __device__ __forceinline__ void finish(const Locate& /*locate*/, const Sums& sums,
                                         bool /*is_leader*/) {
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

 private:
  Real sum_ = 0;
};

/// -1 if the target is ignored or out of range.
__device__ __forceinline__ std::int64_t checked_target(const LossParams& params,
                                                       std::int64_t target) {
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
  using Wide = std::conditional_t<MayWeighClasses, double, Real>;
  using Sums = LogitSums<Real, sizeof(T) == 2, Wide>;

  __device__ __forceinline__ CrossEntropyRow(const Params& params, const LossOffsets& start,
                                             bool exists)
      : params_(params) {
    if (params.reads_logsumexp) {
      logit_ = static_cast<const Real*>(params.logsumexp)[start.logsumexp];
      needs_sums = !can_subtract(logit_, sizeof(T) == 2);
    }
    target_ = exists ? checked_target(params, params.targets.at_offset(start.targets)) : -1;
    has_gradient = target_ >= 0 && params.out != nullptr;
    const bool writes_logsumexp = params.loss != nullptr && params.logsumexp != nullptr;
    length = target_ >= 0 || (exists && writes_logsumexp) ? params.columns.count : 0;
  }

  __device__ __forceinline__ static void prefetch(const Params& params, const LossOffsets& start) {
    prefetch_to_l2(static_cast<const char*>(params.targets.data) +
                   (start.targets * (params.targets.is_wide ? 8 : 4)));
    if (params.reads_logsumexp) {
      prefetch_to_l2(static_cast<const Real*>(params.logsumexp) + start.logsumexp);
    }
  }

  /// The target's logit is read here, as a gradient may overwrite it after the reduction.
  template <class Locate>
  __device__ __forceinline__ void load_scalars(const Locate& locate, bool is_leader, const T* row,
                                               Index step) {
    if (target_ < 0) return;
    if (is_leader && params_.loss != nullptr) logit_ = static_cast<Real>(row[target_ * step]);
    weight_ = weight_of<T>(params_, target_);
    if (!has_gradient) return;
    if (params_.dout != nullptr) {
      upstream_ = load_real<T>(params_.dout, locate().dout, params_.dout_is_wide);
    }
    if (params_.is_mean) upstream_ *= static_cast<Real>(params_.scratch->share);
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
      const Wide weight = class_weight(first + (i * step));
      sums.weights += weight;
      sums.gaps += weight * scaled_gap(maximum, values[0][i]);
    }
  }

  /// A row that exists has one leader.
  template <class Locate>
  __device__ __forceinline__ void finish(const Locate& locate, Sums sums, bool is_leader) {
    if (!needs_sums) sums = {logit_, 1, static_cast<Wide>(params_.columns.count), 0};
    if (has_gradient) {
      loss_ = {sums, static_cast<Real>(params_.on_target) * weight_,
               static_cast<Real>(params_.spread), upstream_};
    }
    if (!is_leader || params_.loss == nullptr) return;
    const LossOffsets start = locate();
    const Real log_sum = log(sums.exponentials);
    if (params_.logsumexp != nullptr) {
      static_cast<Real*>(params_.logsumexp)[start.logsumexp] = sums.maximum + log_sum;
    }
    if (target_ >= 0) {
      totals = {
          LossRow<Real>::loss(sums, log_sum, params_.on_target * weight_, params_.spread, logit_),
          double{weight_} * loss_scale};
    }
    if (params_.tile_totals == nullptr) {
      store_loss<T>(params_, start.loss, static_cast<Real>(totals.losses / loss_scale));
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

  __device__ __forceinline__ static T filler() { return T{}; }

  Index length;
  bool needs_sums = true;
  bool has_gradient;
  /// The leader's are the row's.
  LossTotals totals{};

 private:
  __device__ __forceinline__ Real class_weight(std::int64_t column) const {
    return MayWeighClasses && params_.smooths ? weight_of<T>(params_, column) : 1;
  }

  const Params& params_;
  /// Negative where there is none.
  Index target_;
  /// The target's, or the logsumexp that was given.
  Real logit_ = 0;
  Real weight_ = 0;
  Real upstream_ = 1;
  LossRow<Real> loss_;
};

/// Sums the block's threads' totals, for loss_totals. Only a row's leader has any.
__device__ __forceinline__ void store_tile_totals(const LossParams& params, std::int64_t tile,
                                                  LossTotals own) {
  __shared__ LossTotals slots[block_threads / 32];
  if (params.tile_totals == nullptr) return;
  if (params.row_threads_log < block_threads_log) {
    own = RowGroup<false>{block_threads, 1}.all_reduce(own, {}, slots);
  }
  if (threadIdx.x == 0) params.tile_totals[tile] = own;
}

template <class Params>
inline constexpr bool is_loss = std::is_same_v<Params, LossParams>;

/// The general kernel counts in 64 bits, and takes weights of classes.
template <class T, class Params, bool IsGeneral,
          class Index = std::conditional_t<IsGeneral, std::int64_t, int>>
using GradientRow = std::conditional_t<
    is_loss<Params>, CrossEntropyRow<T, Index, IsGeneral>,
    std::conditional_t<Params::inputs == 1, OnlineSoftmaxRow<T>, SoftmaxGradientRow<T, Index>>>;

}  // namespace gemmet::detail::cuda::kernels
