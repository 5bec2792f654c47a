#include "backends/common/slicing.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail {
namespace {

using Dim = Slicing::Dim;

void push_merged(std::vector<Dim>& dims, const Dim& next) {
  if (next.size == 1) return;
  if (!dims.empty() && dims.back().table == next.table * next.size &&
      dims.back().slices == next.slices * next.size &&
      dims.back().indices == next.indices * next.size) {
    dims.back() = {dims.back().size * next.size, next.table, next.slices, next.indices};
  } else {
    dims.push_back(next);
  }
}

/// In the order of out's memory.
std::vector<Dim> columns_of(const IndexingProblem& problem) {
  const Operand& table = problem.table();
  const Dims shape = without(table.shape, problem.axis);
  const Dims in_table = without(table.strides, problem.axis);
  const Dims& all = problem.slices().strides;
  const Dims in_slices = joined(part_of(all, 0, problem.axis),
                                part_of(all, problem.axis + problem.indices.rank(), all.size()));
  std::vector<Dim> columns;
  for (const std::int64_t dim : order_of(shape, problem.gathers() ? in_slices : in_table)) {
    push_merged(columns, {shape[dim], in_table[dim], in_slices[dim]});
  }
  return columns;
}

bool is_finer(std::int64_t stride, std::int64_t other) {
  return stride != 0 && std::abs(stride) < std::abs(other);
}

/// Joins neighbours of the contiguous innermost dimension into units of up to `widest` bytes.
void widen(Slicing& slicing, const IndexingProblem& problem, std::int64_t widest) {
  const Dim row = innermost(slicing.inner);
  if (row.table != 1 || row.slices != 1) return;
  slicing.inner.pop_back();
  const auto for_each_stride = [&](const auto& visit) {
    visit(slicing.axis_stride);
    for (std::vector<Dim>* dims : {&slicing.positions, &slicing.outer, &slicing.inner}) {
      for (Dim& dim : *dims) {
        visit(dim.table);
        visit(dim.slices);
      }
    }
  };
  const auto bytes = std::min<std::int64_t>({widest, problem.x.alignment, problem.out.alignment});
  std::uint64_t common =
      alignment_of(row.size, std::max<std::int64_t>(bytes / slicing.unit_bytes, 1));
  for_each_stride([&](std::int64_t stride) { common = alignment_of(stride, common); });
  const auto factor = static_cast<std::int64_t>(common);
  for_each_stride([&](std::int64_t& stride) { stride /= factor; });
  if (row.size > factor) slicing.inner.push_back({row.size / factor, 1, 1});
  slicing.unit_bytes *= factor;
  slicing.width /= factor;
}

}  // namespace

Slicing::Slicing(const IndexingProblem& problem, std::int64_t widest)
    : outer(columns_of(problem)),
      bound(problem.table().size(problem.axis)),
      axis_stride(problem.table().stride(problem.axis)),
      unit_bytes(bytes_of(problem.x.dtype)),
      count(count_of(problem.indices.shape)),
      width(count_of(without(problem.table().shape, problem.axis))),
      conjugates(is_complex(problem.x.dtype) && problem.x.conjugate != problem.out.conjugate) {
  for (int dim = 0; dim < problem.indices.rank(); ++dim) {
    push_merged(positions,
                {problem.indices.size(dim), 0, problem.slices().stride(problem.axis + dim),
                 problem.indices.stride(dim)});
  }
  while (!outer.empty() && (positions.empty() || is_finer(outer.back().table, axis_stride) ||
                            is_finer(outer.back().slices, positions.back().slices))) {
    inner.insert(inner.begin(), outer.back());
    outer.pop_back();
  }
  widen(*this, problem, widest);
}

}  // namespace gemmet::detail
