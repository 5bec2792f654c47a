// NVIDIA: replays of a CUDA graph, timed with events.

#include "bench/cuda_baselines.hpp"
#include "vendor/cuda.hpp"

namespace gemmet::tools {
namespace {

namespace runtime = vendor::cuda;

class CudaRig final : public Rig {
 public:
  explicit CudaRig(Context& ctx) : ctx_(ctx), scope_(detail::ContextState::of(ctx).backend()) {}

  std::size_t cache_bytes() const override {
    return static_cast<std::size_t>(
        runtime::attribute(cudaDevAttrL2CacheSize, ctx_.device().index()));
  }

  double budget_seconds() const override { return 0.03; }

  std::function<double()> record(std::function<void()> work) override {
    auto* const stream = static_cast<cudaStream_t>(ctx_.stream());
    return [this, stream, graph = std::make_shared<runtime::Graph>(stream, work)] {
      start_.record(stream);
      graph->launch(stream);
      stop_.record(stream);
      stop_.synchronize();
      return stop_.seconds_since(start_);
    };
  }

  Baseline baseline(const Trial& trial) override {
    if (std::holds_alternative<Product>(trial.workload.shape)) {
      CublasBaselines& cublas = cublas_ ? *cublas_ : cublas_.emplace(ctx_);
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
  runtime::Event start_{true};
  runtime::Event stop_{true};
  std::optional<CublasBaselines> cublas_;
  std::function<Baseline(const Trial&)> cudnn_;
};

}  // namespace

std::unique_ptr<Rig> make_cuda_rig(Context& ctx) { return std::make_unique<CudaRig>(ctx); }

}  // namespace gemmet::tools
