#include "backends/cpu/indexing/lines.hpp"

#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/indexing/index_array.hpp"
#include "core/bad_index.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cpu {
namespace {

struct Extremes {
  std::int64_t least = 0;
  std::int64_t most = -1;
};

template <class Index>
GEMMET_INLINE void find_extremes(const std::byte* first, std::int64_t stride, std::int64_t count,
                                 Extremes* extremes) {
  const auto* const indices = reinterpret_cast<const Index*>(first);
  Index least = indices[0];
  Index most = least;
  for (std::int64_t i = 0; i < count; ++i) {
    const Index index = indices[i * stride];
    least = index < least ? index : least;
    most = index > most ? index : most;
  }
  *extremes = {least, most};
}

}  // namespace

Lines::Lines(const IndexingProblem& given)
    : problem(given),
      slicing(given),
      row(innermost(slicing.inner)),
      dims(slicing.outer),
      count(slicing.width / row.size) {
  if (!slicing.inner.empty()) {
    dims.insert(dims.end(), slicing.inner.begin(), slicing.inner.end() - 1);
  }
  if (!is_floating(problem.x.dtype)) return;
  load_x = row_loader(problem.x);
  load_out = row_loader(problem.out);
  store_out = row_storer(problem.out);
}

void Lines::check(const std::byte* indices) const {
  const auto find = problem.indices.dtype == DType::i64
                        ? dispatch_avx2<find_extremes<std::int64_t>>()
                        : dispatch_avx2<find_extremes<std::int32_t>>();
  const std::int64_t least = problem.gathers() ? 0 : INT64_MIN;
  const Slicing::Dim run = innermost(slicing.positions);
  for (std::int64_t first = 0; first < slicing.count; first += run.size) {
    const std::int64_t offset = place_in(slicing.positions, first).indices;
    Extremes found;
    find(indices + (offset * bytes_of(problem.indices.dtype)), run.indices, run.size, &found);
    if (found.least >= least && found.most < slicing.bound) continue;
    for (std::int64_t i = 0; i < run.size; ++i) {
      const std::int64_t index = IndexArray{problem.indices, indices}[offset + (i * run.indices)];
      if (index >= least && index < slicing.bound) continue;
      refuse_index(problem.gathers() ? BadIndex::gather : BadIndex::scatter, first + i, index, 0,
                   slicing.bound - 1);
    }
  }
}

}  // namespace gemmet::detail::cpu
