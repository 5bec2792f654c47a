#include "backends/cuda/attention/backward_steps/candidates.hpp"

#include "backends/common/attention_loops_bind.hpp"
#include "backends/cuda/attention/backward_steps/loops.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
#include "rewrites/plain_attention_backward.hpp"

namespace gemmet::detail::cuda {
namespace {

enum class Use { naive, survey, redo };

template <Use For>
Offer loops(const AttentionBackwardProblem& problem, const Planner& planner) {
  using Params = kernels::AttentionLoopsParams;
  constexpr std::array names{"naive", "survey", "redo"};
  Params given{attention_loops::params_of(problem, For == Use::survey), {}};
  given.redoes = For == Use::redo;
  return offer_kernel<AttentionBackwardProblem, Params>(
      names.at(static_cast<int>(For)), kernels::launch_attention_loops, given,
      [](Params& params, const AttentionBackwardArguments& arguments) {
        attention_loops::bind(params, arguments);
      },
      planner);
}

Offer plain(const AttentionBackwardProblem& problem, const Planner& planner) {
  return make_plain(problem, planner, loops<Use::survey>, loops<Use::redo>);
}

}  // namespace

Offer naive_attention_backward(const AttentionBackwardProblem& problem, const Planner& planner) {
  return loops<Use::naive>(problem, planner);
}

void add_attention_backward_steps(CandidateTable& table) {
  table.add<AttentionBackwardProblem>(
      [](const AttentionBackwardProblem& problem) { return !problem.is_plain(); },
      {{"plain", always, plain}, {"naive", fallback, naive_attention_backward}});
}

}  // namespace gemmet::detail::cuda
