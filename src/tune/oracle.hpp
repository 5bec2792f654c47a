#pragma once

// All that the tuner knows of a family. Buffers, guard zones and which operands are checked follow
// from the family's declaration.

#include <cmath>
#include <memory>
#include <span>
#include <vector>

#include "plan/arguments.hpp"
#include "plan/problem.hpp"
#include "reference/reference.hpp"

namespace gemmet::detail {

class HostOperands;

enum class Distribution : std::uint8_t {
  /// From -1 to 1. They show a kernel that keeps too few bits.
  fractions,
  /// Their results are compared exactly, which shows one lost addend in a long sum.
  small_integers,
};

/// `uniform` itself, or an integer from -2 to 2. That is never 0, so that every addend counts.
inline double small_input(Distribution distribution, double uniform) {
  return distribution == Distribution::fractions
             ? uniform
             : std::copysign(std::ceil(2 * std::abs(uniform)), uniform);
}

/// One input element to set to NaN or an infinity. Vendors' kernels lose those in clamps, and
/// spread them through weights of zero.
struct Probe {
  /// The operand, and the offset in elements from its first.
  std::size_t position;
  std::int64_t offset;
  double value;
  /// Where to check the family's first output: an element that it reaches, and neighbours.
  std::vector<Dims> indices;
};

/// Valid inputs and expected outputs for one problem. Operands go by position in the declaration.
class Oracle {
 public:
  Oracle() = default;
  Oracle(const Oracle&) = delete;
  Oracle& operator=(const Oracle&) = delete;
  virtual ~Oracle() = default;

  /// The family's run-time values. Repeating a run with them must keep its outputs bounded.
  virtual AnyValues values() const = 0;
  /// Whether this problem ignores the contents of an operand that its family may read.
  virtual bool ignores(std::size_t /*position*/) const { return false; }
  /// All of an operand's memory, from its lowest element on, where random values would not be
  /// valid. Otherwise it is empty.
  virtual std::vector<std::byte> contents(std::size_t /*position*/) const { return {}; }
  /// Maps a uniform random number from -1 to 1 to a valid element of an operand that is read.
  virtual double input(std::size_t position, Distribution distribution, double uniform) const = 0;

  /// One element of an operand that is written.
  virtual reference::Expected expected(const HostOperands& operands, std::size_t position,
                                       const Dims& index) const = 0;
  /// Roughly the multiply-adds in one call of `expected`.
  virtual double cost() const = 0;
  /// `sampled` are the indices at which the first output is checked.
  virtual std::vector<Probe> probes(const HostOperands& /*operands*/,
                                    std::span<const Dims> /*sampled*/) const {
    return {};
  }
};

/// For a problem of a tunable family, which must outlive it.
std::unique_ptr<Oracle> oracle_for(const Problem& problem, Device device);

}  // namespace gemmet::detail
