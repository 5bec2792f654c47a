#pragma once

#include <gemmet/context.hpp>
#include <gemmet/vendor/rocblas.hpp>

namespace gemmet::tools {

/// The baselines' own handle, on a Context's stream. See Rig::get.
struct RocblasHandle {
  explicit RocblasHandle(Context& ctx)
      : handle({vendor::borrow, static_cast<ihipStream_t*>(ctx.stream())}) {}

  vendor::rocblas::Handle handle;
};

/// `step` is a vector's increment, or a matrix's leading dimension.
inline vendor::rocblas::Output rocblas_array(const ConstView& view, std::int64_t step,
                                             std::int64_t batch_stride = 0) {
  return {vendor::rocblas::data_type(view.dtype()),
          {const_cast<void*>(view.data()), view.layout().span_bytes()},
          step,
          batch_stride};
}

}  // namespace gemmet::tools
