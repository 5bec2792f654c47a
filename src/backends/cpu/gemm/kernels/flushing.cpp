#include "backends/cpu/gemm/kernels/flushing.hpp"

#include <cstring>

#ifdef __x86_64__
#include "backends/cpu/gemm/kernels/lanes.hpp"
#endif

namespace gemmet::detail::cpu {
namespace {

// A value's key is its bits, doubled to drop the sign, less 1. That of 0 wraps round to the
// largest.
using ExponentKey = std::uint16_t;
constexpr ExponentKey key_of_zero = 0xffff;

struct Bf16Runs {
  const std::byte* first;
  std::int64_t bytes;
  std::int64_t rows;
  std::int64_t stride;
};

void scan_elements(const Bf16Runs* runs, ExponentKey* least) {
  for (std::int64_t row = 0; row < runs->rows; ++row) {
    for (std::int64_t at = 0; at < runs->bytes; at += 2) {
      ExponentKey bits = 0;
      std::memcpy(&bits, runs->first + (row * runs->stride) + at, sizeof bits);
      *least = std::min(*least, static_cast<ExponentKey>(bits + bits - 1));
    }
  }
}

#ifdef __x86_64__

[[GEMMET_AVX2]] inline ExponentKey least_lane(const std::byte* keys, std::int64_t bytes) {
  __m128i least = load_128(keys);
  for (std::int64_t at = 16; at < bytes; at += 16) {
    least = _mm_min_epu16(least, load_128(keys + at));
  }
  return static_cast<ExponentKey>(_mm_cvtsi128_si32(_mm_minpos_epu16(least)));
}

/// For runs of a vector or more, or of whole words.
template <class Lanes>
GEMMET_INLINE void scan_vectors(const Bf16Runs* runs, ExponentKey* result) {
  using Keys = typename VectorOf<ExponentKey, Lanes::bytes>::Type;
  const auto [first, bytes, rows, stride] = *runs;
  Keys least = Keys{} + key_of_zero;
  typename Lanes::Vector words;
  const auto take = [&]() __attribute__((always_inline)) {
    const Keys keys = Keys(words) + Keys(words) + key_of_zero;
    least = keys < least ? keys : least;
  };
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::byte* const run = first + (row * stride);
#pragma GCC unroll 4
    for (std::int64_t at = 0; at < bytes - Lanes::bytes; at += Lanes::bytes) {
      Lanes::load(words, run + at);
      take();
    }
    // The last vector overlaps the one before.
    bytes < Lanes::bytes ? Lanes::load(words, run, bytes)
                         : Lanes::load(words, run + bytes - Lanes::bytes);
    take();
  }
  *result = least_lane(reinterpret_cast<const std::byte*>(&least), Lanes::bytes);
}

#endif

auto scanner_for([[maybe_unused]] std::int64_t bytes) {
  decltype(&scan_elements) scan = scan_elements;
#ifdef __x86_64__
  if (bytes < Avx512I16::bytes && bytes % 4 != 0) return scan;
  if (has(InstructionSet::avx512)) {
    scan = Avx512I16::compiled<scan_vectors<Avx512I16>>;
  } else if (has(InstructionSet::avx2)) {
    scan = Avx2I16::compiled<scan_vectors<Avx2I16>>;
  }
#endif
  return scan;
}

}  // namespace

LeastExponent least_exponent(const std::byte* first, std::int64_t count, std::int64_t rows,
                             std::int64_t stride) {
  const Bf16Runs runs = stride == 2 * count ? Bf16Runs{first, rows * stride, 1, 0}
                                            : Bf16Runs{first, 2 * count, rows, stride};
  ExponentKey least = key_of_zero;
  scanner_for(runs.bytes)(&runs, &least);
  return (least + 1) >> 8;
}

}  // namespace gemmet::detail::cpu
