#pragma once

// The checks that conv, conv_transpose and their gradients share.

#include <gemmet/conv_transpose.hpp>

#include "families/conv_training.hpp"
#include "ops/fused.hpp"
#include "ops/scalars.hpp"
#include "ops/windows.hpp"

namespace gemmet::detail {

struct ConvSettings {
  WindowOptions window;
  std::int64_t groups;
  ConvMode mode;
  FusedOptions fused;

  auto fields() const {
    const auto& [first, second, third, fourth] = *this;
    return std::tie(first, second, third, fourth);
  }
};

/// Of ConvOptions, ConvTransposeOptions or ConvPlanOptions.
template <class Options>
ConvSettings conv_settings(const Options& options, ScalarUse alpha, ScalarUse beta) {
  return {
      {options.stride, options.dilation, options.padding},
      options.groups,
      options.mode,
      {{alpha, beta, options.activation}, options.precision, options.deterministic, options.tune}};
}

/// Those of either direction. A plain conv keeps to ConvSettings, whose key is shorter.
struct DirectedSettings {
  ConvSettings conv;
  bool transposed = false;
  Dims output_padding{};

  auto fields() const {
    const auto& [first, second, third] = *this;
    return std::tie(first, second, third);
  }
};

inline DirectedSettings directed_settings(const ConvOptions& options) {
  return {conv_settings(options, alpha_use(options.alpha), beta_use(options.beta))};
}

inline DirectedSettings directed_settings(const ConvTransposeOptions& options) {
  return {conv_settings(options, alpha_use(options.alpha), beta_use(options.beta)), true,
          options.output_padding};
}

struct ConvGeometry {
  Window window;
  Dims out;
};

/// These two check the shapes and the window.
ConvGeometry conv_geometry(const Dims& x, const Dims& w, const WindowOptions& options,
                           std::int64_t groups);
ConvGeometry transposed_geometry(const Dims& x, const Dims& w, const WindowOptions& options,
                                 std::int64_t groups, const Dims& output_padding);

/// Checks a forward call, broadcasts its addends, and gives it its attributes. A signal still has
/// one spatial dimension, and a true convolution's filter is still to be reversed.
void check_forward(Request<ConvProblem>& request, const DirectedSettings& settings);

/// A true convolution is a cross-correlation with the filter read backwards. Returns the bytes by
/// which the filter's first element moves.
std::int64_t reverse_taps(Operand& filter, const DeviceTraits& device);
/// That for the filter at position 1, if the mode asks for it.
Rebind orient_filter(Problem& problem, ConvMode mode, const DeviceTraits& device);
/// A signal is an image of one row.
void widen_signals(Problem& problem, Window& window);

/// `check_forward` for a family that has those operands among others, with `out` in out's role.
template <class P>
void check_as_forward(Request<P>& request, const Operand& out, const Names<ConvProblem>& names,
                      const DirectedSettings& settings) {
  P& problem = request.problem;
  Request<ConvProblem> forward{{}, names, request.device};
  forward.problem.named() = {problem.x, problem.w, problem.bias, problem.residual, out};
  check_forward(forward, settings);
  problem.bias = forward.problem.bias;
  problem.residual = forward.problem.residual;
  problem.window = forward.problem.window;
  problem.groups = settings.conv.groups;
  problem.epilogue = forward.problem.epilogue;
  problem.precision = precision_for(problem.x.dtype, forward.problem.precision);
  problem.deterministic = forward.problem.deterministic;
  if constexpr (std::derived_from<P, ForwardConv>) problem.transposed = settings.transposed;
  request.reduced.may_tune = forward.reduced.may_tune;
}

/// A forward call whose options have a preactivation.
void conv_with_preactivation(Context& ctx, const ConstView& x, const ConstView& w, const View& out,
                             const ConvOptions& options, const View& preactivation);

}  // namespace gemmet::detail
