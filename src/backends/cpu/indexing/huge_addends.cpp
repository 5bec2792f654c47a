#include "backends/cpu/indexing/huge_addends.hpp"

#include <algorithm>
#include <map>

#include "backends/cpu/indexing/index_array.hpp"
#include "core/dtypes.hpp"
#include "core/unbounded_sum.hpp"

namespace gemmet::detail::cpu {
namespace {

/// Takes `count` elements of each row of one line, which `place` has the first of.
template <class Real>
void add_columns(const Lines& lines, const IndexingArguments& arguments, const Slicing::Dim& place,
                 std::int64_t count) {
  const Slicing& slicing = lines.slicing;
  const IndexArray indices{lines.problem.indices, arguments.data.indices};
  RowBuffer buffer;
  const std::span values{
      reinterpret_cast<Real*>(buffer.data()),
      static_cast<std::size_t>(is_complex(lines.problem.x.dtype) ? 2 * count : count)};
  const auto load_slice = [&](std::int64_t offset) {
    lines.load_x(arguments.data.x + ((place.slices + offset) * slicing.unit_bytes),
                 lines.row.slices, count, buffer.data());
  };

  // The offsets of the slices that have a huge addend, by their index.
  std::map<std::int64_t, std::vector<std::int64_t>> runs;
  for (std::int64_t position = 0; position < slicing.count; ++position) {
    const Slicing::Dim slice = place_in(slicing.positions, position);
    const std::int64_t index = indices[slice.indices];
    if (index < 0) continue;
    load_slice(slice.slices);
    if (std::ranges::any_of(values, is_huge<Real>)) runs[index].push_back(slice.slices);
  }

  for (const auto& [index, offsets] : runs) {
    std::array<UnboundedSum, 2 * row_capacity> sums;  // NOLINT(*-member-init): filled next
    std::fill_n(sums.begin(), values.size(), UnboundedSum::of(-0.0));
    for (const std::int64_t offset : offsets) {
      load_slice(offset);
      for (std::size_t i = 0; i < values.size(); ++i) {
        if (is_huge(values[i])) sums[i].add(values[i]);
      }
    }
    std::byte* const out =
        arguments.data.out + ((place.table + (index * slicing.axis_stride)) * slicing.unit_bytes);
    lines.load_out(out, lines.row.table, count, buffer.data());
    for (std::size_t i = 0; i < values.size(); ++i) {
      sums[i].add(values[i]);
      values[i] = static_cast<Real>(sums[i].sum());
    }
    lines.store_out(buffer.data(), count, out, lines.row.table);
  }
}

}  // namespace

void HugeAddends::add(const Lines& lines, const IndexingArguments& arguments) const {
  if (!exist_.load(std::memory_order_relaxed)) return;
  const DType dtype = lines.problem.x.dtype;
  const auto add_to =
      dtype == DType::f64 || dtype == DType::c128 ? add_columns<double> : add_columns<float>;
  for (std::int64_t number = 0; number < lines.count; ++number) {
    Slicing::Dim place = place_in(lines.dims, number);
    for (std::int64_t left = lines.row.size; left > 0; left -= row_capacity) {
      add_to(lines, arguments, place, std::min(left, row_capacity));
      place.slices += row_capacity * lines.row.slices;
      place.table += row_capacity * lines.row.table;
    }
  }
}

}  // namespace gemmet::detail::cpu
