#pragma once

#include <gemmet/causal.hpp>

#include "families/epilogue.hpp"
#include "plan/merge_dimensions.hpp"

namespace gemmet::detail {

template <class T>
struct SoftmaxOperands {
  T x{};
  T out{};
  T lengths{};

  static constexpr auto declaration() {
    using Self = SoftmaxOperands;
    return std::array{declare(&Self::x, "x", Use::read | Use::in_place),
                      declare(&Self::out, "out", Use::written),
                      declare(&Self::lengths, "lengths", Use::read | Use::optional | Use::indices)};
  }
};

struct SoftmaxValues {
  Factor scale{.value = 1};
};

/// The attributes that softmax shares with its gradient.
struct SoftmaxForm {
  bool is_log = false;
  Causal causal = Causal::none;
  /// Under a causal mask: the number of queries, and the strides at which a row's offset is its
  /// query's index.
  std::int64_t queries = 0;
  Dims query_strides;

  /// 0 with no causal mask.
  std::int64_t query_stride(int dim) const {
    return causal == Causal::none ? 0 : query_strides[dim];
  }

 protected:
  void visit_form(AttributeVisitor& visit) {
    static constexpr std::array<std::string_view, 3> masks{"none", "top_left", "bottom_right"};
    visit("log", is_log);
    visit("causal", causal, masks);
    visit("queries", queries);
    visit("query_strides", query_strides);
  }
  void merge_masked_rows(Lockstep all) {
    Operand query{.present = true, .shape = all.front()->shape, .strides = query_strides};
    if (causal != Causal::none) all.push_back(&query);
    merge_rows(all, 1);
    query_strides = query.strides;
  }
};

/// softmax(scale * x) or its logarithm, over the last dimension. lengths has x's shape, and one
/// value a row. The dimensions that count rows are merged where they can be.
struct SoftmaxProblem final : ProblemOf<SoftmaxProblem, SoftmaxOperands, SoftmaxValues>,
                              SoftmaxForm {
  const char* name() const override { return is_log ? "log_softmax" : "softmax"; }
  void attributes(AttributeVisitor& visit) override { visit_form(visit); }
  void simplify() override { merge_masked_rows(lockstep_of(*this)); }
};

using SoftmaxArguments = ArgumentsFor<SoftmaxProblem>;

}  // namespace gemmet::detail
