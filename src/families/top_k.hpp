#pragma once

#include "plan/arguments.hpp"
#include "plan/merge_dimensions.hpp"

namespace gemmet::detail {

template <class T>
struct TopKOperands {
  T x{};
  /// The API's `values`.
  T out{};
  T indices{};

  static constexpr auto declaration() {
    using Self = TopKOperands;
    return std::array{declare(&Self::x, "x", Use::read),
                      declare(&Self::out, "values", Use::written),
                      declare(&Self::indices, "indices", Use::written | Use::indices)};
  }
};

/// The k largest elements of each row, in order. Rows lie along the last dimension, and the others
/// are merged where they can be.
struct TopKProblem final : ProblemOf<TopKProblem, TopKOperands> {
  std::int64_t length() const { return x.size(-1); }
  std::int64_t k() const { return out.size(-1); }

  const char* name() const override { return "top_k"; }
  void attributes(AttributeVisitor& /*visit*/) override {}
  void simplify() override { merge_rows(lockstep_of(*this), 1); }
};

using TopKArguments = ArgumentsFor<TopKProblem>;

}  // namespace gemmet::detail
