#include <cmath>

#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/norm/accessor.hpp"
#include "backends/cpu/norm/candidates.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/row_math.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

struct Params {
  BatchNormOperands<Accessor> operands;
  /// out's shape, with its last dimension counted in rows.
  Dims rows;
};

/// Turns the channels' scales into ChannelScaling's factors, and prescales their means.
template <class Real>
GEMMET_INLINE void find_factors(std::int64_t channels, Real epsilon, const Real* variances,
                                Real* means, Real* scales, Real* prescales) {
  using Scaling = ChannelScaling<Real>;
  std::array<Real, row_capacity> plain;  // NOLINT(*-member-init): written before it is read
  int needs_prescale = 0;
  for (std::int64_t i = 0; i < channels; ++i) {
    plain[i] = scales[i] / std::sqrt(variances[i] + epsilon);
    prescales[i] = 1;
    needs_prescale |= Scaling::is_plain(means[i], scales[i], plain[i]) ? 0 : 1;
  }
  if (needs_prescale == 0) {
    std::copy_n(plain.begin(), channels, scales);
    return;
  }
  for (std::int64_t i = 0; i < channels; ++i) {
    const Real deviation = std::sqrt(variances[i] + epsilon);
    const Scaling scaling =
        Scaling::of(means[i], scales[i], [deviation](Real scale) { return scale / deviation; });
    prescales[i] = scaling.prescale;
    means[i] *= scaling.prescale;
    scales[i] = scaling.factor;
  }
}

template <class Real>
GEMMET_INLINE void normalise_rows(const Params* params, const BatchNormArguments* arguments,
                                  std::int64_t begin, std::int64_t end) {
  using Row = std::array<Real, row_capacity>;
  const BatchNormOperands<Accessor>& operands = params->operands;
  const int inner = operands.out.rank() - 1;
  const auto epsilon = static_cast<Real>(arguments->epsilon);
  // Whether a row runs along the channels.
  const bool varies = operands.scale.stride(inner) != 0 || operands.bias.stride(inner) != 0 ||
                      operands.mean.stride(inner) != 0 || operands.variance.stride(inner) != 0;
  alignas(64) Row values;
  alignas(64) Row unit;
  alignas(64) Row mean;
  alignas(64) Row factor;
  alignas(64) Row bias;
  // The per-channel values are kept from row to row, while they come from the same addresses.
  std::array<const std::byte*, 4> cached_sources{};
  std::int64_t cached_channels = 0;
  Dims counters = index_at(begin, params->rows);
  for (std::int64_t row = begin; row < end; ++row, advance(counters, params->rows)) {
    Dims index = counters;
    index[inner] *= row_capacity;
    const std::int64_t count = std::min(row_capacity, operands.out.size(inner) - index[inner]);
    const BatchNormOperands<std::byte*> data = addresses_at(operands, arguments->data, index);
    const std::array<const std::byte*, 4> sources{data.scale, data.bias, data.mean, data.variance};
    const std::int64_t channels = varies ? count : 1;
    if (cached_channels < channels || cached_sources != sources) {
      const auto load = [&](const Accessor& operand, const std::byte* first, Row& into,
                            Real otherwise) {
        if (operand) return operand.load(first, channels, into.data());
        std::fill_n(into.data(), channels, otherwise);
      };
      load(operands.mean, data.mean, mean, 0);
      load(operands.bias, data.bias, bias, 0);
      load(operands.scale, data.scale, factor, 1);
      load(operands.variance, data.variance, values, 1);
      find_factors(channels, epsilon, values.data(), mean.data(), factor.data(), unit.data());
      cached_sources = sources;
      cached_channels = channels;
    }
    operands.x.load(data.x, count, values.data());
    if (varies) {
      for (std::int64_t i = 0; i < count; ++i) {
        values[i] = std::fma((values[i] * unit[i]) - mean[i], factor[i], bias[i]);
      }
    } else {
      for (std::int64_t i = 0; i < count; ++i) {
        values[i] = std::fma((values[i] * unit[0]) - mean[0], factor[0], bias[0]);
      }
    }
    operands.out.store(values.data(), count, data.out);
  }
}

class BatchNorm final : public PlanFor<BatchNormProblem> {
 public:
  explicit BatchNorm(const BatchNormProblem& problem)
      : PlanFor("lines"),
        params_{accessors_of(problem.named()), problem.out.shape},
        normalise_(problem.x.dtype == DType::f64 ? dispatch_avx2<normalise_rows<double>>()
                                                 : dispatch_avx2<normalise_rows<float>>()) {
    params_.rows[problem.out.rank() - 1] = divide_up(problem.out.size(-1), row_capacity);
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    parallel_for(count_of(params_.rows), std::min(row_capacity, params_.operands.out.size(-1)),
                 [&](std::int64_t begin, std::int64_t end) {
                   normalise_(&params_, &arguments, begin, end);
                 });
  }

 private:
  Params params_;
  decltype(&normalise_rows<float>) normalise_;
};

}  // namespace

Offer batch_norm(const BatchNormProblem& problem, const Planner& /*planner*/) {
  return offer<BatchNorm>(problem);
}

}  // namespace gemmet::detail::cpu
