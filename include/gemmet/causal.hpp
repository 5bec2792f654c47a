#pragma once

#include <cstdint>

namespace gemmet {

/// Which keys a query attends to. Keys run along the axis, and queries along the dimension before
/// it. The two masks are the same when there are as many queries as keys.
enum class Causal : std::uint8_t {
  none = 0,
  /// Query i attends to keys 0 to i, as with PyTorch's is_causal.
  top_left = 1,
  /// The last query attends to every key, and each one before it to one fewer, as with a KV cache.
  bottom_right = 2,
};

}  // namespace gemmet
