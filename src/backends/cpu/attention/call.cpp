#include "backends/cpu/attention/call.hpp"

#include <cmath>
#include <gemmet/float16.hpp>

#include "backends/cpu/common/row_ops.hpp"
#include "core/bad_index.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cpu::attention {
namespace {

std::int64_t index_at_offset(const Operand& indices, const std::byte* data, std::int64_t offset) {
  if (indices.dtype == DType::i32) return reinterpret_cast<const std::int32_t*>(data)[offset];
  return reinterpret_cast<const std::int64_t*>(data)[offset];
}

std::int64_t entry_of(const Operand& indices, const std::byte* data, std::int64_t entry) {
  return index_at_offset(indices, data, entry * indices.stride(0));
}

void check_starts(const Operand& starts, const std::byte* data, std::int64_t rows, BadIndex which) {
  std::int64_t least = 0;
  for (std::int64_t entry = 0; entry < starts.size(0); ++entry) {
    const std::int64_t start = entry_of(starts, data, entry);
    if (start < least || start > rows) refuse_index(which, entry, start, least, rows);
    least = start;
  }
}

std::int64_t stride_or_0(const Operand& operand, int dim) {
  return dim < operand.rank() ? operand.stride(dim) : 0;
}

}  // namespace

HeadArray::HeadArray(const Operand& operand, std::byte* first)
    : data(first),
      element_bytes(bytes_of(operand.dtype)),
      batch(stride_or_0(operand, 0)),
      head(stride_or_0(operand, 1)),
      row(stride_or_0(operand, 2)),
      column(stride_or_0(operand, 3)) {}

Call::Call(const AttentionProblem& its_problem, const AttentionArguments& its_arguments)
    : problem(its_problem),
      arguments(its_arguments),
      q(problem.q, arguments.data.q),
      k(problem.k, arguments.data.k),
      v(problem.v, arguments.data.v),
      mask(problem.mask, arguments.data.mask),
      out(problem.out, arguments.data.out),
      logsumexp_(problem.logsumexp, arguments.data.logsumexp) {
  check_starts(problem.query_starts, arguments.data.query_starts, problem.queries(),
               BadIndex::query_starts);
  check_starts(problem.key_starts, arguments.data.key_starts, problem.keys(), BadIndex::key_starts);
  if (problem.page_table) check_pages();
}

void Call::check_pages() const {
  const std::int64_t page_size = problem.k.size(2);
  const std::int64_t all_pages = problem.k.size(0);
  for (std::int64_t index = 0; index < problem.sequences(); ++index) {
    const Sequence own = sequence(index);
    const Extent keys = own.queries.size() > 0 ? band(own, own.queries) : Extent{};
    if (keys.size() == 0) continue;
    const std::int64_t first =
        problem.page_table.stride(0) == 0 ? 0 : index * problem.page_table.size(1);
    const std::int64_t last = (keys.end - 1) / page_size;
    for (std::int64_t entry = keys.begin / page_size; entry <= last; ++entry) {
      const std::int64_t page = page_at(index, entry);
      if (page >= 0 && page < all_pages) continue;
      refuse_index(BadIndex::page_table, first + entry, page, 0, all_pages - 1);
    }
  }
}

std::int64_t Call::query_start(std::int64_t index) const {
  return entry_of(problem.query_starts, arguments.data.query_starts, index);
}

Sequence Call::sequence(std::int64_t index) const {
  Sequence own{index, {0, problem.queries()}, {0, problem.keys()}};
  if (problem.query_starts) own.queries = {query_start(index), query_start(index + 1)};
  if (problem.key_starts) {
    own.keys = {entry_of(problem.key_starts, arguments.data.key_starts, index),
                entry_of(problem.key_starts, arguments.data.key_starts, index + 1)};
  }
  if (problem.lengths) {
    const std::int64_t length = entry_of(problem.lengths, arguments.data.lengths, index);
    own.keys.end = own.keys.begin + std::clamp<std::int64_t>(length, 0, own.keys.size());
  }
  return own;
}

Extent Call::band(const Sequence& sequence, const Extent& rows) const {
  const Extent all{0, sequence.keys.size()};
  const std::int64_t shift =
      problem.from_bottom_right ? all.end - sequence.queries.end : -sequence.queries.begin;
  Extent kept = all;
  if (problem.before != AttentionProblem::unbounded) {
    kept.begin = rows.begin + shift - problem.before;
  }
  if (problem.after != AttentionProblem::unbounded) kept.end = rows.end + shift + problem.after;
  return kept.within(all);
}

std::int64_t Call::page_at(std::int64_t sequence, std::int64_t entry) const {
  const Operand& table = problem.page_table;
  return index_at_offset(table, arguments.data.page_table,
                         (sequence * table.stride(0)) + (entry * table.stride(1)));
}

Call::Run Call::run_from(const Sequence& sequence, const Extent& keys) const {
  if (!problem.page_table) {
    return {sequence.index, {sequence.keys.begin + keys.begin, sequence.keys.begin + keys.end}};
  }
  const std::int64_t page_size = problem.k.size(2);
  const std::int64_t row = keys.begin % page_size;
  return {page_at(sequence.index, keys.begin / page_size),
          {row, std::min(page_size, row + keys.size())}};
}

double Call::sink(std::int64_t head) const {
  if (!problem.sinks) return -HUGE_VAL;
  const auto read = [&]<class T>(T) {
    return reinterpret_cast<const T*>(arguments.data.sinks)[head * problem.sinks.stride(0)];
  };
  switch (problem.sinks.dtype) {
    case DType::f16: return static_cast<float>(read(Float16{}));
    case DType::bf16: return static_cast<float>(read(BFloat16{}));
    case DType::f32: return read(float{});
    default: return read(double{});
  }
}

void Call::store_logsumexp(const Sequence& sequence, const Query& query, double value) const {
  std::byte* const to = logsumexp_.at(sequence, query);
  if (problem.logsumexp.dtype == DType::f64) {
    *reinterpret_cast<double*>(to) = value;
  } else {
    *reinterpret_cast<float*>(to) = static_cast<float>(value);
  }
}

void Call::clear_spare_rows() const {
  if (!problem.query_starts) return;
  const CopyRow copy = row_copier(problem.out.dtype);
  alignas(double) constexpr std::array<std::byte, sizeof(double)> zero{};
  for (const Extent& rows :
       {Extent{0, query_start(0)}, Extent{query_start(problem.sequences()), problem.queries()}}) {
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      for (std::int64_t head = 0; head < problem.query_heads(); ++head) {
        copy(zero.data(), 0, problem.value_size(), out.at(0, head, row), out.column);
        if (problem.logsumexp) store_logsumexp({}, {head, row, {}}, -HUGE_VAL);
      }
    }
  }
}

}  // namespace gemmet::detail::cpu::attention
