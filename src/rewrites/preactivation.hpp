#pragma once

// What products and convolutions share when they store the value before their activation.

#include <utility>

#include "core/dtypes.hpp"
#include "families/epilogue.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail {

/// Whether a pass over the stored value would round out a second time. The activations up to
/// clipped_relu only select a value, and so commute with rounding.
inline bool would_round_twice(DType out, const Epilogue& epilogue) {
  return is_16_bit_float(out) && epilogue.activation.kind() > ActivationKind::clipped_relu;
}

/// Whether the stored value could overflow where out does not, as the activation shrinks it.
inline bool could_overflow_first(DType out, const Epilogue& epilogue) {
  const Activation activation = epilogue.activation;
  return out == DType::f16 &&
         (activation.kind() == ActivationKind::leaky_relu ||
          (activation.kind() == ActivationKind::swish && activation.parameter() < 1));
}

/// Takes the activation off an epilogue, for the copy out of `staged` scratch to fuse, if it can.
inline Activation deferred_activation(DType staged, Epilogue& epilogue) {
  return could_overflow_first(staged, epilogue) ? Activation{}
                                                : std::exchange(epilogue.activation, {});
}

/// Whether a sum of k products takes longer than its 12 bytes' trips to scratch and back.
inline bool outlasts_scratch(std::int64_t k, const DeviceTraits& device) {
  // The CPU states no rates, and does a few operations in the time of a byte.
  const double per_byte =
      device.bytes_per_second > 0 ? device.operations_per_second / device.bytes_per_second : 6;
  return 2 * static_cast<double>(k) > 12 * per_byte;
}

}  // namespace gemmet::detail
