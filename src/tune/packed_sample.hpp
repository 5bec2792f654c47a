#pragma once

#include <vector>

#include "core/packed_tiles.hpp"
#include "reference/packed.hpp"

namespace gemmet::detail {

/// A valid packed matrix of any format, which is the same in every run. It repeats a few tiles, so
/// that it is cheap to make.
class PackedSample {
 public:
  /// Which outputs' weights are small integers, and so exact. The others' are below 2.
  enum class Integers : bool { none, even };

  /// With an order, the depth may exceed k. Orders of the same `order_seed` are the same.
  PackedSample(const PackedFormat& format, std::int64_t k, bool has_order, unsigned seed,
               unsigned order_seed = 0, Integers integers = Integers::even);

  /// The contents of one matrix's operands.
  std::vector<std::byte> bytes() const;
  std::span<const std::int32_t> order() const { return order_; }
  std::vector<std::byte> order_bytes() const;

  /// One output's weights, by column of the rows.
  std::vector<reference::Expected> weights(std::int64_t output, Device device, DType rows) const;

 private:
  PackedFormat format_;
  std::int64_t k_;
  std::vector<std::int32_t> order_;
  std::vector<PlainTile> tiles_;
};

}  // namespace gemmet::detail
