#pragma once

// The packed weights of a workload, whether listed or recorded.

#include <memory>

#include "families/workload.hpp"
#include "ops/packed_operands.hpp"

namespace gemmet::detail {
class PackedSample;
}

namespace gemmet::tools {

class CsvRow;

/// Whether the row fills any column that PackedOperand reads.
bool lists_packed_weights(const CsvRow& row);

/// One matrix, or a stack of equal ones. It takes no memory until `on` is called.
class PackedOperand {
 public:
  /// `shape` is `[n, k]` or `[experts, n, k]`. Throws InvalidArgument for a format that no weights
  /// of that shape have.
  PackedOperand(const detail::PackedFormat& format, const Dims& shape, bool has_order,
                unsigned seed = 0, unsigned order_seed = 0);
  /// From the columns `bits`, `group`, `zeros`, `scales` and `g_idx`.
  PackedOperand(const CsvRow& row, const Dims& shape, unsigned seed = 0);

  std::string summary() const;
  Fields fields() const;
  std::size_t size_bytes() const;

  PackedWeights on(Context& ctx) const;
  /// Those of one output, after a call of `on`.
  std::vector<reference::Expected> weights(std::int64_t output, Device device, DType rows) const;

  /// These weights and a gate, which may be null, at addresses where there is no memory.
  detail::PackedOperands without_data(Device device, const PackedOperand* gate) const;

 private:
  std::int64_t matrices() const { return shape_.size() == 3 ? shape_[0] : 1; }
  detail::PackedFormat format_on(Device device) const;

  detail::PackedFormat format_;
  Dims shape_;
  bool has_order_;
  unsigned seed_;
  unsigned order_seed_;
  mutable std::shared_ptr<const detail::PackedSample> sample_;
};

}  // namespace gemmet::tools
