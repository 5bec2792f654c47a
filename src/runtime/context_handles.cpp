#include <gemmet/vendor/context_handles.hpp>

#include "backends/rocm/queue.hpp"
#include "core/errors.hpp"
#include "runtime/context_state.hpp"

#ifdef GEMMET_HAS_CUDA
#include "backends/cuda/queue.hpp"
#endif

namespace gemmet::vendor {
namespace {

template <class Queue, DeviceKind Kind>
struct Lender {
  template <class Use>
  static decltype(auto) with_queue(Context& ctx, const Use& use) {
    if (ctx.device().kind() != Kind) {
      detail::refuse("ctx", "is on {}, not on an {} GPU", to_string(ctx.device()),
                     Kind == DeviceKind::cuda ? "NVIDIA" : "AMD");
    }
    const detail::Submission submission{detail::ContextState::of(ctx)};
    return use(Queue::of(submission.queue()));
  }

  static auto stream(Context& ctx) {
    return with_queue(ctx, [](Queue& queue) { return queue.current().share(); });
  }

  template <class Handle>
  static Handle& on_stream(Context& ctx) {
    return with_queue(ctx, [](Queue& queue) -> Handle& {
      auto& handle = queue.template users_handle<Handle>();
      if (handle.stream().native() != queue.native()) handle.set_stream(queue.current());
      return handle;
    });
  }
};

using Amd = Lender<detail::rocm::RocmQueue, DeviceKind::rocm>;

}  // namespace

hip::Stream hip_stream(Context& ctx) { return Amd::stream(ctx); }
rocblas::Handle& rocblas_handle(Context& ctx) { return Amd::on_stream<rocblas::Handle>(ctx); }

#ifdef GEMMET_HAS_CUDA
using Nvidia = Lender<detail::cuda::CudaQueue, DeviceKind::cuda>;

cuda::Stream cuda_stream(Context& ctx) { return Nvidia::stream(ctx); }
cublas::Handle& cublas_handle(Context& ctx) { return Nvidia::on_stream<cublas::Handle>(ctx); }

cublaslt::Handle& cublaslt_handle(Context& ctx) {
  return Nvidia::with_queue(ctx, [](detail::cuda::CudaQueue& queue) -> cublaslt::Handle& {
    return queue.users_handle<cublaslt::Handle>();
  });
}
#endif

#ifdef GEMMET_HAS_CUDNN
cudnn::Handle& cudnn_handle(Context& ctx) { return Nvidia::on_stream<cudnn::Handle>(ctx); }
#endif

}  // namespace gemmet::vendor
