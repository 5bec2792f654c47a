#include "backends/cuda/experts/gradients/candidates.hpp"

#include "backends/cuda/experts/bind.hpp"
#include "backends/cuda/experts/gradients/hopper/params.hpp"
#include "rewrites/grouped_gradient.hpp"
#include "vendor/tensor_map.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace hopper = kernels::experts::hopper_outer;
using kernels::experts::OuterParams;
using kernels::experts::Rows;
using kernels::experts::RowsPassParams;

/// Null for the indices.
GroupedRowsOperands<Rows*> matrices_of(RowsPassParams& p) {
  return {nullptr, nullptr,  nullptr, &p.row_weights, &p.x,       &p.dout,    &p.u,
          &p.z,    &p.taken, &p.du,   &p.dz,          &p.wide_du, &p.wide_dz, &p.drow_weights};
}

void bind_rows(RowsPassParams& params, const GroupedRowsArguments& arguments) {
  params.groups.ends.data = arguments.data.ends;
  params.take.data = arguments.data.take;
  params.put.data = arguments.data.put;
  const auto matrices = to_array(matrices_of(params));
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    if (matrices[i] != nullptr) matrices[i]->data = operand_at(arguments.data, i);
  }
}

Offer pass_over_rows(const GroupedRowsProblem& problem, const Planner& planner) {
  RowsPassParams params;
  params.groups = kernel_groups(problem.ends, problem.rows());
  params.take = kernel_indices(problem.take);
  params.put = kernel_indices(problem.put);
  const auto matrices = to_array(matrices_of(params));
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    if (matrices[i] != nullptr) *matrices[i] = kernel_rows(problem.operand(i));
  }
  params.tokens = problem.x.size(0);
  params.out_rows = problem.dout.size(0);
  params.k = problem.taken.size(1);
  if (has_vectors_along(problem.x, 1) && has_vectors_along(problem.taken, 1)) {
    params.k_in_vectors = params.k - (params.k % per_vector(problem.x.dtype));
  }
  params.n = problem.differentiates() ? problem.dout.size(1) : 0;
  params.activation_parameter = problem.activation.parameter();
  params.activation = problem.activation.kind();
  params.accumulate = problem.accumulate;
  return offer_kernel<GroupedRowsProblem>(
      "rows", kernels::experts::rows_pass_launcher(problem.x.dtype), params, bind_rows, planner);
}

OuterParams outer_params(const GroupedOuterProblem& problem) {
  const Operand& out = problem.out;
  OuterParams params;
  params.groups = kernel_groups(problem.ends, problem.b.size(0));
  params.a = kernel_rows(problem.a);
  params.b = kernel_rows(problem.b);
  params.out = {nullptr, out.stride(1), out.stride(2), out.dtype};
  params.group_stride = out.stride(0);
  params.m = out.size(1);
  params.n = out.size(2);
  params.accumulate = problem.accumulate;
  params.has_vectors = has_vectors_along(problem.a, 1) && has_vectors_along(problem.b, 1);
  params.has_pairs = out.stride(2) == 1 && out.alignment >= 2 * bytes_of(out.dtype) &&
                     (out.stride(0) | out.stride(1) | out.size(2)) % 2 == 0;
  return params;
}

void bind_outer(OuterParams& params, const GroupedOuterArguments& arguments) {
  params.groups.ends.data = arguments.data.ends;
  params.a.data = arguments.data.a;
  params.b.data = arguments.data.b;
  params.out.data = arguments.data.out;
}

Offer portable_outer(const GroupedOuterProblem& problem, const Planner& planner) {
  const auto launcher =
      problem.a ? kernels::experts::outer_launcher : kernels::experts::group_sums_launcher;
  return offer_kernel<GroupedOuterProblem>(problem.a ? "tiles" : "sums", launcher(problem.b.dtype),
                                           outer_params(problem), bind_outer, planner);
}

/// The kernel counts in 32 bits.
constexpr std::int64_t most_size = 1 << 30;

bool suits_tma(const Operand& operand) {
  for (int dim = 0; dim < operand.rank(); ++dim) {
    const std::int64_t stride = operand.stride(dim);
    if (operand.size(dim) > most_size || stride >= 1LL << 38) return false;
    if (stride <= 0 && operand.size(dim) > 1) return false;
  }
  return has_vectors_along(operand, operand.rank() - 1);
}

std::uint64_t pitch_of(std::int64_t stride) { return std::max(2 * stride, vector_bytes); }

vendor::cuda::TiledArray blocks_of(const Operand& matrix) {
  const std::uint64_t pitch = pitch_of(matrix.stride(0));
  return {2,
          {static_cast<std::uint64_t>(matrix.size(1)), hopper::block_rows,
           static_cast<std::uint64_t>(matrix.size(0))},
          {pitch, pitch},
          hopper::block_rows};
}

Offer hopper_outer(const GroupedOuterProblem& problem, const Planner& planner) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  const Operand& out = problem.out;
  hopper::Params params{outer_params(problem)};
  const std::int64_t down = divide_up<std::int64_t>(params.m, hopper::tile_height);
  const std::int64_t across = divide_up<std::int64_t>(params.n, hopper::tile_width);
  if (!target.has_wgmma || !problem.a || !is_16_bit_float(problem.a.dtype) || !params.has_pairs ||
      !suits_tma(problem.a) || !suits_tma(problem.b) || out.size(0) * down * across > most_size) {
    return refusal("it is not a product of aligned 16-bit matrices on a Hopper");
  }
  const auto launcher = hopper::launcher(problem.a.dtype);
  if (launcher == nullptr) return refusal("the kernel cannot be loaded");
  // With an odd count of tiles along m, one block of the last pair stores nothing.
  const bool pairs =
      planner.backend().traits().most_cluster_blocks >= 2 && (down % 2 == 0 || down > 16);
  params.cluster_blocks = pairs ? 2 : 1;
  params.down = static_cast<int>(divide_up<std::int64_t>(down, params.cluster_blocks));
  params.across = static_cast<int>(across);
  // A TMA store writes a row's last vector whole.
  params.is_plain = !problem.accumulate && out.dtype == problem.a.dtype && suits_tma(out) &&
                    params.n % per_vector(out.dtype) == 0;
  const auto size = [&](int dim) { return static_cast<std::uint64_t>(out.size(dim)); };
  const vendor::cuda::TiledArray of_out{2,
                                        {size(2), size(1), size(0)},
                                        {pitch_of(out.stride(1)), pitch_of(out.stride(0))},
                                        hopper::store_rows};
  const auto binder = [of_a = blocks_of(problem.a), of_b = blocks_of(problem.b), of_out](
                          hopper::Params& run, const GroupedOuterArguments& arguments) {
    bind_outer(run, arguments);
    run.a_map = tensor_map(of_a, arguments.data.a);
    run.b_map = tensor_map(of_b, arguments.data.b);
    if (run.is_plain) run.out_map = tensor_map(of_out, arguments.data.out);
  };
  return offer<KernelPlan<GroupedOuterProblem, hopper::Params>>("hopper", launcher, params, binder,
                                                                target, 0);
}

}  // namespace

void add_grouped_gradient_candidates(CandidateTable& table) {
  table.add<GroupedBackwardProblem>({{"compose", always, compose_grouped_gradients}});
  table.add<GroupedRowsProblem>({{"rows", always, pass_over_rows}});
  table.add<GroupedOuterProblem>(
      {{"hopper", always, hopper_outer}, {"portable", always, portable_outer}});
}

}  // namespace gemmet::detail::cuda
