#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bench/operands.hpp"

namespace gemmet::tools {

/// One way to compute a workload.
using Contender = std::function<void(const Operands&)>;

/// The vendor's default, called directly and through none of gemmet's planning.
struct Baseline {
  std::string name;
  Contender run;
  /// False when the vendor's call leaves some of the epilogue out, which is in its favour.
  bool is_complete = true;
  /// Another ordinary way to make the call. Both are timed, and the faster counts.
  Contender alternative = nullptr;
};

/// What benchmarking needs of a kind of device.
class Rig {
 public:
  Rig() = default;
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  virtual ~Rig() = default;

  /// Roughly how long each contender is timed for.
  virtual double budget_seconds() const = 0;
  /// Throws Unsupported or Unavailable where the vendor has no such call.
  virtual Baseline baseline(const Trial& trial) = 0;
};

std::unique_ptr<Rig> make_rig(Context& ctx);
std::unique_ptr<Rig> make_cpu_rig(Context& ctx);
std::unique_ptr<Rig> make_cuda_rig(Context& ctx);
std::unique_ptr<Rig> make_rocm_rig(Context& ctx);

/// Each contender's median seconds for one call. They take turns, after a warm-up.
std::vector<double> race(Context& ctx, Rig& rig, const Trial& trial,
                         std::span<const Contender> contenders);

double median_of(std::vector<double> values);

}  // namespace gemmet::tools
