#include "families/fused_matmul.hpp"

#include <algorithm>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "plan/merge_dimensions.hpp"

namespace gemmet::detail {

void shape_as_row(Operand& vector, int rank) {
  if (!vector) return;
  vector.shape = joined(filled(rank - 1, 1), {vector.size(-1)});
  vector.strides = joined(filled(rank - 1, 0), {vector.stride(-1)});
}

void fold_batch_into_rows(std::initializer_list<Operand*> operands, const Operand& b,
                          const Operand& gate) {
  Operand& out = **operands.begin();
  Lockstep batched{&out};
  for (Operand* operand : operands) {
    if (*operand && operand != &out) batched.push_back(operand);
  }
  const auto is_weights = [&](const Operand* operand) { return operand == &b || operand == &gate; };
  for (int dim = merge_leading_dimensions(batched, out.rank() - 2) - 1; dim >= 0; --dim) {
    const int rows = out.rank() - 2;
    const auto allows = [&](const Operand* operand) {
      return is_weights(operand) ? operand->strides[dim] == 0 : can_merge(*operand, dim, rows);
    };
    if (!std::ranges::all_of(batched, allows)) continue;
    for (Operand* operand : batched) {
      is_weights(operand) ? erase(*operand, dim) : merge(*operand, dim, rows);
    }
  }
}

void FusedMatmulProblem::attributes(AttributeVisitor& visit) {
  static constexpr std::array<std::string_view, 4> gatings{"none", "apart", "first_half",
                                                           "second_half"};
  epilogue.attributes(visit);
  visit("precision", precision, precision_names);
  visit("norm", norm, norm_names);
  visit("gating", gating, gatings);
}

void FusedMatmulProblem::simplify() {
  precision = precision_for(a.dtype, precision);
  if (a.size(-1) == 0) {
    norm = NormKind::none;
    norm_scale = norm_bias = {};
    // Their pointers are null, which a slice must not move.
    for (Operand* input : {&a, &b, &gate}) input->strides = filled(input->rank(), 0);
  }
  fold_batch_into_rows({&out, &a, &b, &bias, &residual, &gate, &gate_bias}, b, gate);
  for (Operand* vector : {&norm_scale, &norm_bias}) shape_as_row(*vector, a.rank());
}

GateApart::GateApart(FusedMatmulProblem problem)
    : problem_(std::move(problem)), given_(problem_.gating) {
  if (given_ <= Gating::apart) return;
  Operand& b = problem_.b;
  b.shape[-1] /= 2;
  half_bytes_ = b.size(-1) * b.stride(-1) * bytes_of(b.dtype);
  problem_.gate = b;
  problem_.gating = Gating::apart;
  Operand& second = given_ == Gating::first_half ? b : problem_.gate;
  second.alignment = static_cast<std::uint8_t>(
      alignment_of(static_cast<std::uint64_t>(half_bytes_), second.alignment));
}

FusedMatmulOperands<std::byte*> GateApart::operator()(FusedMatmulOperands<std::byte*> data) const {
  if (given_ <= Gating::apart) return data;
  data.gate = data.b;
  (given_ == Gating::first_half ? data.b : data.gate) += half_bytes_;
  return data;
}

double operation_count(const FusedMatmulProblem& problem) {
  return (problem.gating == Gating::none ? 2 : 4) * static_cast<double>(problem.a.size(-1)) *
         static_cast<double>(count_of(problem.out.shape));
}

}  // namespace gemmet::detail
