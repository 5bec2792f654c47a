#include "backends/rocm/sweep.hpp"

#include <fmt/core.h>

#include <gemmet/error.hpp>
#include <vector>

#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::rocm {

Sweep::Sweep(const Problem& problem, Takes takes)
    : has_a_(problem.a),
      has_equal_strides_(problem.a.strides == problem.out.strides),
      element_bytes_(bytes_of(problem.out.dtype)) {
  // Innermost first, so that of two equal choices the one with the shorter steps is taken.
  std::vector<Axis> axes;
  for (int dim = problem.out.rank() - 1; dim >= 0; --dim) {
    Axis axis{problem.out.shape[dim], (has_a_ ? problem.a : problem.out).strides[dim],
              problem.out.strides[dim]};
    if (axis.size == 1) continue;
    if (axis.out < 0) {
      start_.a += (axis.size - 1) * axis.a;
      start_.out += (axis.size - 1) * axis.out;
      axis = {axis.size, -axis.a, -axis.out};
    }
    axes.push_back(axis);
  }
  // These two stand for no line and no batch.
  const std::size_t rank = axes.size();
  axes.resize(rank + 2);

  std::pair best{rank, rank + 1};
  std::int64_t fewest = INT64_MAX;
  for (std::size_t line = 0; line <= rank; ++line) {
    if (line < rank && !takes.line(axes[line])) continue;
    for (std::size_t batch = 0; batch < axes.size(); ++batch) {
      if (batch == line || (batch < rank && !takes.batch(axes[line], axes[batch]))) continue;
      const std::int64_t calls = count_of(problem.out.shape) / axes[line].size / axes[batch].size *
                                 divide_up(axes[line].size, most_length) *
                                 divide_up(axes[batch].size, most_lines);
      if (calls < fewest) std::tie(fewest, best) = std::pair{calls, std::pair{line, batch}};
    }
  }
  // The host would enqueue for seconds, which nobody could have meant.
  constexpr std::int64_t most_calls = 1 << 16;
  if (fewest > most_calls) {
    throw Unsupported(
        fmt::format("with no kernel for these strides it would take {} calls", fewest));
  }
  line_ = axes[best.first];
  batch_ = axes[best.second];
  for (std::size_t dim = rank; dim-- > 0;) {
    if (dim == best.first || dim == best.second) continue;
    sizes_.push_back(axes[dim].size);
    a_strides_.push_back(axes[dim].a);
    out_strides_.push_back(axes[dim].out);
  }
}

}  // namespace gemmet::detail::rocm
