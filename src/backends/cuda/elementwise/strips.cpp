#include "backends/cuda/elementwise/strips.hpp"

#include "backends/cuda/elementwise/candidates.hpp"
#include "backends/cuda/elementwise/copy_plan.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::strips_per_line;

/// A line of strips then fits 48 KiB of shared memory.
constexpr std::int64_t longest_short_row = 383;

/// Whether `dense` has short rows along `across`, one after another down `along`, and `other` has
/// aligned rows of whole vectors down `along`.
bool forms_strips(Operand dense, const Operand& other, int across, int along) {
  const std::int64_t length = dense.size(across);
  if (dense.stride(along) != length || length > longest_short_row ||
      dense.size(along) % per_vector(dense.dtype) != 0 || dense.size(along) > int32_limit) {
    return false;
  }
  dense.strides[along] = 0;
  return rows_are_aligned(dense, across) && rows_are_aligned(other, along);
}

void bind_strips(kernels::StripParams& params, const CopyArguments& arguments) {
  bind_x_and_out(params, arguments);
  params.is_independent = arguments.is_independent;
}

}  // namespace

Offer transpose_strips(const CopyProblem& problem, const Planner& planner) {
  const Operand& x = problem.x;
  const Operand& out = problem.out;
  const std::optional<int> transposed = transposed_dimension(x);
  const int inner = out.rank() - 1;
  if (!transposed || x.dtype != out.dtype || x.shape != out.shape || out.stride(inner) != 1) {
    return refusal("it is no plain transposition");
  }
  const bool out_is_short = forms_strips(out, x, inner, *transposed);
  const bool x_is_short = forms_strips(x, out, *transposed, inner) &&
                          (!out_is_short || x.size(*transposed) < x.size(inner));
  if (!x_is_short && !out_is_short) return refusal("neither side is dense short rows");
  const std::int64_t length = out.size(x_is_short ? *transposed : inner);
  const std::int64_t strips = out.size(x_is_short ? inner : *transposed) / per_vector(out.dtype);

  kernels::StripParams params{
      .outer = copy_dimensions(problem, *transposed).outer,
      .length = kernels::Divisor{length},
      .long_row_stride = x_is_short ? out.stride(*transposed) : x.stride(inner),
      .strips = static_cast<int>(strips),
      .tiles_per_matrix = {}};
  // Up to four vectors a thread, while that leaves several blocks an SM.
  const std::int64_t tile_vectors = std::clamp<std::int64_t>(
      strips * length * params.outer.count / 4 / planner.backend().traits().multiprocessors,
      kernels::block_threads, std::int64_t{4} * kernels::block_threads);
  const std::int64_t lines = divide_up<std::int64_t>(strips, strips_per_line);
  const std::int64_t tiles =
      divide_up(lines, std::max<std::int64_t>(tile_vectors / length / strips_per_line, 1));
  if (tiles * params.outer.count > int32_limit / 2) return refusal("the work does not fit a grid");
  params.tile_strips = static_cast<int>(divide_up(lines, tiles) * strips_per_line);
  params.tiles_per_matrix = kernels::Divisor{tiles};
  return offer_kernel<CopyProblem>(
      "strips", kernels::transpose_strips_launcher(bytes_of(out.dtype), x_is_short), params,
      bind_strips, planner);
}

}  // namespace gemmet::detail::cuda
