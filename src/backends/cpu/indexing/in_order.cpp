#include <cstring>

#include "backends/cpu/common/function_plan.hpp"
#include "backends/cpu/common/lanes.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/indexing/candidates.hpp"
#include "backends/cpu/indexing/huge_addends.hpp"
#include "backends/cpu/indexing/index_array.hpp"
#include "backends/cpu/indexing/lines.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cpu {
namespace {

/// Evenly spaced positions of one line.
struct Stretch {
  const Lines& lines;
  std::byte* table;
  std::byte* slices;
  IndexArray indices;
  std::int64_t count;
  /// A scatter takes only the indices whose hash falls to this one of so many owners.
  std::uint64_t owner;
  std::uint64_t owners;
  HugeAddends& huge;
};

/// Calls `move(from, to)` with the first elements of each pair of rows.
template <bool Gathers, class Move>
GEMMET_INLINE void for_each_row(const Stretch stretch, const Move move) {
  const Slicing& slicing = stretch.lines.slicing;
  const Slicing::Dim step = innermost(slicing.positions);
  const std::int64_t table_bytes = slicing.axis_stride * slicing.unit_bytes;
  const std::int64_t slice_bytes = step.slices * slicing.unit_bytes;
  for (std::int64_t i = 0; i < stretch.count; ++i) {
    const std::int64_t index = stretch.indices[i * step.indices];
    if constexpr (Gathers) {
      move(stretch.table + (index * table_bytes), stretch.slices + (i * slice_bytes));
    } else {
      // Fibonacci hashing, so that evenly spaced indices are shared out too.
      const std::uint64_t hash = (static_cast<std::uint64_t>(index) * 0x9e3779b97f4a7c15U) >> 32U;
      if (index < 0 || (stretch.owners > 1 && (hash * stretch.owners) >> 32U != stretch.owner)) {
        continue;
      }
      move(stretch.slices + (i * slice_bytes), stretch.table + (index * table_bytes));
    }
  }
}

template <bool Gathers, std::size_t Bytes>
void copy_short_rows(const Stretch& stretch) {
  for_each_row<Gathers>(stretch,
                        [](const std::byte* from, std::byte* to) { std::memcpy(to, from, Bytes); });
}

template <bool Gathers>
void copy_rows(const Stretch& stretch) {
  const Lines& lines = stretch.lines;
  const Slicing::Dim row = lines.row;
  const std::int64_t from_stride = Gathers ? row.table : row.slices;
  const std::int64_t to_stride = Gathers ? row.slices : row.table;
  const CopyRow copy = row_copier(lines.problem.x.dtype);
  for_each_row<Gathers>(stretch, [&](const std::byte* from, std::byte* to) {
    if (!lines.slicing.conjugates) return copy(from, from_stride, row.size, to, to_stride);
    for (std::int64_t first = 0; first < row.size; first += row_capacity) {
      const std::int64_t count = std::min(row_capacity, row.size - first);
      const std::int64_t bytes = first * lines.slicing.unit_bytes;
      RowBuffer buffer;
      lines.load_x(from + (bytes * from_stride), from_stride, count, buffer.data());
      lines.store_out(buffer.data(), count, to + (bytes * to_stride), to_stride);
    }
  });
}

/// An element is `Parts` of T. Integers are unsigned, so that they wrap.
template <class T, int Parts>
GEMMET_INLINE void add_rows(const Stretch* stretch) {
  const Slicing::Dim row = stretch->lines.row;
  const bool conjugates = stretch->lines.slicing.conjugates;
  HugeAddends& huge = stretch->huge;
  if (row.size * Parts == 1) {
    int left_out = 0;
    for_each_row<false>(*stretch, [&](const std::byte* from, std::byte* to) {
      *reinterpret_cast<T*>(to) += unless_huge(*reinterpret_cast<const T*>(from), left_out);
    });
    return huge.note(left_out);
  }
  const auto add = [=, &huge](const std::byte* from, std::byte* to) GEMMET_INLINE_LAMBDA {
    const auto* const x = reinterpret_cast<const T*>(from);
    auto* const out = reinterpret_cast<T*>(to);
    int left_out = 0;
    if (row.slices == 1 && row.table == 1 && !conjugates) {
      for (std::int64_t i = 0; i < row.size * Parts; ++i) out[i] += unless_huge(x[i], left_out);
      return huge.note(left_out);
    }
    for (std::int64_t i = 0; i < row.size; ++i) {
      for (int part = 0; part < Parts; ++part) {
        const T addend = x[(i * row.slices * Parts) + part];
        out[(i * row.table * Parts) + part] +=
            unless_huge<T>(part == 1 && conjugates ? -addend : addend, left_out);
      }
    }
    huge.note(left_out);
  };
  for_each_row<false>(*stretch, add);
}

using MoveRows = void (*)(const Stretch&);

template <class T, int Parts>
void add_rows_in_vectors(const Stretch& stretch) {
  dispatch_avx2<add_rows<T, Parts>>()(&stretch);
}

MoveRows adder_for(DType dtype) {
  switch (dtype) {
    case DType::f32: return add_rows_in_vectors<float, 1>;
    case DType::f64: return add_rows_in_vectors<double, 1>;
    case DType::c64: return add_rows_in_vectors<float, 2>;
    case DType::c128: return add_rows_in_vectors<double, 2>;
    case DType::i32: return add_rows_in_vectors<std::uint32_t, 1>;
    case DType::i64: return add_rows_in_vectors<std::uint64_t, 1>;
    default: return nullptr;
  }
}

template <bool Gathers>
MoveRows copier_for(const Lines& lines) {
  const Slicing::Dim row = lines.row;
  const bool is_contiguous = row.size == 1 || (row.table == 1 && row.slices == 1);
  switch (is_contiguous && !lines.slicing.conjugates ? row.size * lines.slicing.unit_bytes : 0) {
    case 1: return copy_short_rows<Gathers, 1>;
    case 2: return copy_short_rows<Gathers, 2>;
    case 4: return copy_short_rows<Gathers, 4>;
    case 8: return copy_short_rows<Gathers, 8>;
    case 16: return copy_short_rows<Gathers, 16>;
    case 32: return copy_short_rows<Gathers, 32>;
    case 64: return copy_short_rows<Gathers, 64>;
    default: return copy_rows<Gathers>;
  }
}

/// Moves the rows from `begin` up to `end`, which count through each line's positions in turn.
void move_range(const Lines& lines, MoveRows move, const IndexingArguments& arguments,
                HugeAddends& huge, std::int64_t begin, std::int64_t end, std::int64_t owner = 0,
                std::int64_t owners = 1) {
  const Slicing& slicing = lines.slicing;
  const auto& [x, indices, out] = arguments.data;
  const bool gathers = lines.problem.gathers();
  const Operand& given = lines.problem.indices;
  while (begin < end) {
    const Slicing::Dim line = place_in(lines.dims, begin / slicing.count);
    const Slicing::Dim first = place_in(slicing.positions, begin % slicing.count);
    const std::int64_t count = std::min(first.size, end - begin);
    move({lines,
          (gathers ? x : out) + (line.table * slicing.unit_bytes),
          (gathers ? out : x) + ((line.slices + first.slices) * slicing.unit_bytes),
          {given, indices + (first.indices * bytes_of(given.dtype))},
          count,
          static_cast<std::uint64_t>(owner),
          static_cast<std::uint64_t>(owners),
          huge});
    begin += count;
  }
}

/// One thread writes all of a row of out, in the indices' order. Threads share out the lines, or if
/// those are few, the index values: each reads all indices, which pays only beside long rows.
void scatter_lines(const Lines& lines, MoveRows move, const IndexingArguments& arguments,
                   HugeAddends& huge) {
  const std::int64_t count = lines.slicing.count;
  const std::int64_t rows = lines.count * count;
  const std::int64_t most_owners = lines.row.size * lines.slicing.unit_bytes / 32;
  constexpr std::int64_t least_per_owner = 1 << 15;
  if (const std::int64_t wanted = std::min(most_owners, rows * lines.row.size / least_per_owner);
      wanted > lines.count && lines.count < thread_count()) {
    const std::int64_t owners = std::min<std::int64_t>(wanted, thread_count());
    return parallel_chunks(owners, [&](std::int64_t owner) {
      move_range(lines, move, arguments, huge, 0, rows, owner, owners);
    });
  }
  parallel_for(lines.count, count * lines.row.size, [&](std::int64_t begin, std::int64_t end) {
    move_range(lines, move, arguments, huge, begin * count, end * count);
  });
}

}  // namespace

Offer in_order(const IndexingProblem& problem, const Planner& /*planner*/) {
  const Lines lines{problem};
  MoveRows move = problem.gathers() ? copier_for<true>(lines) : copier_for<false>(lines);
  if (problem.operation == Indexing::scatter_add) move = adder_for(problem.x.dtype);
  if (move == nullptr) return refusal("each addition would be rounded");
  return offer_function<IndexingProblem>("in_order", [=](const IndexingArguments& arguments) {
    lines.check(arguments.data.indices);
    HugeAddends huge;
    if (!lines.problem.gathers()) {
      scatter_lines(lines, move, arguments, huge);
      return huge.add(lines, arguments);
    }
    parallel_for(lines.count * lines.slicing.count, lines.row.size,
                 [&](std::int64_t begin, std::int64_t end) {
                   move_range(lines, move, arguments, huge, begin, end);
                 });
  });
}

}  // namespace gemmet::detail::cpu
