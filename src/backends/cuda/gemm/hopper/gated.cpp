#include "backends/cuda/gemm/hopper/gated.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/common/variants.hpp"
#include "backends/cuda/gemm/fused_candidates.hpp"
#include "backends/cuda/gemm/hopper/keeping.hpp"
#include "vendor/tensor_map.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::hopper::gated_tile;
using kernels::hopper::GatedParams;

/// Whether TMA takes it, with its rows along `dim`.
bool has_tma_rows(const Operand& matrix, int dim) {
  const std::int64_t pitch = matrix.stride(1 - dim);
  return matrix.stride(dim) == 1 && rows_are_aligned(matrix, dim) && pitch > 0 &&
         pitch < 1LL << 38 && std::ranges::max(matrix.shape) <= 1 << 22;
}

/// Of b and the gate.
int contiguous_dim(const FusedMatmulProblem& apart) { return apart.b.stride(0) == 1 ? 0 : 1; }

/// A TMA store writes a row's last vector whole.
bool can_store(const Operand& out) {
  return has_tma_rows(out, 1) && out.size(1) % per_vector(out.dtype) == 0;
}

bool fits_kernel(const FusedMatmulProblem& apart) {
  return apart.gate && apart.norm == NormKind::none && apart.out.rank() == 2 &&
         is_16_bit_float(apart.out.dtype) && has_tma_rows(apart.a, 1) && can_store(apart.out) &&
         has_tma_rows(apart.b, contiguous_dim(apart)) &&
         has_tma_rows(apart.gate, contiguous_dim(apart)) && apart.bias.stride(0) == 0 &&
         apart.gate_bias.stride(0) == 0;
}

vendor::cuda::TiledArray tiled(const Operand& matrix, int dim, std::uint32_t box_rows) {
  const auto bits = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
  const std::uint64_t pitch = bits(2 * matrix.stride(1 - dim));
  return {2, {bits(matrix.size(dim)), bits(matrix.size(1 - dim)), 1}, {pitch, pitch}, box_rows};
}

struct GatedTiling {
  kernels::sm90::TileGrid grid;
  bool takes_turns;

  /// The blocks of a cluster, the tiles along m in a group of the schedule, and t for taking turns.
  std::string name() const {
    return fmt::format("c{}g{}{}", grid.cluster_m, grid.group_m, takes_turns ? "t" : "");
  }
  int outputs() const { return kernels::hopper::gated_tile_outputs(takes_turns); }
  /// The outputs of a row of all the tiles that the busiest block takes.
  int busiest(const DeviceTraits& device) const {
    return outputs() * divide_up(divide_up(grid.tiles_m, grid.cluster_m) * grid.tiles_n,
                                 std::max(device.multiprocessors / grid.cluster_m, 1));
  }
  /// In the time of one output's k block. Taking turns hides most of each epilogue but the last.
  double cost(const DeviceTraits& device) const {
    return takes_turns ? (busiest(device) * (grid.k_blocks + 1.0)) + (5.0 * outputs())
                       : busiest(device) * (grid.k_blocks + 3.5);
  }
};

/// The best first. Multicast spares the L2 cache, unless pairing the tiles costs a wave.
std::vector<GatedTiling> gated_tilings(const FusedMatmulProblem& apart,
                                       const DeviceTraits& device) {
  const auto count = [](std::int64_t size, std::int64_t each) {
    return static_cast<int>(divide_up(size, each));
  };
  std::vector<GatedTiling> all;
  for (int cluster_m = std::min(device.most_cluster_blocks, 2); cluster_m > 0; --cluster_m) {
    if (cluster_m > count(apart.out.size(0), gated_tile)) continue;
    const auto add = [&](int group_m, bool takes_turns) {
      const int outputs = kernels::hopper::gated_tile_outputs(takes_turns);
      all.push_back({{.tiles_m = count(apart.out.size(0), gated_tile),
                      .tiles_n = count(apart.out.size(1), outputs),
                      .k_blocks = count(apart.a.size(1), 64),
                      .cluster_m = cluster_m,
                      .group_m = group_m},
                     takes_turns});
    };
    add(16, false);
    add(8, false);
    if (contiguous_dim(apart) == 0 && !apart.batch_invariant) add(16, true);
  }
  std::ranges::stable_sort(all, {}, [&](const GatedTiling& one) { return one.cost(device); });
  return all;
}

CUtensorMap output_map(const Operand& out, std::byte* first) {
  return tensor_map(tiled(out, 1, kernels::hopper::gated_store_rows), first);
}

template <class Layouts, class Data>
void bind_product(GatedParams& run, const Layouts& layouts, const Data& data) {
  const auto weights = [&](const Operand& matrix, std::byte* first) {
    return tensor_map(run.is_k_major ? tiled(matrix, 0, run.tile_outputs) : tiled(matrix, 1, 64),
                      first);
  };
  run.a = tensor_map(tiled(layouts.a, 1, gated_tile), data.a);
  run.out = output_map(layouts.out, data.out);
  run.gate.weights = weights(layouts.gate, data.gate);
  run.b.weights = weights(layouts.b, data.b);
  run.gate.bias = data.gate_bias;
  run.b.bias = data.bias;
}

/// A plan of P's family. `bind` gives the kernel all but alpha.
template <class P, class Bind>
Offer offer_gated(const FusedMatmulProblem& own, const Planner& planner, const Bind& bind) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  if (!target.has_wgmma) return refusal("the card is no Hopper");
  if (!fits_kernel(own)) return refusal("it is not a gated product of aligned 16-bit matrices");
  const std::vector<GatedTiling> tilings = gated_tilings(own, planner.backend().traits());
  const GatedTiling* const tiling = chosen_tiling(tilings, planner);
  if (tiling == nullptr) return refusal("there is no such tiling");
  const auto launcher = kernels::hopper::gated_launcher(tiling->takes_turns);
  if (launcher == nullptr) return refusal("the kernel cannot be loaded");

  GatedParams params;
  params.gate.bias_stride = own.gate_bias.stride(1);
  params.b.bias_stride = own.bias.stride(1);
  params.schedule = kernels::sm90::TileSchedule{tiling->grid};
  params.tile_outputs = tiling->outputs();
  params.outputs = static_cast<int>(own.out.size(1));
  params.activation_parameter = static_cast<float>(own.epilogue.activation.parameter());
  params.activation = own.epilogue.activation.kind();
  params.dtype = own.out.dtype;
  params.is_invariant = own.batch_invariant;
  params.is_k_major = contiguous_dim(own) == 0;
  const auto binder = [bind](GatedParams& run, const ArgumentsFor<P>& arguments) {
    bind(run, arguments);
    run.alpha = kernel_factor(arguments.alpha.factor());
  };
  return offer<KernelPlan<P, GatedParams>>("hopper:" + tiling->name(), launcher, params, binder,
                                           target, std::size_t{0});
}

}  // namespace

Offer hopper_gated(const FusedMatmulProblem& problem, const Planner& planner) {
  const GateApart apart{problem};
  return offer_gated<FusedMatmulProblem>(
      apart.problem(), planner, [apart](GatedParams& run, const FusedMatmulArguments& arguments) {
        bind_product(run, apart.problem(), apart(arguments.data));
      });
}

Offer hopper_gated_keeping(const KeepingMatmulProblem& problem, const Planner& planner) {
  if (problem.out.rank() != 2 || !can_store(problem.preactivation) || !can_store(problem.factor)) {
    return refusal("it does not keep aligned matrices");
  }
  const auto bind = [problem](GatedParams& run,
                              const ArgumentsFor<KeepingMatmulProblem>& arguments) {
    bind_product(run, problem, arguments.data);
    run.keeps = true;
    run.gate.kept = output_map(problem.preactivation, arguments.data.preactivation);
    run.b.kept = output_map(problem.factor, arguments.data.factor);
  };
  return offer_gated<KeepingMatmulProblem>(without_keeping(problem), planner, bind);
}

std::vector<std::string> hopper_gated_variants(const FusedMatmulProblem& problem,
                                               const Planner& planner) {
  const GateApart apart{problem};
  if (!fits_kernel(apart.problem())) return {};
  return other_tilings(gated_tilings(apart.problem(), planner.backend().traits()));
}

bool hopper_gated_pays(const FusedMatmulProblem& problem, const DeviceTraits& device) {
  const GateApart apart{problem};
  const FusedMatmulProblem& own = apart.problem();
  if (!fits_kernel(own)) return false;
  const double output_seconds = 4.0 * gated_tile * static_cast<double>(own.a.size(1)) *
                                device.multiprocessors / device.operations_per_second;
  // cuBLAS has tiles that suit any size, but its products are written in f32 and read again.
  const double unfused = std::max(operation_count(own) / device.operations_per_second,
                                  2 * distinct_bytes(own.b) / device.bytes_per_second) +
                         (6 * distinct_bytes(own.out) / device.bytes_per_second) +
                         (2 * device.launch_seconds);
  return gated_tilings(own, device).front().busiest(device) * output_seconds < unfused;
}

}  // namespace gemmet::detail::cuda
