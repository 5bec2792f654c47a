#pragma once

// cuDNN's calls from a layer's x to its out. Their descriptors are made from `first`. This header
// needs none of cuDNN's, but its functions exist only if `has_cudnn`.

#include <gemmet/activation.hpp>

#include "bench/rig.hpp"

namespace gemmet::tools {

Baseline cudnn_transform(Rig& rig, const Operands& first);
Baseline cudnn_activation(Rig& rig, const Operands& first, Activation activation);
/// An average counts padding.
Baseline cudnn_pooling(Rig& rig, const Operands& first, bool is_max, const Dims& window,
                       std::int64_t pad, std::int64_t stride);
/// Over the channels.
Baseline cudnn_softmax(Rig& rig, const Operands& first, bool is_log);

/// One value a channel.
struct NormParameters {
  ConstView scale;
  ConstView bias;
  ConstView mean;
  ConstView variance;
};

Baseline cudnn_batch_norm(Rig& rig, const Operands& first,
                          NormParameters (*parameters_of)(const Operands&));

}  // namespace gemmet::tools
