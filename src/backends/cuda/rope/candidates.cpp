#include "backends/cuda/rope/candidates.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/common/variants.hpp"
#include "backends/cuda/rope/rope.hpp"
#include "families/rope.hpp"

namespace gemmet::detail::cuda {
namespace {

kernels::RopePart rope_part(const Operand& from, const Operand& to, std::int64_t pairs) {
  const auto array = [](const Operand& operand) -> kernels::HeadArray {
    return {nullptr, operand.stride(0), operand.stride(1), operand.stride(2), operand.stride(3)};
  };
  return {array(from), array(to), from.size(1), from.size(3), pairs};
}

/// The slots, the entries and the flags, in that order.
std::size_t slot_table_bytes(const kernels::RopeParams& params) {
  if (params.collisions != kernels::Collisions::hashed) return 0;
  return (params.tokens * (sizeof(std::int64_t) + sizeof(bool))) +
         (sizeof(std::int32_t) << params.slot_table.entry_bits);
}

void plan_collisions(const RopeProblem& problem, kernels::RopeParams& params) {
  // Without pages, only the given positions of one sequence can meet.
  const bool may_meet =
      problem.page_table ? params.tokens > 1 : problem.positions && problem.q.size(2) > 1;
  if (!problem.appends() || !may_meet) return;
  // A search takes two loads' latency for every 32 tokens, and a table takes a launch.
  constexpr std::int64_t most_searched = 48;
  constexpr int most_bits = 30;
  params.collisions = kernels::Collisions::hashed;
  params.slot_table.entry_bits = clamped_log2(2 * params.tokens, 1, most_bits);
  if (params.tokens <= most_searched || params.tokens > 1 << (most_bits - 1) ||
      slot_table_bytes(params) > problem.workspace_limit) {
    params.collisions = kernels::Collisions::searched;
  }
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
  params.inverse = problem.inverse;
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
  params.group_heads = static_cast<int>(group_heads);
  params.rows = kernels::Divisor{problem.q.size(2)};
  params.tokens = problem.q.size(0) * problem.q.size(2);
  params.threads = params.lanes.value * groups * params.tokens;
  plan_collisions(problem, params);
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
  if (params.collisions != kernels::Collisions::hashed) return;
  kernels::SlotTable& table = params.slot_table;
  table.slots = reinterpret_cast<std::int64_t*>(arguments.workspace);
  table.entries = reinterpret_cast<std::int32_t*>(table.slots + params.tokens);
  table.is_overridden = reinterpret_cast<bool*>(table.entries + (1 << table.entry_bits));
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

/// The threads that an SM holds at once.
constexpr std::int64_t resident_threads = std::int64_t{5} * kernels::rope_block_threads;

struct HeadGroup {
  std::int64_t heads;
  std::string name() const { return std::to_string(heads); }
};

std::int64_t chunk_of(const RopeProblem& problem, bool by_vectors) {
  return by_vectors ? per_vector(problem.q.dtype) : 1;
}

/// A large group spreads a thread's index arithmetic and angles over more heads. The best is the
/// largest that leaves several waves of threads, so that the last is a small part.
template <bool ByVectors>
std::vector<HeadGroup> head_groups(const RopeProblem& problem, const Planner& planner) {
  const std::int64_t enough = 3 * resident_threads * planner.backend().traits().multiprocessors;
  std::vector<HeadGroup> groups{{kernels::rope_batch_heads}};
  for (const std::int64_t heads : {8, 16}) {
    const bool is_better =
        rope_params(problem, chunk_of(problem, ByVectors), heads).threads >= enough;
    groups.insert(is_better ? groups.begin() : groups.end(), {heads});
  }
  return groups;
}

template <bool ByVectors>
std::vector<std::string> other_groups(const RopeProblem& problem, const Planner& planner) {
  return other_tilings(head_groups<ByVectors>(problem, planner));
}

Offer offer_rope(std::string name, const RopeProblem& problem, bool by_vectors,
                 std::int64_t group_heads, const Planner& planner) {
  if (by_vectors && !has_whole_vectors(problem)) {
    return refusal("the heads and angles are not whole, aligned vectors");
  }
  const kernels::RopeParams params =
      rope_params(problem, chunk_of(problem, by_vectors), group_heads);
  if (params.threads / kernels::rope_block_threads >= 1 << 30) {
    return refusal("the grid is too large");
  }
  return offer_kernel<RopeProblem>(
      std::move(name), kernels::rope_launcher(problem.q.dtype, by_vectors, group_heads > 1), params,
      bind_rope, planner, slot_table_bytes(params));
}

Offer by_heads(const RopeProblem& problem, const Planner& planner) {
  return offer_rope("heads", problem, true, 1, planner);
}

template <bool ByVectors>
Offer by_groups(const RopeProblem& problem, const Planner& planner) {
  const std::vector<HeadGroup> groups = head_groups<ByVectors>(problem, planner);
  const HeadGroup* const group = chosen_tiling(groups, planner);
  if (group == nullptr) return refusal("there is no such group of heads");
  return offer_rope((ByVectors ? "head_groups " : "strided ") + group->name(), problem, ByVectors,
                    group->heads, planner);
}

/// A small launch is bound by latency, which is least with one head a thread. From a quarter of a
/// wave on, threads that prefetch the same angles hold each other up.
bool is_small_launch(const RopeProblem& problem, const DeviceTraits& device) {
  return distinct_bytes(problem.out) + distinct_bytes(problem.k) + distinct_bytes(problem.v) <=
         static_cast<double>(device.multiprocessors * resident_threads * 2 * vector_bytes) / 4;
}

}  // namespace

void add_rope_candidates(CandidateTable& table) {
  table.add<RopeProblem>(
      {
          {"heads", is_small_launch, by_heads},
          {"head_groups", always, by_groups<true>, other_groups<true>},
          {"strided", always, by_groups<false>, other_groups<false>},
      },
      Serves::both);
}

}  // namespace gemmet::detail::cuda
