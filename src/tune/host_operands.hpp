#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tune/oracle.hpp"

namespace gemmet::detail {

/// One element of any dtype.
using ElementBytes = std::array<std::byte, vector_bytes>;

/// What a problem's operands hold before a test run. Each operand's memory repeats a short period
/// of random values, so the host needs no full copy, however large it is.
class HostOperands {
 public:
  HostOperands(const Problem& problem, const Oracle& oracle, Distribution distribution);

  /// What fills an operand's memory, from its lowest element on, over and over.
  std::span<const std::byte> period(std::size_t position) const { return periods_[position]; }
  /// Whether the operand starts as all-ones bytes: a NaN, which spoils any result that reads it.
  bool is_poisoned(std::size_t position) const { return is_poisoned_[position]; }
  /// `offset` counts elements from the operand's first.
  const std::byte* element(std::size_t position, std::int64_t offset) const;
  /// The real parts of elements `stride` apart, from `offset` on.
  void read(std::size_t position, std::int64_t offset, std::int64_t stride,
            std::span<double> line) const;
  /// One element as a 1x1 matrix. Empty if the operand is absent.
  std::optional<ConstView> view_at(std::size_t position, const Dims& index) const;

  /// Until the next call, `element` gives the probe's value at its offset. Null is no probe.
  void set_probe(const Probe* probe);

 private:
  const Problem& problem_;
  std::vector<std::vector<std::byte>> periods_;
  std::vector<std::int64_t> lowest_;
  std::vector<bool> is_poisoned_;
  const Probe* probe_ = nullptr;
  ElementBytes probe_bytes_{};
};

ElementBytes encoded(std::complex<double> value, DType dtype);
/// A dense matrix on the host, with an operand's dtype and conjugation.
ConstView host_matrix(const std::byte* first, const Operand& like, std::int64_t rows = 1,
                      std::int64_t columns = 1);
reference::Value decoded(const std::byte* element, const Operand& operand);

}  // namespace gemmet::detail
