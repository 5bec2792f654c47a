#pragma once

#include <gemmet/activation.hpp>
#include <optional>
#include <vector>

#include "reference/bounded.hpp"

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

/// Each list is in row-major order. Its errors leave out the rounding to an output's dtype.
struct ChannelNormResults {
  std::vector<Bounded> out;
  std::vector<Bounded> mean;
  std::vector<Bounded> unbiased_variance;
  std::vector<Bounded> inverse_deviation;
  std::vector<Bounded> dx;
  std::vector<Bounded> dscale;
  std::vector<Bounded> dbias;
  std::vector<Bounded> dresidual;
};

ChannelNormResults channel_norm(const ChannelNormCall& call, const ConstView& dout);

}  // namespace gemmet::reference
