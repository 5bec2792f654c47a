#pragma once

#include <gemmet/vendor/cudnn.hpp>

#include "bench/rig.hpp"
#include "vendor/cublas_api.hpp"
#include "vendor/cublaslt_api.hpp"

namespace gemmet::tools {

/// The 32-bit calls, which are the ones that programs make. The header overloads their names.
struct UsualGemm {
  using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                const void*, const void*, cudaDataType, int, const void*,
                                cudaDataType, int, const void*, void*, cudaDataType, int,
                                cublasComputeType_t, cublasGemmAlgo_t);
  using GemmStridedBatchedEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t,
                                              int, int, int, const void*, const void*, cudaDataType,
                                              int, long long, const void*, cudaDataType, int,
                                              long long, const void*, void*, cudaDataType, int,
                                              long long, int, cublasComputeType_t,
                                              cublasGemmAlgo_t);
  const vendor::Library& library = vendor::cublas::api().library;
  GemmEx* gemm_ex = library.symbol<GemmEx>("cublasGemmEx");
  GemmStridedBatchedEx* gemm_strided_batched_ex =
      library.symbol<GemmStridedBatchedEx>("cublasGemmStridedBatchedEx");
};

/// cuBLAS's and cuBLASLt's handles on a Context's stream, with a 32 MiB workspace.
class CublasBaselines {
 public:
  explicit CublasBaselines(Context& ctx);

  /// cublasGemmEx, or its strided-batched form.
  Baseline gemm_ex(const Workload& workload);
  /// cublasLtMatmul on its heuristic's first choice, prepared, with as much of the epilogue as it
  /// has.
  Baseline lt_matmul(const Workload& workload);
  /// The routine of that name. A result is left on the device.
  Baseline routine(const Workload& workload);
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
/// cuDNN's own call for a layer.
Baseline cudnn_layer(const std::shared_ptr<vendor::cudnn::Handle>& handle, const Trial& trial);
/// 1 or 0, as cuDNN takes alpha and beta for this dtype.
const void* cudnn_scalar(DType dtype, bool is_one);

}  // namespace gemmet::tools
