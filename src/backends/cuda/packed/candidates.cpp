#include "backends/cuda/packed/candidates.hpp"

#include <cmath>

#include "backends/cuda/common/variants.hpp"
#include "backends/cuda/gemm/bind_norm.hpp"
#include "backends/cuda/packed/hopper/tensor_maps.hpp"
#include "backends/cuda/packed/plan.hpp"
#include "backends/cuda/packed/tiling.hpp"
#include "rewrites/unfuse_grouped.hpp"
#include "rewrites/unfuse_packed.hpp"

namespace gemmet::detail::cuda {
namespace packed {
namespace {

using kernels::packed::Input;
using kernels::packed::MmaParams;
using kernels::packed::WgmmaParams;

constexpr std::size_t most_variants = 12;

/// A product, and its rows as they are given if it reads a copy of them.
struct Staged {
  Staged(const Lowered& given, bool stages)
      : product(stages ? after_staging(given) : given),
        unstaged(stages ? std::optional{given.product.x} : std::nullopt) {}

  Lowered product;
  std::optional<Input> unstaged;
};

/// The kernel can gather the rows itself, but then every block does.
template <class P>
Staged for_mma(const P& problem) {
  const Lowered given = lowered(problem);
  return {given,
          !given.product.x.is_vectors && staged_bytes(given.product) <= problem.workspace_limit};
}

std::vector<MmaTiling> tilings_of(const Lowered& product, const Planner& planner) {
  if (!product.refusal.empty()) return {};
  return mma_tilings(product, planner.backend().traits(), kernels::packed::most_mma_shared_bytes());
}

template <class P>
Offer mma(const P& problem, const Planner& planner) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  const auto [product, unstaged] = for_mma(problem);
  if (!product.refusal.empty()) return refusal(product.refusal);
  if (product.is_invariant && !product.product.x.is_vectors) {
    // The loop that gathers the rows rounds otherwise.
    return over_limit(staged_bytes(product.product));
  }
  const std::vector<MmaTiling> tilings = tilings_of(product, planner);
  const MmaTiling* const tiling = chosen_tiling(tilings, planner);
  if (tiling == nullptr) return refusal("no such tiling fits the shared memory");
  const auto launcher = kernels::packed::mma_launcher(product.dtype, product.format.bits,
                                                      tiling->params.grid.tile_rows);
  if (launcher == nullptr) return refusal("the kernel cannot be loaded");
  const auto bind_norm = []([[maybe_unused]] MmaParams& params,
                            [[maybe_unused]] const ArgumentsFor<P>& arguments) {
    if constexpr (std::is_same_v<P, PackedMatmulProblem>) {
      cuda::bind(params.norm, arguments.data, arguments.epsilon);
    }
  };
  return offer<PackedPlan<P, MmaParams>>("mma:" + tiling->name(), launcher, tiling->params,
                                         bind_norm, unstaged, target);
}

template <class P>
std::vector<std::string> mma_variants(const P& problem, const Planner& planner) {
  return other_tilings(tilings_of(for_mma(problem).product, planner), most_variants);
}

template <class P>
bool mma_pays(const P& problem, const DeviceTraits& /*device*/) {
  if constexpr (std::is_same_v<P, PackedMatmulProblem>) {
    // Every block repeats the norm.
    return problem.norm == NormKind::none || distinct_bytes(problem.a) <= 16 << 10;
  }
  return true;
}

template <class P>
Offer wgmma(const P& problem, const Planner& planner) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  if (!target.has_wgmma) return refusal("the card is no Hopper");
  const Lowered given = lowered(problem);
  if (!given.refusal.empty()) return refusal(given.refusal);
  if (given.norm.is_present) return refusal("it has a norm");
  const auto [product, unstaged] = Staged{given, given.has_take || !suits_tma(given.product.x)};
  const std::vector<WgmmaTiling> tilings = wgmma_tilings(product, planner.backend().traits());
  const WgmmaTiling* const tiling = chosen_tiling(tilings, planner);
  if (tiling == nullptr) return refusal("there is no such tiling");
  const auto launcher =
      kernels::packed::wgmma_launcher(product.dtype, product.format.bits, tiling->grid);
  if (launcher == nullptr) return refusal("the kernel cannot be loaded");
  const auto encode = [format = product.format](WgmmaParams& params,
                                                const ArgumentsFor<P>& /*arguments*/) {
    encode_tensor_maps(params, format);
  };
  return offer<PackedPlan<P, WgmmaParams>>("hopper:" + tiling->name(), launcher,
                                           wgmma_params(product.product, tiling->grid), encode,
                                           unstaged, target);
}

template <class P>
std::vector<std::string> wgmma_variants(const P& problem, const Planner& planner) {
  const Lowered product = lowered(problem);
  if (!product.refusal.empty()) return {};
  return other_tilings(wgmma_tilings(product, planner.backend().traits()), most_variants);
}

template <class P>
bool wgmma_pays(const P& problem, const DeviceTraits& device) {
  const Lowered product = lowered(problem);
  if (!product.refusal.empty() || product.product.groups.rows <= 16) return false;
  const auto best = [](const auto& tilings) {
    return tilings.empty() ? HUGE_VAL : tilings.front().seconds;
  };
  return best(wgmma_tilings(product, device)) <
         best(mma_tilings(product, device, kernels::packed::most_mma_shared_bytes()));
}

}  // namespace
}  // namespace packed

void add_packed_candidates(CandidateTable& table) {
  using namespace packed;
  using Plain = PackedMatmulProblem;
  using Grouped = GroupedMatmulProblem;
  const CandidateFor<Plain> plain_mma{"mma", mma_pays<Plain>, mma<Plain>, mma_variants<Plain>};
  const CandidateFor<Plain> stage{"stage", always, stage_packed_rows};
  const CandidateFor<Plain> split{"split", always, split_packed_rows};
  const CandidateFor<Plain> unfuse{"unfuse", always, unfuse_packed};
  table.add<Plain>({{"hopper", wgmma_pays<Plain>, wgmma<Plain>, wgmma_variants<Plain>},
                    plain_mma,
                    stage,
                    split,
                    unfuse});
  // Rows are split before a gate is unfused, which would change the order of their sums.
  table.add<Plain>({plain_mma, stage, split, unfuse}, Serves::invariant);

  const CandidateFor<Grouped> grouped_mma{"mma", always, mma<Grouped>, mma_variants<Grouped>};
  const CandidateFor<Grouped> combine{"combine", always, combine_grouped};
  const CandidateFor<Grouped> unfuse_gate{"unfuse", always, unfuse_grouped_gate};
  table.add<Grouped>(is_packed,
                     {{"hopper", wgmma_pays<Grouped>, wgmma<Grouped>, wgmma_variants<Grouped>},
                      grouped_mma,
                      combine,
                      unfuse_gate});
  table.add<Grouped>(is_packed, {grouped_mma, combine, unfuse_gate}, Serves::invariant);
}

}  // namespace gemmet::detail::cuda
