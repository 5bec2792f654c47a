#include "backends/cuda/top_k/candidates.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/top_k/passes.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::largest::Pass;

/// Passes write to two buffers in turn. These are the bytes that a row takes in each.
std::array<std::int64_t, 2> buffer_bytes(const TopKPasses& all) {
  std::array<std::int64_t, 2> bytes{};
  for (std::size_t i = 0; i + 1 < all.passes.size(); ++i) {
    bytes[i % 2] = std::max(bytes[i % 2], all.passes[i].to_length * all.params.entry_bytes);
  }
  return bytes;
}

/// Runs all the passes on `batch_rows` rows at a time.
class TopKPlan final : public PlanFor<TopKProblem> {
 public:
  TopKPlan(std::string name, TopKPasses all, std::int64_t batch_rows, std::size_t workspace_bytes,
           const kernels::Target& target)
      : PlanFor(std::move(name), workspace_bytes),
        all_(std::move(all)),
        batch_rows_(batch_rows),
        second_buffer_(batch_rows * buffer_bytes(all_)[0]),
        target_(target) {}

  void run(Queue& queue, const Arguments& arguments) const override {
    kernels::largest::TopKParams params = all_.params;
    params.x = arguments.data.x;
    params.values = arguments.data.out;
    params.indices = arguments.data.indices;
    for (; params.first_row < params.rows.count; params.first_row += batch_rows_) {
      params.row_count = std::min(batch_rows_, params.rows.count - params.first_row);
      void* results = nullptr;
      for (std::size_t i = 0; i < all_.passes.size(); ++i) {
        params.pass = all_.passes[i];
        params.pass.from = results;
        const bool is_last = i + 1 == all_.passes.size();
        results = is_last ? nullptr : arguments.workspace + (i % 2 == 0 ? 0 : second_buffer_);
        params.pass.to = results;
        vendor::cuda::check(launch_pass(params, target_, CudaQueue::of(queue).native()),
                            "gemmet's kernel top_k");
      }
    }
  }

 private:
  TopKPasses all_;
  std::int64_t batch_rows_;
  std::int64_t second_buffer_;
  kernels::Target target_;
};

Offer offer_passes(std::string name, TopKPasses all, const TopKProblem& problem,
                   const Planner& planner) {
  const auto [first, second] = buffer_bytes(all);
  const auto row_bytes = static_cast<std::size_t>(first + second);
  if (row_bytes > problem.workspace_limit) return over_limit(row_bytes);
  // No pass has more than a block for every 256 elements, and a grid has up to 2^30.
  const std::int64_t row_blocks = divide_up<std::int64_t>(problem.length(), kernels::block_threads);
  if (row_blocks > 1 << 30) return refusal("the rows are too long");
  auto rows = static_cast<std::size_t>(std::min(all.params.rows.count, (1 << 30) / row_blocks));
  if (row_bytes > 0) rows = std::min(rows, problem.workspace_limit / row_bytes);
  return offer<TopKPlan>(std::move(name), std::move(all), static_cast<std::int64_t>(rows),
                         rows * row_bytes, CudaBackend::of(planner).kernel_target());
}

Offer in_registers(const TopKProblem& problem, const Planner& planner) {
  TopKPasses all{problem};
  if (!all.add_short_rows()) return refusal("a row does not fit a warp's registers");
  return offer_passes("short_rows", std::move(all), problem, planner);
}

/// Its time grows with k, and a radix select's does not.
bool registers_pay(const TopKProblem& problem, const DeviceTraits& /*device*/) {
  return problem.k() <= (problem.length() <= 64 ? 64 : 16);
}

Offer by_tournament(const TopKProblem& problem, const Planner& planner) {
  TopKPasses all{problem};
  all.add_tournament(planner.backend().traits());
  return offer_passes("tournament", std::move(all), problem, planner);
}

/// It needs no workspace, but reads a row several times for each round of sorted results.
Offer by_one_block(const TopKProblem& problem, const Planner& planner) {
  TopKPasses all{problem};
  if (problem.length() > int32_limit / divide_up(problem.k(), all.most_sorted())) {
    return refusal("one block would take too long over a row");
  }
  all.add_final_sort(planner.backend().traits());
  return offer_passes("one_block", std::move(all), problem, planner);
}

}  // namespace

void add_top_k_candidates(CandidateTable& table) {
  table.add<TopKProblem>(
      {
          {"short_rows", registers_pay, in_registers},
          {"tournament", always, by_tournament},
          {"one_block", fallback, by_one_block},
      },
      Serves::both);
}

}  // namespace gemmet::detail::cuda
