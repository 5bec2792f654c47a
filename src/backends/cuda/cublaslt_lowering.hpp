#pragma once

#include <array>
#include <gemmet/vendor/cublaslt.hpp>
#include <optional>

#include "plan/blas_form.hpp"

namespace gemmet::detail::cuda {

namespace lt = vendor::cublaslt;

/// A problem in cuBLASLt's terms.
struct Lowering {
  BlasForm form;
  /// The operand that is passed as C: out, or else a residual or a bias that is a whole matrix.
  Slot addend = Slot::out;
  std::int64_t addend_leading = 0;
  bool has_bias_vector = false;
  lt::Epilogue epilogue = lt::Epilogue::none;
  /// The scales of A and B.
  std::array<std::optional<Slot>, 2> scales{};
  bool has_vector_scales = false;

  /// Whether the descriptor holds an operand's address, so that threads cannot share one.
  bool has_addresses() const { return has_bias_vector || scales[0] || scales[1]; }
};

/// Empty where cuBLASLt has no such call.
std::optional<Lowering> lower(const Problem& problem);

inline std::int64_t batch_stride(const Operand& operand) {
  return operand.rank() == 3 ? operand.strides[0] : 0;
}

void set_scales(lt::MatmulDescriptor& descriptor, const Lowering& lowering,
                const PerSlot<std::byte*>& data);

/// All that the heuristic and the call share.
struct Descriptors {
  Descriptors(const Problem& problem, const Lowering& of);
  Lowering lowering;
  lt::MatmulDescriptor::Settings settings;
  lt::MatmulDescriptor plain;
  lt::Layouts layouts;
};

}  // namespace gemmet::detail::cuda
