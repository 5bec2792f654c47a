// A tile by a dense matrix. A few rows read it in place, and more pack it for a microkernel.

#include <cstring>

#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/gemm/kernels/flushing.hpp"
#include "backends/cpu/row_gemm/strips.hpp"
#include "backends/cpu/row_gemm/tile_product.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class Sum>
GEMMET_INLINE void add_sums(const std::byte* from, std::int64_t count, std::byte* to) {
  const auto* __restrict const sums = reinterpret_cast<const Sum*>(from);
  auto* __restrict const totals = reinterpret_cast<Sum*>(to);
  for (std::int64_t i = 0; i < count; ++i) totals[i] += sums[i];
}

class FewRows {
 public:
  FewRows(const RowGemm& gemm, const GemmInput& b, const Microkernel& kernel, TileSize size)
      : b_(b),
        k_(gemm.a.size(-1)),
        word_bytes_(word_bytes_of(kernel.element)),
        reader_(gemm.a, word_bytes_ == 8 ? KernelElement::f64 : KernelElement::f32),
        add_(word_bytes_ == 8 ? dispatch_avx2<add_sums<double>>()
                              : dispatch_avx2<add_sums<float>>()),
        swaps_pairs_(gemm.is_ordered && kernel.element == KernelElement::bf16),
        transposes_(gemm.is_ordered && b.is_k_major()),
        chunk_(b.is_k_major() ? 8 * most_running_addends
                              : ordered_run_words * group_of(kernel.element)),
        a_stride_(reader_.stride_for(std::min(chunk_, k_))),
        sums_stride_(in_odd_lines(size.columns * word_bytes_)) {
    const std::vector<GemvKernels> all = gemv_kernels_for(b.dtype);
    if (all.empty() || (b.is_k_major() ? b.k_stride : b.line_stride) != 1) return;
    const GemvKernels& own = kernel.needs == InstructionSet::avx2 ? all.back() : all.front();
    multiply_ = b.is_k_major() ? own.by_dot_products : own.by_axpys;
    if (transposes_) multiply_ = own.by_transposes;
    most_rows = kernel.needs == InstructionSet::amx ? 4 : most_transposed_rows;
    // Dot products stay ahead of an f32 microkernel for longer, as its panels are transposed.
    if (b.is_k_major() && !transposes_ && kernel.element == KernelElement::f32) most_rows = 15;
    most_rows = std::min(most_rows, size.rows);
  }

  std::int64_t scratch_bytes() const { return most_rows * (a_stride_ + sums_stride_); }

  void add(const RowTile& tile) const {
    std::byte* const sums = tile.scratch + (most_rows * a_stride_);
    GemvBlock block{std::ssize(tile.rows),
                    tile.columns,
                    0,
                    tile.scratch,
                    a_stride_,
                    nullptr,
                    (b_.is_k_major() ? b_.line_stride : b_.k_stride) * b_.element_bytes,
                    transposes_ ? tile.c : sums,
                    transposes_ ? tile.c_stride : sums_stride_,
                    swaps_pairs_};
    for (std::int64_t k = 0; k < k_; k += chunk_) {
      block.k = std::min(chunk_, k_ - k);
      block.b = b_.at(tile.matrix, tile.column, k);
      reader_.read(tile, k, block.k, tile.scratch, a_stride_);
      const std::int64_t read_bytes = round_up(block.k * word_bytes_, cache_line);
      for (std::int64_t row = 0; transposes_ && row < block.rows; ++row) {
        std::memset(tile.scratch + (row * a_stride_) + read_bytes, 0, cache_line);
      }
      multiply_(block);
      for (std::int64_t row = 0; !transposes_ && row < block.rows; ++row) {
        add_(sums + (row * sums_stride_), tile.columns, tile.c + (row * tile.c_stride));
      }
    }
  }

  /// 0 if the matrix has no contiguous lines, or no such kernel.
  std::int64_t most_rows = 0;

 private:
  GemmInput b_;
  std::int64_t k_;
  std::int64_t word_bytes_;
  RowReader reader_;
  decltype(&add_sums<float>) add_;
  bool swaps_pairs_;
  bool transposes_;
  std::int64_t chunk_;
  std::int64_t a_stride_;
  std::int64_t sums_stride_;
  void (*multiply_)(const GemvBlock&) = nullptr;
};

/// A block of k of all the rows is packed once, and blocks of B pass it.
class DenseProduct final : public TileProduct {
 public:
  DenseProduct(const RowGemm& gemm, const Operand& matrices, const Microkernel& kernel,
               TileSize size)
      : kernel_(kernel),
        b_(matrices, -1),
        k_(gemm.a.size(-1)),
        few_(gemm, b_, kernel, size),
        reader_(gemm.a, kernel.element),
        pack_b_(b_, kernel.element),
        block_columns_(std::min(size.columns, b_.is_k_major() ? tile_column_unit : 256)) {
    if (size.rows <= few_.most_rows) return;
    const std::int64_t long_rows = round_up(std::min(size.rows, few_for_long_blocks), strip_unit);
    a_bytes_ = std::max(long_rows * reader_.stride_for(block_k(1)),
                        round_up(size.rows, strip_unit) * reader_.stride_for(block_k(size.rows)));
    b_bytes_ = block_columns_ / kernel.columns * panel_stride(block_k(1));
    packing_bytes_ = pack_b_.scratch_bytes(block_columns_, block_k(1));
  }

  std::int64_t scratch_bytes() const override {
    return std::max(few_.scratch_bytes(), a_bytes_ + b_bytes_ + packing_bytes_);
  }

  void multiply(const RowTile& tile) const override {
    tile.clear(word_bytes_of(kernel_.element));
    if (std::ssize(tile.rows) <= few_.most_rows) return few_.add(tile);
    if (kernel_.enter != nullptr) kernel_.enter();
    const std::int64_t step = block_k(std::ssize(tile.rows));
    // Once a subnormal may have arisen, the accumulators may hold one.
    bool may_hold_subnormals = false;
    for (std::int64_t k = 0; k < k_; k += step) add_block(tile, k, step, may_hold_subnormals);
    if (kernel_.leave != nullptr) kernel_.leave();
  }

 private:
  static constexpr std::int64_t few_for_long_blocks = 96;
  /// AMX reads whole multiples of so many rows.
  static constexpr std::int64_t strip_unit = 16;

  /// Under few rows the wait is for B, whose lines are then read in longer pieces.
  std::int64_t block_k(std::int64_t rows) const {
    const std::int64_t runs = b_.is_k_major() && rows <= few_for_long_blocks ? 2 : 1;
    return std::clamp<std::int64_t>(k_, 1, runs * ordered_run_words * group_of(kernel_.element));
  }

  std::int64_t panel_stride(std::int64_t k) const {
    return in_odd_lines(pack_b_.padded_bytes(k) * kernel_.columns);
  }

  /// The block of B at a column of the tile, which past its last is the next block of k's first.
  InputBlock block_at(const RowTile& tile, std::int64_t column, std::int64_t k,
                      std::int64_t step) const {
    if (column >= tile.columns) {
      column = 0;
      k += step;
    }
    if (k >= k_) return {tile.matrix, 0, 0};
    return {b_.at(tile.matrix, tile.column + column, k),
            std::min(block_columns_, tile.columns - column), std::min(step, k_ - k)};
  }

  bool may_flush_with(LeastExponent of_a, const Strip& strip) const {
    for (std::int64_t column = 0; column < strip.columns; column += kernel_.columns) {
      const std::byte* const panel = strip.b + (column / kernel_.columns * strip.panel_stride);
      const std::int64_t count = 2 * std::min(strip.columns - column, kernel_.columns);
      if (may_flush(of_a, least_exponent(panel, count, strip.words, 4 * kernel_.columns))) {
        return true;
      }
    }
    return false;
  }

  void add_block(const RowTile& tile, std::int64_t k, std::int64_t step,
                 bool& may_hold_subnormals) const {
    const std::int64_t count = std::min(step, k_ - k);
    std::byte* const panels = tile.scratch + a_bytes_;
    Prefetcher prefetcher;
    Strip strip{
        .rows = std::ssize(tile.rows),
        .columns = 0,
        .words = round_up(divide_up(count, group_of(kernel_.element)), kernel_.word_multiple),
        .a = tile.scratch,
        .a_stride = reader_.stride_for(step),
        .b = panels,
        .panel_stride = panel_stride(step),
        .c = nullptr,
        .c_stride = tile.c_stride,
        .accumulates = true,
        .prefetcher = &prefetcher};
    reader_.read(tile, k, count, tile.scratch, strip.a_stride);
    const bool flushes = kernel_.unflushing != nullptr;
    const LeastExponent of_a =
        flushes ? least_exponent(strip.a, 2 * strip.words, strip.rows, strip.a_stride) : 0;
    for (std::int64_t column = 0; column < tile.columns; column += block_columns_) {
      const InputBlock block = block_at(tile, column, k, step);
      pack_b_.pack_panels(block, panels, kernel_.columns, strip.panel_stride, panels + b_bytes_);
      prefetcher = pack_b_.prefetcher(block_at(tile, column + block_columns_, k, step));
      prefetcher.hurries = strip.rows <= few_for_long_blocks;
      strip.columns = block.lines;
      strip.c = tile.c + (column * word_bytes_of(kernel_.element));
      may_hold_subnormals = may_hold_subnormals || (flushes && may_flush_with(of_a, strip));
      multiply_strips(flushes && may_hold_subnormals ? *kernel_.unflushing : kernel_, strip);
    }
  }

  const Microkernel& kernel_;
  GemmInput b_;
  std::int64_t k_;
  FewRows few_;
  RowReader reader_;
  Packer pack_b_;
  std::int64_t block_columns_;
  /// The parts of the scratch memory, in their order.
  std::int64_t a_bytes_ = 0;
  std::int64_t b_bytes_ = 0;
  std::int64_t packing_bytes_ = 0;
};

}  // namespace

std::unique_ptr<const TileProduct> dense_product(const RowGemm& gemm, const Operand& matrices,
                                                 const Microkernel& kernel, TileSize size) {
  return std::make_unique<DenseProduct>(gemm, matrices, kernel, size);
}

}  // namespace gemmet::detail::cpu
