#include "backends/cuda/norm/candidates.hpp"

#include "backends/cuda/norm/row_threads.hpp"
#include "backends/cuda/row_gradient/candidates.hpp"
#include "core/dtypes.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

template <class P>
constexpr bool is_softmax = std::is_same_v<P, SoftmaxProblem>;

bool has_whole_vectors(const Operand& rows) { return rows.size(-1) % per_vector(rows.dtype) == 0; }

/// Unaligned rows that are too short to peel. Staging them has more latency, but takes fewer
/// instructions an element once the rows are many.
template <class P>
bool short_rows_pay(const P& problem, const DeviceTraits& device) {
  const Operand& x = problem.x;
  const std::int64_t length = x.size(-1);
  const std::int64_t per_sm = count_of(x.shape) / device.multiprocessors;
  if (has_whole_vectors(x)) return false;
  if (length <= 32) return per_sm < (length <= 4 ? 100'000 : 20'000);
  return !is_softmax<P> && length <= 128 && (!is_16_bit_float(x.dtype) || per_sm < 10'000);
}

/// The rows are not contiguous, or are too short to be mostly whole vectors.
template <class P>
bool staging_rows_pays(const P& problem, const DeviceTraits& device) {
  const Operand& x = problem.x;
  const std::int64_t bytes = x.size(-1) * bytes_of(x.dtype);
  if (x.stride(-1) != 1 || problem.out.stride(-1) != 1) {
    // A tile transposes by elements, which only short rows repay.
    return !are_too_few_for_tiles(x, is_softmax<P> ? 1 << 18 : 1 << 22) &&
           (bytes < 256 || (x.stride(-2) == 1 && problem.out.stride(-2) == 1));
  }
  if (has_whole_vectors(x)) return false;
  if (!is_softmax<P>) return bytes < 256;
  const bool are_many = count_of(x.shape) / device.multiprocessors > 60'000;
  return x.size(-1) <= 32 || (bytes < 128 && are_many);
}

/// The other kernels would peel these rows, and realign each weight.
bool fused_rows_pay(const RowNormProblem& problem, const DeviceTraits& /*device*/) {
  const std::int64_t length = problem.x.size(-1);
  if (has_whole_vectors(problem.x)) return false;
  if (std::ranges::all_of(problem.column_operands(), has_aligned_quads)) return length <= 8192;
  return length > 128 && length <= 2048;
}

/// A small image's time is latency, and a vector that may straddle channels lengthens that.
bool elements_pay(const BatchNormProblem& problem, const DeviceTraits& device) {
  const Operand& out = problem.out;
  return out.rank() > 0 && out.size(-1) * bytes_of(out.dtype) % vector_bytes != 0 &&
         count_of(out.shape) <= std::int64_t{device.multiprocessors} * 512;
}

template <class P>
bool are_huge(const P& problem, const DeviceTraits& device) {
  return splitting_pays(problem.x, is_softmax<P> ? 1 << 20 : 560 << 10, device);
}

bool softmax_copies_pay(const SoftmaxProblem& problem, const DeviceTraits& /*device*/) {
  return copying_pays(problem.x, 1) && !are_thinly_interleaved(problem.x);
}

bool copies_pay(const RowNormProblem& problem, const DeviceTraits& /*device*/) {
  return copying_pays(problem.x, problem.row_rank);
}

}  // namespace

void add_norm_candidates(CandidateTable& table) {
  using Softmax = SoftmaxProblem;
  using Norm = RowNormProblem;
  table.add<Softmax>({
      {"short_rows", short_rows_pay<Softmax>, short_rows<Softmax>},
      {"staged_rows", staging_rows_pays<Softmax>, staged_rows<Softmax>},
      {"register_rows", always, register_rows<Softmax>},
      {"split_rows", are_huge<Softmax>, split_softmax},
      {"contiguous_rows", always, contiguous_rows<Softmax>},
      {"stage", softmax_copies_pay, staged_softmax},
      {"any_rows", always, any_rows<Softmax>},
  });
  table.add<Norm>(is_fused_norm, {{"register_rows", always, fused_register_rows},
                                  {"split_rows", always, split_norm},
                                  {"stage", copies_pay, staged_norm},
                                  {"any_rows", always, fused_any_rows}});
  table.add<Norm>({
      {"fused_rows", fused_rows_pay, fused_register_rows},
      {"short_rows", short_rows_pay<Norm>, short_rows<Norm>},
      {"staged_rows", staging_rows_pays<Norm>, staged_rows<Norm>},
      {"register_rows", always, register_rows<Norm>},
      {"split_rows", are_huge<Norm>, split_norm},
      {"contiguous_rows", always, contiguous_rows<Norm>},
      {"stage", copies_pay, staged_norm},
      {"any_rows", always, any_rows<Norm>},
  });
  table.add<SoftmaxProblem>({{"ordered", always, ordered_softmax}}, Serves::invariant);
  table.add<RowNormProblem>({{"ordered", always, ordered_norm}}, Serves::invariant);
  table.add<BatchNormProblem>(
      {
          {"channel_elements", elements_pay, batch_norm_by_elements},
          {"channels", always, batch_norm},
      },
      Serves::both);
}

}  // namespace gemmet::detail::cuda
