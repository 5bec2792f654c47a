// The microkernel on AMX. Four tile registers hold 32 by 32 accumulators, two hold A and two B.
// Both inputs are padded along k with zeros, so no NaN meets a padding's 0.

#ifdef __x86_64__

#include <algorithm>
#include <array>

#include "backends/cpu/gemm/kernels/vector_microkernel.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

/// A tile register has 16 rows of 16 words.
constexpr std::int64_t tile_side = 16;
constexpr std::int64_t tile_row_bytes = 64;
constexpr std::int64_t amx_panel_row_bytes = 2 * tile_row_bytes;

// The instructions are written out, as GCC 12's intrinsics do not say that they touch memory.

void configure_tiles() {
  struct alignas(64) Configuration {
    std::array<std::uint8_t, 16> palette{1};
    std::array<std::uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
    std::array<std::uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
  };
  static constexpr Configuration configuration;
  asm volatile("ldtilecfg %0" : : "m"(configuration));
}

void release_tiles() { asm volatile("tilerelease"); }

template <int Tile>
GEMMET_INLINE void zero_tile() {
  asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
}

template <int Tile>
GEMMET_INLINE void load_tile(const std::byte* first, std::int64_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(first), "r"(stride), "i"(Tile) : "memory");
}

/// For B, which passes through L1 once a strip and should not evict A.
template <int Tile>
GEMMET_INLINE void stream_tile(const std::byte* first, std::int64_t stride) {
  asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" : : "r"(first), "r"(stride), "i"(Tile) : "memory");
}

template <int Tile>
GEMMET_INLINE void store_tile(std::byte* first, std::int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(first), "r"(stride), "i"(Tile) : "memory");
}

template <KernelElement Element, int C, int A, int B>
GEMMET_INLINE void multiply_tiles() {
  // NOLINTNEXTLINE(bugprone-branch-clone): the instructions differ.
  if constexpr (Element == KernelElement::bf16) {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(C), "i"(A), "i"(B));
  } else {
    asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(C), "i"(A), "i"(B));
  }
}

/// Calls `visit<Tile>(first)` for each tile of accumulators in use.
template <bool IsTall, bool IsWide, class Visit>
GEMMET_INLINE void for_each_tile(std::byte* c, std::int64_t stride, const Visit& visit) {
  visit.template operator()<0>(c);
  if constexpr (IsWide) visit.template operator()<1>(c + tile_row_bytes);
  if constexpr (IsTall) visit.template operator()<2>(c + (tile_side * stride));
  if constexpr (IsTall && IsWide) {
    visit.template operator()<3>(c + (tile_side * stride) + tile_row_bytes);
  }
}

/// One or two tiles down, by one or two across. It fetches `lines` ahead at each step along k.
template <KernelElement Element, bool IsTall, bool IsWide>
void multiply_panel(const Strip& strip, const std::byte* b, std::byte* c, std::int64_t c_stride,
                    std::int64_t lines) {
  for_each_tile<IsTall, IsWide>(c, c_stride, [&]<int Tile>(const std::byte* first) {
    strip.accumulates ? load_tile<Tile>(first, c_stride) : zero_tile<Tile>();
  });
  const std::byte* a = strip.a;
  const std::int64_t a_stride = strip.a_stride;
  Prefetcher prefetcher = *strip.prefetcher;
  for (std::int64_t left = strip.words; left > 0; left -= tile_side) {
    load_tile<4>(a, a_stride);
    stream_tile<6>(b, amx_panel_row_bytes);
    multiply_tiles<Element, 0, 4, 6>();
    if constexpr (IsWide) {
      stream_tile<7>(b + tile_row_bytes, amx_panel_row_bytes);
      multiply_tiles<Element, 1, 4, 7>();
    }
    if constexpr (IsTall) {
      load_tile<5>(a + (tile_side * a_stride), a_stride);
      multiply_tiles<Element, 2, 5, 6>();
      if constexpr (IsWide) multiply_tiles<Element, 3, 5, 7>();
    }
    for (std::int64_t line = 0; line < lines; ++line) prefetcher.fetch_line();
    a += tile_row_bytes;
    b += tile_side * amx_panel_row_bytes;
  }
  *strip.prefetcher = prefetcher;
  for_each_tile<IsTall, IsWide>(
      c, c_stride, [&]<int Tile>(std::byte* first) { store_tile<Tile>(first, c_stride); });
}

[[GEMMET_AVX512]] void copy_edge(const std::byte* from, std::int64_t from_stride, std::byte* to,
                                 std::int64_t to_stride, std::int64_t rows, std::int64_t bytes) {
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t at = 0; at < bytes; at += tile_row_bytes) {
      const std::int64_t count = std::min(tile_row_bytes, bytes - at);
      Avx512F32::Vector words;
      Avx512F32::load(words, from + (row * from_stride) + at, count);
      Avx512F32::store(words, to + (row * to_stride) + at, count);
    }
  }
}

template <KernelElement Element>
void multiply_on_tiles(const Strip& strip) {
  static constexpr std::array panels{
      multiply_panel<Element, false, false>, multiply_panel<Element, false, true>,
      multiply_panel<Element, true, false>, multiply_panel<Element, true, true>};
  const std::int64_t row_bytes = strip.columns * word_bytes_of(Element);
  const Prefetcher& ahead = *strip.prefetcher;
  const std::int64_t steps = divide_up(row_bytes, amx_panel_row_bytes) * strip.words / tile_side;
  // More would take the fill buffers that the tiles' own loads need.
  const std::int64_t lines = std::min<std::int64_t>(
      divide_up(ahead.rows * divide_up(ahead.row_bytes, cache_line), steps), 8);
  const std::byte* b = strip.b;
  for (std::int64_t at = 0; at < row_bytes; at += amx_panel_row_bytes, b += strip.panel_stride) {
    const std::int64_t bytes = std::min(amx_panel_row_bytes, row_bytes - at);
    const auto multiply =
        panels[(strip.rows > tile_side ? 2 : 0) + (bytes > tile_row_bytes ? 1 : 0)];
    std::byte* const c = strip.c + at;
    if (strip.rows % tile_side == 0 && bytes % tile_row_bytes == 0) {
      multiply(strip, b, c, strip.c_stride, lines);
      continue;
    }
    alignas(64) std::array<std::byte, 2 * tile_side * amx_panel_row_bytes> edge;
    if (strip.accumulates) {
      copy_edge(c, strip.c_stride, edge.data(), amx_panel_row_bytes, strip.rows, bytes);
    }
    multiply(strip, b, edge.data(), amx_panel_row_bytes, lines);
    copy_edge(edge.data(), amx_panel_row_bytes, c, strip.c_stride, strip.rows, bytes);
  }
}

constexpr Microkernel unflushing_on_amx_panels =
    VectorMicrokernel<Avx512WidenedBf16, 2>::described("avx512_widened", 256, 20);

template <KernelElement Element>
constexpr Microkernel amx_microkernel() {
  return {.name = "amx",
          .needs = InstructionSet::amx,
          .element = Element,
          .rows = 2 * tile_side,
          .columns = 2 * tile_side,
          .row_multiple = tile_side,
          .column_multiple = tile_side,
          .word_multiple = tile_side,
          .block_words = 256,
          .rate = 160 * group_of(Element),
          .multiply = multiply_on_tiles<Element>,
          .enter = configure_tiles,
          .leave = release_tiles,
          .unflushing = Element == KernelElement::bf16 ? &unflushing_on_amx_panels : nullptr};
}

}  // namespace

std::span<const Microkernel> amx_microkernels() {
  static constexpr std::array kernels{amx_microkernel<KernelElement::bf16>(),
                                      amx_microkernel<KernelElement::i8>()};
  return kernels;
}

}  // namespace gemmet::detail::cpu

#endif
