// The candidates for route and combine. Each has one kernel for few rows, and first passes over the
// indices for many. Both ways give the same bits.

#include "families/routing.hpp"

#include "backends/cuda/experts/bind.hpp"
#include "backends/cuda/experts/candidates.hpp"
#include "backends/cuda/experts/combine.hpp"
#include "backends/cuda/experts/route.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::experts::CombineParams;
using kernels::experts::RouteParams;

void bind_route(RouteParams& params, const RouteArguments& arguments) {
  params.choices.data = arguments.data.choices;
  params.weights = arguments.data.weights;
  params.row_weights = arguments.data.row_weights;
  params.ends.data = arguments.data.ends;
  params.tokens.data = arguments.data.tokens;
}

RouteParams route_params(const RouteProblem& problem, std::int64_t most_chunks) {
  constexpr std::int64_t unit = kernels::experts::route_threads;
  RouteParams params;
  params.choices = kernel_indices(problem.choices);
  params.token_stride = problem.choices.stride(0);
  params.weight_strides[0] = problem.weights.stride(0);
  params.weight_strides[1] = problem.weights.stride(1);
  params.row_weight_stride = problem.row_weights.stride(0);
  params.weight_bytes = static_cast<int>(bytes_of(problem.weights.dtype));
  params.ends = kernel_indices(problem.ends);
  params.tokens = kernel_indices(problem.tokens);
  params.top = kernels::Divisor{std::max<std::int64_t>(problem.choices.size(1), 1)};
  params.groups = problem.ends.size(0);
  params.rows = problem.tokens.size(0);
  params.chunk_rows =
      std::clamp<std::int64_t>(round_up(divide_up(params.rows, most_chunks), unit), unit, 1 << 30);
  params.chunks =
      static_cast<int>(std::max<std::int64_t>(divide_up(params.rows, params.chunk_rows), 1));
  return params;
}

Offer route_in_one_pass(const RouteProblem& problem, const Planner& planner) {
  if (problem.tokens.size(0) > int32_limit) return refusal("there are too many choices");
  return offer_kernel<RouteProblem>(
      "one_pass", kernels::experts::launch_route,
      route_params(problem, planner.backend().traits().multiprocessors), bind_route, planner);
}

/// Each block reads all the choices.
bool one_pass_pays(const RouteProblem& problem, const DeviceTraits& /*device*/) {
  return problem.tokens.size(0) <= 2048;
}

Offer route_by_histograms(const RouteProblem& problem, const Planner& planner) {
  const std::size_t bytes = sizeof(unsigned) * static_cast<std::size_t>(problem.ends.size(0) + 1);
  // Each block reads all the histograms, so there are no more than the rows are worth.
  const auto worth = static_cast<std::size_t>(std::clamp<std::int64_t>(
      problem.tokens.size(0) / 2048, 16, std::max(planner.backend().traits().multiprocessors, 16)));
  const std::size_t chunks = std::min(worth, problem.workspace_limit / bytes);
  if (chunks == 0) return over_limit(bytes);
  const RouteParams params = route_params(problem, static_cast<std::int64_t>(chunks));
  const std::size_t workspace = bytes * static_cast<std::size_t>(params.chunks);
  if (workspace > problem.workspace_limit) return over_limit(workspace);
  return offer_kernel<RouteProblem>(
      "histograms", kernels::experts::launch_route, params,
      [](RouteParams& run, const RouteArguments& arguments) {
        bind_route(run, arguments);
        run.histograms = reinterpret_cast<unsigned*>(arguments.workspace);
      },
      planner, workspace);
}

void bind_combine(CombineParams& params, const CombineArguments& arguments) {
  params.groups.ends.data = arguments.data.ends;
  params.put.data = arguments.data.put;
  params.x.data = arguments.data.x;
  params.row_weights.data = arguments.data.row_weights;
  params.residual.data = arguments.data.residual;
  params.out.data = arguments.data.out;
}

CombineParams combine_params(const CombineProblem& problem) {
  CombineParams params;
  params.groups = kernel_groups(problem.ends, problem.x.size(0));
  params.put = kernel_indices(problem.put);
  params.x = kernel_rows(problem.x);
  params.row_weights = kernel_rows(problem.row_weights);
  params.residual = kernel_rows(problem.residual);
  params.out = kernel_rows(problem.out);
  params.tokens = problem.out.size(0);
  params.n = problem.out.size(1);
  params.slabs =
      kernels::Divisor{divide_up<std::int64_t>(params.n, kernels::experts::slab_columns)};
  return params;
}

Offer combine_by_search(const CombineProblem& problem, const Planner& planner) {
  return offer_kernel<CombineProblem>("search", kernels::experts::launch_combine,
                                      combine_params(problem), bind_combine, planner);
}

/// Each warp reads all of put.
bool search_pays(const CombineProblem& problem, const DeviceTraits& /*device*/) {
  return !problem.put || problem.x.size(0) <= 512;
}

Offer combine_by_table(const CombineProblem& problem, const Planner& planner) {
  const std::int64_t rows = problem.x.size(0);
  if (!problem.put || rows == 0) return refusal("there are no rows to file");
  if (rows >= int32_limit) return refusal("there are too many rows");
  const std::size_t workspace = sizeof(int) * (1 + kernels::experts::token_slots) *
                                static_cast<std::size_t>(problem.out.size(0));
  if (workspace > problem.workspace_limit) return over_limit(workspace);
  return offer_kernel<CombineProblem>(
      "table", kernels::experts::launch_combine, combine_params(problem),
      [](CombineParams& run, const CombineArguments& arguments) {
        bind_combine(run, arguments);
        run.table = reinterpret_cast<int*>(arguments.workspace);
      },
      planner, workspace);
}

}  // namespace

void add_routing_candidates(CandidateTable& table) {
  table.add<RouteProblem>(
      {{"one_pass", one_pass_pays, route_in_one_pass}, {"histograms", always, route_by_histograms}},
      Serves::both);
  table.add<CombineProblem>(
      {{"search", search_pays, combine_by_search}, {"table", always, combine_by_table}},
      Serves::both);
}

}  // namespace gemmet::detail::cuda
