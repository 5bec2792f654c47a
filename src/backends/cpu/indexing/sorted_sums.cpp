#include <bit>
#include <cfloat>
#include <numeric>

#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/indexing/candidates.hpp"
#include "backends/cpu/indexing/index_array.hpp"
#include "backends/cpu/indexing/lines.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cpu {
namespace {

/// An index, above the bits of its position.
using SortKey = std::uint64_t;

/// So many are sorted on the stack.
constexpr std::int64_t few_keys = 1024;

int bits_for(std::int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count)));
}

/// A stable LSD radix sort on the bits from `low` up to `high`. Returns the buffer that has it.
SortKey* radix_sorted(SortKey* keys, SortKey* spare, std::int64_t count, int low, int high) {
  constexpr int digit_bits = 8;
  constexpr SortKey mask = (1U << digit_bits) - 1;
  for (int shift = low; shift < high; shift += digit_bits, std::swap(keys, spare)) {
    std::array<std::int64_t, mask + 1> next{};
    for (std::int64_t i = 0; i < count; ++i) ++next[(keys[i] >> shift) & mask];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), std::int64_t{0});
    for (std::int64_t i = 0; i < count; ++i) spare[next[(keys[i] >> shift) & mask]++] = keys[i];
  }
  return keys;
}

GEMMET_INLINE void accumulate(const float* addends, std::int64_t count, float* sums) {
  for (std::int64_t i = 0; i < count; ++i) sums[i] += addends[i];
}

GEMMET_INLINE void test_finite(const float* sums, std::int64_t count, bool* is_finite) {
  int others = 0;
  for (std::int64_t i = 0; i < count; ++i) others |= std::abs(sums[i]) <= FLT_MAX ? 0 : 1;
  *is_finite = others == 0;
}

class SortedSums final : public PlanFor<IndexingProblem> {
 public:
  SortedSums(const IndexingProblem& problem, std::int64_t count)
      : PlanFor("sorted", count > few_keys ? 2 * count * sizeof(SortKey) : 0),
        lines_(problem),
        position_bits_(bits_for(count)) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    lines_.check(arguments.data.indices);
    std::array<SortKey, 2 * few_keys> on_stack;  // NOLINT(*-member-init): written before it is read
    SortKey* const buffer =
        workspace_bytes() > 0 ? reinterpret_cast<SortKey*>(arguments.workspace) : on_stack.data();
    const std::int64_t count = make_keys({lines_.problem.indices, arguments.data.indices}, buffer);
    const SortKey* const keys = radix_sorted(buffer, buffer + count, count, position_bits_,
                                             position_bits_ + bits_for(lines_.slicing.bound - 1));
    // A run of equal indices belongs to the thread that has its first.
    parallel_for(lines_.count * count, lines_.row.size, [&](std::int64_t begin, std::int64_t end) {
      while (begin < end) {
        const Slicing::Dim line = place_in(lines_.dims, begin / count);
        const std::int64_t first = begin % count;
        const std::int64_t last = std::min(count, first + end - begin);
        for (std::int64_t at = first; at < last; ++at) {
          if (at > 0 && index_of(keys[at - 1]) == index_of(keys[at])) continue;
          add_run(arguments, line, keys + at, keys + count);
        }
        begin += last - first;
      }
    });
  }

 private:
  std::int64_t index_of(SortKey key) const {
    return static_cast<std::int64_t>(key >> position_bits_);
  }
  std::int64_t position_of(SortKey key) const {
    return static_cast<std::int64_t>(key & ((SortKey{1} << position_bits_) - 1));
  }

  /// Leaves out the negative indices, and returns how many are left.
  std::int64_t make_keys(IndexArray indices, SortKey* keys) const {
    std::int64_t count = 0;
    for (std::int64_t position = 0; position < lines_.slicing.count; ++position) {
      const std::int64_t index = indices[place_in(lines_.slicing.positions, position).indices];
      if (index >= 0) keys[count++] = (static_cast<SortKey>(index) << position_bits_) + position;
    }
    return count;
  }

  void add_run(const Arguments& arguments, const Slicing::Dim& line, const SortKey* run,
               const SortKey* end) const {
    const Slicing& slicing = lines_.slicing;
    const Slicing::Dim& row = lines_.row;
    const std::int64_t index = index_of(*run);
    end = std::find_if(run, end, [&](SortKey key) { return index_of(key) != index; });
    std::array<RowBuffer, 2> buffers;
    auto* const sums = reinterpret_cast<float*>(buffers[0].data());
    const auto* const addends = reinterpret_cast<const float*>(buffers[1].data());
    for (std::int64_t first = 0; first < row.size; first += row_capacity) {
      const std::int64_t count = std::min(row_capacity, row.size - first);
      const std::int64_t in_out = line.table + (index * slicing.axis_stride) + (first * row.table);
      std::byte* const out = arguments.data.out + (in_out * slicing.unit_bytes);
      const auto for_each_slice = [&](const auto& add) {
        for (const SortKey* key = run; key != end; ++key) {
          const std::int64_t in_x = line.slices + (first * row.slices) +
                                    place_in(slicing.positions, position_of(*key)).slices;
          lines_.load_x(arguments.data.x + (in_x * slicing.unit_bytes), row.slices, count,
                        buffers[1].data());
          add();
        }
      };
      lines_.load_out(out, row.table, count, buffers[0].data());
      for_each_slice([&] { accumulate_(addends, count, sums); });
      // A partial sum of bf16s may pass the largest f32.
      bool is_finite = true;
      if (end - run > 1) test_finite_(sums, count, &is_finite);
      if (!is_finite) {
        std::array<double, row_capacity> wide;  // NOLINT(*-member-init): written before it is read
        lines_.load_out(out, row.table, count, buffers[0].data());
        std::copy_n(sums, count, wide.begin());
        for_each_slice([&] {
          for (std::int64_t i = 0; i < count; ++i) wide[i] += addends[i];
        });
        for (std::int64_t i = 0; i < count; ++i) sums[i] = static_cast<float>(wide[i]);
      }
      lines_.store_out(buffers[0].data(), count, out, row.table);
    }
  }

  Lines lines_;
  int position_bits_;
  decltype(&accumulate) accumulate_ = dispatch_avx2<accumulate>();
  decltype(&test_finite) test_finite_ = dispatch_avx2<test_finite>();
};

}  // namespace

Offer sorted_sums(const IndexingProblem& problem, const Planner& /*planner*/) {
  if (!is_16_bit_float(problem.x.dtype)) return refusal("out holds its own accumulators");
  const Slicing slicing{problem};
  // The second term keeps the workspace's size from overflowing.
  if (bits_for(slicing.count) + std::max(bits_for(slicing.bound), 5) > 64) {
    return refusal("an index and its position exceed 64 bits");
  }
  return offer<SortedSums>(problem, slicing.count);
}

}  // namespace gemmet::detail::cpu
