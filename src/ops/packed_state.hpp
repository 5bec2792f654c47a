#pragma once

#include <gemmet/packed_weights.hpp>
#include <string_view>
#include <vector>

#include "core/errors.hpp"
#include "families/packing.hpp"

namespace gemmet::detail {

/// What a PackedWeights holds. families/packing.hpp describes the two tensors.
struct PackedState {
  PackedFormat format;
  Dims shape;
  std::int64_t group_size = 0;
  Tensor bytes;
  std::optional<Tensor> order;
  /// The same order on the host, to tell whether a gate shares it.
  std::vector<std::int32_t> host_order;

  static const PackedState& of(const PackedWeights& weights, std::string_view name) {
    if (!weights.state_) refuse(name, "holds no packed weights");
    return *weights.state_;
  }
  static PackedWeights wrapped(PackedState state) {
    PackedWeights weights;
    weights.state_ = std::make_shared<const PackedState>(std::move(state));
    return weights;
  }
};

}  // namespace gemmet::detail
