#include "backends/rocm/common/host_loop.hpp"

#include <fmt/core.h>

#include <gemmet/error.hpp>
#include <vector>

#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::rocm {

HostLoop::HostLoop(const Operand& x, const Operand& out, Takes takes)
    : has_x_(x), has_equal_strides_(x.strides == out.strides), element_bytes_(bytes_of(out.dtype)) {
  // Innermost first, so that of two equal choices the one with the smaller strides is taken.
  std::vector<Axis> axes;
  for (int dim = out.rank() - 1; dim >= 0; --dim) {
    Axis axis{out.shape[dim], (has_x_ ? x : out).strides[dim], out.strides[dim]};
    if (axis.size == 1) continue;
    if (axis.out < 0) {
      start_.x += (axis.size - 1) * axis.x;
      start_.out += (axis.size - 1) * axis.out;
      axis = {axis.size, -axis.x, -axis.out};
    }
    axes.push_back(axis);
  }
  // These two stand for no vector and no batch.
  const std::size_t rank = axes.size();
  axes.resize(rank + 2);

  std::pair best{rank, rank + 1};
  std::int64_t fewest = INT64_MAX;
  for (std::size_t vector = 0; vector <= rank; ++vector) {
    if (vector < rank && !takes.vector(axes[vector])) continue;
    for (std::size_t batch = 0; batch < axes.size(); ++batch) {
      if (batch == vector || (batch < rank && !takes.batch(axes[vector], axes[batch]))) continue;
      const std::int64_t calls = count_of(out.shape) / axes[vector].size / axes[batch].size *
                                 divide_up(axes[vector].size, most_length) *
                                 divide_up(axes[batch].size, most_vectors);
      if (calls < fewest) std::tie(fewest, best) = std::pair{calls, std::pair{vector, batch}};
    }
  }
  // The host would enqueue for seconds, which nobody could have meant.
  constexpr std::int64_t most_calls = 1 << 16;
  if (fewest > most_calls) {
    throw Unsupported(
        fmt::format("with no kernel for these strides it would take {} calls", fewest));
  }
  vector_ = axes[best.first];
  batch_ = axes[best.second];
  for (std::size_t dim = rank; dim-- > 0;) {
    if (dim == best.first || dim == best.second) continue;
    sizes_.push_back(axes[dim].size);
    x_strides_.push_back(axes[dim].x);
    out_strides_.push_back(axes[dim].out);
  }
}

}  // namespace gemmet::detail::rocm
