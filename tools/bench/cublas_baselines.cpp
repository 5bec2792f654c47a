#include <complex>

#include "bench/cuda_baselines.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::tools {
namespace {

namespace lt = vendor::cublaslt;

constexpr std::size_t workspace_bytes = std::size_t{32} << 20U;

/// What a call needs besides its pointers.
struct Gemm {
  explicit Gemm(const Workload& workload)
      : product(std::get<Product>(workload.shape)),
        type(native(vendor::cublas::data_type(workload.dtype))),
        out_type(
            native(vendor::cublas::data_type(product.has_wide_out ? DType::f32 : workload.dtype))),
        is_double(workload.dtype == DType::f64 || workload.dtype == DType::c128),
        compute(is_double ? CUBLAS_COMPUTE_64F
                          : (product.precision == Precision::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                  : CUBLAS_COMPUTE_32F)),
        op_a(operation(product.trans_a, workload.dtype)),
        op_b(operation(product.trans_b, workload.dtype)) {
    if (std::max({product.n, product.k, product.batch, product.a_leading(), product.b_leading(),
                  product.c_leading()}) > detail::int32_limit) {
      throw Unsupported("cublasGemmEx counts in 32 bits");
    }
  }

  static cublasOperation_t operation(char trans, DType dtype) {
    if (trans == 'N') return CUBLAS_OP_N;
    return trans == 'C' && detail::is_complex(dtype) ? CUBLAS_OP_C : CUBLAS_OP_T;
  }

  /// -1, 0 or 1 in the compute type, real or complex.
  const void* scalar(double value) const {
    alignas(16) static constexpr std::array<std::complex<double>, 3> doubles{-1, 0, 1};
    alignas(16) static constexpr std::array<std::complex<float>, 3> floats{-1, 0, 1};
    const auto index = static_cast<std::size_t>(value + 1);
    return is_double ? static_cast<const void*>(&doubles[index]) : &floats[index];
  }
  const void* beta() const { return scalar(product.adds_out ? listed_beta : 0); }

  Product product;
  cudaDataType_t type;
  cudaDataType_t out_type;
  bool is_double;
  cublasComputeType_t compute;
  cublasOperation_t op_a;
  cublasOperation_t op_b;
};

lt::Epilogue lt_epilogue(const Epilogue& epilogue) {
  if (epilogue.activation == ActivationKind::relu) {
    return epilogue.bias ? lt::Epilogue::relu_bias : lt::Epilogue::relu;
  }
  if (epilogue.activation == ActivationKind::gelu_tanh) {
    return epilogue.bias ? lt::Epilogue::gelu_bias : lt::Epilogue::gelu;
  }
  return epilogue.bias ? lt::Epilogue::bias : lt::Epilogue::none;
}

lt::Layouts lt_layouts(const Gemm& gemm) {
  const Product& product = gemm.product;
  const WorkloadLayouts strided = layouts_of(product, DType::f16);
  const auto layout = [&](cudaDataType_t type, std::int64_t rows, std::int64_t columns,
                          std::int64_t leading, const Layout& batch) {
    return lt::MatrixLayout{{static_cast<lt::DataType>(type), rows, columns, leading,
                             static_cast<std::int32_t>(product.batch), batch.strides()[0]}};
  };
  return {layout(gemm.type, product.a_rows(), product.trans_a == 'N' ? product.k : product.m,
                 product.a_leading(), strided.a),
          layout(gemm.type, product.b_rows(), product.trans_b == 'N' ? product.n : product.k,
                 product.b_leading(), strided.b),
          layout(gemm.out_type, product.m, product.n, product.c_leading(), strided.out),
          layout(gemm.out_type, product.m, product.n, product.c_leading(), strided.out)};
}

}  // namespace

CublasBaselines::CublasBaselines(Context& ctx)
    : stream_(static_cast<cudaStream_t>(ctx.stream())),
      workspace_(ctx.empty(DType::u8, {workspace_bytes})),
      handle_(vendor::cuda::Stream{vendor::borrow, stream_}) {
  handle_.set_workspace(workspace_);
}

Baseline CublasBaselines::gemm_ex(const Workload& workload) {
  const auto run = [gemm = Gemm{workload}, handle = handle_.native(),
                    &api = vendor::loaded<UsualGemm>()](const Operands& operands) {
    const Product& product = gemm.product;
    const auto [m, n, k, lda, ldb, ldc, batch] =
        std::array{static_cast<int>(product.m),           static_cast<int>(product.n),
                   static_cast<int>(product.k),           static_cast<int>(product.a_leading()),
                   static_cast<int>(product.b_leading()), static_cast<int>(product.c_leading()),
                   static_cast<int>(product.batch)};
    const auto& [a, b, c] = std::tie(operands.a, operands.b, operands.out);
    vendor::cublas::check(
        batch == 1
            ? api.gemm_ex(handle, gemm.op_a, gemm.op_b, m, n, k, gemm.scalar(1), a.data(),
                          gemm.type, lda, b.data(), gemm.type, ldb, gemm.beta(), c.data(),
                          gemm.out_type, ldc, gemm.compute, CUBLAS_GEMM_DEFAULT)
            : api.gemm_strided_batched_ex(
                  handle, gemm.op_a, gemm.op_b, m, n, k, gemm.scalar(1), a.data(), gemm.type, lda,
                  a.strides()[0], b.data(), gemm.type, ldb, b.strides()[0], gemm.beta(), c.data(),
                  gemm.out_type, ldc, c.strides()[0], batch, gemm.compute, CUBLAS_GEMM_DEFAULT),
        "cublasGemmEx");
  };
  return {"cublasGemmEx", run, workload.epilogue == Epilogue{}};
}

Baseline CublasBaselines::lt_matmul(const Workload& workload) {
  struct Prepared {
    explicit Prepared(const Workload& of)
        : gemm(of),
          descriptor({static_cast<lt::ComputeType>(gemm.compute),
                      vendor::cublas::data_type(detail::accumulator_of(of.dtype)),
                      static_cast<lt::Operation>(gemm.op_a), static_cast<lt::Operation>(gemm.op_b),
                      lt_epilogue(of.epilogue)}),
          layouts(lt_layouts(gemm)) {}
    Gemm gemm;
    lt::MatmulDescriptor descriptor;
    lt::Layouts layouts;
  };
  const auto prepared = std::make_shared<const Prepared>(workload);
  using enum lt::Reduction;
  const lt::Preference preference{
      {workspace_bytes,
       {256, 256, 256, 256},
       detail::is_16_bit_float(workload.dtype)
           ? vendor::Flags{compute_type}
           : vendor::Flags<lt::Reduction>{in_place, compute_type, output_type}}};
  const auto algorithms =
      lt::heuristic(lt_handle_, prepared->descriptor, prepared->layouts, preference, 1);
  if (algorithms.empty()) return gemm_ex(workload);

  const auto run = [this, prepared, &api = lt::api(), algorithm = native_of(algorithms.front()),
                    bytes = algorithms.front().workspace_bytes](const Operands& operands) {
    const auto& [gemm, descriptor, layouts] = *prepared;
    if (operands.bias) {
      const void* const bias = operands.bias->data();
      lt::check(api.cublasLtMatmulDescSetAttribute(native_of(descriptor),
                                                   CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                                   static_cast<const void*>(&bias), sizeof(void*)),
                "cublasLtMatmulDescSetAttribute");
    }
    lt::check(api.cublasLtMatmul(
                  lt_handle_.native(), native_of(descriptor), gemm.scalar(1), operands.a.data(),
                  native_of(layouts.a, "a"), operands.b.data(), native_of(layouts.b, "b"),
                  operands.residual ? gemm.scalar(1) : gemm.beta(),
                  operands.residual ? operands.residual->data() : operands.out.data(),
                  native_of(layouts.c, "c"), operands.out.data(), native_of(layouts.d, "d"),
                  &algorithm, workspace_.data(), bytes, stream_),
              "cublasLtMatmul");
  };
  const ActivationKind kind = workload.epilogue.activation;
  return {"cublasLtMatmul", run, kind <= ActivationKind::relu || kind == ActivationKind::gelu_tanh};
}

}  // namespace gemmet::tools
