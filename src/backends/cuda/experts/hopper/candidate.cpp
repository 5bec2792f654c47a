#include "backends/cuda/experts/hopper/candidate.hpp"

#include <cmath>

#include "backends/cuda/common/variants.hpp"
#include "backends/cuda/experts/bind.hpp"
#include "backends/cuda/experts/hopper/params.hpp"
#include "vendor/tensor_map.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace hopper = kernels::experts::hopper;
using kernels::experts::side_lines;

/// The kernel counts in 32 bits.
constexpr std::int64_t most_size = 1 << 30;

/// A stride of 0 is no tensor map's, so such a dimension has one index there.
bool is_tma_stride(std::int64_t stride) { return stride >= 0 && stride < 1LL << 38; }

bool has_tma_rows(const Operand& operand, int inner, int outer) {
  return has_vectors_along(operand, inner) && is_tma_stride(operand.stride(outer)) &&
         (operand.stride(outer) > 0 || operand.size(outer) <= 1);
}

vendor::cuda::TiledArray tiled(const Operand& operand, int inner, int outer, int box_rows) {
  const auto bits = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
  const auto pitch = [&](std::int64_t stride) { return bits(std::max(2 * stride, vector_bytes)); };
  const std::int64_t group_stride = operand.rank() == 3 ? operand.stride(0) : 0;
  return {2,
          {bits(operand.size(inner)), bits(operand.size(outer)),
           group_stride == 0 ? 1 : bits(operand.size(0))},
          {pitch(operand.stride(outer)),
           pitch(group_stride == 0 ? operand.stride(outer) : group_stride)},
          static_cast<std::uint32_t>(box_rows)};
}

bool must_gather(const GroupedMatmulProblem& problem) {
  return problem.take || !has_tma_rows(problem.x, 1, 0);
}

bool is_plain(const GroupedMatmulProblem& problem) {
  const Operand& out = problem.out;
  // A TMA store writes a row's last vector whole.
  return !problem.gate && !problem.bias && problem.activation.kind() == ActivationKind::identity &&
         out.dtype == problem.x.dtype && has_tma_rows(out, 1, 0) &&
         out.size(1) % per_vector(out.dtype) == 0;
}

/// All give a row the same bits.
struct Tiling {
  int height;
  int cluster_blocks;
  /// Whether blocks claim tiles from a counter.
  bool claims;

  std::string name() const {
    return fmt::format("h{}c{}{}", height, cluster_blocks, claims ? "d" : "s");
  }
};

/// The cycles of a k block on the busiest SM, if the groups are as uneven as a router's usually
/// are. A short tile is bound by its loads from the L2 cache, and so pays only where tall ones
/// would leave SMs idle.
double cycles_of(const kernels::experts::Product& product, int height, const DeviceTraits& device) {
  constexpr std::array shares{0.4, 0.8, 1.1, 1.7};
  const auto groups = static_cast<double>(std::min(product.groups.count, product.groups.rows));
  double tiles = 0;
  double total = 0;
  double longest = 0;
  for (const double share : shares) {
    const double rows =
        static_cast<double>(product.groups.rows) * (groups > 1 ? share / groups : 1);
    const double row_tiles = std::ceil(rows / height);
    const double cycles = 330 + (3 * rows / row_tiles);
    const double count =
        row_tiles * groups * static_cast<double>(product.column_tiles) / shares.size();
    tiles += count;
    total += count * cycles;
    longest = std::max(longest, cycles);
  }
  return tiles <= device.multiprocessors ? longest
                                         : (total / device.multiprocessors) + (longest / 2);
}

/// The best first.
std::vector<Tiling> tilings_for(const GroupedMatmulProblem& problem, const DeviceTraits& device) {
  const kernels::experts::Product product = kernel_product(problem, hopper::most_rows);
  const bool can_pair =
      !must_gather(problem) && device.most_cluster_blocks >= 2 && product.column_tiles >= 2;
  // With an odd count of tiles along n, one block of the last pair stores nothing.
  const bool pairs_pay = product.column_tiles % 2 == 0 || product.column_tiles > 16;
  std::vector<Tiling> all;
  for (const int height : {256, 128, 64}) {
    if (product.groups.most_row_tiles(height) > most_size / product.column_tiles) break;
    for (const int cluster_blocks : {pairs_pay ? 2 : 1, pairs_pay ? 1 : 2}) {
      if (cluster_blocks == 2 && !can_pair) continue;
      for (const bool claims : {true, false}) all.push_back({height, cluster_blocks, claims});
    }
    if (problem.rows() <= height / 2) break;
  }
  // Tall tiles also read the weights fewer times, so a shorter one must be clearly better.
  std::ranges::stable_sort(all, {}, [&](const Tiling& one) {
    return cycles_of(product, one.height, device) * (1 + (8.0 / one.height));
  });
  return all;
}

bool fits_kernel(const GroupedMatmulProblem& problem, const Planner& planner) {
  return !problem.combines() && hopper_takes_weights(problem, planner) &&
         hopper_takes_rows(problem.x) && problem.rows() <= most_size;
}

class HopperPlan final : public PlanFor<GroupedMatmulProblem> {
 public:
  HopperPlan(const GroupedMatmulProblem& problem, const Tiling& tiling,
             kernels::Launcher<hopper::Params> launcher, const kernels::Target& target)
      : PlanFor("hopper:" + tiling.name(), 0, tiling.claims),
        params_{kernel_product(problem, tiling.height)},
        launcher_(launcher),
        target_(target) {
    params_.cluster_blocks = tiling.cluster_blocks;
    params_.gathers = must_gather(problem);
    params_.is_plain = is_plain(problem);
    const int inner = inner_weights_dim(problem);
    for (int side = 0; side < 2; ++side) {
      weights_.at(side) = tiled(side_weights(problem.named(), side, params_.is_gated), inner,
                                3 - inner, side_lines);
    }
    x_ = tiled(problem.x, 1, 0, hopper::least_box_rows);
    out_ = tiled(problem.out, 1, 0, hopper::store_rows);
  }

  void equip(Queue& queue) const override { CudaQueue::of(queue).index_fault(); }

  void run(Queue& queue, const Arguments& arguments) const override {
    hopper::Params params = params_;
    bind(params, arguments);
    params.fault = CudaQueue::of(queue).index_fault();
    if (uses_counter()) params.counter = reinterpret_cast<unsigned*>(arguments.counter);
    params.weight_maps[1] = tensor_map(weights_[1], arguments.data.w);
    params.weight_maps[0] =
        params.is_gated ? tensor_map(weights_[0], arguments.data.gate) : params.weight_maps[1];
    if (!params.gathers) {
      vendor::cuda::TiledArray x = x_;
      for (CUtensorMap& map : params.x_map) {
        map = tensor_map(x, arguments.data.x);
        x.box_rows *= 2;
      }
    }
    if (params.is_plain) params.out_map = tensor_map(out_, arguments.data.out);
    vendor::cuda::check(launcher_(params, target_, CudaQueue::of(queue).native()),
                        "gemmet's kernel for grouped_matmul");
  }

 private:
  hopper::Params params_;
  std::array<vendor::cuda::TiledArray, 2> weights_;
  vendor::cuda::TiledArray x_;
  vendor::cuda::TiledArray out_;
  kernels::Launcher<hopper::Params> launcher_;
  kernels::Target target_;
};

}  // namespace

bool hopper_takes_weights(const GroupedMatmulProblem& problem, const Planner& planner) {
  const int inner = inner_weights_dim(problem);
  const auto takes = [&](const Operand& weights) {
    return has_tma_rows(weights, inner, 3 - inner) && is_tma_stride(weights.stride(0));
  };
  return CudaBackend::of(planner).kernel_target().has_wgmma && is_16_bit_float(problem.w.dtype) &&
         problem.w.size(1) > 0 && std::ranges::max(problem.w.shape) <= most_size &&
         takes(problem.w) && takes(problem.gate);
}

bool hopper_takes_rows(const Operand& x) {
  return x.size(0) > 0 && x.size(0) <= most_size && has_vectors_along(x, 1) &&
         std::abs(x.stride(0)) < most_size;
}

Offer hopper_grouped(const GroupedMatmulProblem& problem, const Planner& planner) {
  if (!fits_kernel(problem, planner)) {
    return refusal("it is not a product of aligned 16-bit matrices on a Hopper");
  }
  const std::vector<Tiling> tilings = tilings_for(problem, planner.backend().traits());
  const Tiling* const tiling = chosen_tiling(tilings, planner);
  if (tiling == nullptr) return refusal("there is no such tiling");
  const auto launcher = hopper::launcher();
  if (launcher == nullptr) return refusal("the kernel cannot be loaded");
  return offer<HopperPlan>(problem, *tiling, launcher, CudaBackend::of(planner).kernel_target());
}

std::vector<std::string> hopper_grouped_variants(const GroupedMatmulProblem& problem,
                                                 const Planner& planner) {
  if (!fits_kernel(problem, planner)) return {};
  return other_tilings(tilings_for(problem, planner.backend().traits()));
}

}  // namespace gemmet::detail::cuda
