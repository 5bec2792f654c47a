#pragma once

// The sums of one tile of a RowGemm.

#include <memory>
#include <span>

#include "backends/cpu/gemm/packer.hpp"
#include "backends/cpu/row_gemm/row_gemm.hpp"

namespace gemmet::detail::cpu {

/// A tile's columns start at a multiple of this, and its rows of C have room for such a multiple.
inline constexpr std::int64_t tile_column_unit = 64;

struct TileSize {
  std::int64_t rows;
  std::int64_t columns;
};

struct RowTile {
  /// Each row's first element.
  std::span<const std::byte* const> rows;
  const std::byte* matrix;
  /// Null for none.
  const std::int32_t* order;
  std::int64_t column;
  std::int64_t columns;
  std::byte* c;
  /// In bytes.
  std::int64_t c_stride;
  std::byte* scratch;

  /// Sums start from +0, so that padding cannot change the sign of one that underflows.
  void clear(std::int64_t word_bytes) const;
};

class TileProduct {
 public:
  TileProduct() = default;
  TileProduct(const TileProduct&) = delete;
  TileProduct& operator=(const TileProduct&) = delete;
  virtual ~TileProduct() = default;

  virtual std::int64_t scratch_bytes() const = 0;
  virtual void multiply(const RowTile& tile) const = 0;
};

/// Converts pieces of a's rows to a kernel's elements.
class RowReader {
 public:
  RowReader(const Operand& a, KernelElement element);

  /// Between rows. It leaves at least one cache line spare.
  std::int64_t stride_for(std::int64_t places) const;
  /// Zeros fill the last cache line.
  void read(const std::byte* row, const std::int32_t* order, std::int64_t first, std::int64_t count,
            std::byte* to) const;
  /// The same for all of a tile's rows.
  void read(const RowTile& tile, std::int64_t first, std::int64_t count, std::byte* to,
            std::int64_t stride) const;

 private:
  GemmInput input_;
  std::int64_t element_bytes_;
  Packer in_place_;
  Packer gathered_;
};

std::unique_ptr<const TileProduct> dense_product(const RowGemm& gemm, const Operand& matrices,
                                                 const Microkernel& kernel, TileSize size);
std::unique_ptr<const TileProduct> code_product(const RowGemm& gemm, const PackedFormat& format,
                                                const Microkernel& kernel, TileSize size);
/// For either kind of matrix.
std::unique_ptr<const TileProduct> loop_product(const RowGemm& gemm, const Operand& matrices,
                                                const PackedFormat& format);

}  // namespace gemmet::detail::cpu
