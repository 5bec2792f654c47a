#pragma once

#include <span>
#include <vector>

#include "plan/plan.hpp"
#include "reference/reference.hpp"

namespace gemmet::detail {

struct Sample {
  Dims index;
  reference::Expected expected;
};

/// One element of a, set to NaN or an infinity, with an output that it reaches and that output's
/// neighbours.
struct Probe {
  std::int64_t offset;
  Pattern value;
  std::vector<Sample> samples;
};

enum class Inputs : std::uint8_t {
  /// From -1 to 1. They show a kernel that keeps too few bits.
  fractions,
  /// Their results are compared exactly, which shows one lost addend in a long sum.
  small_integers,
};

/// The data of a trial, and the right results for it. Each operand's memory repeats a short run of
/// random values, so the host needs no copy of it, however large it is.
class Oracle {
 public:
  Oracle(const Problem& problem, Device device, Inputs inputs);

  /// What fills an operand's memory, from its lowest element on, over and over.
  std::span<const std::byte> period(Slot slot) const { return periods_[slot]; }
  /// With the scalars set, and no data.
  const Arguments& arguments() const { return arguments_; }

  const std::vector<Sample>& samples() const { return samples_; }
  /// Vendors' kernels lose NaN and infinities in clamps, and spread them by weights of zero.
  const std::vector<Probe>& probes() const { return probes_; }

 private:
  struct Term {
    std::int64_t a;
    std::int64_t b;
  };

  std::vector<Term> terms_of(const Dims& index) const;
  const std::byte* element(Slot slot, std::int64_t offset) const;
  reference::Expected expect(const Dims& index, const Probe* probe) const;
  void add_probes();

  const Problem& problem_;
  Device device_;
  Arguments arguments_;
  PerSlot<std::vector<std::byte>> periods_;
  PerSlot<std::int64_t> lowest_;
  std::vector<Sample> samples_;
  std::vector<Probe> probes_;
};

/// The value of one element of an operand, on the host.
reference::Value value_at(const std::byte* element, const Operand& operand);

}  // namespace gemmet::detail
