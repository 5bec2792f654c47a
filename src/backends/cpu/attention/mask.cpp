#include "backends/cpu/attention/mask.hpp"

#include <limits>

#include "backends/cpu/common/simd.hpp"

namespace gemmet::detail::cpu::attention {
namespace {

template <class Real>
GEMMET_INLINE void load_booleans(const std::byte* first, std::int64_t stride, std::int64_t count,
                                 std::byte* buffer) {
  const auto* __restrict const keeps = reinterpret_cast<const std::uint8_t*>(first);
  auto* __restrict const biases = reinterpret_cast<Real*>(buffer);
  constexpr Real left_out = -std::numeric_limits<Real>::infinity();
  if (stride == 1) {
    for (std::int64_t i = 0; i < count; ++i) biases[i] = keeps[i] != 0 ? 0 : left_out;
  } else {
    for (std::int64_t i = 0; i < count; ++i) biases[i] = keeps[i * stride] != 0 ? 0 : left_out;
  }
}

constexpr std::int32_t is_kept = 1;
constexpr std::int32_t is_biased = 2;

template <class Real>
GEMMET_INLINE void flag_keys(const Real* biases, std::int64_t count, std::int32_t* flags) {
  for (std::int64_t i = 0; i < count; ++i) {
    flags[i] |= (biases[i] != -std::numeric_limits<Real>::infinity() ? is_kept : 0) |
                (biases[i] != 0 ? is_biased : 0);
  }
}

}  // namespace

LoadRow bias_loader(const AttentionProblem& problem) {
  if (!problem.mask) return nullptr;
  if (problem.mask.dtype != DType::u8) return row_loader(problem.mask);
  return problem.q.dtype == DType::f64 ? dispatch_avx2<load_booleans<double>>()
                                       : dispatch_avx2<load_booleans<float>>();
}

template <class Real>
MaskBlock load_mask_block(const Call& call, LoadRow load, const Sequence& sequence,
                          std::span<const Query> queries, const Extent& keys,
                          std::int64_t key_multiple, Real* biases, std::int64_t pitch) {
  const auto flag = dispatch_avx512<flag_keys<Real>>();
  const auto mask_of = [&](const Query& query) {
    return call.mask.at(sequence, query, sequence.keys.begin + keys.begin);
  };
  // A row that repeats the one before, as a broadcast mask's do, is loaded only if it is needed.
  const auto load_rows = [&](bool repeats, const auto& then) {
    for (std::int64_t at = 0; at < std::ssize(queries); ++at) {
      const std::byte* const first = mask_of(queries[at]);
      if ((at > 0 && first == mask_of(queries[at - 1])) != repeats) continue;
      Real* const row = biases + (at * pitch);
      load(first, call.mask.column, keys.size(), reinterpret_cast<std::byte*>(row));
      then(row);
    }
  };
  std::array<std::int32_t, most_block_keys> flags{};
  load_rows(false, [&](const Real* row) { flag(row, keys.size(), flags.data()); });
  std::int64_t begin = 0;
  std::int64_t end = keys.size();
  while (end > 0 && (flags[end - 1] & is_kept) == 0) --end;
  while (begin < end && (flags[begin] & is_kept) == 0) ++begin;
  begin -= begin % key_multiple;
  std::int32_t all_flags = 0;
  for (std::int64_t key = begin; key < end; ++key) all_flags |= flags[key];
  const bool adds = (all_flags & is_biased) != 0;
  if (adds) load_rows(true, [](const Real* /*row*/) {});
  return {{keys.begin + begin, keys.begin + end}, adds};
}

template MaskBlock load_mask_block(const Call&, LoadRow, const Sequence&, std::span<const Query>,
                                   const Extent&, std::int64_t, float*, std::int64_t);
template MaskBlock load_mask_block(const Call&, LoadRow, const Sequence&, std::span<const Query>,
                                   const Extent&, std::int64_t, double*, std::int64_t);

}  // namespace gemmet::detail::cpu::attention
