#pragma once

#include "families/pool.hpp"

namespace gemmet::detail {

template <class T>
struct PoolBackwardOperands {
  T x{};
  T indices{};
  T taps{};
  T dout{};
  T dx{};

  static constexpr auto declaration() {
    using Self = PoolBackwardOperands;
    return std::array{declare(&Self::x, "x", Use::read | Use::optional),
                      declare(&Self::indices, "indices", Use::read | Use::optional | Use::indices),
                      declare(&Self::taps, "taps", Use::read | Use::optional),
                      declare(&Self::dout, "dout", Use::read | Use::upstream),
                      declare(&Self::dx, "dx", Use::written)};
  }
};

/// The gradient of a PoolProblem. A maximum's has just one of x, indices and taps, and an
/// average's has none.
struct PoolBackwardProblem final : ProblemOf<PoolBackwardProblem, PoolBackwardOperands> {
  Window window;
  bool counts_padding = false;

  bool is_max() const { return x || indices || taps; }
  const char* name() const override { return is_max() ? "max_pool_backward" : "avg_pool_backward"; }
  void attributes(AttributeVisitor& visit) override {
    window.attribute(visit, "window", &WindowAxis::taps, dx.rank());
    window.attributes(visit, dx.rank());
    visit("count_padding", counts_padding);
  }
};

}  // namespace gemmet::detail
