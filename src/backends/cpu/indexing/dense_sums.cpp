#include <bit>
#include <utility>

#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/indexing/candidates.hpp"
#include "backends/cpu/indexing/index_array.hpp"
#include "backends/cpu/indexing/lines.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cpu {
namespace {

/// A sum that is still minus zero would change nothing, so its element keeps its bits.
constexpr double no_sum = -0.0;

GEMMET_INLINE void add_strided(const double* sums, std::int64_t stride, std::int64_t count,
                               float* values) {
  for (std::int64_t i = 0; i < count; ++i) {
    values[i] = static_cast<float>(values[i] + sums[i * stride]);
  }
}

GEMMET_INLINE void store_changed(const std::uint16_t* results, const double* sums,
                                 std::int64_t sums_stride, std::int64_t count, std::uint16_t* out,
                                 std::int64_t stride) {
  for (std::int64_t i = 0; i < count; ++i) {
    const bool keeps =
        std::bit_cast<std::uint64_t>(sums[i * sums_stride]) == std::bit_cast<std::uint64_t>(no_sum);
    const std::uint16_t old = out[i * stride];
    const std::uint16_t result = results[i];
    out[i * stride] = keeps ? old : result;
  }
}

/// Rows are short, so the conversions run along the positions and along the axis. The sums are
/// f64s, as those of bf16 may pass the largest f32.
class DenseSums final : public PlanFor<IndexingProblem> {
 public:
  DenseSums(const Lines& lines, std::int64_t chunks)
      : PlanFor("dense", chunks * lines.slicing.bound * lines.row.size * sizeof(double)),
        lines_(lines),
        chunks_(chunks) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    lines_.check(arguments.data.indices);
    const std::int64_t size = lines_.slicing.bound * lines_.row.size;
    parallel_chunks(chunks_, [&](std::int64_t chunk) {
      double* const sums = reinterpret_cast<double*>(arguments.workspace) + (chunk * size);
      const std::int64_t end = lines_.count * (chunk + 1) / chunks_;
      for (std::int64_t number = lines_.count * chunk / chunks_; number < end; ++number) {
        const Slicing::Dim line = place_in(lines_.dims, number);
        std::fill_n(sums, size, no_sum);
        sum_slices(arguments, line.slices, sums);
        add_to_out(sums, reinterpret_cast<std::uint16_t*>(arguments.data.out) + line.table);
      }
    });
  }

 private:
  void sum_slices(const Arguments& arguments, std::int64_t in_x, double* sums) const {
    const Slicing& slicing = lines_.slicing;
    const Slicing::Dim step = innermost(slicing.positions);
    const Slicing::Dim row = lines_.row;
    const IndexArray indices{lines_.problem.indices, arguments.data.indices};
    RowBuffer buffer;
    const auto* const addends = reinterpret_cast<const float*>(buffer.data());
    for (std::int64_t position = 0; position < slicing.count;) {
      const Slicing::Dim first = place_in(slicing.positions, position);
      const std::int64_t count = std::min(first.size, row_capacity);
      for (std::int64_t column = 0; column < row.size; ++column) {
        const std::int64_t offset = in_x + first.slices + (column * row.slices);
        lines_.load_x(arguments.data.x + (offset * slicing.unit_bytes), step.slices, count,
                      buffer.data());
        for (std::int64_t i = 0; i < count; ++i) {
          const std::int64_t index = indices[first.indices + (i * step.indices)];
          if (index >= 0) sums[(index * row.size) + column] += addends[i];
        }
      }
      position += count;
    }
  }

  void add_to_out(const double* sums, std::uint16_t* out) const {
    Slicing::Dim row = lines_.row;
    std::int64_t bound = lines_.slicing.bound;
    std::int64_t stride = lines_.slicing.axis_stride;
    // Rows that lie end to end are one column.
    if (stride == row.size * row.table) {
      bound *= std::exchange(row.size, 1);
      stride = row.table;
    }
    RowBuffer values;
    RowBuffer results;
    for (std::int64_t first = 0; first < bound; first += row_capacity) {
      const std::int64_t count = std::min(row_capacity, bound - first);
      for (std::int64_t column = 0; column < row.size; ++column) {
        std::uint16_t* const own = out + (first * stride) + (column * row.table);
        const double* const own_sums = sums + (first * row.size) + column;
        lines_.load_out(reinterpret_cast<const std::byte*>(own), stride, count, values.data());
        add_(own_sums, row.size, count, reinterpret_cast<float*>(values.data()));
        lines_.store_out(values.data(), count, results.data(), 1);
        store_(reinterpret_cast<const std::uint16_t*>(results.data()), own_sums, row.size, count,
               own, stride);
      }
    }
  }

  Lines lines_;
  std::int64_t chunks_;
  decltype(&add_strided) add_ = dispatch_avx2<add_strided>();
  decltype(&store_changed) store_ = dispatch_avx2<store_changed>();
};

}  // namespace

Offer dense_sums(const IndexingProblem& problem, const Planner& /*planner*/) {
  if (!is_16_bit_float(problem.x.dtype)) return refusal("out holds its own accumulators");
  const Lines lines{problem};
  constexpr std::int64_t least_per_thread = 1 << 15;
  const std::int64_t wanted =
      lines.slicing.width * (lines.slicing.count + lines.slicing.bound) / least_per_thread;
  return offer<DenseSums>(
      lines,
      std::clamp<std::int64_t>(wanted, 1, std::min<std::int64_t>(lines.count, thread_count())));
}

/// A sorted sum makes several calls for each row, and this one visits all of out.
bool dense_sums_pay(const IndexingProblem& problem, const DeviceTraits& /*device*/) {
  const Slicing slicing{problem};
  const std::int64_t row = innermost(slicing.inner).size;
  return row <= 8 && slicing.bound * row / 32 <= slicing.count;
}

}  // namespace gemmet::detail::cpu
