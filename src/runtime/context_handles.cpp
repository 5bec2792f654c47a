#include <gemmet/vendor/context_handles.hpp>

#include "backends/cuda/queue.hpp"
#include "runtime/context_state.hpp"

namespace gemmet::vendor {
namespace {

using detail::cuda::CudaQueue;

/// A type of its own, so that the queue keeps it apart from the handle that plans use.
template <class Handle>
struct Lent : Handle {};

template <class Use>
decltype(auto) with_queue(Context& ctx, const Use& use) {
  if (ctx.device().kind() != DeviceKind::cuda) {
    refuse("ctx", "is on {}, not on an NVIDIA GPU", to_string(ctx.device()));
  }
  const detail::Submission submission{detail::ContextState::of(ctx)};
  return use(CudaQueue::of(submission.queue()));
}

template <class Handle>
Handle& lent_on_stream(Context& ctx) {
  return with_queue(
      ctx, [](CudaQueue& queue) -> Handle& { return queue.handle_on_stream<Lent<Handle>>(); });
}

}  // namespace

cuda::Stream cuda_stream(Context& ctx) {
  return with_queue(ctx, [](CudaQueue& queue) { return queue.current().share(); });
}

cublas::Handle& cublas_handle(Context& ctx) { return lent_on_stream<cublas::Handle>(ctx); }

cublaslt::Handle& cublaslt_handle(Context& ctx) {
  return with_queue(ctx, [](CudaQueue& queue) -> cublaslt::Handle& {
    return queue.handle<Lent<cublaslt::Handle>>();
  });
}

#ifdef GEMMET_HAS_CUDNN
cudnn::Handle& cudnn_handle(Context& ctx) { return lent_on_stream<cudnn::Handle>(ctx); }
#endif

}  // namespace gemmet::vendor
