#include "backends/cpu/row_gemm/row_groups.hpp"

#include "core/bad_index.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {

RowGroups::RowGroups(const RowGemm& gemm, const RowGemmExtras<std::byte*>& data)
    : groups_(count_of(gemm.groups)),
      rows_(count_of(gemm.rows)),
      has_ends_(gemm.ends),
      ends_(gemm.ends, data.ends),
      ends_stride_(gemm.ends.stride(0)),
      take_(gemm.take, data.take),
      take_stride_(gemm.take.stride(0)) {
  for (std::int64_t group = 0; has_ends_ && group < groups_; ++group) {
    const std::int64_t start = start_of(group);
    const std::int64_t end = start_of(group + 1);
    if (end < start || end > rows_) refuse_index(BadIndex::ends, group, end, start, rows_);
  }
  const std::int64_t tokens = gemm.a.size(-2);
  for (std::int64_t row = 0, end = gemm.take ? used_rows() : 0; row < end; ++row) {
    const std::int64_t token = taken(row);
    if (token < 0 || token >= tokens) refuse_index(BadIndex::take, row, token, 0, tokens - 1);
  }
}

std::int64_t RowGroups::count_slabs(std::int64_t height) const {
  if (!has_ends_) return groups_ * divide_up(rows_, height);
  std::int64_t count = 0;
  for (std::int64_t group = 0; group < groups_; ++group) count += divide_up(rows_of(group), height);
  return count;
}

Slab RowGroups::slab_at(std::int64_t number, std::int64_t height, Cursor& cursor) const {
  const auto slabs = [&] { return divide_up(rows_of(cursor.group), height); };
  if (!has_ends_) cursor = {number / slabs(), number - (number % slabs())};
  if (number < cursor.first_slab) cursor = {};
  for (; number >= cursor.first_slab + slabs(); ++cursor.group) cursor.first_slab += slabs();
  const std::int64_t rows = rows_of(cursor.group);
  // A group's slabs are nearly equal.
  const auto start = [&, count = slabs()](std::int64_t slab) {
    return (slab * (rows / count)) + std::min(slab, rows % count);
  };
  const std::int64_t slab = number - cursor.first_slab;
  return {cursor.group, (has_ends_ ? start_of(cursor.group) : 0) + start(slab),
          start(slab + 1) - start(slab)};
}

}  // namespace gemmet::detail::cpu
