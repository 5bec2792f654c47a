#pragma once

#include <gemmet/activation.hpp>
#include <optional>
#include <vector>

#include "reference/reference.hpp"

namespace gemmet::reference {

/// Group norm or either batch norm. All views are on the host.
struct ChannelNormCall {
  ConstView x;
  /// 0 in a batch norm.
  std::int64_t groups = 0;
  std::optional<ConstView> scale = std::nullopt;
  std::optional<ConstView> bias = std::nullopt;
  std::optional<ConstView> residual = std::nullopt;
  /// Inference's constants.
  std::optional<ConstView> mean = std::nullopt;
  std::optional<ConstView> variance = std::nullopt;
  Activation activation = Activation::identity();
  double epsilon = 0;
  /// Whether the statistics may be rounded to the accumulator's dtype, as saved ones are.
  bool has_rounded_statistics = false;
};

/// Each list is in row-major order. Its tolerances leave out the rounding to an output's dtype.
struct ChannelNormResults {
  std::vector<Expected> out;
  std::vector<Expected> mean;
  std::vector<Expected> unbiased_variance;
  std::vector<Expected> inverse_deviation;
  std::vector<Expected> dx;
  std::vector<Expected> dscale;
  std::vector<Expected> dbias;
  std::vector<Expected> dresidual;
};

ChannelNormResults channel_norm(const ChannelNormCall& call, const ConstView& dout);

}  // namespace gemmet::reference
