#include "backends/cuda/norm/candidates.hpp"

#include "core/dtypes.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

/// Unaligned rows that are too short to peel. Staging them has more latency, but takes fewer
/// instructions an element once the rows are many.
template <class P>
bool short_rows_pay(const P& problem, const DeviceTraits& device) {
  const Operand& x = problem.x;
  const std::int64_t length = x.size(-1);
  const std::int64_t bytes = length * bytes_of(x.dtype);
  const std::int64_t per_sm = count_of(x.shape) / device.multiprocessors;
  const bool is_softmax = std::is_same_v<P, SoftmaxProblem>;
  if (bytes >= 32 && bytes % vector_bytes == 0) return false;
  if (bytes >= 256) return length <= 128 && (!is_softmax || per_sm < 8'000);
  return length > 4 && per_sm < (is_softmax ? 50'000 : (length > 32 ? 10'000 : 30'000));
}

/// The rows are not contiguous, or are too short to be mostly whole vectors.
template <class P>
bool staging_rows_pays(const P& problem, const DeviceTraits& /*device*/) {
  const Operand& x = problem.x;
  const std::int64_t bytes = x.size(-1) * bytes_of(x.dtype);
  return x.stride(-1) != 1 || bytes < 32 || (bytes % vector_bytes != 0 && bytes < 256);
}

/// A 16-bit layer norm takes so many registers that long rows from DRAM have too few loads in
/// flight.
template <class P>
bool registers_pay(const P& problem, const DeviceTraits& device) {
  if constexpr (std::is_same_v<P, RowNormProblem>) {
    const Operand& x = problem.x;
    return problem.is_rms || !is_16_bit_float(x.dtype) || x.size(-1) <= 1024 ||
           2 * distinct_bytes(x) < static_cast<double>(device.cache_bytes);
  }
  return true;
}

/// A small image's time is latency, and a vector that may straddle channels lengthens that.
bool elements_pay(const BatchNormProblem& problem, const DeviceTraits& device) {
  const Operand& out = problem.out;
  return out.rank() > 0 && out.size(-1) * bytes_of(out.dtype) % vector_bytes != 0 &&
         count_of(out.shape) <= std::int64_t{device.multiprocessors} * 512;
}

template <class P>
void add_row_candidates(CandidateTable& table) {
  table.add<P>({
      {"short_rows", short_rows_pay<P>, short_rows<P>},
      {"staged_rows", staging_rows_pays<P>, staged_rows<P>},
      {"register_rows", registers_pay<P>, register_rows<P>},
      {"contiguous_rows", always, contiguous_rows<P>},
      {"any_rows", always, any_rows<P>},
  });
}

}  // namespace

void add_norm_candidates(CandidateTable& table) {
  add_row_candidates<SoftmaxProblem>(table);
  table.add<RowNormProblem>(is_fused_norm, {{"register_rows", always, fused_register_rows},
                                            {"any_rows", always, fused_any_rows}});
  add_row_candidates<RowNormProblem>(table);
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
