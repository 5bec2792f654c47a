#include <atomic>
#include <limits>

#include "core/errors.hpp"
#include "core/strides.hpp"
#include "ops/packing/packer.hpp"

namespace gemmet {
namespace detail {
namespace {

void check_plain(const Context& ctx, const ConstView& codes, const ConstView& scales,
                 const PackOptions& options) {
  check_bits(options.bits);
  check_matrices(ctx, codes, "codes", "n, k");
  if (codes.dtype() != DType::u8) refuse("codes", "must be u8, not {}", to_string(codes.dtype()));
  check_matrices(ctx, scales, "scales", "n, k / group");
  check_floats(scales, "scales");
  if (without(scales.shape(), scales.rank() - 1) != without(codes.shape(), codes.rank() - 1)) {
    refuse("scales", "has shape {}, but codes {} need a row of scales for each of theirs",
           to_string(scales.shape()), to_string(codes.shape()));
  }
  check_runs(codes.shape()[-1], scales.shape()[-1], "scales");
  if (!options.zeros) return;
  check_reachable(ctx, *options.zeros, "zeros");
  check_floats(*options.zeros, "zeros");
  if (options.zeros->shape() != scales.shape()) {
    refuse("zeros", "has shape {}, but scales has {}", to_string(options.zeros->shape()),
           to_string(scales.shape()));
  }
}

/// Returns the bitwise or of the codes.
unsigned copy_codes(const std::uint8_t* source, std::int64_t stride, std::int64_t count,
                    std::uint8_t* codes) {
  if (stride == 1) {
    std::copy_n(source, count, codes);
  } else {
    for (std::int64_t i = 0; i < count; ++i) codes[i] = source[i * stride];
  }
  std::uint8_t all = 0;
  for (std::int64_t i = 0; i < count; ++i) all |= codes[i];
  return all;
}

[[noreturn]] void refuse_row(Context& ctx, const ConstView& codes, std::int64_t position) {
  const std::int64_t n = codes.shape()[-2];
  const HostStack row{
      ctx, as_stack(codes).select(0, position / n).slice(0, position % n, (position % n) + 1)};
  const auto at = [&](std::int64_t i) {
    return row.row<std::uint8_t>(0, 0)[i * row.column_stride()];
  };
  std::int64_t column = 0;
  while (column + 1 < row.columns() && at(column) < 16) ++column;
  refuse("codes", "has {} at {}, but 4 bits hold 0 to 15", at(column),
         to_string(index_at((position * row.columns()) + column, codes.shape())));
}

}  // namespace
}  // namespace detail

PackedWeights pack_weights(Context& ctx, const ConstView& codes, const ConstView& scales,
                           const PackOptions& options) {
  using namespace detail;
  check_plain(ctx, codes, scales, options);
  begin_packing(ctx);
  constexpr std::int64_t none = std::numeric_limits<std::int64_t>::max();
  std::atomic<std::int64_t> first_bad_row = none;
  const auto decode = [&](const TileRequest& request, PlainTile& tile) {
    const HostStack& slab = request.slab;
    for (int row = 0; row < request.rows; ++row) {
      const unsigned all = copy_codes(slab.row<std::uint8_t>(0, request.first + row),
                                      slab.column_stride(), slab.columns(), tile.codes(row));
      if (all >> options.bits == 0) continue;
      const std::int64_t bad = request.position + row;
      std::int64_t known = first_bad_row;
      while (bad < known && !first_bad_row.compare_exchange_weak(known, bad)) {
      }
    }
  };
  PackedWeights weights = pack(ctx, {.shape = codes.shape(),
                                     .bits = options.bits,
                                     .groups = scales.shape()[-1],
                                     .bulk = codes,
                                     .decode = decode,
                                     .scales = scales,
                                     .zeros = options.zeros});
  if (first_bad_row != none) refuse_row(ctx, codes, first_bad_row);
  return weights;
}

}  // namespace gemmet
