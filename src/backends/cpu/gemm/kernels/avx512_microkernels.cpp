#ifdef __x86_64__

#include "backends/cpu/gemm/kernels/vector_microkernel.hpp"

namespace gemmet::detail::cpu {

std::span<const Microkernel> avx512_microkernels() {
  // 24 accumulators, of 32 registers.
  static constexpr std::array kernels{
      VectorMicrokernel<Avx512Bf16, 4>::described("avx512_bf16", 512, 32),
      VectorMicrokernel<Avx512Vnni, 4>::described("avx512_vnni", 512, 128),
      VectorMicrokernel<Avx512F32, 4>::described("avx512", 512, 32),
      VectorMicrokernel<Avx512F64, 4>::described("avx512", 384, 16),
      VectorMicrokernel<Avx512I16, 4>::described("avx512", 512, 32)};
  return kernels;
}

}  // namespace gemmet::detail::cpu

#endif
