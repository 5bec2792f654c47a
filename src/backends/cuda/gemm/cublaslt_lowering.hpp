#pragma once

#include <cstdint>
#include <gemmet/vendor/cublaslt.hpp>
#include <optional>

#include "families/blas_form.hpp"

namespace gemmet::detail::cuda {

namespace lt = vendor::cublaslt;

/// A problem in cuBLASLt's terms: D = epilogue(alpha A B + beta C), where D is out.
struct Lowering {
  /// What is passed as C: out, or else a residual or a bias that is a whole matrix.
  enum class Addend : std::uint8_t { out, bias, residual };

  BlasForm form;
  Addend addend = Addend::out;
  std::int64_t ldc = 0;
  bool has_bias_vector = false;
  lt::Epilogue epilogue = lt::Epilogue::none;
  /// Of cuBLASLt's A and B, which may be the problem's b and a.
  bool has_a_scale = false;
  bool has_b_scale = false;
  /// One for each row of A and each column of B, rather than one for each matrix.
  bool has_vector_scales = false;

  /// These select from a problem's operands or pointers, as BlasForm::a_of does.
  template <class T>
  const T& c_of(const MatmulOperands<T>& operands) const {
    if (addend == Addend::out) return operands.out;
    return addend == Addend::bias ? operands.bias : operands.residual;
  }
  template <class T>
  const T& a_scale_of(const MatmulOperands<T>& operands) const {
    return form.m_dim == -2 ? operands.a_scale : operands.b_scale;
  }
  template <class T>
  const T& b_scale_of(const MatmulOperands<T>& operands) const {
    return form.m_dim == -2 ? operands.b_scale : operands.a_scale;
  }

  /// Whether the descriptor holds an operand's address, so that threads cannot share one.
  bool has_addresses() const { return has_bias_vector || has_a_scale || has_b_scale; }
};

/// Empty where cuBLASLt has no such call.
std::optional<Lowering> lower(const MatmulProblem& problem);

inline std::int64_t batch_stride(const Operand& operand) {
  return operand.rank() == 3 ? operand.strides[0] : 0;
}

void set_scales(lt::MatmulDescriptor& descriptor, const Lowering& lowering,
                const MatmulOperands<std::byte*>& data);

/// All that the heuristic and the call share.
struct Descriptors {
  Descriptors(const MatmulProblem& problem, const Lowering& of);
  Lowering lowering;
  lt::MatmulDescriptor::Settings settings;
  /// With no real addresses in it.
  lt::MatmulDescriptor plain;
  lt::Layouts layouts;
};

}  // namespace gemmet::detail::cuda
