#include "backends/cpu/gemm/packer.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/common/convert.hpp"
#include "backends/cpu/common/simd.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class From, class To>
GEMMET_INLINE void load_integers(const std::byte* first, std::int64_t stride, std::int64_t count,
                                 std::byte* buffer) {
  const auto* __restrict const from = reinterpret_cast<const From*>(first);
  auto* __restrict const to = reinterpret_cast<To*>(buffer);
  // NOLINTBEGIN(bugprone-signed-char-misuse): i8 is a number.
  if (stride == 1) {
    for (std::int64_t i = 0; i < count; ++i) to[i] = from[i];
  } else {
    for (std::int64_t i = 0; i < count; ++i) to[i] = from[i * stride];
  }
  // NOLINTEND(bugprone-signed-char-misuse)
}

LoadRow element_loader(const GemmInput& input, KernelElement element) {
  const Operand operand{
      .dtype = input.dtype, .conjugate = input.conjugate, .shape = {}, .strides = {}};
  switch (element) {
    case KernelElement::c64:
    case KernelElement::c128: return row_loader(operand);
    case KernelElement::bf16: return dispatch_avx2<load_integers<std::uint16_t, std::uint16_t>>();
    case KernelElement::i16: return dispatch_avx2<load_integers<std::int8_t, std::int16_t>>();
    case KernelElement::i8: return dispatch_avx2<load_integers<std::int8_t, std::int8_t>>();
    default: return converting_loader(operand);
  }
}

/// What one cache line of each of some lines takes, when the lines are padded to whole vectors.
std::int64_t slab_bytes(std::int64_t lines) {
  return round_up<std::int64_t>(lines, 16) * cache_line;
}

}  // namespace

Packer::Packer(const GemmInput& input, KernelElement element)
    : input_(input),
      element_(element),
      element_bytes_(element_bytes_of(element)),
      word_bytes_(word_bytes_of(element)),
      is_verbatim_(input.element_bytes == element_bytes_ && !input.conjugate),
      load_(element_loader(input, element)),
      interleave_(interleaver(element)),
      interleave_in_place_(input.line_stride == 1 ? interleaver(element, input.dtype) : nullptr) {}

std::int64_t Packer::padded_bytes(std::int64_t k) const {
  return round_up(k * element_bytes_, cache_line);
}

std::int64_t Packer::scratch_bytes(std::int64_t lines, std::int64_t k) const {
  return input_.is_k_major() ? square_side * (padded_bytes(k) + cache_line) : 2 * slab_bytes(lines);
}

void Packer::pack_line(const std::byte* first, std::int64_t k, std::byte* to) const {
  // The last cache line is cleared whole, which costs less than a memset of varying length.
  if (k * element_bytes_ % cache_line != 0) {
    std::memset(to + padded_bytes(k) - cache_line, 0, cache_line);
  }
  load_(first, input_.k_stride, k, to);
}

void Packer::pack_rows(const InputBlock& block, std::byte* to, std::int64_t row_stride,
                       std::byte* scratch) const {
  if (input_.is_k_major()) {
    for (std::int64_t line = 0; line < block.lines; ++line) {
      pack_line(input_.at(block.first, line, 0), block.k, to + (line * row_stride));
    }
    return;
  }
  if (is_complex(input_.dtype)) return gather_rows(block, to, row_stride);
  // A cache line of each row at a time: as one wide panel, which is then transposed.
  const std::int64_t words = cache_line / word_bytes_;
  const std::int64_t step = cache_line / element_bytes_;
  const std::int64_t slab = slab_bytes(block.lines);
  for (std::int64_t k = 0; k < block.k; k += step, to += cache_line) {
    const std::int64_t count = std::min(step, block.k - k);
    interleave_lines({input_.at(block.first, 0, k), block.lines, count}, {scratch, slab / words, 0},
                     scratch + slab);
    transpose_words(word_bytes_, scratch, slab / words, words, round_up(block.lines, square_side),
                    to, row_stride);
  }
}

void Packer::pack_panels(const InputBlock& block, std::byte* to, std::int64_t columns,
                         std::int64_t panel_stride, std::byte* scratch) const {
  const std::int64_t row_bytes = columns * word_bytes_;
  if (is_complex(input_.dtype)) return pack_complex_panels(block, {to, row_bytes, panel_stride});
  if (!input_.is_k_major()) return interleave_lines(block, {to, row_bytes, panel_stride}, scratch);
  const std::int64_t lines = round_up(block.lines, cache_line / word_bytes_);
  for (std::int64_t panel = 0; panel < lines; panel += columns, to += panel_stride) {
    for (std::int64_t line = panel; line < std::min(lines, panel + columns); line += square_side) {
      const std::int64_t count = std::clamp<std::int64_t>(block.lines - line, 0, square_side);
      transpose_lines({input_.at(block.first, count > 0 ? line : 0, 0), count, block.k},
                      to + ((line - panel) * word_bytes_), row_bytes, scratch);
    }
  }
}

/// A few steps of k at a time, whose cache lines stay in L1 while every row takes its element.
void Packer::gather_rows(const InputBlock& block, std::byte* to, std::int64_t row_stride) const {
  for (std::int64_t k = 0; k < block.k; k += square_side) {
    for (std::int64_t line = 0; line < block.lines; ++line) {
      load_(input_.at(block.first, line, k), input_.k_stride, std::min(square_side, block.k - k),
            to + (line * row_stride) + (k * element_bytes_));
    }
  }
}

void Packer::pack_complex_panels(const InputBlock& block, const Panels& to) const {
  const std::int64_t columns = to.row_bytes / word_bytes_;
  const std::int64_t row_stride = 2 * to.row_bytes;
  // An N-major block is read a few rows at a time across all panels, and a K-major one by panels.
  const std::int64_t step = input_.is_k_major() ? block.k : square_side;
  for (std::int64_t begin = 0; begin < block.k; begin += step) {
    const std::int64_t rows = std::min(step, block.k - begin);
    std::byte* first = to.first + (begin * row_stride);
    for (std::int64_t line = 0; line < block.lines; line += columns, first += to.stride) {
      const std::int64_t count = std::min(columns, block.lines - line);
      if (count < columns) std::memset(first, 0, rows * row_stride);
      for (std::int64_t row = 0; row < rows; ++row) {
        load_(input_.at(block.first, line, begin + row), input_.line_stride, count,
              first + (row * row_stride));
      }
      append_times_i(element_, first, to.row_bytes, rows);
    }
  }
}

/// Up to 8 lines become 8 columns of a panel.
void Packer::transpose_lines(const InputBlock& block, std::byte* to, std::int64_t to_stride,
                             std::byte* scratch) const {
  const bool reads_in_place = has_packed_lines() && block.lines == square_side;
  const std::int64_t direct_bytes =
      reads_in_place ? block.k * element_bytes_ / cache_line * cache_line : 0;
  transpose_words(word_bytes_, block.first, input_.line_stride * element_bytes_, square_side,
                  direct_bytes / word_bytes_, to, to_stride);
  const std::int64_t done = direct_bytes / element_bytes_;
  if (done == block.k) return;
  const std::int64_t bytes = padded_bytes(block.k - done);
  const std::int64_t stride = bytes + cache_line;
  for (std::int64_t line = 0; line < block.lines; ++line) {
    pack_line(input_.at(block.first, line, done), block.k - done, scratch + (line * stride));
  }
  std::memset(scratch + (block.lines * stride), 0, (square_side - block.lines) * stride);
  transpose_words(word_bytes_, scratch, stride, square_side, bytes / word_bytes_,
                  to + (direct_bytes / word_bytes_ * to_stride), to_stride);
}

/// Each word's worth of steps along k becomes a row of the panels.
void Packer::interleave_lines(const InputBlock& block, Panels to, std::byte* scratch) const {
  const std::int64_t group = group_of(element_);
  const std::int64_t step = interleaved_words * group;
  std::int64_t k = 0;
  if (interleave_in_place_ != nullptr) {
    k = block.k / step * step;
    interleave_in_place_(block.first, input_.k_stride * input_.element_bytes, k / group,
                         block.lines, to);
    to.first += k / group * to.row_bytes;
  }
  const std::int64_t bytes = round_up(block.lines * element_bytes_, cache_line);
  for (; k * element_bytes_ < padded_bytes(block.k); k += step) {
    const std::int64_t rows = std::clamp<std::int64_t>(block.k - k, 0, step);
    for (std::int64_t row = 0; row < rows; ++row) {
      load_(input_.at(block.first, 0, k + row), input_.line_stride, block.lines,
            scratch + (row * bytes));
    }
    std::memset(scratch + (rows * bytes), 0, (step - rows) * bytes);
    interleave_(scratch, bytes, interleaved_words, block.lines, to);
    to.first += interleaved_words * to.row_bytes;
  }
}

Prefetcher Packer::prefetcher(const InputBlock& block) const {
  const bool is_k_major = input_.is_k_major();
  if ((is_k_major ? input_.k_stride : input_.line_stride) != 1) return {};
  const std::int64_t stride =
      (is_k_major ? input_.line_stride : input_.k_stride) * input_.element_bytes;
  // A row that starts within a cache line reaches into one more.
  const auto skew = static_cast<std::int64_t>(
      stride % cache_line == 0 ? reinterpret_cast<std::uintptr_t>(block.first) % cache_line
                               : cache_line - 1);
  return {.first = block.first,
          .stride = stride,
          .row_bytes = ((is_k_major ? block.k : block.lines) * input_.element_bytes) + skew,
          .rows = is_k_major ? block.lines : block.k};
}

}  // namespace gemmet::detail::cpu
