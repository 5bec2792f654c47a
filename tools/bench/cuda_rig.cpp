// NVIDIA: replays of a CUDA graph, timed with events.

#include <gemmet/vendor/context_handles.hpp>

#include "bench/cuda_baselines.hpp"

namespace gemmet::tools {
namespace {

namespace runtime = vendor::cuda;

class CudaRig final : public Rig {
 public:
  explicit CudaRig(Context& ctx) : ctx_(ctx), scope_(detail::ContextState::of(ctx).backend()) {}

  std::size_t cache_bytes() const override {
    return runtime::properties(ctx_.device().index()).l2_cache_bytes;
  }

  double budget_seconds() const override { return 0.03; }

  std::function<double()> record(std::function<void()> work) override {
    return [this, graph = std::make_shared<runtime::Graph>(stream_, work)] {
      start_.record(stream_);
      graph->launch(stream_);
      stop_.record(stream_);
      stop_.synchronize();
      return stop_.seconds_since(start_);
    };
  }

  Baseline baseline(const Trial& trial) override {
    if (std::holds_alternative<Product>(trial.workload.shape) ||
        std::holds_alternative<Routine>(trial.workload.shape)) {
      CublasBaselines& cublas = cublas_ ? *cublas_ : cublas_.emplace(ctx_);
      if (std::holds_alternative<Routine>(trial.workload.shape)) {
        return cublas.routine(trial.workload);
      }
      return trial.workload.epilogue == Epilogue{} ? cublas.gemm_ex(trial.workload)
                                                   : cublas.lt_matmul(trial.workload);
    }
#ifdef GEMMET_HAS_CUDNN
    if (!cudnn_) cudnn_ = cudnn_baselines(ctx_);
#endif
    if (!cudnn_) throw Unavailable("gemmet was built without cuDNN's headers");
    return cudnn_(trial);
  }

 private:
  Context& ctx_;
  detail::DeviceScope scope_;
  runtime::Stream stream_ = vendor::cuda_stream(ctx_);
  runtime::Event start_;
  runtime::Event stop_;
  std::optional<CublasBaselines> cublas_;
  std::function<Baseline(const Trial&)> cudnn_;
};

}  // namespace

std::unique_ptr<Rig> make_cuda_rig(Context& ctx) { return std::make_unique<CudaRig>(ctx); }

}  // namespace gemmet::tools
