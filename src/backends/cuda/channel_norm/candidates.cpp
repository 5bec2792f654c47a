#include "backends/cuda/channel_norm/candidates.hpp"

#include "backends/common/channel_norm/passes.hpp"
#include "backends/cuda/channel_norm/tiling.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
#include "rewrites/stage_channel_norm.hpp"

namespace gemmet::detail::cuda {
namespace {

using channel_norm::Pass;
using kernels::ChannelTiling;

/// The passes that leave partial sums share one tiling.
struct PassTilings {
  ChannelTiling summing;
  ChannelTiling writing;
};

const char* name_of(const ChannelTiling& tiling) {
  if (tiling.transposes_dout) return "transposing_passes";
  return tiling.is_vectorised ? "vector_passes" : "element_passes";
}

template <class P>
class PassesPlan final : public PlanFor<P> {
 public:
  PassesPlan(const channel_norm::Passes& passes, const PassTilings& tilings,
             const kernels::Target& target)
      : PlanFor<P>(name_of(tilings.summing), passes.workspace_bytes()),
        passes_(passes),
        tilings_(tilings),
        target_(target) {}

  void run(Queue& queue, const ArgumentsFor<P>& arguments) const override {
    struct {
      cudaStream_t stream;
      bool may_prefetch = false;
    } state{CudaQueue::of(queue).native()};
    passes_.run(arguments, [this, &state](Pass pass, const channel_norm::Params& p) {
      const bool merges = pass == Pass::merge_moments || pass == Pass::merge_gradients;
      const ChannelTiling& tiling = p.partials != nullptr ? tilings_.summing : tilings_.writing;
      vendor::cuda::check(merges ? kernels::launch_channel_merge(pass, p, target_, state.stream)
                                 : kernels::launch_channel_pass(pass, p, tiling, state.may_prefetch,
                                                                target_, state.stream),
                          "gemmet's channel norm");
      // The last pass may read dresidual.
      state.may_prefetch = merges && (pass == Pass::merge_moments || p.dresidual.data == nullptr);
    });
  }

 private:
  channel_norm::Passes passes_;
  PassTilings tilings_;
  kernels::Target target_;
};

/// The operands of x's shape that are present, but for `skipped`.
template <class P>
std::vector<Operand> images_of(const P& problem, const Operand* skipped = nullptr) {
  std::vector<Operand> images;
  for (std::size_t i = 0; i < P::image_count; ++i) {
    const Operand& image = problem.operand(i);
    if (image && &image != skipped) images.push_back(image);
  }
  return images;
}

template <class P>
bool sums_moments(const P& problem) {
  return channel_norm::params_of(problem).source == channel_norm::Source::computed;
}

template <class P>
Offer offer_passes(const P& problem, const ChannelTiling& layout, const Planner& planner) {
  if (!kernels::allow_channel_passes(problem.x.dtype)) return refusal("too little shared memory");
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  const int sms = target.multiprocessors;
  constexpr bool is_forward = std::is_same_v<P, ChannelNormProblem>;
  // Statistics that are found again are summed in the forward call's order.
  const int summing_blocks =
      sums_moments(problem) ? kernels::moments_blocks : kernels::gradient_blocks;
  const int writing_blocks = is_forward ? kernels::normalise_blocks : kernels::gradient_blocks;
  // Few tiles leave few partial sums. A pass that only writes is faster with many short ones.
  const PassTilings tilings{cut_into_tiles(layout, sms * summing_blocks, kernels::most_thread_rows),
                            cut_into_tiles(layout, sms * writing_blocks, 16)};
  for (const ChannelTiling& tiling : {tilings.summing, tilings.writing}) {
    if (tiling.blocks() > int32_limit) {
      return refusal("it has too many tiles");
    }
  }
  const std::int64_t partial_rows =
      layout.images.value * tilings.summing.parts * (layout.segments / problem.x.size(1));
  return offer<PassesPlan<P>>(channel_norm::Passes{problem, partial_rows}, tilings, target);
}

template <class P, bool MayVectorise>
Offer by_passes(const P& problem, const Planner& planner) {
  if (problem.x.rank() > 3) return refusal("its pixels do not have one stride");
  const int sms = planner.backend().traits().multiprocessors;
  return offer_passes(
      problem, channel_layout(images_of(problem), problem.norm.kind, MayVectorise, sms), planner);
}

template <class P>
Offer by_transposing_passes(const P& problem, const Planner& planner) {
  if constexpr (std::is_same_v<P, ChannelNormBackwardProblem>) {
    if (problem.x.rank() == 3 && !sums_moments(problem)) {
      const auto layout = transposing_layout(images_of(problem, &problem.dout), problem.dout);
      if (layout) return offer_passes(problem, *layout, planner);
    }
  }
  return refusal("it has no NCHW dout beside NHWC images, in whole tiles of 16 bits");
}

template <class P>
Offer by_whole_groups(const P& problem, const Planner& planner) {
  return offer_kernel<P>("whole_groups", kernels::launch_whole_groups,
                         channel_norm::params_of(problem), channel_norm::bind, planner);
}

template <class P>
void add_list(CandidateTable& table, bool (*covers)(const P&), Serves serves) {
  table.add<P>(covers,
               {{"passes", are_ordered_alike<P>, by_passes<P, true>},
                {"transposing_passes", always, by_transposing_passes<P>},
                {"staged", always, stage_channel_norm<P>},
                {"element_passes", fallback, by_passes<P, false>},
                {"whole_groups", fallback, by_whole_groups<P>}},
               serves);
}

}  // namespace

void add_channel_norm_candidates(CandidateTable& table) {
  add_list<ChannelNormProblem>(table, is_inference, Serves::both);
  add_list<ChannelNormProblem>(table, nullptr, Serves::usual);
  table.add<ChannelNormBackwardProblem>(sums_dresidual, {{"sum_dresidual", always, sum_dresidual}});
  add_list<ChannelNormBackwardProblem>(table, nullptr, Serves::usual);
}

}  // namespace gemmet::detail::cuda
