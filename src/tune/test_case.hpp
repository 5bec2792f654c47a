#pragma once

#include <vector>

#include "tune/host_operands.hpp"

namespace gemmet::detail {

/// One element of an operand that is written, and what it must be.
struct Sample {
  std::size_t position;
  Dims index;
  reference::Expected expected;
};

struct ProbeCase {
  Probe probe;
  std::vector<Sample> samples;
};

/// Inputs of one distribution, and a sample of every output's expected values.
struct TestCase {
  TestCase(const Problem& problem, const Oracle& oracle, Distribution distribution);

  HostOperands operands;
  std::vector<Sample> samples;
  /// Only for small integers.
  std::vector<ProbeCase> probes;
};

}  // namespace gemmet::detail
