#include "backends/cpu/gemm/kernels/microkernel.hpp"

#include <algorithm>

#include "core/dtypes.hpp"

namespace gemmet::detail::cpu {
namespace {

/// Whether the input converts to the element exactly, and gets the accumulator that it must.
[[maybe_unused]] bool is_multiplied_as(DType input, KernelElement element) {
  switch (element) {
    case KernelElement::f32: return input == DType::f32 || is_16_bit_float(input) || is_fp8(input);
    case KernelElement::f64: return input == DType::f64;
    case KernelElement::bf16: return input == DType::bf16;
    case KernelElement::c64: return input == DType::c64;
    case KernelElement::c128: return input == DType::c128;
    default: return input == DType::i8;
  }
}

}  // namespace

std::vector<const Microkernel*> microkernels_for([[maybe_unused]] DType input) {
  std::vector<const Microkernel*> found;
#ifdef __x86_64__
  for (const auto kernels : {amx_microkernels(), avx512_microkernels(), avx2_microkernels()}) {
    for (const Microkernel& kernel : kernels) {
      if (is_multiplied_as(input, kernel.element) && has(kernel.needs)) found.push_back(&kernel);
    }
  }
#endif
  std::ranges::stable_sort(found, std::greater{}, &Microkernel::rate);
  return found;
}

bool multiplies_narrow(DType input) {
  const std::vector<const Microkernel*> kernels = microkernels_for(input);
  return !kernels.empty() && kernels.front()->rate >= 128;
}

}  // namespace gemmet::detail::cpu
