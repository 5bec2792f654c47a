#pragma once

// A family that the library has never heard of, to show what follows from a declaration alone.

#include "plan/arguments.hpp"
#include "plan/problem.hpp"

namespace gemmet::test {

template <class T>
struct ToyOperands {
  T x{};
  T rows{};
  T out{};
  T negated{};

  static constexpr auto declaration() {
    using detail::declare;
    using enum detail::Use;
    return std::array{declare(&ToyOperands::x, "x", read | in_place),
                      declare(&ToyOperands::rows, "rows", read | optional | indices, "i"),
                      declare(&ToyOperands::out, "out", written),
                      declare(&ToyOperands::negated, "negated", written | optional)};
  }
};

struct ToyValues {
  float gain = 1;
};

/// out = gain * x and negated = -x. `rows` and the attributes change nothing but the key.
struct ToyProblem final
    : detail::ProblemOf<ToyProblem, ToyOperands, ToyValues, detail::Tunable::yes> {
  enum class Rounding : std::uint8_t { nearest, down };

  int axis = 0;
  bool is_causal = false;
  Rounding rounding = Rounding::nearest;
  Dims tile;

  const char* name() const override { return "toy"; }
  void attributes(detail::AttributeVisitor& visit) override {
    static constexpr std::array<std::string_view, 2> roundings{"nearest", "down"};
    visit("axis", axis);
    visit("causal", is_causal);
    visit("rounding", rounding, roundings);
    visit("tile", tile);
  }
};

using ToyArguments = detail::ArgumentsFor<ToyProblem>;

}  // namespace gemmet::test
