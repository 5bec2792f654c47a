#include "backends/common/channel_norm/passes.hpp"

#include <algorithm>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::channel_norm {
namespace {

static_assert(most_dims == max_rank);

Image image_of(const Operand& operand) {
  Image image{.dtype = operand.dtype};
  if (operand) std::ranges::copy(operand.strides, image.strides);
  return image;
}

List list_of(const Operand& operand) {
  return {.dtype = operand.dtype,
          .stride = operand.stride(-1),
          .image_stride = operand.rank() == 2 ? operand.stride(0) : 0};
}

/// Whether the derivative jumps somewhere.
bool has_kink(ActivationKind kind) {
  using enum ActivationKind;
  return kind != identity && kind != sigmoid && kind != tanh && kind != swish && kind != gelu &&
         kind != gelu_tanh;
}

/// Whether both statistics are there, and as precise as the arithmetic.
template <class P>
bool saves_statistics(const P& problem) {
  const DType wide = accumulator_of(problem.x.dtype);
  return problem.mean && problem.mean.dtype == wide && problem.inverse_deviation &&
         problem.inverse_deviation.dtype == wide;
}

template <class P>
Params shared_params(const P& problem) {
  const ChannelNormAttributes& norm = problem.norm;
  const Operand& x = problem.x;
  Params p;
  p.x = image_of(x);
  p.residual = image_of(problem.residual);
  p.scale = list_of(problem.scale);
  p.bias = list_of(problem.bias);
  p.mean = list_of(problem.mean);
  p.variance = list_of(problem.variance);
  p.inverse_deviation = list_of(problem.inverse_deviation);
  p.rank = x.rank();
  std::ranges::copy(x.shape, p.shape);
  p.sets = norm.kind == ChannelNormKind::group ? x.size(0) : 1;
  p.groups = norm.groups;
  p.group_channels = x.size(1) / norm.groups;
  p.channel_size = count_of(x.shape) / x.size(1) / p.sets;
  p.source = norm.kind == ChannelNormKind::inference ? Source::given : Source::computed;
  p.activation = norm.activation;
  return p;
}

template <class Arguments>
void bind_shared(Params& p, const Arguments& arguments) {
  p.x.data = arguments.data.x;
  p.residual.data = arguments.data.residual;
  p.scale.data = arguments.data.scale;
  p.bias.data = arguments.data.bias;
  p.mean.data = arguments.data.mean;
  p.variance.data = arguments.data.variance;
  p.inverse_deviation.data = arguments.data.inverse_deviation;
  p.epsilon = arguments.epsilon;
  p.momentum = arguments.momentum;
}

/// Whether dresidual holds dz with no rounding, and can be read in place of dout.
bool holds_dz(const Params& p) {
  return p.dresidual.data != nullptr && p.dresidual.dtype == p.x.dtype &&
         (p.activation.kind() <= ActivationKind::clipped_relu || !is_16_bit_float(p.x.dtype));
}

}  // namespace

Params params_of(const ChannelNormProblem& problem) {
  Params p = shared_params(problem);
  p.out = image_of(problem.out);
  if (problem.given_mean) p.mean = list_of(problem.given_mean);
  p.running_mean = list_of(problem.running_mean);
  p.running_variance = list_of(problem.running_variance);
  p.rounds_statistics = saves_statistics(problem) && has_kink(p.activation.kind());
  return p;
}

Params params_of(const ChannelNormBackwardProblem& problem) {
  Params p = shared_params(problem);
  p.dout = image_of(problem.dout);
  p.out = image_of(problem.dx);
  p.dresidual = image_of(problem.dresidual);
  p.dscale = list_of(problem.dscale);
  p.dbias = list_of(problem.dbias);
  p.accumulate = problem.accumulate;
  if (saves_statistics(problem)) p.source = Source::saved;
  return p;
}

void bind(Params& p, const ArgumentsFor<ChannelNormProblem>& arguments) {
  bind_shared(p, arguments);
  p.out.data = arguments.data.out;
  if (p.source == Source::given) p.mean.data = arguments.data.given_mean;
  p.running_mean.data = arguments.data.running_mean;
  p.running_variance.data = arguments.data.running_variance;
}

void bind(Params& p, const ArgumentsFor<ChannelNormBackwardProblem>& arguments) {
  bind_shared(p, arguments);
  p.dout.data = arguments.data.dout;
  p.out.data = arguments.data.dx;
  p.dresidual.data = arguments.data.dresidual;
  p.dscale.data = arguments.data.dscale;
  p.dbias.data = arguments.data.dbias;
  if (p.activation == Activation::identity()) p.residual.data = nullptr;
  // Or they would be written.
  if (p.source == Source::computed) p.mean.data = p.inverse_deviation.data = nullptr;
}

void Passes::lay_out(std::int64_t partial_rows) {
  if (params_.source != Source::computed && !sums_gradients_) return;
  partial_count_ = partial_rows * params_.shape[1];
  if (partial_count_ > int32_limit) {
    workspace_bytes_ = SIZE_MAX;
    return;
  }
  params_.partial_rows = static_cast<int>(partial_rows / params_.sets);
  workspace_bytes_ = (partial_count_ * sizeof(Sums)) +
                     (params_.sets * params_.groups * (sizeof(Sums) + sizeof(Statistics)));
}

void Passes::run_bound(Params& p, std::byte* workspace, const RunPass& run_pass) const {
  if (workspace_bytes_ > 0) {
    p.partials = reinterpret_cast<Sums*>(workspace);
    Sums* const projections = p.partials + partial_count_;
    p.statistics = reinterpret_cast<Statistics*>(projections + (p.sets * p.groups));
    if (projects_) p.projections = projections;
  }
  if (p.source == Source::computed && p.x.dtype == DType::f64) {
    // These sums are no wider than x, so they have no bits to spare for a pivot far from the mean.
    Params survey = p;
    survey.mean = survey.inverse_deviation = survey.running_mean = survey.running_variance = {};
    run_pass(Pass::moments, survey);
    run_pass(Pass::merge_moments, survey);
    p.pivots_on_mean = true;
  }
  if (p.source == Source::computed) {
    run_pass(Pass::moments, p);
    run_pass(Pass::merge_moments, p);
  }
  if (!sums_gradients_) {
    p.partials = nullptr;
    return run_pass(p.dout.data != nullptr ? Pass::gradient : Pass::normalise, p);
  }
  if (keeps_dz_ && projects_ && p.dresidual.data == nullptr && !is_16_bit_float(p.x.dtype) &&
      p.activation.kind() > ActivationKind::clipped_relu) {
    p.dresidual = p.out;
  }
  // The pass that sums also writes all that does not depend on the sums.
  Params first = p;
  first.projections = nullptr;
  if (projects_) first.out.data = nullptr;
  run_pass(Pass::gradient, first);
  run_pass(Pass::merge_gradients, p);
  if (!projects_) return;
  if (holds_dz(p)) {
    p.dout = p.dresidual;
    p.residual.data = nullptr;
    p.activation = Activation::identity();
  }
  p.dresidual.data = nullptr;
  p.partials = nullptr;
  run_pass(Pass::gradient, p);
}

}  // namespace gemmet::detail::channel_norm
