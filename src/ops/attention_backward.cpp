#include "families/attention_backward.hpp"

#include <gemmet/backward/attention.hpp>

#include "core/dtypes.hpp"
#include "ops/attention_checks.hpp"
#include "ops/checks.hpp"

namespace gemmet {
namespace detail {
namespace {

struct BackwardSettings {
  AttentionSettings forward;
  bool accumulate;
  bool deterministic;

  auto fields() const {
    return std::tuple_cat(forward.fields(), std::tie(accumulate, deterministic));
  }
};

void check_gradients(const AttentionBackwardProblem& given) {
  if (!given.logsumexp) refuse("logsumexp", "is needed, as the forward call wrote it");
  check_dout(given.dout, given.out.shape, given.out.dtype);
  check_gradient(given.dlogsumexp, "dlogsumexp", given.logsumexp, "logsumexp");
  check_gradient(given.dq, "dq", given.q, "q");
  check_gradient(given.dk, "dk", given.k, "k");
  check_gradient(given.dv, "dv", given.v, "v");
  if (given.dmask && given.mask && !given.adds_mask()) {
    refuse("dmask", "is asked for, but a boolean mask has no gradient");
  }
  check_parameter_gradient(given.dmask, "dmask", given.mask, "mask");
  check_parameter_gradient(given.dsinks, "dsinks", given.sinks, "sinks");
}

/// Dense 16-bit calls, with at most a band, are those that have several fast kernels.
bool is_worth_tuning(const AttentionBackwardProblem& problem) {
  return is_16_bit_float(problem.q.dtype) && problem.is_plain() && problem.dq && !problem.mask &&
         !problem.has_softcap && !problem.lengths && !problem.query_starts && !problem.key_starts &&
         !problem.dlogsumexp;
}

void reduce_backward(Request<AttentionBackwardProblem>& request, const BackwardSettings& settings) {
  AttentionBackwardProblem& problem = request.problem;
  Request<AttentionProblem> checked{problem.forward(), declared_names<AttentionProblem>,
                                    request.device};
  reduce_attention(checked, settings.forward);
  check_gradients(problem);

  const AttentionProblem& forward = checked.problem;
  // The forward operands come first in both declarations.
  for (std::size_t i = 0; i < forward.operand_count(); ++i) problem.operand(i) = forward.operand(i);
  raise_rank(problem.dmask, 4);
  unsqueeze(problem.dsinks, 0);
  unsqueeze(problem.dsinks, 2);
  problem.from_bottom_right = forward.from_bottom_right;
  problem.before = forward.before;
  problem.after = forward.after;
  problem.has_softcap = forward.has_softcap;
  problem.accumulate = settings.accumulate && (problem.dmask || problem.dsinks);
  problem.deterministic = settings.deterministic;
  request.reduced.may_tune = checked.reduced.may_tune && is_worth_tuning(problem);
}

}  // namespace
}  // namespace detail

void attention_backward(Context& ctx, const ConstView& q, const ConstView& k, const ConstView& v,
                        const ConstView& out, const ConstView& dout,
                        const AttentionGradients& gradients, const AttentionOptions& options) {
  using namespace detail;
  invocation(reduce_backward,
             {.q = &q,
              .k = &k,
              .v = &v,
              .mask = address_or_null(options.mask),
              .sinks = address_or_null(options.sinks),
              .lengths = address_or_null(options.lengths),
              .page_table = address_or_null(options.page_table),
              .query_starts = address_or_null(options.query_starts),
              .key_starts = address_or_null(options.key_starts),
              .out = &out,
              .logsumexp = address_or_null(options.logsumexp),
              .dout = &dout,
              .dlogsumexp = address_or_null(gradients.dlogsumexp),
              .dq = address_or_null(gradients.dq),
              .dk = address_or_null(gradients.dk),
              .dv = address_or_null(gradients.dv),
              .dmask = address_or_null(gradients.dmask),
              .dsinks = address_or_null(gradients.dsinks)},
             {attention_settings(options), gradients.accumulate, options.deterministic},
             [&] { return attention_values(q, options); })
      .run(ctx);
}

}  // namespace gemmet
