#pragma once

#include "bench/rig.hpp"
#include "vendor/cublas.hpp"
#include "vendor/cublaslt.hpp"

namespace gemmet::tools {

/// cuBLAS's and cuBLASLt's handles on a Context's stream, with a 32 MiB workspace.
class CublasBaselines {
 public:
  explicit CublasBaselines(Context& ctx);

  /// cublasGemmEx, or its strided-batched form.
  Baseline gemm_ex(const Workload& workload);
  /// cublasLtMatmul on its heuristic's first choice, prepared, with as much of the epilogue as it
  /// has.
  Baseline lt_matmul(const Workload& workload);
  cublasHandle_t handle() const { return handle_.native(); }

 private:
  cudaStream_t stream_;
  Tensor workspace_;
  vendor::cublas::Handle handle_;
  vendor::cublaslt::Handle lt_handle_;
};

/// cudnnConvolutionForward on its heuristic's first choice, or with a bias its fused form.
/// The function that it returns holds a handle for all the baselines that it makes.
std::function<Baseline(const Trial&)> cudnn_baselines(Context& ctx);

}  // namespace gemmet::tools
