#include "backends/cuda/experts/candidates.hpp"

#include "backends/cuda/common/variants.hpp"
#include "backends/cuda/experts/bind.hpp"
#include "backends/cuda/experts/hopper/candidate.hpp"
#include "backends/cuda/experts/take.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/unfuse_grouped.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::experts::PortableParams;
using kernels::experts::TakeParams;

/// The bytes that one load may take along `dim` of a 16-bit operand.
int piece_of(const Operand& operand, int dim) {
  if (has_vectors_along(operand, dim)) return vector_bytes;
  bool has_pairs = operand.stride(dim) == 1 && operand.size(dim) % 2 == 0 && operand.alignment >= 4;
  for (int other = 0; other < operand.rank(); ++other) {
    has_pairs = has_pairs && (other == dim || operand.stride(other) % 2 == 0);
  }
  return has_pairs ? 4 : 2;
}

int weights_piece(const GroupedMatmulProblem& problem) {
  const int dim = inner_weights_dim(problem);
  return std::min(piece_of(problem.w, dim), piece_of(problem.gate, dim));
}

Offer offer_portable(std::string name, kernels::Launcher<PortableParams> launcher, int height,
                     const GroupedMatmulProblem& problem, const Planner& planner) {
  if (problem.combines()) return refusal("put, row_weights and a residual take a pass");
  PortableParams params{kernel_product(problem, height), piece_of(problem.x, 1),
                        weights_piece(problem)};
  params.has_whole_vectors = std::min(params.x_piece, params.weights_piece) == vector_bytes &&
                             (params.is_k_major || params.n % per_vector(problem.w.dtype) == 0);
  return offer_kernel<GroupedMatmulProblem>(
      std::move(name), launcher, params,
      [](PortableParams& run, const GroupedMatmulArguments& arguments) { bind(run, arguments); },
      planner);
}

struct MmaTiling {
  int height;

  std::string name() const { return fmt::format("h{}", height); }
};

/// The shorter tile leaves room for one more block on an SM, and so more weights in flight.
std::vector<MmaTiling> mma_tilings(const GroupedMatmulProblem& problem) {
  if (problem.rows() <= 32 * problem.groups()) return {{64}, {128}};
  return {{128}, {64}};
}

Offer by_mma(const GroupedMatmulProblem& problem, const Planner& planner) {
  if (!is_16_bit_float(problem.x.dtype)) return refusal("it takes only f16 and bf16");
  // The weights alone decide which kernel runs, unless x has no row to give bits to.
  if (problem.batch_invariant && hopper_takes_weights(problem, planner) && problem.x.size(0) > 0) {
    return refusal("its bits may differ from the Hopper kernel's");
  }
  const std::vector<MmaTiling> tilings = mma_tilings(problem);
  const MmaTiling* const tiling = chosen_tiling(tilings, planner);
  if (tiling == nullptr) return refusal("there is no such tiling");
  return offer_portable("mma:" + tiling->name(), kernels::experts::mma_launcher(problem.x.dtype),
                        tiling->height, problem, planner);
}

std::vector<std::string> mma_variants(const GroupedMatmulProblem& problem,
                                      const Planner& /*planner*/) {
  return other_tilings(mma_tilings(problem));
}

Offer by_fma(const GroupedMatmulProblem& problem, const Planner& planner) {
  if (is_16_bit_float(problem.x.dtype)) return refusal("it takes only f32 and f64");
  return offer_portable("fma", kernels::experts::fma_launcher(problem.x.dtype),
                        kernels::experts::fma_height, problem, planner);
}

/// Copies x to aligned rows.
Offer stage_rows(const GroupedMatmulProblem& problem, const Planner& planner) {
  const Operand& x = problem.x;
  if (problem.combines() || !is_16_bit_float(x.dtype) || count_of(x.shape) == 0 ||
      hopper_takes_rows(x) || weights_piece(problem) < vector_bytes) {
    return refusal("no copy of x would bring it to a faster kernel");
  }
  Recipe recipe{problem, planner};
  Refs<GroupedMatmulProblem> staged = recipe.operands();
  const Dims padded{x.size(0), round_up(x.size(1), per_vector(x.dtype))};
  staged.x = recipe.stage(staged.x, padded, row_major_order(2)).slice(1, 0, x.size(1));
  recipe.part(problem, staged);
  return recipe.finish("stage");
}

/// Unaligned rows about halve the speed, and the copy costs a launch.
bool staging_pays(const GroupedMatmulProblem& problem, const DeviceTraits& device) {
  const auto rows = static_cast<double>(problem.rows());
  const double weights = static_cast<double>(problem.w.size(1) * problem.w.size(2));
  const double seconds = std::max(2 * rows * weights / device.operations_per_second,
                                  2 * std::min(rows, static_cast<double>(problem.groups())) *
                                      weights / device.bytes_per_second);
  return seconds >
         device.launch_seconds + (2 * distinct_bytes(problem.x) / device.bytes_per_second);
}

/// Copies the rows that `take` names.
Offer take_first(const GroupedMatmulProblem& problem, const Planner& planner) {
  const Operand& x = problem.x;
  const std::int64_t vector = per_vector(x.dtype);
  if (!problem.take || problem.combines() || !hopper_takes_weights(problem, planner) ||
      !hopper_takes_rows(x) || x.size(1) % vector != 0) {
    return refusal("it takes no aligned rows to the Hopper kernel");
  }
  const TakeParams params{.groups = kernel_groups(problem.ends, problem.rows()),
                          .take = kernel_indices(problem.take),
                          .fault = {},
                          .tokens = x.size(0),
                          .row_stride = x.stride(0) / vector,
                          .row_size = x.size(1) / vector};
  const Offer copy = offer_kernel<GroupedMatmulProblem>(
      "take", kernels::experts::launch_take, params,
      [](TakeParams& run, const GroupedMatmulArguments& arguments) {
        run.groups.ends.data = arguments.data.ends;
        run.take.data = arguments.data.take;
        run.x = arguments.data.x;
        run.out = arguments.data.out;
      },
      planner);
  Recipe recipe{problem, planner};
  const Refs<GroupedMatmulProblem> given = recipe.operands();
  Refs<GroupedMatmulProblem> product = given;
  product.x = recipe.scratch(x.dtype, {problem.rows(), x.size(1)}, row_major_order(2));
  product.take = {};
  recipe.step<GroupedMatmulProblem>(
      copy.plan, {.x = given.x, .ends = given.ends, .out = product.x, .take = given.take});
  recipe.part(problem, product);
  return recipe.finish("take");
}

/// Where the tensor cores are the limit, rows that cp.async gathers cost a third more time.
bool taking_first_pays(const GroupedMatmulProblem& problem, const DeviceTraits& device) {
  const double bytes =
      2 * static_cast<double>(problem.rows()) * static_cast<double>(problem.x.size(1));
  const auto lines = static_cast<double>((problem.gate ? 2 : 1) * problem.out.size(1));
  const double copy =
      (bytes + std::min(bytes, distinct_bytes(problem.x))) / device.bytes_per_second;
  return problem.rows() >= 192 * problem.groups() &&
         bytes * lines / device.operations_per_second / 3 > copy + (2 * device.launch_seconds);
}

}  // namespace

void add_expert_candidates(CandidateTable& table) {
  table.add<GroupedMatmulProblem>(
      [](const GroupedMatmulProblem& problem) { return !is_packed(problem); },
      {
          {"combine", always, combine_grouped},
          {"take", taking_first_pays, take_first},
          {"hopper", always, hopper_grouped, hopper_grouped_variants},
          {"stage", staging_pays, stage_rows},
          {"mma", always, by_mma, mma_variants},
          {"fma", always, by_fma},
      },
      Serves::both);
  add_routing_candidates(table);
}

}  // namespace gemmet::detail::cuda
