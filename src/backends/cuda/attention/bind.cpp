#include "backends/cuda/attention/bind.hpp"

#include <algorithm>

#include "backends/cuda/common/kernel_plan.hpp"

namespace gemmet::detail::cuda {
namespace {

std::int64_t bound_of(std::int64_t keys) {
  return keys == AttentionProblem::unbounded ? kernels::AttentionParams::no_bound : keys;
}

}  // namespace

kernels::HeadArray head_array(const Operand& operand) {
  const auto stride = [&](int dim) { return dim < operand.rank() ? operand.stride(dim) : 0; };
  return {nullptr, stride(0), stride(1), stride(2), stride(3)};
}

kernels::AttentionParams kernel_params(const AttentionProblem& problem) {
  kernels::AttentionParams params;
  params.q = head_array(problem.q);
  params.k = head_array(problem.k);
  params.v = head_array(problem.v);
  params.mask = head_array(problem.mask);
  params.sinks.head = problem.sinks.stride(0);
  params.out = head_array(problem.out);
  params.logsumexp = head_array(problem.logsumexp);
  params.mask_dtype = problem.mask.dtype;
  params.sinks_dtype = problem.sinks.dtype;

  params.lengths = kernel_indices(problem.lengths);
  params.query_starts = kernel_indices(problem.query_starts);
  params.key_starts = kernel_indices(problem.key_starts);
  params.page_table = kernel_indices(problem.page_table);
  params.page_table_batch = problem.page_table.stride(0);
  if (problem.page_table) {
    params.all_pages = problem.k.size(0);
    params.page_size = kernels::Divisor{std::max<std::int64_t>(problem.k.size(2), 1)};
  }

  params.sequences = problem.sequences();
  params.key_heads = problem.key_heads();
  params.group = kernels::Divisor{problem.group()};
  params.queries = problem.queries();
  params.keys = problem.keys();
  params.head_size = problem.head_size();
  params.value_size = problem.value_size();
  params.from_bottom_right = problem.from_bottom_right;
  params.before = bound_of(problem.before);
  params.after = bound_of(problem.after);
  return params;
}

void bind(kernels::AttentionParams& params, const AttentionArguments& arguments) {
  const auto& data = arguments.data;
  params.q.data = data.q;
  params.k.data = data.k;
  params.v.data = data.v;
  params.mask.data = data.mask;
  params.sinks.data = data.sinks;
  params.out.data = data.out;
  params.logsumexp.data = data.logsumexp;
  params.lengths.data = data.lengths;
  params.query_starts.data = data.query_starts;
  params.key_starts.data = data.key_starts;
  params.page_table.data = data.page_table;
  params.scale = arguments.scale;
  params.softcap = arguments.softcap;
}

}  // namespace gemmet::detail::cuda
