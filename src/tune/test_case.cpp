#include "tune/test_case.hpp"

#include <algorithm>

#include "tune/samples.hpp"

namespace gemmet::detail {

TestCase::TestCase(const Problem& problem, const Oracle& oracle, Distribution distribution)
    : operands(problem, oracle, distribution) {
  // Costly outputs get fewer samples, so that the reference takes a few hundredths of a second.
  const auto count = static_cast<std::int64_t>(std::clamp(1e6 / oracle.cost(), 8.0, 256.0));
  const auto sample = [&](std::size_t position, const Dims& index) {
    return Sample{position, index, oracle.expected(operands, position, index)};
  };
  for (std::size_t position = 0; position < problem.operand_count(); ++position) {
    const Operand& operand = problem.operand(position);
    if (!operand || !problem.family().roles[position].is(Use::written)) continue;
    for (const Dims& index : sample_indices(operand.shape, count)) {
      samples.push_back(sample(position, index));
    }
  }

  if (distribution != Distribution::small_integers) return;
  const std::size_t output = problem.family().output();
  for (const Probe& probe :
       oracle.probes(operands, sample_indices(problem.operand(output).shape, count))) {
    ProbeCase& probed = probes.emplace_back(ProbeCase{probe, {}});
    operands.set_probe(&probe);
    for (const Dims& index : probe.indices) probed.samples.push_back(sample(output, index));
    operands.set_probe(nullptr);
  }
}

}  // namespace gemmet::detail
