// A tile in plain loops, for any processor and with no scratch memory. Each sum is in the order of
// this processor's best kernel, so that a small workspace changes no bit.

#include <cmath>

#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/gemm/kernels/code_kernels.hpp"
#include "backends/cpu/row_gemm/tile_product.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

/// The outputs whose chains of FMAs run side by side.
constexpr std::int64_t loop_columns = 4;

/// A run of k of some columns.
template <class Real>
struct ColumnRuns {
  alignas(64) std::array<std::array<Real, 2 * ordered_run_words>, loop_columns> weights;
  std::int64_t count;
  std::int64_t swap;
};

/// A pair that lacks its odd element is padded with zeros.
template <class Real>
GEMMET_INLINE void add_chains(const ColumnRuns<Real>* runs, const Real* row, Real* totals) {
  std::array<Real, loop_columns> sums{};
  for (std::int64_t k = 0; k < runs->count + (runs->count & runs->swap); ++k) {
    const std::int64_t at = k ^ runs->swap;
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < loop_columns; ++i) {
      sums[i] = std::fma(row[at], runs->weights[i][at], sums[i]);
    }
  }
  for (std::int64_t i = 0; i < loop_columns; ++i) totals[i] += sums[i];
}

bool swaps_pairs(const RowGemm& gemm) {
  const std::vector<const Microkernel*> kernels = row_gemm_kernels(gemm);
  return gemm.is_ordered && !kernels.empty() && kernels.front()->element == KernelElement::bf16;
}

template <class Real>
class LoopProduct final : public TileProduct {
 public:
  LoopProduct(const RowGemm& gemm, const Operand& matrices, const PackedFormat& format)
      : format_(format),
        depth_(format.bits != 0 ? format.depth : gemm.a.size(-1)),
        swap_(swaps_pairs(gemm) ? 1 : 0),
        reader_(gemm.a, element),
        b_(format.bits != 0 ? gemm.a : matrices, -1),
        pack_b_(b_, element),
        add_chains_(dispatch_avx2<add_chains<Real>>()) {}

  std::int64_t scratch_bytes() const override { return 0; }

  void multiply(const RowTile& tile) const override {
    tile.clear(sizeof(Real));
    ColumnRuns<Real> runs;
    runs.swap = swap_;
    const std::int64_t step = ordered_run_words << swap_;
    for (std::int64_t column = 0; column < tile.columns; column += loop_columns) {
      for (std::int64_t k = 0; k < depth_; k += step) {
        const std::int64_t count = std::min(step, depth_ - k);
        runs.count = format_.bits != 0 ? round_up<std::int64_t>(count, 8) : count;
        for (std::int64_t i = 0; i < loop_columns; ++i) {
          load(tile, std::min(column + i, tile.columns - 1), k, runs.count, runs.weights[i].data());
        }
        for (std::int64_t row = 0; row < std::ssize(tile.rows); ++row) {
          alignas(64) std::array<Real, 2 * ordered_run_words> values;
          reader_.read(tile.rows[row], tile.order, k, count,
                       reinterpret_cast<std::byte*>(values.data()));
          add_chains_(&runs, values.data(),
                      reinterpret_cast<Real*>(tile.c + (row * tile.c_stride)) + column);
        }
      }
    }
  }

 private:
  static constexpr KernelElement element =
      sizeof(Real) == 8 ? KernelElement::f64 : KernelElement::f32;

  void load(const RowTile& tile, std::int64_t column, std::int64_t k, std::int64_t count,
            Real* weights) const {
    if constexpr (element == KernelElement::f32) {
      if (format_.bits != 0) {
        return unpack_column({format_, tile.matrix, tile.column + column, 1, k, count}, weights);
      }
    }
    pack_b_.pack_line(b_.at(tile.matrix, tile.column + column, k), count,
                      reinterpret_cast<std::byte*>(weights));
  }

  PackedFormat format_;
  std::int64_t depth_;
  std::int64_t swap_;
  RowReader reader_;
  /// These two are unused with packed weights.
  GemmInput b_;
  Packer pack_b_;
  decltype(&add_chains<Real>) add_chains_;
};

}  // namespace

std::unique_ptr<const TileProduct> loop_product(const RowGemm& gemm, const Operand& matrices,
                                                const PackedFormat& format) {
  if (gemm.a.dtype == DType::f64) {
    return std::make_unique<LoopProduct<double>>(gemm, matrices, format);
  }
  return std::make_unique<LoopProduct<float>>(gemm, matrices, format);
}

}  // namespace gemmet::detail::cpu
