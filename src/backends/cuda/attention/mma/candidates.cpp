#include "backends/cuda/attention/mma/candidates.hpp"

#include "backends/cuda/attention/bind.hpp"
#include "backends/cuda/attention/candidates.hpp"
#include "backends/cuda/attention/mma/tiling.hpp"
#include "backends/cuda/attention/rules.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/common/shared_memory.hpp"
#include "backends/cuda/common/variants.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::mma_attention::Params;

bool step_fits(const Operand& operand, int dim) {
  return std::abs(operand.stride(dim)) <= int32_limit / bytes_of(operand.dtype);
}

/// Kernels count in 32 bits, and so take the steps that their main loops make.
bool counts_fit(const AttentionProblem& problem) {
  constexpr std::int64_t most = kernels::mma_attention::most_count;
  const bool pages_fit =
      !problem.page_table || (step_fits(problem.k, 0) && step_fits(problem.v, 0));
  return std::max({problem.keys(), problem.k.size(0), problem.sequences(),
                   problem.query_heads()}) <= most &&
         problem.queries() <= most / problem.group() && pages_fit && step_fits(problem.k, 2) &&
         step_fits(problem.v, 2) && step_fits(problem.page_table, 1) && step_fits(problem.mask, 3);
}

bool mask_has_vectors(const AttentionProblem& problem) {
  const Operand& mask = problem.mask;
  return mask.stride(3) == 1 && mask.alignment >= 4 * bytes_of(mask.dtype) && !problem.key_starts &&
         (mask.stride(0) | mask.stride(1) | mask.stride(2)) % 4 == 0;
}

/// A problem's tilings for one kernel.
class Choices {
 public:
  Choices(const AttentionProblem& problem, MmaKernel kernel, const Planner& planner)
      : kernel_(kernel) {
    if (!is_16_bit_float(problem.q.dtype) || problem.sequences() == 0 || problem.keys() == 0 ||
        problem.k.size(0) == 0 || std::max(problem.head_size(), problem.value_size()) > 256 ||
        !counts_fit(problem) ||
        !std::ranges::all_of(std::array{&problem.q, &problem.k, &problem.v, &problem.out},
                             [](const Operand* operand) { return has_vector_rows(*operand); })) {
      return;
    }
    const DeviceTraits& device = planner.backend().traits();
    problem_ = {
        .attention = kernel_params(problem),
        .is_paged = static_cast<bool>(problem.page_table),
        .packs_queries = static_cast<bool>(problem.query_starts),
        .has_fixed_keys = !problem.lengths && !problem.key_starts,
        .mask_step = static_cast<int>(problem.mask.stride(3) * bytes_of(problem.mask.dtype)),
        .mask_has_vectors = mask_has_vectors(problem)};
    card_ = {.multiprocessors = device.multiprocessors,
             .most_cluster_blocks = device.most_cluster_blocks,
             .shared_bytes = kernels::opt_in_shared_bytes(),
             .cache_bytes = static_cast<std::int64_t>(device.cache_bytes),
             .bytes_per_second = device.bytes_per_second,
             .workspace_bytes = problem.workspace_limit};
    tilings_ = mma_tilings(problem_, kernel, card_);
  }

  const std::vector<MmaTiling>& tilings() const { return tilings_; }
  Params params_of(const MmaTiling& tiling) const {
    return mma_params(problem_, kernel_, tiling, card_);
  }

 private:
  MmaKernel kernel_;
  MmaProblem problem_{};
  MmaCard card_{};
  std::vector<MmaTiling> tilings_;
};

void bind_mma(Params& params, const AttentionArguments& arguments) {
  bind(params, arguments);
  params.scaling = scaling_of(params);
  params.partials = reinterpret_cast<float*>(arguments.workspace);
}

Offer offer_mma(const AttentionProblem& problem, MmaKernel kernel, const Planner& planner) {
  const Choices choices{problem, kernel, planner};
  const MmaTiling* const tiling = chosen_tiling(choices.tilings(), planner);
  if (tiling == nullptr) return refusal("it takes 16-bit heads of up to 256, in aligned vectors");
  const Params params = choices.params_of(*tiling);
  namespace own = kernels::mma_attention;
  constexpr std::array names{"mma_decode", "mma_prefill", "in_order", "segments"};
  constexpr std::array launchers{own::decode_launcher, own::prefill_launcher,
                                 own::segments_launcher, own::segments_launcher};
  const auto index = static_cast<std::size_t>(kernel);
  return offer_kernel<AttentionProblem>(
      names.at(index) + (problem.batch_invariant ? "" : ':' + tiling->name()),
      launchers.at(index)(problem.q.dtype, params.size), params, bind_mma, planner,
      partial_bytes(params));
}

}  // namespace

Offer mma_decode(const AttentionProblem& problem, const Planner& planner) {
  if (rows_per_key_head(problem) > most_decode_rows) return refusal("it takes few queries");
  return offer_mma(problem, MmaKernel::decode, planner);
}

std::vector<std::string> mma_decode_variants(const AttentionProblem& problem,
                                             const Planner& planner) {
  return other_tilings(Choices{problem, MmaKernel::decode, planner}.tilings());
}

Offer mma_prefill(const AttentionProblem& problem, const Planner& planner) {
  return offer_mma(problem, MmaKernel::prefill, planner);
}

std::vector<std::string> mma_prefill_variants(const AttentionProblem& problem,
                                              const Planner& planner) {
  return other_tilings(Choices{problem, MmaKernel::prefill, planner}.tilings());
}

Offer mma_in_order(const AttentionProblem& problem, const Planner& planner) {
  return offer_mma(problem, MmaKernel::in_order, planner);
}

Offer mma_segments(const AttentionProblem& problem, const Planner& planner) {
  if (rows_per_key_head(problem) > most_decode_rows) return refusal("it takes few queries");
  return offer_mma(problem, MmaKernel::segments, planner);
}

}  // namespace gemmet::detail::cuda
