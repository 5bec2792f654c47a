// NVIDIA: cuBLAS for products and routines, and cuDNN for the rest.

#include "bench/cuda_baselines.hpp"

namespace gemmet::tools {
namespace {

class CudaRig final : public Rig {
 public:
  explicit CudaRig(Context& ctx) : ctx_(ctx), scope_(detail::ContextState::of(ctx).backend()) {}

  double budget_seconds() const override { return 0.03; }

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
  std::optional<CublasBaselines> cublas_;
  std::function<Baseline(const Trial&)> cudnn_;
};

}  // namespace

std::unique_ptr<Rig> make_cuda_rig(Context& ctx) { return std::make_unique<CudaRig>(ctx); }

}  // namespace gemmet::tools
