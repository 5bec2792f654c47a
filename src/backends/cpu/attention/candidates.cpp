#include "backends/cpu/attention/candidates.hpp"

#include "backends/cpu/attention/decode_kernel.hpp"
#include "backends/cpu/attention/flash_kernel.hpp"
#include "backends/cpu/attention/tiled_plan.hpp"
#include "backends/cpu/common/thread_team.hpp"

namespace gemmet::detail::cpu {
namespace attention {
namespace {

std::int64_t rows_of(const AttentionProblem& problem) {
  return problem.queries() * problem.group();
}

/// With more rows than these, packing k and v pays.
std::int64_t few_rows(const AttentionProblem& problem) {
  return multiplies_narrow(problem.q.dtype) ? most_decode_rows / 2 : most_decode_rows;
}

/// As many as stay in L2, unless that leaves the threads too few tiles.
std::int64_t flash_tile_rows(const AttentionProblem& problem, const Microkernel& microkernel) {
  const std::int64_t row_bytes = (problem.head_size() * element_bytes_of(microkernel.element)) +
                                 (problem.value_size() * word_bytes_of(microkernel.element));
  const std::int64_t rows = rows_of(problem);
  const std::int64_t heads = problem.q.size(0) * problem.key_heads();
  const std::int64_t wanted =
      thread_count() > 1 ? divide_up(std::int64_t{4} * thread_count(), heads) : 1;
  const std::int64_t most = std::clamp<std::int64_t>(
      std::min(l2_bytes() / 2 / row_bytes, divide_up(rows, wanted)), 64, 512);
  return round_up(divide_up(rows, divide_up(rows, most)), microkernel.columns);
}

/// The planner tries the first by default.
template <class Kernels, class Name>
std::vector<std::string> names_after_first(const Kernels& kernels, Name name) {
  std::vector<std::string> names;
  for (std::size_t at = 1; at < kernels.size(); ++at) {
    names.emplace_back(std::invoke(name, kernels[at]));
  }
  return names;
}

double naive_seconds(const AttentionProblem& problem) { return operation_count(problem) / 1e9; }

bool has_decode_kernel(const AttentionProblem& problem) {
  return !decode_products_for(problem.q.dtype).empty();
}

}  // namespace

bool suits_decode(const AttentionProblem& problem, const DeviceTraits& /*device*/) {
  return rows_of(problem) <= few_rows(problem);
}

std::vector<std::string> decode_variants(const AttentionProblem& problem,
                                         const Planner& /*planner*/) {
  return names_after_first(decode_products_for(problem.q.dtype), &DecodeProducts::name);
}

Offer decode(const AttentionProblem& problem, const Planner& planner) {
  for (const DecodeProducts& products : decode_products_for(problem.q.dtype)) {
    if (!planner.variant().empty() && planner.variant() != products.name) continue;
    const std::int64_t rows = std::min(rows_of(problem), most_decode_rows);
    return tiled_plan("decode", problem, {rows, rows, decode_kernel(problem, products), nullptr});
  }
  return refusal("this processor has no such kernel");
}

std::vector<std::string> flash_variants(const AttentionProblem& problem,
                                        const Planner& /*planner*/) {
  return names_after_first(microkernels_for(problem.q.dtype), &Microkernel::name);
}

Offer flash(const AttentionProblem& problem, const Planner& planner) {
  for (const Microkernel* microkernel : microkernels_for(problem.q.dtype)) {
    if (!planner.variant().empty() && planner.variant() != microkernel->name) continue;
    for (std::int64_t rows = flash_tile_rows(problem, *microkernel);;
         rows = round_up(rows / 2, microkernel->columns)) {
      TileKernels kernels{rows, 0, nullptr, flash_kernel(problem, *microkernel, rows)};
      // Among packed sequences, some may be decoding.
      if (problem.query_starts) {
        kernels.few_rows = few_rows(problem);
        kernels.for_few = decode_kernel(problem, decode_products_for(problem.q.dtype).front());
      }
      Offer offer = tiled_plan("flash", problem, std::move(kernels));
      if (offer || rows == microkernel->columns) return offer;
    }
  }
  return refusal("this processor has no such microkernel");
}

}  // namespace attention

void add_attention_candidates(CandidateTable& table) {
  table.add<AttentionProblem>({
      {"decode", attention::suits_decode, attention::decode, attention::decode_variants},
      {"flash", always, attention::flash, attention::flash_variants},
      {"naive", fallback, attention::naive, nullptr, attention::naive_seconds},
  });
  // One kernel takes a prefill too. Its variants sum in different orders, so there is no choice.
  table.add<AttentionProblem>(attention::has_decode_kernel, {{"decode", always, attention::decode}},
                              Serves::invariant);
  table.add<AttentionProblem>(
      {{"naive", always, attention::naive, nullptr, attention::naive_seconds}}, Serves::invariant);
}

}  // namespace gemmet::detail::cpu
