#pragma once

#include <algorithm>

#include "plan/arguments.hpp"
#include "plan/problem.hpp"

namespace gemmet::detail {

template <class T>
struct RopeOperands {
  T q{};
  T k{};
  T v{};
  T cos{};
  T sin{};
  T positions{};
  T page_table{};
  T query_starts{};
  T out{};
  T k_cache{};
  T v_cache{};

  static constexpr auto declaration() {
    using Self = RopeOperands;
    constexpr Use optional_indices = Use::read | Use::optional | Use::indices;
    constexpr Use cache = Use::read | Use::written | Use::optional;
    return std::array{declare(&Self::q, "q", Use::read | Use::in_place),
                      declare(&Self::k, "k", Use::read | Use::optional),
                      declare(&Self::v, "v", Use::read | Use::optional),
                      declare(&Self::cos, "cos", Use::read),
                      declare(&Self::sin, "sin", Use::read),
                      declare(&Self::positions, "positions", optional_indices),
                      declare(&Self::page_table, "page_table", optional_indices),
                      declare(&Self::query_starts, "query_starts", optional_indices),
                      declare(&Self::out, "out", Use::written),
                      declare(&Self::k_cache, "k_cache", cache),
                      declare(&Self::v_cache, "v_cache", cache)};
  }
};

/// rope_and_append, or with no k and v, rope, whose x is q. `positions` has been broadcast to
/// `[B, L]`. Any operand but q and out may be empty.
struct RopeProblem final : ProblemOf<RopeProblem, RopeOperands> {
  bool interleaved = false;
  /// Whether it turns by the opposite angles, which is the gradient.
  bool inverse = false;

  bool appends() const { return k.present; }
  std::int64_t sequences() const { return query_starts ? query_starts.size(0) - 1 : q.size(0); }
  std::int64_t pairs() const { return cos.size(1); }
  /// The keys that the caches hold for one sequence.
  std::int64_t capacity() const { return k_cache.size(2) * (page_table ? page_table.size(1) : 1); }
  /// One more than the last valid position.
  std::int64_t position_bound() const {
    return appends() ? std::min(cos.size(0), capacity()) : cos.size(0);
  }

  const char* name() const override {
    return appends() ? "rope_and_append" : (inverse ? "rope_backward" : "rope");
  }
  void attributes(AttributeVisitor& visit) override {
    visit("interleaved", interleaved);
    visit("inverse", inverse);
  }
};

using RopeArguments = ArgumentsFor<RopeProblem>;

}  // namespace gemmet::detail
