#pragma once

#include "plan/arguments.hpp"
#include "plan/problem.hpp"

namespace gemmet::detail {

template <class T>
struct AttentionOperands {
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

  static constexpr auto declaration() {
    using Self = AttentionOperands;
    constexpr Use optional_indices = Use::read | Use::optional | Use::indices;
    return std::array{declare(&Self::q, "q", Use::read),
                      declare(&Self::k, "k", Use::read),
                      declare(&Self::v, "v", Use::read),
                      declare(&Self::mask, "mask", Use::read | Use::optional),
                      declare(&Self::sinks, "sinks", Use::read | Use::optional),
                      declare(&Self::lengths, "lengths", optional_indices),
                      declare(&Self::page_table, "page_table", optional_indices),
                      declare(&Self::query_starts, "query_starts", optional_indices),
                      declare(&Self::key_starts, "key_starts", optional_indices),
                      declare(&Self::out, "out", Use::written),
                      declare(&Self::logsumexp, "logsumexp", Use::written | Use::optional)};
  }
};

struct AttentionValues {
  /// Any finite number, so 0 and negative ones too.
  double scale = 1;
  double softcap = 0;
};

/// Operands have the shapes that `attention` documents, with every broadcast done: a stride is 0
/// there. Without pages, k's and v's batch stride takes any sequence to its keys, and q's, mask's
/// and out's take it to its queries, as the batch of a packed operand has a stride of 0.
/// k and v may have no keys, and then no address.
///
/// Query i of a sequence stands at place i, plus keys - queries if `from_bottom_right`. It keeps
/// the keys from place - before to place + after. So a causal mask is an `after` of 0.
struct AttentionProblem final
    : ProblemOf<AttentionProblem, AttentionOperands, AttentionValues, Tunable::yes, Ranks::own> {
  static constexpr std::int64_t unbounded = -1;

  /// A bound that could leave no key out is `unbounded`. With neither, this is false.
  bool from_bottom_right = false;
  std::int64_t before = unbounded;
  std::int64_t after = unbounded;
  bool has_softcap = false;

  std::int64_t sequences() const { return query_starts ? query_starts.size(0) - 1 : q.size(0); }
  std::int64_t query_heads() const { return q.size(1); }
  std::int64_t key_heads() const { return k.size(1); }
  /// The query heads that share a key head.
  std::int64_t group() const { return query_heads() / key_heads(); }
  /// The most that a sequence can have. Packed sequences share these.
  std::int64_t queries() const { return q.size(2); }
  std::int64_t keys() const { return k.size(2) * (page_table ? page_table.size(1) : 1); }
  std::int64_t head_size() const { return q.size(3); }
  std::int64_t value_size() const { return v.size(3); }
  bool is_banded() const { return before != unbounded || after != unbounded; }

  const char* name() const override { return "attention"; }
  void attributes(AttributeVisitor& visit) override {
    visit("bottom_right", from_bottom_right);
    visit("before", before);
    visit("after", after);
    visit("softcap", has_softcap);
  }
};

using AttentionArguments = ArgumentsFor<AttentionProblem>;

/// Multiplications and additions, if sequences are as long as they can be and packed ones equal.
double operation_count(const AttentionProblem& problem);

}  // namespace gemmet::detail
