#pragma once

// What every attention kernel is told. AttentionProblem has the meanings.

#include <cstdint>
#include <gemmet/dtype.hpp>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/head_array.hpp"
#include "backends/cuda/common/indices.hpp"

namespace gemmet::detail::cuda::kernels {

struct AttentionParams {
  /// A side of the band that has no bound: far past any key, and far from overflow.
  static constexpr std::int64_t no_bound = std::int64_t{1} << 61;

  HeadArray q;
  HeadArray k;
  HeadArray v;
  HeadArray mask;
  HeadArray sinks;
  HeadArray out;
  HeadArray logsumexp;
  DType mask_dtype = DType::u8;
  DType sinks_dtype = DType::f32;

  Indices lengths;
  Indices query_starts;
  Indices key_starts;
  Indices page_table;
  std::int64_t page_table_batch = 0;
  std::int64_t all_pages = 0;
  Divisor page_size;
  IndexFault fault;

  std::int64_t sequences = 0;
  std::int64_t key_heads = 0;
  Divisor group;
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::int64_t head_size = 0;
  std::int64_t value_size = 0;

  bool from_bottom_right = false;
  std::int64_t before = no_bound;
  std::int64_t after = no_bound;
  double scale = 1;
  /// 0 for none.
  double softcap = 0;
};

/// The tiles that QueryTiles numbers, where the rows of all packed sequences would fill `tiles`.
constexpr std::int64_t packed_tiles(std::int64_t tiles, std::int64_t sequences) {
  return tiles + sequences + 2;
}

}  // namespace gemmet::detail::cuda::kernels
