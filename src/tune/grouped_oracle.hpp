#pragma once

#include "families/grouped_matmul.hpp"
#include "reference/grouped_matmul.hpp"
#include "tune/oracle.hpp"
#include "tune/packed_sample.hpp"

namespace gemmet::detail {

/// Groups that have all the rows, and are uneven, as a router's are.
std::vector<std::int64_t> uneven_ends(std::int64_t groups, std::int64_t rows);
/// The memory of such ends, or of a take or a put, from its lowest element on.
std::vector<std::byte> valid_indices(const GroupedMatmulProblem& problem, std::size_t position);

class GroupedOracle final : public Oracle {
 public:
  GroupedOracle(const GroupedMatmulProblem& problem, Device device);

  AnyValues values() const override { return {}; }
  std::vector<std::byte> contents(std::size_t position) const override;
  double input(std::size_t position, Distribution distribution, double uniform) const override;
  reference::Expected expected(const HostOperands& operands, std::size_t position,
                               const Dims& index) const override;
  double cost() const override;
  std::vector<Probe> probes(const HostOperands& operands,
                            std::span<const Dims> sampled) const override;

 private:
  reference::Expected product(const HostOperands& operands, const reference::GroupedRow& row,
                              std::int64_t column, const ConstView& stored) const;

  const GroupedMatmulProblem& problem_;
  Device device_;
  reference::GroupedRows rows_;
  /// For packed weights: the matrix that every group has.
  std::optional<PackedSample> w_;
  std::optional<PackedSample> gate_;
};

}  // namespace gemmet::detail
