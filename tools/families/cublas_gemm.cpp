#include <complex>

#include "bench/cublas_handles.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "families/gemm.hpp"

namespace gemmet::tools {
namespace {

namespace lt = vendor::cublaslt;

/// What a call needs besides its pointers.
struct GemmParams {
  explicit GemmParams(const Gemm& gemm)
      : shape(gemm.shape),
        type(native(vendor::cublas::data_type(gemm.dtype))),
        out_type(native(vendor::cublas::data_type(shape.has_wide_out ? DType::f32 : gemm.dtype))),
        is_double(gemm.dtype == DType::f64 || gemm.dtype == DType::c128),
        compute(is_double ? CUBLAS_COMPUTE_64F
                          : (shape.precision == Precision::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                : CUBLAS_COMPUTE_32F)),
        op_a(operation(shape.trans_a, gemm.dtype)),
        op_b(operation(shape.trans_b, gemm.dtype)) {
    if (std::max({shape.n, shape.k, shape.batch, shape.a_leading(), shape.b_leading(),
                  shape.c_leading()}) > detail::int32_limit) {
      throw Unsupported("cublasGemmEx counts in 32 bits");
    }
  }

  static cublasOperation_t operation(char trans, DType dtype) {
    if (trans == 'N') return CUBLAS_OP_N;
    return trans == 'C' && detail::is_complex(dtype) ? CUBLAS_OP_C : CUBLAS_OP_T;
  }

  /// 0 or 1 in the compute type, real or complex.
  const void* scalar(double value) const {
    alignas(16) static constexpr std::array<std::complex<double>, 2> doubles{0, 1};
    alignas(16) static constexpr std::array<std::complex<float>, 2> floats{0, 1};
    const auto index = static_cast<std::size_t>(value);
    return is_double ? static_cast<const void*>(&doubles[index]) : &floats[index];
  }
  const void* beta() const { return scalar(shape.beta()); }

  GemmShape shape;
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

lt::Layouts lt_layouts(const GemmParams& params) {
  const GemmShape& shape = params.shape;
  const GemmLayouts strided = shape.layouts();
  const auto layout = [&](cudaDataType_t type, std::int64_t rows, std::int64_t columns,
                          std::int64_t leading, const Layout& batch) {
    return lt::MatrixLayout{{static_cast<lt::DataType>(type), rows, columns, leading,
                             static_cast<std::int32_t>(shape.batch), batch.strides()[0]}};
  };
  return {layout(params.type, shape.a_rows(), shape.a_columns(), shape.a_leading(), strided.a),
          layout(params.type, shape.b_rows(), shape.b_columns(), shape.b_leading(), strided.b),
          layout(params.out_type, shape.m, shape.n, shape.c_leading(), strided.out),
          layout(params.out_type, shape.m, shape.n, shape.c_leading(), strided.out)};
}

}  // namespace

Baseline cublas_gemm(Rig& rig, const Gemm& gemm) {
  const auto run = [handle = rig.get<CublasHandles>().handle.native(), params = GemmParams{gemm},
                    &api = vendor::loaded<CublasGemmApi>()](const Operands& operands) {
    const GemmShape& shape = params.shape;
    const auto [m, n, k, lda, ldb, ldc, batch] =
        std::array{static_cast<int>(shape.m),           static_cast<int>(shape.n),
                   static_cast<int>(shape.k),           static_cast<int>(shape.a_leading()),
                   static_cast<int>(shape.b_leading()), static_cast<int>(shape.c_leading()),
                   static_cast<int>(shape.batch)};
    const auto& [a, b, c] = std::tie(operands[Gemm::a], operands[Gemm::b], operands.out);
    vendor::cublas::check(
        batch == 1
            ? api.gemm_ex(handle, params.op_a, params.op_b, m, n, k, params.scalar(1), a.data(),
                          params.type, lda, b.data(), params.type, ldb, params.beta(), c.data(),
                          params.out_type, ldc, params.compute, CUBLAS_GEMM_DEFAULT)
            : api.gemm_strided_batched_ex(
                  handle, params.op_a, params.op_b, m, n, k, params.scalar(1), a.data(),
                  params.type, lda, a.strides()[0], b.data(), params.type, ldb, b.strides()[0],
                  params.beta(), c.data(), params.out_type, ldc, c.strides()[0], batch,
                  params.compute, CUBLAS_GEMM_DEFAULT),
        "cublasGemmEx");
  };
  return {"cublasGemmEx", run, gemm.epilogue == Epilogue{}};
}

Baseline cublaslt_gemm(Rig& rig, const Gemm& gemm) {
  CublasHandles& handles = rig.get<CublasHandles>();
  struct Prepared {
    explicit Prepared(const Gemm& of)
        : params(of),
          descriptor({static_cast<lt::ComputeType>(params.compute),
                      vendor::cublas::data_type(detail::accumulator_of(of.dtype)),
                      static_cast<lt::Operation>(params.op_a),
                      static_cast<lt::Operation>(params.op_b), lt_epilogue(of.epilogue)}),
          layouts(lt_layouts(params)) {}
    GemmParams params;
    lt::MatmulDescriptor descriptor;
    lt::Layouts layouts;
  };
  const auto prepared = std::make_shared<const Prepared>(gemm);
  using enum lt::Reduction;
  const lt::Preference preference{
      {CublasHandles::workspace_bytes,
       {256, 256, 256, 256},
       detail::is_16_bit_float(gemm.dtype)
           ? vendor::Flags{compute_type}
           : vendor::Flags<lt::Reduction>{in_place, compute_type, output_type}}};
  const auto algorithms =
      lt::heuristic(handles.lt_handle, prepared->descriptor, prepared->layouts, preference, 1);
  if (algorithms.empty()) return cublas_gemm(rig, gemm);

  const auto run = [&handles, prepared, &api = lt::api(), algorithm = native_of(algorithms.front()),
                    bytes = algorithms.front().workspace_bytes](const Operands& operands) {
    const auto& [params, descriptor, layouts] = *prepared;
    const std::optional<ConstView>& residual = operands.inputs[Gemm::residual];
    if (operands.inputs[Gemm::bias]) {
      const void* const bias = operands[Gemm::bias].data();
      lt::check(api.cublasLtMatmulDescSetAttribute(native_of(descriptor),
                                                   CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                                   static_cast<const void*>(&bias), sizeof(void*)),
                "cublasLtMatmulDescSetAttribute");
    }
    lt::check(api.cublasLtMatmul(
                  handles.lt_handle.native(), native_of(descriptor), params.scalar(1),
                  operands[Gemm::a].data(), native_of(layouts.a, "a"), operands[Gemm::b].data(),
                  native_of(layouts.b, "b"), residual ? params.scalar(1) : params.beta(),
                  residual ? residual->data() : operands.out.data(), native_of(layouts.c, "c"),
                  operands.out.data(), native_of(layouts.d, "d"), &algorithm,
                  handles.workspace.data(), bytes, handles.stream),
              "cublasLtMatmul");
  };
  const ActivationKind kind = gemm.epilogue.activation;
  return {"cublasLtMatmul", run, kind <= ActivationKind::relu || kind == ActivationKind::gelu_tanh};
}

}  // namespace gemmet::tools
