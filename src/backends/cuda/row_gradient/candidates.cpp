#include "backends/cuda/row_gradient/candidates.hpp"

#include "backends/cuda/norm/row_threads.hpp"
#include "core/dtypes.hpp"
#include "rewrites/sum_norm_gradients.hpp"

namespace gemmet::detail::cuda {
namespace {

using Softmax = SoftmaxBackwardProblem;
using Loss = CrossEntropyProblem;

std::int64_t row_bytes(const Operand& rows) { return rows.size(-1) * bytes_of(rows.dtype); }

/// The rows are column-major, or are too short to be mostly whole vectors.
bool tiles_pay(const Operand& rows) {
  if (are_too_few_for_tiles(rows, 1 << 18) || rows.size(-2) < 16) return false;
  return rows.stride(-1) != 1 || (row_bytes(rows) % vector_bytes != 0 && row_bytes(rows) < 512);
}

bool softmax_tiles_pay(const Softmax& problem, const DeviceTraits& /*device*/) {
  const bool is_strided = problem.out.stride(-1) != 1 || problem.dout.stride(-1) != 1;
  return tiles_pay(problem.dx) || (is_strided && row_bytes(problem.dx) <= 32);
}

/// Peeling and tiles have more latency, but take fewer instructions an element.
bool short_rows_pay(const Softmax& problem, const DeviceTraits& device) {
  const Operand& dx = problem.dx;
  const std::int64_t per_sm = count_of(dx.shape) / device.multiprocessors;
  if (dx.stride(-1) != 1) return dx.size(-1) <= 64 && per_sm < 2'000;
  const std::int64_t dout_step = problem.dout.stride(-1);
  // cached_rows does better on vectors, and tiles on a transposed dout.
  if (dout_step == 1 ? row_bytes(dx) % vector_bytes == 0 : dout_step != 0) return per_sm < 2'000;
  return per_sm < (dx.size(-1) <= 4 ? 30'000 : 12'000);
}

/// Over more classes, any_rows and cached_rows amortise a row's scalars as well.
bool loss_tiles_pay(const Loss& problem, const DeviceTraits& /*device*/) {
  return problem.classes() <= 128 && (tiles_pay(problem.logits) || row_bytes(problem.logits) == 16);
}

bool softmax_is_huge(const Softmax& problem, const DeviceTraits& device) {
  return splitting_pays(problem.out, 600 << 10, device);
}

/// With no gradient, split rows are read once too.
bool loss_is_huge(const Loss& problem, const DeviceTraits& device) {
  return splitting_pays(problem.logits, problem.dlogits ? 1 << 20 : 400 << 10, device);
}

/// any_rows coalesces on many column-major rows.
bool softmax_copies_pay(const Softmax& problem, const DeviceTraits& device) {
  const Operand& dx = problem.dx;
  const bool coalesces = dx.rank() > 1 && dx.stride(-2) == 1 && dx.size(-2) >= 16 &&
                         count_of(dx.shape) >= 64 * dx.size(-1) * device.multiprocessors;
  return copying_pays(dx, 1) && !coalesces && !are_thinly_interleaved(dx);
}

bool norm_copies_pay(const RowNormBackwardProblem& problem, const DeviceTraits& /*device*/) {
  return copying_pays(problem.x, problem.row_rank);
}

}  // namespace

void add_row_gradient_candidates(CandidateTable& table) {
  table.add<RowNormBackwardProblem>({
      {"pipelined_rows", always, pipelined_norm_backward},
      {"split_rows", always, split_norm_backward},
      {"stage", norm_copies_pay, staged_norm_backward},
      {"any_rows", always, any_norm_backward},
      {"sum_gradients", always, sum_norm_gradients},
  });
  table.add<Softmax>({
      {"short_rows", short_rows_pay, short_softmax_backward},
      {"staged_rows", softmax_tiles_pay, staged_gradient_rows<Softmax>},
      {"split_rows", softmax_is_huge, split_gradient_rows<Softmax>},
      {"cached_rows", always, cached_gradient_rows<Softmax>},
      {"stage", softmax_copies_pay, staged_softmax_backward},
      {"any_rows", always, any_gradient_rows<Softmax>},
  });
  table.add<Loss>({
      {"staged_rows", loss_tiles_pay, staged_gradient_rows<Loss>},
      {"split_rows", loss_is_huge, split_gradient_rows<Loss>},
      {"cached_rows", always, cached_gradient_rows<Loss>},
      {"any_rows", always, any_gradient_rows<Loss>},
  });
}

}  // namespace gemmet::detail::cuda
