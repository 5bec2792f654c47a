#pragma once

#include <gemmet/context.hpp>
#include <gemmet/tensor.hpp>

#include "vendor/cublas_api.hpp"
#include "vendor/cublaslt_api.hpp"

namespace gemmet::tools {

/// The GEMMs with 32-bit sizes, which most programs call. cuBLAS's header overloads their names, so
/// their types are spelt out.
struct CublasGemmApi {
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

/// The baselines' own cuBLAS and cuBLASLt handles, on a Context's stream. See Rig::get.
struct CublasHandles {
  static constexpr std::size_t workspace_bytes = std::size_t{32} << 20U;

  explicit CublasHandles(Context& ctx)
      : stream(static_cast<cudaStream_t>(ctx.stream())),
        workspace(ctx.empty(DType::u8, {workspace_bytes})),
        handle(vendor::cuda::Stream{vendor::borrow, stream}) {
    handle.set_workspace(workspace);
  }

  cudaStream_t stream;
  Tensor workspace;
  vendor::cublas::Handle handle;
  vendor::cublaslt::Handle lt_handle;
};

}  // namespace gemmet::tools
