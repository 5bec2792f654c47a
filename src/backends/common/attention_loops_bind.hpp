#pragma once

// Fills in attention_loops::Params: partly at planning, and the rest at each run.

#include "backends/common/attention_loops.hpp"
#include "families/attention_backward.hpp"

namespace gemmet::detail::attention_loops {

inline AttentionBackwardOperands<Array*> arrays_of(Params& p) {
  return {&p.q,          &p.k,         &p.v,          &p.mask,
          &p.sinks,      &p.lengths,   &p.page_table, &p.query_starts,
          &p.key_starts, &p.out,       &p.logsumexp,  &p.dout,
          &p.dlogsumexp, &p.row_scale, &p.dq,         &p.dk,
          &p.dv,         &p.dmask,     &p.dsinks};
}

inline Params params_of(const AttentionBackwardProblem& problem, bool surveys) {
  Params params;
  const auto arrays = to_array(arrays_of(params));
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const Operand& operand = problem.operand(i);
    arrays[i]->dtype = operand.dtype;
    for (int dim = 0; operand && dim < operand.rank(); ++dim) {
      arrays[i]->sizes[dim] = operand.size(dim);
      arrays[i]->strides[dim] = operand.stride(dim);
    }
  }
  const auto bound_of = [](Index keys) {
    return keys == AttentionProblem::unbounded ? Index{1} << 61 : keys;
  };
  params.sequences = problem.forward().sequences();
  params.keys = problem.forward().keys();
  params.before = bound_of(problem.before);
  params.after = bound_of(problem.after);
  params.from_bottom_right = problem.from_bottom_right;
  params.accumulate = problem.accumulate;
  params.surveys = surveys;
  return params;
}

inline void bind(Params& params, const AttentionBackwardArguments& arguments) {
  const auto arrays = to_array(arrays_of(params));
  for (std::size_t i = 0; i < arrays.size(); ++i) arrays[i]->data = operand_at(arguments.data, i);
  params.scale = arguments.scale;
  params.softcap = arguments.softcap;
}

}  // namespace gemmet::detail::attention_loops
