#include "backends/cuda/gemm/small/box_layout.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::small::Box;
using kernels::small::BoxDivisor;

constexpr int bank_row_bytes = 128;

/// The cycles that shared memory takes over one access. It serves as many lanes at once as could
/// fill its banks, in a cycle for each of the rows that the busiest bank is asked for.
int wavefronts(const Box& box, const BoxAccess& access) {
  const int bank_bytes = std::max(access.element_bytes, 4);
  const int banks = bank_row_bytes / bank_bytes;
  int total = 0;
  for (int first = 0; first < 32; first += banks) {
    std::array<int, 32> words{};
    std::array<int, 32> rows{};
    for (int lane = 0; lane < banks; ++lane) {
      const auto [matrix, row, column] = access.lanes[first + lane];
      const int word =
          ((matrix * box.batch_stride) + (row * box.row_stride) + (column * box.column_stride)) /
          bank_bytes;
      if (std::count(words.begin(), words.begin() + lane, word) == 0) ++rows[word % banks];
      words[lane] = word;
    }
    total += std::ranges::max(rows);
  }
  return total;
}

/// Those of one thread, which first finds each of its places in a period.
int copy_instructions(int period_vectors, int vectors) {
  return divide_up(period_vectors, kernels::small::threads) *
         (40 + (12 * divide_up(vectors, period_vectors)));
}

class Layouts {
 public:
  Layouts(const Operand& operand, const BoxDims& dims, std::int64_t origin_strides,
          const BoxAccess& access)
      : dims_(dims),
        access_(access),
        per_vector_(static_cast<int>(vector_bytes / bytes_of(operand.dtype))),
        is_origin_aligned_(operand.alignment >= vector_bytes && origin_strides % per_vector_ == 0) {
    const auto moves = [&](int dim) { return dims[dim].size > 1 && dims[dim].stride != 0; };
    std::ranges::stable_sort(order_, {}, [&](int dim) {
      return moves(dim) ? dims[dim].stride : std::numeric_limits<std::int64_t>::max();
    });
    rank_ = static_cast<int>(std::ranges::count_if(order_, moves));
  }

  std::optional<BoxLayout> cheapest() const {
    std::optional<BoxLayout> best;
    double least = std::numeric_limits<double>::infinity();
    const int most_merged = contiguous_rank();
    for (int merged = most_merged; merged >= std::max(rank_ - 2, std::min(most_merged, 1));
         --merged) {
      const auto paddings = [&](int level) { return merged + level < rank_ ? 8 : 1; };
      for (int outer = 0; outer < paddings(1); ++outer) {
        for (int inner = 0; inner < paddings(0); ++inner) {
          const std::optional<BoxLayout> layout = with(merged, {inner, outer});
          // No access takes under a cycle, which spares most of the counting.
          if (!layout || cycles(*layout, 1) >= least) continue;
          if (const double own = cycles(*layout, wavefronts(layout->box, access_)); own < least) {
            least = own;
            best = layout;
          }
        }
      }
    }
    return best;
  }

 private:
  /// How many of the innermost dimensions make one run, in the last step too.
  int contiguous_rank() const {
    std::int64_t length = 1;
    for (int rank = 0; rank < rank_; ++rank) {
      const BoxDim& dim = dims_[order_[rank]];
      if (dim.stride != length) return rank;
      if (dim.last_size != dim.size) return rank + 1;
      length *= dim.size;
    }
    return rank_;
  }

  /// With `merged` dimensions in a run, and so many vectors of padding in each further one.
  std::optional<BoxLayout> with(int merged, const std::array<int, 2>& paddings) const {
    BoxLayout layout{.order = order_, .is_aligned = is_origin_aligned_};
    for (int rank = merged; rank < rank_; ++rank) {
      layout.is_aligned = layout.is_aligned && dims_[order_[rank]].stride % per_vector_ == 0;
    }
    // The vectors at the ends of two runs must not meet.
    const int overhang = layout.is_aligned ? 0 : per_vector_ - 1;

    Box& box = layout.box;
    BoxIndex strides{};
    std::array<std::int64_t, 2> global_strides{};
    std::array<int, 2> shared_strides{};
    int extent = 1;
    for (int rank = 0; rank < rank_; ++rank) {
      const BoxDim& dim = dims_[order_[rank]];
      int& stride = strides[order_[rank]];
      stride = extent;
      if (const int level = rank - merged; level >= 0) {
        stride += overhang + (paddings[level] * per_vector_);
        stride += static_cast<int>((dim.stride - stride) & (per_vector_ - 1));
        global_strides[level] = dim.stride;
        shared_strides[level] = stride;
      }
      extent += (dim.size - 1) * stride;
    }
    box.batch_stride = strides[0] * access_.element_bytes;
    box.row_stride = strides[1] * access_.element_bytes;
    box.column_stride = strides[2] * access_.element_bytes;
    // The next box then begins on a row of banks.
    layout.bytes =
        round_up(round_up(extent + overhang, per_vector_) * access_.element_bytes, bank_row_bytes);

    const auto [length, runs, planes] = counts(merged, &BoxDim::size);
    const int run_vectors = divide_up(length + overhang, per_vector_);
    box.run_vectors = BoxDivisor{run_vectors};
    box.plane_vectors = BoxDivisor{runs * run_vectors};
    box.is_one_run = merged == rank_;
    if (std::max(global_strides[0], global_strides[1]) > int32_limit ||
        (planes > 1 && runs * global_strides[0] > int32_limit)) {
      return std::nullopt;
    }
    const int run_elements = run_vectors * per_vector_;
    box.global_skips[0] = static_cast<int>(global_strides[0] - run_elements);
    box.shared_skips[0] = shared_strides[0] - run_elements;
    if (planes > 1) {
      box.global_skips[1] = static_cast<int>(global_strides[1] - (runs * global_strides[0]));
      box.shared_skips[1] = shared_strides[1] - (runs * shared_strides[0]);
    }
    box.period =
        planes > 1
            ? period_for(planes, {runs * run_vectors, runs, shared_strides[1], global_strides[1]})
            : period_for(runs, {run_vectors, 1, shared_strides[0], global_strides[0]});
    box.limits[0] = limits(box, merged, &BoxDim::size);
    box.limits[1] = limits(box, merged, &BoxDim::last_size);
    return layout;
  }

  /// The multiple of `one`, of which the box has `count`, that takes the fewest instructions.
  Box::Period period_for(int count, const Box::Period& one) const {
    const int multiple = per_vector_ / std::gcd(one.shared, per_vector_);
    int best = count;
    for (int turns = 0; turns <= 4; ++turns) {
      const int size =
          std::max(turns * kernels::small::threads / one.vectors / multiple, 1) * multiple;
      if (size < count && copy_instructions(size * one.vectors, count * one.vectors) <
                              copy_instructions(best * one.vectors, count * one.vectors)) {
        best = size;
      }
    }
    return {best * one.vectors, best * one.runs, best * one.shared, best * one.global};
  }

  /// The elements in a run, the runs in a plane, and the planes.
  std::array<int, 3> counts(int merged, int BoxDim::* size) const {
    std::array counts{1, 1, 1};
    for (int rank = 0; rank < rank_; ++rank) {
      counts[std::max(rank - merged + 1, 0)] *= dims_[order_[rank]].*size;
    }
    return counts;
  }

  Box::Limits limits(const Box& box, int merged, int BoxDim::* size) const {
    const auto [length, runs, planes] = counts(merged, size);
    Box::Limits limits{
        length, runs, ((planes - 1) * box.plane_vectors.value) + (runs * box.run_vectors.value), 1};
    for (const BoxDim& dim : dims_) limits.extent += (dim.*size - 1) * dim.stride;
    return limits;
  }

  /// An SM's, for the copy's instructions, the tiles' accesses, and the room that other blocks
  /// lose.
  double cycles(const BoxLayout& layout, int wavefronts_each) const {
    const Box& box = layout.box;
    const int vectors = box.limits[0].vectors;
    const int copy = box.is_one_run ? vectors / 16 : copy_instructions(box.period.vectors, vectors);
    // cp.async asks the L2 cache for each padded run apart.
    const int runs = access_.is_input ? vectors / box.run_vectors.value : 0;
    return copy + (4.0 * runs) + (access_.count * wavefronts_each) + (0.03 * layout.bytes);
  }

  const BoxDims& dims_;
  const BoxAccess& access_;
  int per_vector_;
  bool is_origin_aligned_;
  BoxIndex order_{0, 1, 2};
  /// The dimensions that have more than one element.
  int rank_ = 0;
};

}  // namespace

std::optional<BoxLayout> lay_out_box(const Operand& operand, const BoxDims& dims,
                                     std::int64_t origin_strides, const BoxAccess& access) {
  const Reach reach = reach_of(operand.shape, operand.strides);
  if (reach.lowest < 0 || operand.alignment < bytes_of(operand.dtype)) return std::nullopt;
  std::optional<BoxLayout> layout = Layouts{operand, dims, origin_strides, access}.cheapest();
  if (layout) layout->box.span = reach.highest + 1;
  return layout;
}

}  // namespace gemmet::detail::cuda
