#pragma once

#include <gemmet/attention.hpp>
#include <optional>

namespace gemmet {

struct AttentionGradients {
  /// Whatever the options leave out of q, k and v gets 0.
  std::optional<View> dq = std::nullopt;
  std::optional<View> dk = std::nullopt;
  std::optional<View> dv = std::nullopt;
  /// For a mask that is added.
  std::optional<View> dmask = std::nullopt;
  std::optional<View> dsinks = std::nullopt;
  /// An input: the gradient that reaches `options.logsumexp`, and is like it.
  std::optional<ConstView> dlogsumexp = std::nullopt;
  /// For dmask and dsinks.
  bool accumulate = false;
};

/// It needs the forward call's out and `options.logsumexp`. The scores are never stored.
GEMMET_API void attention_backward(Context& ctx, const ConstView& q, const ConstView& k,
                                   const ConstView& v, const ConstView& out, const ConstView& dout,
                                   const AttentionGradients& gradients,
                                   const AttentionOptions& options);

}  // namespace gemmet
