#pragma once

// Calls of conv_transpose and of a convolution's backward pass. Each is run one-shot and through
// every candidate and variant, and compared with the reference.

#include "support/conformance.hpp"
#include "support/draw.hpp"

namespace gemmet::test {

/// A forward call in either direction. In `conv`, a is x and b is w, whose shape is
/// `[C, K / groups, ...]` if it is transposed.
struct DirectedConvCase {
  ConvCase conv;
  bool transposed = false;
  Dims output_padding = 0;
  /// Where the preactivation is kept, if it is.
  std::optional<Placement> preactivation = std::nullopt;
};

/// The gradients of such a call. dout lies as out does, and dbias and dresidual are asked for if
/// the call has those terms.
struct ConvGradientCase {
  DirectedConvCase forward;
  /// As x and w lie, unless they are given.
  std::optional<Placement> dx = std::nullopt;
  std::optional<Placement> dw = std::nullopt;
  /// Whether dw and dbias are f32 beside 16 bits.
  bool wide_parameters = false;
  bool accumulate = false;
  /// Changes the random dout, on the host.
  std::function<void(const View& dout)> edit_dout = nullptr;
};

/// The names of the candidates that ran.
struct GradientCandidates {
  std::set<std::string> dx;
  std::set<std::string> dw;
};

std::set<std::string> conform(Context& ctx, const DirectedConvCase& call);
/// Asks for dx alone and dw alone, and then for all the gradients at once. With no activation and
/// no f32 out, the first two are problems of the families that kernels are written for.
GradientCandidates conform(Context& ctx, const ConvGradientCase& call);

/// The transposed convolution from the shape of `conv`'s out to that of its x, or a little more.
DirectedConvCase draw_transposed(Draw& draw, const ConvCase& conv);
/// The gradients of `conv`, or now and then of its transpose, with random placements.
ConvGradientCase draw_gradients(Draw& draw, const ConvCase& conv);
/// Makes the inputs small integers, and drops what would keep results from being exact.
void make_exact(ConvCase& call);

}  // namespace gemmet::test
