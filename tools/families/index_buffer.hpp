#pragma once

#include <algorithm>
#include <vector>

#include "bench/operands.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "ops/call.hpp"

namespace gemmet::tools {

/// One buffer for a problem's indices and its outputs after the first, which cannot lie among the
/// random values that other workloads share.
class IndexBuffer {
 public:
  explicit IndexBuffer(const detail::Problem& problem) {
    const detail::Family& family = problem.family();
    for (std::size_t at = 0; at < problem.operand_count(); ++at) {
      const detail::Operand& operand = problem.operand(at);
      const bool holds_indices = family.roles[at].is(detail::Use::indices);
      const bool is_later_output =
          family.roles[at].is(detail::Use::written) && at > family.output();
      if (!operand || (!holds_indices && !is_later_output)) continue;
      const Layout layout{operand.dtype, operand.shape, operand.strides, operand.alignment};
      const std::size_t span = layout.span_bytes();
      if (span > std::size_t{1} << 56U) throw OutOfMemory("no device holds these operands");
      const std::int64_t below = -detail::reach_of(operand.shape, operand.strides).lowest *
                                 detail::bytes_of(operand.dtype);
      const std::int64_t first =
          detail::round_up(bytes_ + std::max<std::int64_t>(below, 0), detail::vector_bytes) +
          (operand.alignment % detail::vector_bytes);
      slots_.push_back({at, holds_indices, layout, first - below, first});
      bytes_ = first + static_cast<std::int64_t>(span);
    }
  }

  std::optional<OperandSpec> spec() const {
    return only_if(!slots_.empty(), Layout{DType::i64, {(bytes_ / 8) + 1}});
  }

  /// A copy of `random` with `memory_of(position)` for each operand of indices.
  template <class MemoryOf>
  Tensor filled(Context& host, const ConstView& random, const MemoryOf& memory_of) const {
    Tensor buffer = host.upload(random);
    for (const Slot& slot : slots_) {
      if (!slot.holds_indices) continue;
      std::ranges::copy(memory_of(slot.position),
                        static_cast<std::byte*>(buffer.data()) + slot.lowest);
    }
    return buffer;
  }

  /// `buffer` is present if any operand lies in it.
  template <template <class> class Named>
  Named<std::optional<View>> views(const std::optional<ConstView>& buffer) const {
    Named<std::optional<View>> all;
    for (const Slot& slot : slots_) {
      operand_at(all, slot.position) =
          View{buffer->device(), detail::bytes_at(*buffer), buffer->layout().span_bytes(),
               slot.layout, slot.first / detail::bytes_of(slot.layout.dtype())};
    }
    return all;
  }

 private:
  struct Slot {
    std::size_t position;
    bool holds_indices;
    Layout layout;
    std::int64_t lowest;
    std::int64_t first;
  };

  std::vector<Slot> slots_;
  std::int64_t bytes_ = 0;
};

}  // namespace gemmet::tools
