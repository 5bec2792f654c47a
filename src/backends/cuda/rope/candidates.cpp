#include "backends/cuda/rope/candidates.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/rope/rope.hpp"
#include "families/rope.hpp"

namespace gemmet::detail::cuda {
namespace {

kernels::RopePart rope_part(const Operand& from, const Operand& to, std::int64_t pairs) {
  const auto array = [](const Operand& operand) -> kernels::RopeArray {
    return {nullptr, operand.stride(0), operand.stride(1), operand.stride(2), operand.stride(3)};
  };
  return {array(from), array(to), from.size(1), from.size(3), pairs};
}

kernels::RopeParams rope_params(const RopeProblem& problem, std::int64_t chunk,
                                std::int64_t group_heads) {
  kernels::RopeParams params;
  params.parts[0] = rope_part(problem.q, problem.out, problem.pairs());
  params.parts[1] = rope_part(problem.k, problem.k_cache, problem.pairs());
  params.parts[2] = rope_part(problem.v, problem.v_cache, 0);
  params.cos = {.row = problem.cos.stride(0), .column = problem.cos.stride(1)};
  params.sin = {.row = problem.sin.stride(0), .column = problem.sin.stride(1)};
  params.has_f32_angles = problem.cos.dtype == DType::f32;
  params.interleaved = problem.interleaved;
  params.appends = problem.appends();
  params.positions = kernel_indices(problem.positions);
  params.positions_batch = problem.positions.stride(0);
  params.position_bound = problem.position_bound();
  params.query_starts = kernel_indices(problem.query_starts);
  params.sequences = problem.sequences();
  params.page_table = kernel_indices(problem.page_table);
  params.page_table_batch = problem.page_table.stride(0);
  params.all_pages = problem.k_cache.size(0);
  params.page_size = kernels::Divisor{std::max<std::int64_t>(problem.k_cache.size(2), 1)};
  std::int64_t groups = 0;
  for (kernels::RopePart& part : params.parts) {
    part.first_group = groups;
    groups += divide_up(part.heads, group_heads);
  }
  params.lanes =
      kernels::Divisor{divide_up(std::max(problem.q.size(3), problem.v.size(3)), 2 * chunk)};
  params.groups = kernels::Divisor{groups};
  params.rows = kernels::Divisor{problem.q.size(2)};
  params.threads = params.lanes.value * groups * problem.q.size(2) * problem.q.size(0);
  return params;
}

void bind_rope(kernels::RopeParams& params, const RopeArguments& arguments) {
  const auto& data = arguments.data;
  auto& [q, k, v] = params.parts;
  q.from.data = data.q;
  q.to.data = data.out;
  k.from.data = data.k;
  k.to.data = data.k_cache;
  v.from.data = data.v;
  v.to.data = data.v_cache;
  params.cos.data = data.cos;
  params.sin.data = data.sin;
  params.positions.data = data.positions;
  params.page_table.data = data.page_table;
  params.query_starts.data = data.query_starts;
}

bool has_whole_vectors(const RopeProblem& problem) {
  const auto has_vectors = [&](const Operand* operand) {
    return !*operand ||
           (operand->stride(-1) == 1 && rows_are_aligned(*operand, operand->rank() - 1) &&
            operand->size(-1) % per_vector(problem.q.dtype) == 0);
  };
  return std::ranges::all_of(
      std::array{&problem.q, &problem.k, &problem.v, &problem.cos, &problem.sin, &problem.out,
                 &problem.k_cache, &problem.v_cache},
      has_vectors);
}

template <bool ByVectors, bool GroupsHeads>
Offer offer_rope(const RopeProblem& problem, const Planner& planner) {
  if (ByVectors && !has_whole_vectors(problem)) {
    return refusal("the heads and angles are not whole, aligned vectors");
  }
  const kernels::RopeParams params =
      rope_params(problem, ByVectors ? per_vector(problem.q.dtype) : 1,
                  GroupsHeads ? kernels::rope_group_heads : 1);
  if (params.threads / kernels::block_threads >= 1 << 30) return refusal("the grid is too large");
  const char* const vectors = GroupsHeads ? "head_groups" : "heads";
  return offer_kernel<RopeProblem>(ByVectors ? vectors : "strided",
                                   kernels::rope_launcher(problem.q.dtype, ByVectors, GroupsHeads),
                                   params, bind_rope, planner);
}

/// While every thread is resident at once, latency decides, and that is least with one head each.
bool fits_one_wave(const RopeProblem& problem, const DeviceTraits& device) {
  constexpr double resident_threads = 512;
  return distinct_bytes(problem.out) + distinct_bytes(problem.k) + distinct_bytes(problem.v) <=
         device.multiprocessors * resident_threads * 2 * vector_bytes;
}

}  // namespace

void add_rope_candidates(CandidateTable& table) {
  table.add<RopeProblem>({
      {"heads", fits_one_wave, offer_rope<true, false>},
      {"head_groups", always, offer_rope<true, true>},
      {"strided", always, offer_rope<false, true>},
  });
}

}  // namespace gemmet::detail::cuda
