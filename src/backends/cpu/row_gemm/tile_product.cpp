#include "backends/cpu/row_gemm/tile_product.hpp"

#include <cstring>

#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

/// Bits of 0 are a 0 in every dtype.
template <class Bits>
void gather(const std::byte* row, std::int64_t stride, const std::int32_t* order,
            std::int64_t count, std::byte* to) {
  for (std::int64_t i = 0; i < count; ++i) {
    Bits bits = 0;
    if (order[i] >= 0) {
      std::memcpy(&bits, row + (order[i] * stride * std::int64_t{sizeof bits}), sizeof bits);
    }
    std::memcpy(to + (i * sizeof bits), &bits, sizeof bits);
  }
}

GemmInput contiguous(GemmInput input) {
  input.k_stride = 1;
  return input;
}

}  // namespace

void RowTile::clear(std::int64_t word_bytes) const {
  for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
    std::memset(c + (row * c_stride), 0, round_up(columns, tile_column_unit) * word_bytes);
  }
}

RowReader::RowReader(const Operand& a, KernelElement element)
    : input_(a, -2),
      element_bytes_(element_bytes_of(element)),
      in_place_(input_, element),
      gathered_(contiguous(input_), element) {}

std::int64_t RowReader::stride_for(std::int64_t places) const {
  return in_odd_lines(in_place_.padded_bytes(places) + cache_line);
}

void RowReader::read(const std::byte* row, const std::int32_t* order, std::int64_t first,
                     std::int64_t count, std::byte* to) const {
  if (order == nullptr) return in_place_.pack_line(input_.at(row, 0, first), count, to);
  const auto gather_row = input_.element_bytes == 2 ? gather<std::uint16_t> : gather<std::uint32_t>;
  for (std::int64_t done = 0; done < count; done += row_capacity) {
    const std::int64_t part = std::min(row_capacity, count - done);
    RowBuffer buffer;
    gather_row(row, input_.k_stride, order + first + done, part, buffer.data());
    gathered_.pack_line(buffer.data(), part, to + (done * element_bytes_));
  }
}

void RowReader::read(const RowTile& tile, std::int64_t first, std::int64_t count, std::byte* to,
                     std::int64_t stride) const {
  // Short pieces of rows defeat the hardware's prefetchers.
  constexpr std::int64_t lead = 4;
  const bool prefetches = tile.order == nullptr && input_.k_stride == 1;
  const std::int64_t bytes =
      prefetches ? std::min<std::int64_t>(count * input_.element_bytes, 1024) : 0;
  for (std::int64_t row = 0; row < std::ssize(tile.rows); ++row) {
    for (std::int64_t at = 0; row + lead < std::ssize(tile.rows) && at < bytes; at += cache_line) {
      __builtin_prefetch(input_.at(tile.rows[row + lead], 0, first) + at);
    }
    read(tile.rows[row], tile.order, first, count, to + (row * stride));
  }
}

}  // namespace gemmet::detail::cpu
