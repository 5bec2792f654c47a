#pragma once

#include <memory>

#include "families/fused_matmul.hpp"
#include "families/workload.hpp"

namespace gemmet::tools {

class CsvRow;

class FusedProduct : public TunableWorkload {
 public:
  /// The family's positions. out's holds its initial values.
  enum Input : std::uint8_t { a, b, bias, residual, initial, gate, gate_bias, scale, norm_bias };

  /// A listed one gets its dtype and its epilogue from the workload's.
  FusedProduct(const detail::FusedMatmulProblem& problem, bool is_listed);

  std::span<const DType> dtypes() const override { return std::span{floating_dtypes}.first(4); }
  bool takes_epilogue() const final { return true; }
  void check_call() const final;
  std::string_view name() const override { return "fused_matmul"; }
  std::size_t workspace_limit() const final { return given_.workspace_limit; }
  std::optional<double> flop_count() const final { return operation_count(given_); }
  std::string summary() const override;
  Fields fields() const override;
  std::optional<double> bytes_moved() const override;
  OperandSpecs operands() const override;
  detail::Call reduce(Context& ctx, const Operands& operands) const override;
  void run(Context& ctx, const Operands& operands) const override;
  reference::Expected expected(const Operands& on_host, const Dims& index) const override;
  Baseline baseline(Rig& rig, const Trial& trial) const override;

 protected:
  const detail::FusedMatmulProblem& given() const { return given_; }
  std::string_view norm_name() const;
  /// matmul's b and its options.
  std::pair<ConstView, MatmulOptions> call_on(const Operands& operands) const;

 private:
  detail::FusedMatmulProblem problem() const;

  detail::FusedMatmulProblem given_;
  bool is_listed_;
};

/// Null unless the problem is a matmul with a norm or a gate.
std::shared_ptr<TunableWorkload> recorded_fused_product(const detail::Problem& problem);
/// Null unless it is one by packed weights.
std::shared_ptr<TunableWorkload> recorded_packed_product(const detail::Problem& problem);
/// For a row with the columns of packed weights. `dense` is what its other columns give.
std::shared_ptr<Workload> listed_packed_product(detail::FusedMatmulProblem dense,
                                                const CsvRow& row);

}  // namespace gemmet::tools
