#include "backends/cuda/gemm/few_rows.hpp"

#include "backends/cuda/gemm/bind.hpp"
#include "backends/cuda/gemm/candidates.hpp"
#include "families/blas_form.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::FewRowTile;

constexpr int block_warps = kernels::block_threads / 32;

/// Which operand is the matrix, and its layout.
struct Roles {
  bool swap_ab;
  bool is_k_major;

  int row_dim() const { return swap_ab ? 1 : 0; }
  int output_dim() const { return swap_ab ? 0 : 1; }
  const Operand& matrix(const MatmulProblem& problem) const {
    return swap_ab ? problem.a : problem.b;
  }
  const Operand& rows(const MatmulProblem& problem) const {
    return swap_ab ? problem.b : problem.a;
  }
};

bool has_whole_vectors(const Operand& operand, int dim) {
  return operand.stride(dim) == 1 && operand.size(dim) % per_vector(operand.dtype) == 0 &&
         rows_are_aligned(operand, dim);
}

std::optional<Roles> roles_of(const MatmulProblem& problem) {
  const Operand& out = problem.out;
  if (out.rank() != 2 || !is_16_bit_float(problem.a.dtype) ||
      std::max({out.size(0), out.size(1), problem.a.size(1)}) > 1 << 30) {
    return std::nullopt;
  }
  Roles roles{out.size(1) < out.size(0), true};
  if (out.size(roles.row_dim()) > kernels::max_few_rows ||
      !has_whole_vectors(roles.rows(problem), roles.output_dim())) {
    return std::nullopt;
  }
  // The matrix has k in the dimension where out has the rows.
  const Operand& matrix = roles.matrix(problem);
  if (has_whole_vectors(matrix, roles.row_dim())) return roles;
  roles.is_k_major = false;
  return has_whole_vectors(matrix, roles.output_dim()) ? std::optional{roles} : std::nullopt;
}

/// A variant of the kernel.
struct Tiling {
  FewRowTile tile;
  /// The split-K count: how many warps share one tile.
  int warps;

  std::string name() const { return fmt::format("{}x{}", outputs_of(tile), warps); }
  friend bool operator==(const Tiling&, const Tiling&) = default;
};

/// It fits a cluster, and over half of its warps have a k block.
bool is_possible(const Tiling& tiling, const MatmulProblem& problem,
                 const kernels::Target& target) {
  return tiling.warps <=
             block_warps * std::min(target.most_cluster_blocks, kernels::max_few_row_splits) &&
         tiling.warps < 2 * divide_up<std::int64_t>(problem.a.size(1), block_k_of(tiling.tile));
}

/// Splits k among as many warps as can be resident. A further wave of blocks must have enough k
/// blocks to repay its launch, and pays best on a matrix that is larger than the L2 cache.
Tiling default_tiling(const MatmulProblem& problem, const Roles& roles, const Planner& planner) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  const std::int64_t outputs = problem.out.size(roles.output_dim());
  const double bytes = distinct_bytes(roles.matrix(problem));
  Tiling tiling{outputs < 512 || bytes <= 1e6 ? FewRowTile::narrow : FewRowTile::wide, 1};
  if (roles.is_k_major) tiling.tile = FewRowTile::k_major;
  const std::int64_t tiles = divide_up<std::int64_t>(outputs, outputs_of(tiling.tile));
  const std::int64_t k_blocks = divide_up<std::int64_t>(problem.a.size(1), block_k_of(tiling.tile));
  const bool is_large = bytes > static_cast<double>(planner.backend().traits().cache_bytes);
  const double max_waves = is_large ? 4 : (roles.is_k_major ? 1.5 : 2);
  const std::int64_t min_k_blocks = roles.is_k_major ? 1 : (is_large ? 3 : 2);
  for (Tiling more{tiling.tile, 2}; is_possible(more, problem, target); more.warps *= 2) {
    const double waves = static_cast<double>(tiles * more.warps) /
                         (block_warps * kernels::few_row_blocks_per_sm * target.multiprocessors);
    if (waves > max_waves || (waves > 1 && k_blocks < more.warps * min_k_blocks)) break;
    tiling = more;
  }
  return tiling;
}

/// The default first.
std::vector<Tiling> tilings_for(const MatmulProblem& problem, const Roles& roles,
                                const Planner& planner) {
  std::vector all{default_tiling(problem, roles, planner)};
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  for (const FewRowTile tile : {FewRowTile::k_major, FewRowTile::wide, FewRowTile::narrow}) {
    if ((tile == FewRowTile::k_major) != roles.is_k_major) continue;
    for (Tiling one{tile, 1}; is_possible(one, problem, target); one.warps *= 2) {
      if (one != all.front()) all.push_back(one);
    }
  }
  return all;
}

}  // namespace

Offer few_rows(const MatmulProblem& problem, const Planner& planner) {
  const std::optional<Roles> roles = roles_of(problem);
  if (!roles) return refusal("it is not a few aligned 16-bit rows by one matrix");
  const std::vector<Tiling> all = tilings_for(problem, *roles, planner);
  const auto tiling = planner.variant().empty()
                          ? all.begin()
                          : std::ranges::find(all, planner.variant(), &Tiling::name);
  if (tiling == all.end()) return refusal("the work cannot be shared out that way");
  const int outer_dim = roles->is_k_major ? roles->output_dim() : roles->row_dim();
  const kernels::FewRowsParams params{
      .epilogue = kernel_epilogue(problem),
      .swap_ab = roles->swap_ab,
      .out_dtype = problem.out.dtype,
      .rows = static_cast<int>(problem.out.size(roles->row_dim())),
      .outputs = static_cast<int>(problem.out.size(roles->output_dim())),
      .k = static_cast<int>(problem.a.size(1)),
      .matrix_leading = roles->matrix(problem).stride(outer_dim),
      .rows_leading = roles->rows(problem).stride(roles->row_dim()),
      .row_strides = addend_strides(problem, roles->row_dim()),
      .output_strides = addend_strides(problem, roles->output_dim()),
      .warps_log =
          clamped_log2(std::min(tiling->warps, block_warps), 0, kernels::block_threads_log),
      .splits_log =
          clamped_log2(divide_up(tiling->warps, block_warps), 0, kernels::block_threads_log)};
  return offer_kernel<MatmulProblem>("few_rows:" + tiling->name(),
                                     kernels::few_rows_launcher(problem.a.dtype, tiling->tile),
                                     params, bind_gemm, planner);
}

std::vector<std::string> few_rows_variants(const MatmulProblem& problem, const Planner& planner) {
  const std::optional<Roles> roles = roles_of(problem);
  if (!roles) return {};
  std::vector<std::string> names;
  for (const Tiling& tiling : tilings_for(problem, *roles, planner)) {
    names.push_back(tiling.name());
  }
  names.erase(names.begin());
  return names;
}

}  // namespace gemmet::detail::cuda
