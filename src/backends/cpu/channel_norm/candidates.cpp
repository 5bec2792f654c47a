#include "backends/cpu/channel_norm/candidates.hpp"

#include "backends/common/channel_norm/passes.hpp"
#include "backends/common/channel_norm/whole_groups.hpp"
#include "backends/cpu/channel_norm/lone_thread.hpp"
#include "backends/cpu/common/function_plan.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/simd.hpp"
#include "core/activation_derivative.hpp"
#include "rewrites/stage_channel_norm.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class Real>
void run_whole_groups(const channel_norm::Params& p) {
  using channel_norm::Group;
  const LoneThread team{p.activation};
  // This comes first, as dx may be dout.
  if (p.dscale.data != nullptr || p.dbias.data != nullptr) {
    parallel_for(p.shape[1], 16 * p.sets * p.channel_size, [&](auto begin, auto end) {
      for (auto channel = begin; channel < end; ++channel) {
        channel_norm::parameter_gradients<Real>(p, team, channel);
      }
    });
  }
  if (p.out.data == nullptr && p.dresidual.data == nullptr) return;
  parallel_for(p.sets * p.groups, 16 * p.group_channels * p.channel_size,
               [&](auto begin, auto end) {
                 for (auto number = begin; number < end; ++number) {
                   if (p.dout.data == nullptr) {
                     channel_norm::normalise_group<Real>(p, team, Group::numbered(p, number));
                   } else {
                     channel_norm::group_gradient<Real>(p, team, Group::numbered(p, number));
                   }
                 }
               });
}

template <class P>
Offer by_whole_groups(const P& problem, const Planner& /*planner*/) {
  return offer_function<P>("whole_groups", [params = channel_norm::params_of(problem)](
                                               const ArgumentsFor<P>& arguments) {
    channel_norm::Params p = params;
    channel_norm::bind(p, arguments);
    p.x.dtype == DType::f64 ? run_whole_groups<double>(p) : run_whole_groups<float>(p);
  });
}

template <class P>
void add_list(CandidateTable& table, bool (*covers)(const P&), Serves serves) {
  table.add<P>(covers,
               {{"lines", are_ordered_alike<P>, channel_norm_by_lines<P>},
                {"staged", always, stage_channel_norm<P>},
                {"whole_groups", fallback, by_whole_groups<P>}},
               serves);
}

template <class Real>
GEMMET_INLINE void derivative_loop(Activation activation, const Real* inputs, int count,
                                   Real* gradients) {
  activation_gradients(activation.kind(), static_cast<Real>(activation.parameter()), inputs, count,
                       gradients);
}

}  // namespace

template <class Real>
void multiply_by_derivative(Activation activation, const Real* inputs, int count, Real* gradients) {
  if constexpr (sizeof(Real) == 4) {
    dispatch_avx512<derivative_loop<Real>>()(activation, inputs, count, gradients);
  } else {
    derivative_loop(activation, inputs, count, gradients);
  }
}
template void multiply_by_derivative(Activation, const float*, int, float*);
template void multiply_by_derivative(Activation, const double*, int, double*);

void add_channel_norm_candidates(CandidateTable& table) {
  add_list<ChannelNormProblem>(table, is_inference, Serves::both);
  add_list<ChannelNormProblem>(table, nullptr, Serves::usual);
  table.add<ChannelNormBackwardProblem>(sums_dresidual, {{"sum_dresidual", always, sum_dresidual}});
  add_list<ChannelNormBackwardProblem>(table, nullptr, Serves::usual);
}

}  // namespace gemmet::detail::cpu
