#pragma once

// With s a pair's score after the scale, the softcap and the mask, and only over the pairs that
// the options keep:
//
//   p     = exp(min(s - logsumexp, 0)) * row_scale
//   delta = dout . out - dlogsumexp
//   ds    = p (dout . v - delta), which is also dmask
//   g     = ds * scale * (1 - tanh^2, with a softcap)
//   dq    = sum of g k,  dk = sum of g q,  dv = sum of p dout
//   dsinks = -sum of exp(sink - logsumexp) * row_scale * delta, over the rows of every sequence
//
// A pair that is left out adds nothing, whatever its rows hold. That includes q, out, dout and
// dlogsumexp of a query that keeps no key. A pair whose s is minus infinity has a p of 0.
//
// From huge_logsumexp on, p is the softmax of the scores themselves. There, and where a product or
// a sum overflows, a fast kernel only makes its results not finite, and
// backends/common/attention_loops.hpp computes those again.

#include "families/attention.hpp"

namespace gemmet::detail {

template <class T>
struct AttentionBackwardOperands {
  T q{};
  T k{};
  T v{};
  T mask{};
  T sinks{};
  T lengths{};
  T page_table{};
  T query_starts{};
  T key_starts{};
  T out{};
  T logsumexp{};
  T dout{};
  T dlogsumexp{};
  /// Like logsumexp, and 1 if absent. Where a huge added mask has absorbed the scores, it has
  /// absorbed the logarithm of their sum too, and this restores it. It is NaN where no factor can.
  /// Only a rewrite gives it.
  T row_scale{};
  T dq{};
  T dk{};
  T dv{};
  T dmask{};
  T dsinks{};

  static constexpr auto declaration() {
    using Self = AttentionBackwardOperands;
    constexpr Use optional = Use::read | Use::optional;
    constexpr Use gradient = Use::written | Use::optional;
    constexpr Use of_parameter = Use::read | gradient | Use::accumulates;
    return std::array{declare(&Self::q, "q", Use::read),
                      declare(&Self::k, "k", Use::read),
                      declare(&Self::v, "v", Use::read),
                      declare(&Self::mask, "mask", optional),
                      declare(&Self::sinks, "sinks", optional),
                      declare(&Self::lengths, "lengths", optional | Use::indices),
                      declare(&Self::page_table, "page_table", optional | Use::indices),
                      declare(&Self::query_starts, "query_starts", optional | Use::indices),
                      declare(&Self::key_starts, "key_starts", optional | Use::indices),
                      declare(&Self::out, "out", Use::read),
                      declare(&Self::logsumexp, "logsumexp", Use::read),
                      declare(&Self::dout, "dout", Use::read | Use::upstream),
                      declare(&Self::dlogsumexp, "dlogsumexp", optional),
                      declare(&Self::row_scale, "row_scale", optional),
                      declare(&Self::dq, "dq", gradient),
                      declare(&Self::dk, "dk", gradient),
                      declare(&Self::dv, "dv", gradient),
                      declare(&Self::dmask, "dmask", of_parameter),
                      declare(&Self::dsinks, "dsinks", of_parameter)};
  }
};

/// The operands that the forward call had.
template <class T>
AttentionOperands<T> forward_operands(const AttentionBackwardOperands<T>& all) {
  return {all.q,          all.k,       all.v,          all.mask,
          all.sinks,      all.lengths, all.page_table, all.query_starts,
          all.key_starts, all.out,     all.logsumexp};
}

/// The forward operands and the attributes are AttentionProblem's, with every broadcast done. dout
/// is like out. A gradient has its operand's rank, and size 1 wherever that was broadcast.
/// dsinks has logsumexp's rank.
struct AttentionBackwardProblem final
    : ProblemOf<AttentionBackwardProblem, AttentionBackwardOperands, AttentionValues, Tunable::yes,
                Ranks::own> {
  bool from_bottom_right = false;
  std::int64_t before = AttentionProblem::unbounded;
  std::int64_t after = AttentionProblem::unbounded;
  bool has_softcap = false;
  /// For dmask and dsinks.
  bool accumulate = false;

  /// For its sizes, and for the code that the two passes share.
  AttentionProblem forward() const {
    AttentionProblem problem;
    problem.named() = forward_operands(named());
    problem.from_bottom_right = from_bottom_right;
    problem.before = before;
    problem.after = after;
    problem.has_softcap = has_softcap;
    problem.workspace_limit = workspace_limit;
    return problem;
  }

  bool adds_mask() const { return mask && mask.dtype != DType::u8; }
  bool has_pairs() const {
    return forward().sequences() > 0 && forward().keys() > 0 && k.size(0) > 0;
  }

  /// What kernels take. rewrites/plain_attention_backward.hpp makes all others from these.
  ///
  /// - There are sequences and keys, and no page_table or dsinks. Only a redo reads the sinks, as
  ///   logsumexp holds them. row_scale is present if the mask is added.
  /// - Any of dq, dk, dv and dmask may be absent, but not all. Each has its operand's whole shape,
  ///   so the only sum beyond the formulas' is over the query heads of a group. Each has q's dtype
  ///   or the accumulator's.
  /// - Every element of dq, dk and dv is written: 0 for a query with no key, for a key that no
  ///   query keeps, and for rows of no sequence.
  /// - dmask is written within each query's band, with 0 where the mask leaves a key out. Its other
  ///   elements hold 0 already.
  /// - Atomics may sum in any order if `deterministic` is false.
  bool is_plain() const {
    const auto is_whole = [](const Operand& gradient, const Operand& operand) {
      return !gradient || gradient.shape == operand.shape;
    };
    return has_pairs() && !page_table && !dsinks && adds_mask() == row_scale.present &&
           is_whole(dq, q) && is_whole(dk, k) && is_whole(dv, v) && is_whole(dmask, mask) &&
           !accumulate;
  }

  const char* name() const override { return "attention_backward"; }
  void attributes(AttributeVisitor& visit) override {
    visit("bottom_right", from_bottom_right);
    visit("before", before);
    visit("after", after);
    visit("softcap", has_softcap);
    visit("accumulate", accumulate);
  }
};

using AttentionBackwardArguments = ArgumentsFor<AttentionBackwardProblem>;

inline AttentionArguments forward_arguments(const AttentionBackwardArguments& arguments) {
  AttentionArguments forward;
  static_cast<Resources&>(forward) = arguments;
  static_cast<AttentionValues&>(forward) = arguments;
  forward.data = forward_operands(arguments.data);
  return forward;
}

/// For a back end's list of kernels.
inline bool is_plain_attention_backward(const AttentionBackwardProblem& problem) {
  return problem.is_plain();
}

}  // namespace gemmet::detail
