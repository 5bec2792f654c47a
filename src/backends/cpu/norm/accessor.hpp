#pragma once

#include "backends/cpu/common/row_ops.hpp"
#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "plan/declaration.hpp"

namespace gemmet::detail::cpu {

/// An operand, with the functions that load and store along its last dimension.
class Accessor : public Operand {
 public:
  Accessor() = default;
  explicit Accessor(const Operand& operand) : Operand(operand), bytes_(bytes_of(dtype)) {
    if (!present || !is_floating(dtype)) return;
    load_ = row_loader(operand);
    store_ = row_storer(operand);
  }

  /// The address at `index`, which covers the dimensions from `first_dim` on. Null if absent.
  std::byte* at(std::byte* first, const Dims& index, int first_dim = 0) const {
    return present ? first + (offset_of(index, strides, first_dim) * bytes_) : nullptr;
  }

  template <class Real>
  void load(const std::byte* first, std::int64_t count, Real* values) const {
    load_(first, strides[-1], count, reinterpret_cast<std::byte*>(values));
  }
  template <class Real>
  void store(const Real* values, std::int64_t count, std::byte* first) const {
    store_(reinterpret_cast<const std::byte*>(values), count, first, strides[-1]);
  }

 private:
  std::int64_t bytes_ = 0;
  LoadRow load_ = nullptr;
  StoreRow store_ = nullptr;
};

template <template <class> class Operands>
Operands<Accessor> accessors_of(const Operands<Operand>& operands) {
  return map_operands(operands, [](const Operand& operand) { return Accessor{operand}; });
}

/// Accessor::at of each operand.
template <template <class> class Operands>
Operands<std::byte*> addresses_at(const Operands<Accessor>& operands, Operands<std::byte*> data,
                                  const Dims& index, int first_dim = 0) {
#pragma GCC unroll 8
  for (std::size_t i = 0; i < declared_count<Operands>; ++i) {
    operand_at(data, i) = operand_at(operands, i).at(operand_at(data, i), index, first_dim);
  }
  return data;
}

}  // namespace gemmet::detail::cpu
