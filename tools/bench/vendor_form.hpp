#pragma once

#include "bench/rig.hpp"

namespace gemmet::tools {

/// The rig's baseline. A recorded call or a row-major product is first put as a list would have it.
/// Throws Unsupported where the vendor's call cannot take the operands as they lie.
Baseline baseline_for(Rig& rig, Context& ctx, const Trial& trial);

}  // namespace gemmet::tools
