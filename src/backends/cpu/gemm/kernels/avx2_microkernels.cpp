#ifdef __x86_64__

#include "backends/cpu/gemm/kernels/vector_microkernel.hpp"

namespace gemmet::detail::cpu {

std::span<const Microkernel> avx2_microkernels() {
  // 12 accumulators, of 16 registers.
  static constexpr std::array kernels{
      VectorMicrokernel<Avx2F32, 2>::described("avx2", 512, 16),
      VectorMicrokernel<Avx2F64, 2>::described("avx2", 384, 8),
      VectorMicrokernel<Avx2I16, 2>::described("avx2", 512, 28),
      VectorMicrokernel<Avx2F32, 2>::described_complex("avx2", 256, 4),
      VectorMicrokernel<Avx2F64, 2>::described_complex("avx2", 192, 2)};
  return kernels;
}

}  // namespace gemmet::detail::cpu

#endif
