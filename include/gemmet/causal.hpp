#pragma once

#include <cstdint>

namespace gemmet {

/// Which keys a query sees. Keys run along the axis, and queries along the dimension before it.
/// The two masks are the same when there are as many queries as keys.
enum class Causal : std::uint8_t {
  none = 0,
  /// Query i sees keys 0 to i, as with PyTorch's is_causal.
  top_left = 1,
  /// The last query sees the row's whole length and each one before it a key less, as with a cache.
  bottom_right = 2,
};

}  // namespace gemmet
