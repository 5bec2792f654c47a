#include "backends/cpu/gemm/kernels/narrowing.hpp"

#ifdef __x86_64__

#include <gemmet/float16.hpp>

#include "backends/cpu/gemm/kernels/lanes.hpp"

namespace gemmet::detail::cpu {
namespace {

/// BFloat16's constructor on each lane.
[[GEMMET_AVX2]] inline __m256i rounded_to_bf16(const float* values) {
  using Bits = VectorOf<std::uint32_t, 32>::Type;
  const __m256 reals = _mm256_loadu_ps(values);
  const Bits all = Bits(reals);
  const Bits rounded = all + 0x7fffU + ((all >> 16U) & 1U);
  const __m256 is_nan = _mm256_cmp_ps(reals, reals, _CMP_UNORD_Q);
  return __m256i(Bits(_mm256_blendv_ps(__m256(rounded), __m256(all | 0x400000U), is_nan)) >> 16U);
}

[[GEMMET_AVX2]] void narrow_by_shifts(const std::byte* buffer, std::int64_t count, std::byte* first,
                                      std::int64_t /*stride*/) {
  const auto* const values = reinterpret_cast<const float*>(buffer);
  auto* const out = reinterpret_cast<BFloat16*>(first);
  std::int64_t at = 0;
  for (; at + 16 <= count; at += 16) {
    const __m256i packed =
        _mm256_packus_epi32(rounded_to_bf16(values + at), rounded_to_bf16(values + at + 8));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + at),
                        _mm256_permute4x64_epi64(packed, 0xd8));
  }
  for (; at < count; ++at) out[at] = BFloat16{values[at]};
}

[[GEMMET_AVX512_WITH(",avx512bf16")]] void narrow_by_conversions(const std::byte* buffer,
                                                                 std::int64_t count,
                                                                 std::byte* first,
                                                                 std::int64_t stride) {
  const auto* const values = reinterpret_cast<const float*>(buffer);
  constexpr int subnormal = 0x20;
  __mmask16 subnormals = 0;
  for (std::int64_t at = 0; at < count; at += 32) {
    const __mmask32 mask = count - at >= 32 ? ~0U : (1U << (count - at)) - 1;
    const __m512 low = _mm512_maskz_loadu_ps(static_cast<__mmask16>(mask), values + at);
    const __m512 high =
        _mm512_maskz_loadu_ps(static_cast<__mmask16>(mask >> 16U), values + at + 16);
    subnormals = _kor_mask16(subnormals, _kor_mask16(_mm512_fpclass_ps_mask(low, subnormal),
                                                     _mm512_fpclass_ps_mask(high, subnormal)));
    _mm512_mask_storeu_epi16(first + (2 * at), mask, __m512i(_mm512_cvtne2ps_pbh(high, low)));
  }
  // The instruction flushes those to 0.
  if (subnormals != 0) narrow_by_shifts(buffer, count, first, stride);
}

}  // namespace

StoreRow contiguous_narrower(const Operand& out) {
  if (out.dtype != DType::bf16 || !has(InstructionSet::avx2)) return row_storer(out);
  return has(InstructionSet::avx512_bf16) ? narrow_by_conversions : narrow_by_shifts;
}

}  // namespace gemmet::detail::cpu

#else

namespace gemmet::detail::cpu {

StoreRow contiguous_narrower(const Operand& out) { return row_storer(out); }

}  // namespace gemmet::detail::cpu

#endif
