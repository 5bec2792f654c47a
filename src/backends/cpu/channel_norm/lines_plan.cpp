#include <cmath>
#include <numeric>

#include "backends/common/channel_norm/merges.hpp"
#include "backends/common/channel_norm/passes.hpp"
#include "backends/cpu/channel_norm/candidates.hpp"
#include "backends/cpu/channel_norm/lines.hpp"
#include "backends/cpu/channel_norm/lone_thread.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class P>
LineTiling line_tiling_of(const P& problem) {
  const Operand& x = problem.x;
  const std::int64_t channels = x.size(1);
  const std::int64_t pixels = x.size(2);
  const auto runs_on = [&](int inner, int outer) {
    return all_images(problem, [&](const Operand& image) {
      return image.stride(outer) == image.size(inner) * image.stride(inner);
    });
  };
  LineTiling tiling{.line_step = row_capacity, .images = x.size(0)};
  if (is_channels_last(x)) {
    tiling.along = 1;
    tiling.channels = round_up<std::int64_t>(divide_up(channels, divide_up(channels, row_capacity)),
                                             channels > row_capacity ? 16 : 1);
    tiling.line_step = runs_on(1, 2) ? std::min(row_capacity / tiling.channels, pixels) : 1;
    if (tiling.channels < channels) tiling.line_step = 1;
  } else if (problem.norm.kind != ChannelNormKind::group && x.size(0) >= 4 &&
             2 * pixels <= row_capacity && runs_on(2, 1)) {
    // A line is several small planes, and the next is the same planes of the next image.
    tiling = {.across = 0, .channels = row_capacity / pixels, .repeats = pixels};
  } else {
    tiling.channels = std::clamp<std::int64_t>(32 * row_capacity / pixels, 1, row_capacity);
  }
  tiling.channel_tiles = divide_up(channels, tiling.channels);

  const std::int64_t tiles = tiling.images * tiling.channel_tiles;
  const std::int64_t threads = std::min<std::int64_t>(thread_count(), count_of(x.shape) >> 15);
  const std::int64_t lines = divide_up(x.size(tiling.across), tiling.line_step);
  if (threads > 1 && tiles < 8 * threads) {
    tiling.parts = std::min(threads / std::gcd(threads, tiles), lines);
  }
  if (x.dtype == DType::f64) {
    // Its sums are no wider than its elements, so two levels of them keep a long one from drifting.
    const auto blocks = static_cast<std::int64_t>(std::sqrt(static_cast<double>(lines) / 4));
    tiling.parts = round_up(std::max<std::int64_t>(blocks, 1), tiling.parts);
  }
  tiling.prefetches = distinct_bytes(x) > 0x1.8p23;
  tiling.load = row_loader(x);
  tiling.store = row_storer(x);
  if constexpr (requires { problem.dresidual; }) {
    tiling.store_dresidual = row_storer(problem.dresidual ? problem.dresidual : x);
  }
  return tiling;
}

void run_line_pass(channel_norm::Pass pass, const channel_norm::Params& p,
                   const LineTiling& tiling) {
  using channel_norm::Pass;
  const LoneThread team{};
  const TileKernel kernel = tile_kernel(p.x.dtype, tiling.is_planar());
  std::int64_t tasks = tiling.images * tiling.channel_tiles * tiling.parts;
  std::int64_t cost = 64 + (p.shape[0] * p.shape[1] * p.shape[2] / tasks);
  if (pass == Pass::merge_moments || pass == Pass::merge_gradients) {
    tasks = pass == Pass::merge_moments ? p.sets * p.groups : gradient_merge_count(p);
    cost = 8 * (8 + (p.partial_rows * p.group_channels));
  }
  parallel_for(tasks, cost, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t task = begin; task < end; ++task) {
      if (pass == Pass::merge_gradients) {
        channel_norm::merge_gradients(p, team, task);
      } else if (pass != Pass::merge_moments) {
        // A pass that writes starts where the one before it ended, which is still cached.
        kernel(pass, &p, &tiling, p.partials != nullptr ? task : begin + end - 1 - task);
      } else if (p.x.dtype == DType::f64) {
        channel_norm::merge_moments<double>(p, team, channel_norm::Group::numbered(p, task));
      } else {
        channel_norm::merge_moments<float>(p, team, channel_norm::Group::numbered(p, task));
      }
    }
  });
}

template <class P>
class LinesPlan final : public PlanFor<P> {
 public:
  LinesPlan(const channel_norm::Passes& passes, const LineTiling& tiling)
      : PlanFor<P>(tiling.is_planar() ? "planes" : "lines", passes.workspace_bytes()),
        passes_(passes),
        tiling_(tiling) {}

  void run(Queue& /*queue*/, const ArgumentsFor<P>& arguments) const override {
    passes_.run(arguments, [this](channel_norm::Pass pass, const channel_norm::Params& p) {
      run_line_pass(pass, p, tiling_);
    });
  }

 private:
  channel_norm::Passes passes_;
  LineTiling tiling_;
};

}  // namespace

template <class P>
Offer channel_norm_by_lines(const P& problem, const Planner& /*planner*/) {
  if (problem.x.rank() > 3) return refusal("its pixels do not have one stride");
  const LineTiling tiling = line_tiling_of(problem);
  channel_norm::Passes passes{problem, tiling.images * tiling.parts};
  passes.keep_dz();
  return offer<LinesPlan<P>>(passes, tiling);
}

template Offer channel_norm_by_lines(const ChannelNormProblem&, const Planner&);
template Offer channel_norm_by_lines(const ChannelNormBackwardProblem&, const Planner&);

}  // namespace gemmet::detail::cpu
