#pragma once

#include "families/workload.hpp"
#include "lists/workload_list.hpp"

namespace gemmet::tools {

/// Layers of ResNet-50, GPT-2 and Llama 3 8B: f16 at serving sizes on a GPU, and f32 at smaller
/// ones on the CPU.
WorkloadList built_in_list(Device device, const Overrides& overrides);

}  // namespace gemmet::tools
