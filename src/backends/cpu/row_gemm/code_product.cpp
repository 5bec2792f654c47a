// A tile by packed weights. A few rows multiply the codes as they are decoded, and more have them
// unpacked into panels for a microkernel.
//
// Where the order of a sum is free, a group's scale may be factored out of it. That spares one row
// a multiplication for each weight, and lets rows of bf16 use the processor's bf16 products.

#include <cmath>

#include "backends/cpu/gemm/kernels/code_kernels.hpp"
#include "backends/cpu/gemm/kernels/flushing.hpp"
#include "backends/cpu/row_gemm/strips.hpp"
#include "backends/cpu/row_gemm/tile_product.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

bool are_sums_finite(const RowTile& tile) {
  int others = 0;
  for (std::int64_t row = 0; row < std::ssize(tile.rows); ++row) {
    const auto* const sums = reinterpret_cast<const float*>(tile.c + (row * tile.c_stride));
    for (std::int64_t i = 0; i < tile.columns; ++i) others |= std::isfinite(sums[i]) ? 0 : 1;
  }
  return others == 0;
}

/// `kernel` if it is of f32, and else the one that its processor has for that.
const Microkernel& f32_kernel_beside(const Microkernel& kernel) {
  return kernel.element == KernelElement::f32 ? kernel : *microkernels_for(DType::f32).front();
}

class CodeProduct final : public TileProduct {
 public:
  CodeProduct(const RowGemm& gemm, const PackedFormat& format, const Microkernel& kernel,
              TileSize size)
      : format_(format),
        places_(round_up<std::int64_t>(format.depth, 8)),
        factors_(!gemm.is_ordered && format.zeros != Zeros::offsets),
        codes_(code_kernels_for(kernel.needs, format)),
        wide_{f32_kernel_beside(kernel), {gemm.a, KernelElement::f32}},
        narrow_{kernel, {gemm.a, kernel.element}},
        has_narrow_(factors_ && has_integer_zeros(format) && kernel.element == KernelElement::bf16),
        has_pairs_(has_narrow_ && codes_.multiply_pairs != nullptr &&
                   kernel.needs != InstructionSet::amx),
        few_rows_(std::min(size.rows, few_rows())) {
    if (size.rows <= few_rows_) return;
    // The blocks of bf16 are no larger than those of f32, but for their padding.
    const std::int64_t words =
        std::min(round_up<std::int64_t>(places_, packed_block), ordered_run_words);
    a_bytes_ = round_up<std::int64_t>(size.rows, 16) * wide_.reader.stride_for(words);
    panel_bytes_ = words * most_row_bytes;
  }

  std::int64_t scratch_bytes() const override {
    return std::max(few_rows_ * wide_.reader.stride_for(places_),
                    a_bytes_ == 0 ? 0 : a_bytes_ + panel_bytes_ + scales_bytes + sums_bytes);
  }

  void multiply(const RowTile& tile) const override {
    const std::int64_t rows = std::ssize(tile.rows);
    if (rows <= few_rows_) return multiply_few(tile);
    if (has_narrow_) {
      if (narrow_.kernel.enter != nullptr) narrow_.kernel.enter();
      multiply_by_panels(tile, narrow_);
      if (narrow_.kernel.leave != nullptr) narrow_.kernel.leave();
      if (are_sums_finite(tile)) return;
    }
    multiply_by_panels(tile, wide_);
  }

 private:
  struct PanelKernel {
    const Microkernel& kernel;
    RowReader reader;
  };

  static constexpr std::int64_t most_row_bytes = 4 * tile_column_unit;
  static constexpr std::int64_t scales_bytes =
      2 * ordered_run_words / packed_group_step * most_row_bytes;
  /// One strip's sums over a group.
  static constexpr std::int64_t sums_bytes = 32 * most_row_bytes;

  /// Where panels overtake the kernel that multiplies the codes directly.
  std::int64_t few_rows() const {
    if (has_pairs_) return 48;
    return has_narrow_ ? 6 : codes_.few_rows;
  }

  void multiply_few(const RowTile& tile) const {
    const CodeBlock block{format_, tile.matrix, tile.column, tile.columns, 0, places_};
    const CodeRows rows{std::ssize(tile.rows), tile.scratch, wide_.reader.stride_for(places_),
                        tile.c, tile.c_stride};
    if (has_pairs_ && multiply_pairs(tile, block, rows)) return;
    wide_.reader.read(tile, 0, format_.depth, tile.scratch, rows.a_stride);
    if (factors_ && rows.count == 1) {
      codes_.multiply_factored(block, rows);
      if (are_sums_finite(tile)) return;
    }
    codes_.multiply(block, rows);
  }

  /// False if a subnormal might be flushed, or a sum is not finite.
  bool multiply_pairs(const RowTile& tile, const CodeBlock& block, CodeRows rows) const {
    rows.a_stride = narrow_.reader.stride_for(places_);
    narrow_.reader.read(tile, 0, format_.depth, rows.a, rows.a_stride);
    if (may_flush(least_exponent(rows.a, places_, rows.count, rows.a_stride), exponent_of_one)) {
      return false;
    }
    codes_.multiply_pairs(block, rows);
    return are_sums_finite(tile);
  }

  Prefetcher prefetcher_after(const RowTile& tile, const CodeBlock& block,
                              std::int64_t step) const {
    const bool is_last = block.column + block.columns == tile.column + tile.columns;
    const std::int64_t column = is_last ? tile.column : block.column + block.columns;
    const std::int64_t place = is_last ? block.place + step : block.place;
    if (place >= places_) return {};
    const std::int64_t place_bytes = packed_tile * format_.bits / 8;
    const std::int64_t stride = format_.tile_code_bytes();
    return {tile.matrix + (column / packed_tile * stride) + (place * place_bytes), stride,
            step * place_bytes, divide_up<std::int64_t>(block.columns, packed_tile)};
  }

  void multiply_by_panels(const RowTile& tile, const PanelKernel& with) const {
    const std::int64_t per_word = group_of(with.kernel.element);
    const std::int64_t step = ordered_run_words * per_word;
    const CodePanel panel{tile.scratch + a_bytes_, tile.scratch + a_bytes_ + panel_bytes_,
                          4 * with.kernel.columns};
    Prefetcher prefetcher;
    Strip strip{};
    strip.rows = std::ssize(tile.rows);
    strip.a = tile.scratch;
    strip.a_stride = with.reader.stride_for(std::min(step, places_));
    strip.b = panel.first;
    strip.c_stride = tile.c_stride;
    strip.accumulates = true;
    strip.prefetcher = &prefetcher;
    tile.clear(4);
    for (std::int64_t place = 0; place < places_; place += step) {
      const std::int64_t places = std::min(step, places_ - place);
      with.reader.read(tile, place, std::min(step, format_.depth - place), tile.scratch,
                       strip.a_stride);
      strip.words = round_up(places / per_word, with.kernel.word_multiple);
      // No weight but 0 is under 1, and each group's sum starts afresh.
      const bool flushes =
          per_word > 1 &&
          may_flush(least_exponent(strip.a, places, strip.rows, strip.a_stride), exponent_of_one);
      for (std::int64_t column = 0; column < tile.columns; column += with.kernel.columns) {
        strip.columns = std::min(with.kernel.columns, tile.columns - column);
        strip.c = tile.c + (4 * column);
        const CodeBlock block{format_,       tile.matrix, tile.column + column,
                              strip.columns, place,       places};
        prefetcher = prefetcher_after(tile, block, step);
        (per_word > 1 ? codes_.unpack_integers : codes_.unpack)(&block, panel);
        per_word > 1
            ? add_groups(flushes ? *with.kernel.unflushing : with.kernel, strip, place, panel)
            : multiply_strips(with.kernel, strip);
      }
    }
  }

  /// Sums each group of a panel of integers apart, and adds that to C with its scales.
  void add_groups(const Microkernel& kernel, const Strip& all, std::int64_t place,
                  const CodePanel& panel) const {
    const std::int64_t group_words = format_.group / 2;
    const std::int64_t first_end = group_words - (place / 2 % group_words);
    Strip strip = all;
    strip.columns = round_up<std::int64_t>(all.columns, packed_tile);
    strip.c = panel.scales + scales_bytes;
    strip.c_stride = panel.row_bytes;
    strip.accumulates = false;
    for (std::int64_t row = 0; row < all.rows; row += kernel.rows) {
      const CodeRows sums{std::min(kernel.rows, all.rows - row), strip.c, strip.c_stride,
                          all.c + (row * all.c_stride), all.c_stride};
      strip.rows = round_up(sums.count, kernel.row_multiple);
      const std::byte* scales = panel.scales;
      for (std::int64_t word = 0, end = first_end; word < all.words;
           word = end, end += group_words, scales += panel.row_bytes) {
        strip.words = std::min(end, all.words) - word;
        strip.a = all.a + (row * all.a_stride) + (4 * word);
        strip.b = all.b + (word * panel.row_bytes);
        kernel.multiply(strip);
        codes_.add_scaled(&sums, scales, strip.columns);
      }
    }
  }

  PackedFormat format_;
  /// The depth, in whole words.
  std::int64_t places_;
  bool factors_;
  CodeKernels codes_;
  PanelKernel wide_;
  PanelKernel narrow_;
  bool has_narrow_;
  bool has_pairs_;
  std::int64_t few_rows_;
  /// The first parts of the scratch memory for panels. The scales and the sums follow.
  std::int64_t a_bytes_ = 0;
  std::int64_t panel_bytes_ = 0;
};

}  // namespace

std::unique_ptr<const TileProduct> code_product(const RowGemm& gemm, const PackedFormat& format,
                                                const Microkernel& kernel, TileSize size) {
  return std::make_unique<CodeProduct>(gemm, format, kernel, size);
}

}  // namespace gemmet::detail::cpu
