#pragma once

// What every source of packed weights goes through.

#include <functional>
#include <gemmet/packed_weights.hpp>

#include "core/packed_tiles.hpp"
#include "ops/packing/host_stack.hpp"

namespace gemmet::detail {

/// Up to 16 rows of a matrix, for a source to decode.
struct TileRequest {
  /// One matrix: a slab of the source's `bulk`, in which these rows start at row `first`.
  const HostStack& slab;
  std::int64_t first;
  int rows;
  /// The first row's position among those of all the matrices.
  std::int64_t position;
  /// Room for k floats.
  float* scratch;
};

struct WeightSource {
  /// `[n, k]` or `[experts, n, k]`.
  Dims shape;
  int bits;
  std::int64_t groups;
  /// The large input, with a row for every `rows_per_index` rows of the weights.
  ConstView bulk;
  /// Fills a tile's codes, and if there are no `scales` its scales and zeros too. Several threads
  /// call it at once, and it must not throw.
  std::function<void(const TileRequest&, PlainTile&)> decode;
  int rows_per_index = 1;

  /// `[..., n, groups]`. The most compact format that holds them is chosen.
  std::optional<ConstView> scales = std::nullopt;
  std::optional<ConstView> zeros = std::nullopt;
  /// The format, where `decode` gives the scales.
  DType scale_dtype = DType::f32;
  Zeros zero_kind = Zeros::middle;
  /// `[matrices, k]`: each column's group. If it is empty, the groups are equal runs.
  std::vector<std::int32_t> group_of{};
};

/// Throws Unsupported for a device with no packed weights.
Arrangement arrangement_for(Device device);
/// Refuses such a device and a stream under capture, and waits for the stream,
/// whose work may still be writing an input.
void begin_packing(Context& ctx);
void check_bits(int bits);
/// Refuses a number of groups, the argument `name`'s, that does not cut k into equal runs.
void check_runs(std::int64_t k, std::int64_t groups, std::string_view name);

PackedWeights pack(Context& ctx, const WeightSource& source);

}  // namespace gemmet::detail
