#pragma once

#include "core/bad_index.hpp"

namespace gemmet::detail {

/// cross_entropy's targets.
inline constexpr auto bad_target = static_cast<BadIndex>(static_cast<int>(BadIndex::choices) + 1);

}  // namespace gemmet::detail
