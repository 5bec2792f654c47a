#pragma once

#include <array>
#include <gemmet/context.hpp>
#include <gemmet/vendor/cudnn.hpp>

#include "vendor/cudnn_api.hpp"

namespace gemmet::tools {

/// The baselines' own handle, on a Context's stream. See Rig::get.
struct CudnnHandle {
  explicit CudnnHandle(Context& ctx) {
    handle.set_stream({vendor::borrow, static_cast<cudaStream_t>(ctx.stream())});
  }

  vendor::cudnn::Handle handle;
};

/// 1 or 0, as cuDNN takes alpha and beta for this dtype.
inline const void* cudnn_scalar(DType dtype, bool is_one) {
  static constexpr std::array<double, 2> doubles{0, 1};
  static constexpr std::array<float, 2> floats{0, 1};
  return dtype == DType::f64 ? static_cast<const void*>(&doubles[is_one ? 1 : 0])
                             : &floats[is_one ? 1 : 0];
}

}  // namespace gemmet::tools
