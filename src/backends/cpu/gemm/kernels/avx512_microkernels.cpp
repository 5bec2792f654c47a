#ifdef __x86_64__

#include "backends/cpu/gemm/kernels/vector_microkernel.hpp"

namespace gemmet::detail::cpu {

std::span<const Microkernel> avx512_microkernels() {
  static constexpr Microkernel unflushing =
      VectorMicrokernel<Avx512WidenedBf16, 4>::described("avx512_widened", 512, 20);
  // 24 accumulators, of 32 registers.
  static constexpr auto with_bf16_rate = [](double rate) {
    return std::array{
        VectorMicrokernel<Avx512Bf16, 4>::described("avx512_bf16", 512, rate, &unflushing),
        VectorMicrokernel<Avx512Vnni, 4>::described("avx512_vnni", 512, 128),
        VectorMicrokernel<Avx512F32, 4>::described("avx512", 512, 32),
        VectorMicrokernel<Avx512F64, 4>::described("avx512", 384, 16),
        VectorMicrokernel<Avx512I16, 4>::described("avx512", 512, 32),
        VectorMicrokernel<Avx512F32, 4>::described_complex("avx512", 256, 8),
        VectorMicrokernel<Avx512F64, 4>::described_complex("avx512", 192, 4)};
  };
  // AMD issues vdpbf16ps as often as an FMA. On Intel it is slower than widening to f32.
  static constexpr std::array on_amd = with_bf16_rate(64);
  static constexpr std::array on_others = with_bf16_rate(18);
  return __builtin_cpu_is("amd") ? on_amd : on_others;
}

}  // namespace gemmet::detail::cpu

#endif
