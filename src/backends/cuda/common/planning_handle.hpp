#pragma once

#include <gemmet/vendor/cudnn.hpp>
#include <mutex>

namespace gemmet::detail::cuda {

/// cuDNN's plans keep the handle that they were made with, so it belongs to the device, not to a
/// Context.
struct PlanningHandle {
  std::mutex mutex;
  vendor::cudnn::Handle handle;
};

}  // namespace gemmet::detail::cuda
