#include "backends/cuda/kernels/few_rows.hpp"

#include "backends/cuda/candidates.hpp"
#include "backends/cuda/kernel_plan.hpp"
#include "plan/blas_form.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::FewRowTile;

constexpr int block_warps = kernels::block_threads / 32;

/// Which operand is the matrix, and how it lies.
struct Roles {
  bool is_turned;
  bool is_along_depth;

  int row_dim() const { return is_turned ? 1 : 0; }
  int output_dim() const { return is_turned ? 0 : 1; }
  Slot matrix() const { return is_turned ? Slot::a : Slot::b; }
  Slot rows() const { return is_turned ? Slot::b : Slot::a; }
};

bool has_whole_vectors(const Operand& operand, int along) {
  return operand.stride(along) == 1 && operand.size(along) % per_vector(operand.dtype) == 0 &&
         lines_are_aligned(operand, along);
}

std::optional<Roles> roles_of(const Problem& problem) {
  const Operand& out = problem.out;
  if (out.rank() != 2 || !is_16_bit_float(problem.a.dtype) ||
      std::max({out.size(0), out.size(1), problem.a.size(1)}) > 1 << 30) {
    return std::nullopt;
  }
  Roles roles{out.size(1) < out.size(0), true};
  if (out.size(roles.row_dim()) > kernels::most_few_rows ||
      !has_whole_vectors(problem[roles.rows()], roles.output_dim())) {
    return std::nullopt;
  }
  // The matrix's depth is the dimension that out's rows are.
  const Operand& matrix = problem[roles.matrix()];
  if (has_whole_vectors(matrix, roles.row_dim())) return roles;
  roles.is_along_depth = false;
  return has_whole_vectors(matrix, roles.output_dim()) ? std::optional{roles} : std::nullopt;
}

/// How the work is shared out.
struct Sharing {
  FewRowTile tile;
  /// How many warps share one tile's sums.
  int warps;

  std::string name() const { return fmt::format("{}x{}", outputs_of(tile), warps); }
  friend bool operator==(const Sharing&, const Sharing&) = default;
};

/// Every warp has a batch, or nearly.
bool is_possible(const Sharing& sharing, const Problem& problem, const kernels::Target& target) {
  return sharing.warps <=
             block_warps * std::min(target.most_cluster_blocks, kernels::most_few_row_splits) &&
         sharing.warps < 2 * divide_up<std::int64_t>(problem.a.size(1), batch_of(sharing.tile));
}

/// Among as many warps as can be at work at once. More blocks must have enough to do to repay
/// their start, and pay best on a matrix that outlasts several rounds of them.
Sharing usual_sharing(const Problem& problem, const Roles& roles, const Planner& planner) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  const std::int64_t outputs = problem.out.size(roles.output_dim());
  const double bytes = distinct_bytes(problem[roles.matrix()]);
  Sharing sharing{outputs < 512 || bytes <= 1e6 ? FewRowTile::narrow : FewRowTile::wide, 1};
  if (roles.is_along_depth) sharing.tile = FewRowTile::along;
  const std::int64_t tiles = divide_up<std::int64_t>(outputs, outputs_of(sharing.tile));
  const std::int64_t batches = divide_up<std::int64_t>(problem.a.size(1), batch_of(sharing.tile));
  const bool is_large = bytes > static_cast<double>(planner.backend().traits().cache_bytes);
  const double most_rounds = is_large ? 4 : (roles.is_along_depth ? 1.5 : 2);
  const std::int64_t least_batches = roles.is_along_depth ? 1 : (is_large ? 3 : 2);
  for (Sharing more{sharing.tile, 2}; is_possible(more, problem, target); more.warps *= 2) {
    const double rounds = static_cast<double>(tiles * more.warps) /
                          (block_warps * kernels::few_row_blocks_at_once * target.multiprocessors);
    if (rounds > most_rounds || (rounds > 1 && batches < more.warps * least_batches)) break;
    sharing = more;
  }
  return sharing;
}

/// The usual one first.
std::vector<Sharing> sharings_for(const Problem& problem, const Roles& roles,
                                  const Planner& planner) {
  std::vector all{usual_sharing(problem, roles, planner)};
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  for (const FewRowTile tile : {FewRowTile::along, FewRowTile::wide, FewRowTile::narrow}) {
    if ((tile == FewRowTile::along) != roles.is_along_depth) continue;
    for (Sharing one{tile, 1}; is_possible(one, problem, target); one.warps *= 2) {
      if (one != all.front()) all.push_back(one);
    }
  }
  return all;
}

}  // namespace

Offer few_rows(const Problem& problem, const Planner& planner) {
  const std::optional<Roles> roles = roles_of(problem);
  if (!roles) return refusal("it is not a few aligned 16-bit rows by one matrix");
  const std::vector<Sharing> all = sharings_for(problem, *roles, planner);
  const auto sharing = planner.variant().empty()
                           ? all.begin()
                           : std::ranges::find(all, planner.variant(), &Sharing::name);
  if (sharing == all.end()) return refusal("the work cannot be shared out that way");
  const int sharers = sharing->warps;
  const std::int64_t depth = problem.a.size(1);
  const int lines_dim = roles->is_along_depth ? roles->output_dim() : roles->row_dim();
  const kernels::FewRows work{
      kernel_formula(problem),
      roles->is_turned,
      problem.out.dtype,
      static_cast<int>(problem.out.size(roles->row_dim())),
      static_cast<int>(problem.out.size(roles->output_dim())),
      static_cast<int>(depth),
      problem[roles->matrix()].stride(lines_dim),
      problem[roles->rows()].stride(roles->row_dim()),
      kernel_strides(strides_along(problem, roles->row_dim())),
      kernel_strides(strides_along(problem, roles->output_dim())),
      log_of_lanes(std::min(sharers, block_warps), 0, kernels::block_threads_log),
      log_of_lanes(divide_up(sharers, block_warps), 0, kernels::block_threads_log)};
  return offer_kernel("few_rows:" + sharing->name(),
                      kernels::few_rows_launcher(problem.a.dtype, sharing->tile), work, planner);
}

std::vector<std::string> few_rows_variants(const Problem& problem, const Planner& planner) {
  const std::optional<Roles> roles = roles_of(problem);
  if (!roles) return {};
  std::vector<std::string> names;
  for (const Sharing& sharing : sharings_for(problem, *roles, planner)) {
    names.push_back(sharing.name());
  }
  names.erase(names.begin());
  return names;
}

}  // namespace gemmet::detail::cuda
