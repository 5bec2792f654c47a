#include "backends/cuda/gemm/cublaslt_lowering.hpp"

#include "backends/cuda/gemm/candidates.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cuda {
namespace {

using vendor::cublas::data_type;

bool is_bias_vector(const Operand& bias, const BlasForm& form) {
  return !is_complex(bias.dtype) && bias.alignment == vector_bytes && batch_stride(bias) == 0 &&
         bias.stride(form.n_dim()) == 0 && (form.m == 1 || bias.stride(form.m_dim) == 1);
}

std::optional<lt::Epilogue> epilogue_for(const MatmulProblem& problem, bool has_bias) {
  const ActivationKind kind = problem.epilogue.activation.kind();
  if (kind == ActivationKind::identity) {
    return has_bias ? lt::Epilogue::bias : lt::Epilogue::none;
  }
  if (kind == ActivationKind::relu) {
    return has_bias ? lt::Epilogue::relu_bias : lt::Epilogue::relu;
  }
  // Its GELU uses the hardware's tanh, which is good for 11 bits.
  if (kind == ActivationKind::gelu_tanh && is_16_bit_float(problem.out.dtype)) {
    return has_bias ? lt::Epilogue::gelu_bias : lt::Epilogue::gelu;
  }
  return std::nullopt;
}

/// Adds the scales, or returns false where cuBLASLt has no such GEMM of FP8 or i8.
bool lower_scaled(const MatmulProblem& problem, Lowering& lowering) {
  const BlasForm& form = lowering.form;
  bool is_aligned = true;
  for_each_operand(
      problem, [&](const Operand& operand) { is_aligned &= operand.alignment == vector_bytes; });
  if (form.a.transpose != Transpose::yes || form.b.transpose != Transpose::no ||
      (form.a.leading | form.b.leading | form.k) % vector_bytes != 0 || !is_aligned ||
      integer_sums_may_overflow(problem)) {
    return false;
  }
  if (problem.a.dtype == DType::i8) return problem.out.dtype == DType::i32;
  // With an f32 out, its bias vector would have to be bf16.
  lowering.has_bias_vector = lowering.has_bias_vector && problem.out.dtype != DType::f32;
  const Operand& a_scale = lowering.a_scale_of(problem);
  const Operand& b_scale = lowering.b_scale_of(problem);
  if (batch_stride(a_scale) != 0 || batch_stride(b_scale) != 0) return false;
  lowering.has_a_scale = a_scale.present;
  lowering.has_b_scale = b_scale.present;
  // Both are scalars, or both are contiguous vectors.
  const std::int64_t a_stride = a_scale.stride(form.m_dim);
  const std::int64_t b_stride = b_scale.stride(form.n_dim());
  lowering.has_vector_scales = a_stride == 1 && b_stride == 1 && problem.out.rank() == 2;
  return (a_stride == 0 && b_stride == 0) || lowering.has_vector_scales;
}

/// Passes a bias or a residual as C, or returns false if C is taken or cannot have its layout.
bool lower_addend(const MatmulProblem& problem, Lowering::Addend addend, Lowering& lowering) {
  if (lowering.addend != Lowering::Addend::out || problem.epilogue.beta != ScalarUse::none) {
    return false;
  }
  lowering.addend = addend;
  const Operand& c = lowering.c_of(problem);
  const auto order = matrix_order(c);
  if (!order || order->contiguous != lowering.form.m_dim || c.conjugate) return false;
  lowering.ldc = order->leading;
  return true;
}

lt::MatmulDescriptor::Settings settings_for(const MatmulProblem& problem,
                                            const Lowering& lowering) {
  const DType wide = accumulator_of(problem.out.dtype);
  lt::ComputeType compute =
      problem.precision == Precision::tf32 ? lt::ComputeType::f32_fast_tf32 : lt::ComputeType::f32;
  if (wide == DType::f64 || wide == DType::c128) compute = lt::ComputeType::f64;
  if (wide == DType::i32) compute = lt::ComputeType::i32;
  return {.compute = compute,
          .scale = data_type(wide),
          .op_a = operation_as<vendor::cublas::Operation>(lowering.form.a.transpose),
          .op_b = operation_as<vendor::cublas::Operation>(lowering.form.b.transpose),
          .epilogue = lowering.epilogue,
          .vector_scales = lowering.has_vector_scales};
}

lt::Layouts layouts_for(const MatmulProblem& problem, const Lowering& lowering) {
  const BlasForm& form = lowering.form;
  const auto batch = static_cast<std::int32_t>(problem.out.rank() == 3 ? problem.out.size(0) : 1);
  const auto layout = [&](const Operand& operand, std::int64_t rows, std::int64_t columns,
                          std::int64_t leading, Transpose transpose = Transpose::no) {
    if (transpose != Transpose::no) std::swap(rows, columns);
    return lt::MatrixLayout{
        {data_type(operand.dtype), rows, columns, leading, batch, batch_stride(operand)}};
  };
  return {layout(form.a_of(problem), form.m, form.k, form.a.leading, form.a.transpose),
          layout(form.b_of(problem), form.k, form.n, form.b.leading, form.b.transpose),
          layout(lowering.c_of(problem), form.m, form.n, lowering.ldc),
          layout(problem.out, form.m, form.n, form.ldc)};
}

}  // namespace

std::optional<Lowering> lower(const MatmulProblem& problem) {
  const auto form = blas_form(problem);
  if (!form || problem.out.rank() > 3 || problem.epilogue.needs_own_scalars()) return std::nullopt;
  if (problem.out.rank() == 3 && problem.out.size(0) > int32_limit) return std::nullopt;
  Lowering lowering{.form = *form, .ldc = form->ldc};
  lowering.has_bias_vector = problem.bias && is_bias_vector(problem.bias, *form);
  if (is_scaled(problem) && !lower_scaled(problem, lowering)) return std::nullopt;

  const bool has_bias_matrix = problem.bias && !lowering.has_bias_vector;
  if ((has_bias_matrix && !lower_addend(problem, Lowering::Addend::bias, lowering)) ||
      (problem.residual && !lower_addend(problem, Lowering::Addend::residual, lowering))) {
    return std::nullopt;
  }
  for (const Operand* operand : {&problem.a, &problem.b, &lowering.c_of(problem), &problem.out}) {
    if (batch_stride(*operand) < 0) return std::nullopt;
  }
  const auto epilogue = epilogue_for(problem, lowering.has_bias_vector);
  if (!epilogue) return std::nullopt;
  lowering.epilogue = *epilogue;
  return lowering;
}

void set_scales(lt::MatmulDescriptor& descriptor, const Lowering& lowering,
                const MatmulOperands<std::byte*>& data) {
  const auto set = [&](lt::Scaled operand, const std::byte* scale, std::int64_t count) {
    descriptor.set_scale(operand,
                         {reinterpret_cast<const float*>(scale),
                          static_cast<std::size_t>(lowering.has_vector_scales ? count : 1)});
  };
  if (lowering.has_a_scale) set(lt::Scaled::a, lowering.a_scale_of(data), lowering.form.m);
  if (lowering.has_b_scale) set(lt::Scaled::b, lowering.b_scale_of(data), lowering.form.n);
}

Descriptors::Descriptors(const MatmulProblem& problem, const Lowering& of)
    : lowering(of),
      settings(settings_for(problem, of)),
      plain(settings),
      layouts(layouts_for(problem, of)) {
  // The heuristic looks at whether there are scales, and does not read them.
  auto* const somewhere = reinterpret_cast<std::byte*>(vector_bytes);
  set_scales(plain, of, {.a_scale = somewhere, .b_scale = somewhere});
}

}  // namespace gemmet::detail::cuda
