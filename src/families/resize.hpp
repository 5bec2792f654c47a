#pragma once

#include <array>
#include <gemmet/resize.hpp>

#include "plan/arguments.hpp"
#include "plan/problem.hpp"

namespace gemmet::detail {

template <class T>
struct ResizeOperands {
  T x{};
  T out{};

  static constexpr auto declaration() {
    using Self = ResizeOperands;
    return std::array{declare(&Self::x, "x", Use::read), declare(&Self::out, "out", Use::written)};
  }
};

template <class T>
struct ResizeBackwardOperands {
  T dout{};
  T dx{};

  static constexpr auto declaration() {
    using Self = ResizeBackwardOperands;
    return std::array{declare(&Self::dout, "dout", Use::read | Use::upstream),
                      declare(&Self::dx, "dx", Use::written)};
  }
};

inline void declare_attributes(ResizeOptions& options, AttributeVisitor& visit) {
  static constexpr std::array<std::string_view, 2> modes{"nearest", "linear"};
  visit("mode", options.mode, modes);
  visit("align_corners", options.align_corners);
}

/// Images of one to three spatial dimensions. Twice the least common multiple of a size of x and
/// that of out fits 62 bits.
struct ResizeProblem final : ProblemOf<ResizeProblem, ResizeOperands> {
  ResizeOptions options;

  const char* name() const override { return "resize"; }
  void attributes(AttributeVisitor& visit) override { declare_attributes(options, visit); }
};

struct ResizeBackwardProblem final : ProblemOf<ResizeBackwardProblem, ResizeBackwardOperands> {
  ResizeOptions options;

  const char* name() const override { return "resize_backward"; }
  void attributes(AttributeVisitor& visit) override { declare_attributes(options, visit); }
};

}  // namespace gemmet::detail
