#pragma once

// Kernels on the codes of packed weights. A lane is an output, so a vector of words gives a vector
// of weights for each of its places along k, and no sum crosses lanes.

#include "backends/cpu/gemm/kernels/gemv_kernels.hpp"
#include "core/packed_format.hpp"

namespace gemmet::detail::cpu {

/// A rectangle of one packed matrix. It starts on a tile and a block, and kernels take it in whole
/// tiles and words.
struct CodeBlock {
  PackedFormat format;
  const std::byte* matrix;
  std::int64_t column;
  std::int64_t columns;
  std::int64_t place;
  std::int64_t places;
};

/// The first of a column's tile.
GEMMET_INLINE const std::byte* codes_of(const CodeBlock& block, std::int64_t column) {
  return block.matrix + (column / packed_tile * block.format.tile_code_bytes());
}

/// The record of a column's tile for the first group.
GEMMET_INLINE const std::byte* records_of(const CodeBlock& block, std::int64_t column) {
  const PackedFormat& format = block.format;
  return block.matrix + format.records_offset() +
         (column / packed_tile * format.tile_record_bytes());
}

/// Rows of A, and rows of C with room for whole tiles. Strides count bytes.
struct CodeRows {
  std::int64_t count;
  std::byte* a;
  std::int64_t a_stride;
  std::byte* c;
  std::int64_t c_stride;
};

/// One panel of a microkernel's B, and a row of f32 scales for each of its groups.
struct CodePanel {
  std::byte* first;
  std::byte* scales;
  std::int64_t row_bytes;
};

struct CodeKernels {
  /// With more rows than these, unpacking panels of f32 pays.
  std::int64_t few_rows;
  /// C = A B over all of k, with the bits of the f32 microkernels on `unpack`'s panels.
  void (*multiply)(const CodeBlock&, const CodeRows&);
  void (*unpack)(const CodeBlock*, CodePanel);

  // The rest sum a group's x * (code - zero), and scale that sum. It may overflow where the true
  // sum does not. The first takes any zeros but offsets, and the others need `has_integer_zeros`.

  /// As `multiply`, for one row.
  void (*multiply_factored)(const CodeBlock&, const CodeRows&);
  /// As `multiply`, for rows of bf16, which it permutes. It flushes subnormals, and may be null.
  void (*multiply_pairs)(const CodeBlock&, const CodeRows&);
  /// Panels of code - zero, which bf16 holds exactly.
  void (*unpack_integers)(const CodeBlock*, CodePanel);
  /// C += A * scales, where A has one group's sums.
  void (*add_scaled)(const CodeRows*, const std::byte* scales, std::int64_t columns);
};

inline bool has_integer_zeros(const PackedFormat& format) {
  return format.zeros == Zeros::middle || format.zeros == Zeros::codes;
}

/// The widest that a processor with this instruction set has.
CodeKernels code_kernels_for(InstructionSet set, const PackedFormat& format);

/// The weights of a block's first column, on any processor.
void unpack_column(const CodeBlock& block, float* weights);

}  // namespace gemmet::detail::cpu
