#pragma once

#include <cstdint>

#include "families/workload.hpp"

namespace gemmet::tools {

enum class RoutineName : std::uint8_t {
  asum,
  nrm2,
  iamax,
  dot,
  dotc,
  axpy,
  scal,
  swap,
  copy,
  gemv,
  ger,
  syrk,
  trsm
};

std::string_view name_of(RoutineName routine);

/// The alpha of every routine that has one. Values keep their magnitude when a call is repeated.
inline constexpr double routine_alpha = -1;

struct RoutineShape {
  RoutineName name = RoutineName::asum;
  /// The length of a vector; or the columns of gemv's and ger's a and trsm's b, and syrk's order.
  std::int64_t n = 1;
  /// The rows of those matrices; or the columns of syrk's a.
  std::int64_t m = 1;
  std::int64_t increment = 1;
  /// Elements from an aligned address to each operand.
  std::int64_t offset = 0;

  bool is_level_1() const { return name <= RoutineName::copy; }
};

/// A BLAS routine. Matrices are column-major and packed, and a triangle is the lower one.
class Routine final : public Workload {
 public:
  /// The read-only arrays in BLAS's order, which are empty where a routine has fewer. swap's two
  /// vectors are the rows of out.
  enum Input : std::uint8_t { first, second, initial };

  explicit Routine(const RoutineShape& own_shape) : shape(own_shape) {}

  std::string_view name() const override { return name_of(shape.name); }
  std::string summary() const override;
  Fields fields() const override;
  std::optional<double> flop_count() const override;
  std::optional<double> bytes_moved() const override;
  OperandSpecs operands() const override;
  std::optional<ConditionedInput> conditioned_input(Context& host,
                                                    const Operands& random) const override;
  void run(Context& ctx, const Operands& operands) const override;
  reference::Expected expected(const Operands& on_host, const Dims& index) const override;
  double reference_cost(std::int64_t outputs) const override;
  Baseline baseline(Rig& rig, const Trial& trial) const override;

  RoutineShape shape;
};

// The vendors' routines of the same name. A GPU's leaves a reduction's result on the device.
Baseline openblas_routine(const Routine& routine);
Baseline cublas_routine(Rig& rig, const Routine& routine);

}  // namespace gemmet::tools
