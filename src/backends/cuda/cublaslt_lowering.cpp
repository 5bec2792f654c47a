#include "backends/cuda/cublaslt_lowering.hpp"

#include "backends/cuda/candidates.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cuda {
namespace {

using vendor::cublas::data_type;

bool is_bias_vector(const Operand& bias, const BlasForm& form) {
  return !is_complex(bias.dtype) && bias.alignment == vector_bytes && batch_stride(bias) == 0 &&
         bias.stride(form.n_dim()) == 0 && (form.m == 1 || bias.stride(form.m_dim) == 1);
}

std::optional<lt::Epilogue> epilogue_for(const Problem& problem, bool has_bias) {
  const ActivationKind kind = problem.formula.activation.kind();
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

/// Adds the scales, or returns false where cuBLASLt has no such product of FP8 or i8.
bool lower_scaled(const Problem& problem, Lowering& lowering) {
  const BlasForm& form = lowering.form;
  const auto is_aligned = [&](Slot slot) {
    return !problem[slot] || problem[slot].alignment == vector_bytes;
  };
  if (form.a.transpose != Transpose::yes || form.b.transpose != Transpose::no ||
      (form.a.leading | form.b.leading | form.k) % vector_bytes != 0 ||
      !std::ranges::all_of(all_slots, is_aligned) || integer_sums_may_overflow(problem)) {
    return false;
  }
  if (problem.a.dtype == DType::i8) return problem.out.dtype == DType::i32;
  // Its bias beside f32 would be bf16.
  lowering.has_bias_vector = lowering.has_bias_vector && problem.out.dtype != DType::f32;
  int vectors = 0;
  for (const std::size_t side : {0U, 1U}) {
    const Slot slot = (side == 0 ? form.a : form.b).slot == Slot::a ? Slot::c : Slot::d;
    if (!problem[slot]) continue;
    const std::int64_t stride = problem[slot].stride(slot == Slot::c ? -2 : -1);
    if (batch_stride(problem[slot]) != 0 || (stride != 0 && stride != 1)) return false;
    lowering.scales[side] = slot;
    vectors += static_cast<int>(stride);
  }
  lowering.has_vector_scales = vectors == 2 && problem.out.rank() == 2;
  return vectors == 0 || lowering.has_vector_scales;
}

lt::MatmulDescriptor::Settings settings_for(const Problem& problem, const Lowering& lowering) {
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

lt::Layouts layouts_for(const Problem& problem, const Lowering& lowering) {
  const BlasForm& form = lowering.form;
  const auto batch = static_cast<std::int32_t>(problem.out.rank() == 3 ? problem.out.size(0) : 1);
  const auto layout = [&](Slot slot, std::int64_t rows, std::int64_t columns, std::int64_t leading,
                          Transpose transpose = Transpose::no) {
    if (transpose != Transpose::no) std::swap(rows, columns);
    return lt::MatrixLayout{{data_type(problem[slot].dtype), rows, columns, leading, batch,
                             batch_stride(problem[slot])}};
  };
  return {layout(form.a.slot, form.m, form.k, form.a.leading, form.a.transpose),
          layout(form.b.slot, form.k, form.n, form.b.leading, form.b.transpose),
          layout(lowering.addend, form.m, form.n, lowering.addend_leading),
          layout(Slot::out, form.m, form.n, form.ldc)};
}

}  // namespace

std::optional<Lowering> lower(const Problem& problem) {
  const auto form = blas_form(problem);
  if (!form || problem.out.rank() > 3 || problem.formula.needs_own_scalars()) return std::nullopt;
  if (problem.out.rank() == 3 && problem.out.size(0) > int32_limit) return std::nullopt;
  Lowering lowering{.form = *form, .addend_leading = form->ldc};
  lowering.has_bias_vector = problem.bias && is_bias_vector(problem.bias, *form);
  if (problem.kind == Kind::scaled_matmul && !lower_scaled(problem, lowering)) return std::nullopt;

  for (const Slot slot : {Slot::bias, Slot::residual}) {
    const Operand& term = problem[slot];
    if (!term || (slot == Slot::bias && lowering.has_bias_vector)) continue;
    const auto lines = lines_of(term);
    const bool c_is_free = lowering.addend == Slot::out && problem.formula.beta == ScalarUse::none;
    if (!c_is_free || !lines || lines->contiguous != form->m_dim || term.conjugate) {
      return std::nullopt;
    }
    lowering.addend = slot;
    lowering.addend_leading = lines->leading;
  }
  for (const Slot slot : {Slot::a, Slot::b, lowering.addend, Slot::out}) {
    if (batch_stride(problem[slot]) < 0) return std::nullopt;
  }
  const auto epilogue = epilogue_for(problem, lowering.has_bias_vector);
  if (!epilogue) return std::nullopt;
  lowering.epilogue = *epilogue;
  return lowering;
}

void set_scales(lt::MatmulDescriptor& descriptor, const Lowering& lowering,
                const PerSlot<std::byte*>& data) {
  const auto set = [&](lt::Scaled operand, std::optional<Slot> slot, std::int64_t lines) {
    if (!slot) return;
    descriptor.set_scale(operand,
                         {reinterpret_cast<const float*>(data[*slot]),
                          static_cast<std::size_t>(lowering.has_vector_scales ? lines : 1)});
  };
  set(lt::Scaled::a, lowering.scales[0], lowering.form.m);
  set(lt::Scaled::b, lowering.scales[1], lowering.form.n);
}

Descriptors::Descriptors(const Problem& problem, const Lowering& of)
    : lowering(of),
      settings(settings_for(problem, of)),
      plain(settings),
      layouts(layouts_for(problem, of)) {
  // The heuristic looks at whether there are scales, and does not read them.
  auto* const somewhere = reinterpret_cast<std::byte*>(vector_bytes);
  set_scales(plain, of, {.c = somewhere, .d = somewhere});
}

}  // namespace gemmet::detail::cuda
