#pragma once

#include <optional>
#include <string>

#include "bench/checker.hpp"
#include "bench/operand_pool.hpp"
#include "bench/rig.hpp"

namespace gemmet::tools {

struct Measurement {
  std::string plan;
  /// Of the last plan that the call ran.
  Explanation explanation;
  std::optional<double> seconds;
  /// The baseline's name, or the reason that there is none.
  std::string baseline;
  std::optional<double> baseline_seconds;
  Verdict verdict{.ok = false};
  /// Why the problem could not be run, if it could not.
  std::string failure;

  std::optional<double> speedup() const;
};

/// Runs workloads on one device, each against the reference and the vendor's default.
class Bench {
 public:
  explicit Bench(Device device, const TuningOptions& tuning = {}, bool explains = false)
      : ctx_(device, {.tuning = tuning}), rig_(ctx_), pool_(ctx_), explains_(explains) {}

  Context& ctx() { return ctx_; }
  Rig& rig() { return rig_; }
  OperandPool& pool() { return pool_; }

  /// A workload that fails is reported in the result, and the next one can still run.
  Measurement measure(const Workload& workload);
  /// The bytes a second that a copy reads and writes: the device's memcpy or gemmet's, if that is
  /// faster.
  double copy_rate();

 private:
  void measure(const Workload& workload, Measurement& measurement);

  Context ctx_;
  Rig rig_;
  OperandPool pool_;
  /// Whether to ask every candidate for a plan, even where none was measured.
  bool explains_;
};

}  // namespace gemmet::tools
