#include "reference/indexing.hpp"

#include "reference/sums.hpp"

namespace gemmet::reference {
namespace {

std::int64_t index_in(const ConstView& indices, const Dims& place) {
  return static_cast<std::int64_t>(read(indices, place).real());
}

/// `index` with `count` of its entries, from `at` on, replaced by `middle`.
Dims spliced(const Dims& index, int at, int count, const Dims& middle) {
  Dims result;
  for (int dim = 0; dim < at; ++dim) result.push_back(index[dim]);
  for (const std::int64_t entry : middle) result.push_back(entry);
  for (int dim = at + count; dim < index.size(); ++dim) result.push_back(index[dim]);
  return result;
}

/// A sum in f32 or wider, rounded once.
Expected rounded_sum(const Sum& sum, DType dtype) {
  if (dtype == DType::i32 || dtype == DType::i64) return {sum.value};
  if (sum.has_small_integers && sum.size < exact_limit(dtype)) return exactly(sum.value, dtype);
  const Format stored = format_of(dtype);
  const double error = (1 + (2 * std::sqrt(sum.terms))) * sum.size / exact_limit(dtype);
  return {sum.value,
          error + (stored.roundoff * (size_of(sum.value) + error + stored.least_normal))};
}

}  // namespace

Expected gather(const ConstView& x, const ConstView& indices, int axis, const Dims& index) {
  if (axis < 0) axis += x.rank();
  Dims place;
  for (int dim = 0; dim < indices.rank(); ++dim) place.push_back(index[axis + dim]);
  return {read(x, spliced(index, axis, indices.rank(), {index_in(indices, place)}))};
}

Scatter::Scatter(const ConstView& x, const ConstView& indices, const ConstView& out,
                 const ScatterOptions& options)
    : x_(x),
      out_(out),
      axis_(options.axis < 0 ? options.axis + out.rank() : options.axis),
      adds_(options.add) {
  for (std::int64_t position = 0; position < indices.layout().element_count(); ++position) {
    Dims place = indices.shape();
    std::int64_t rest = position;
    for (int dim = indices.rank() - 1; dim >= 0; rest /= indices.shape()[dim--]) {
      place[dim] = rest % indices.shape()[dim];
    }
    places_[index_in(indices, place)].push_back(place);
  }
}

Expected Scatter::operator()(const Dims& index) const {
  const auto found = places_.find(index[axis_]);
  if (found == places_.end()) return {read(out_, index)};
  if (!adds_) return {read(x_, spliced(index, axis_, 1, found->second.back()))};
  Sum sum;
  sum.add(1, read(out_, index));
  for (const Dims& place : found->second) sum.add(1, read(x_, spliced(index, axis_, 1, place)));
  return rounded_sum(sum, out_.dtype());
}

Rope::Rope(const Dims& q, const ConstView& cos, const ConstView& sin,
           const RopeAndAppendOptions& options, std::int64_t page_size)
    : cos_(cos), sin_(sin), interleaved_(options.interleaved) {
  const std::optional<ConstView>& starts = options.query_starts;
  const std::int64_t sequences = starts ? starts->shape()[0] - 1 : q[0];
  for (std::int64_t sequence = 0; sequence < sequences; ++sequence) {
    const std::int64_t batch = starts ? 0 : sequence;
    const std::int64_t begin = starts ? index_in(*starts, {sequence}) : 0;
    const std::int64_t end = starts ? index_in(*starts, {sequence + 1}) : q[2];
    for (std::int64_t row = begin; row < end; ++row) {
      const std::int64_t position =
          options.positions ? index_in(*options.positions, {batch, row}) : row - begin;
      if (position < 0) continue;
      positions_[{batch, row}] = position;
      Pair slot{sequence, position};
      if (options.page_table) {
        slot = {index_in(*options.page_table, {sequence, position / page_size}),
                position % page_size};
      }
      tokens_[slot] = {batch, row};
    }
  }
}

Expected Rope::out(const ConstView& q, const Dims& index) const {
  const auto found = positions_.find({index[0], index[2]});
  if (found == positions_.end()) return {0};
  const std::int64_t pairs = cos_.shape()[1];
  const std::int64_t place = index[3];
  if (place >= 2 * pairs) return {read(q, index)};
  const bool is_second = interleaved_ ? place % 2 == 1 : place >= pairs;
  const Dims angle{found->second, interleaved_ ? place / 2 : place % pairs};
  Dims partner = index;
  partner[3] += (is_second ? -1 : 1) * (interleaved_ ? 1 : pairs);
  Sum sum;
  sum.add(read(q, index), read(cos_, angle));
  sum.add(read(q, partner), (is_second ? 1.0 : -1.0) * read(sin_, angle).real());
  return rounded_sum(sum, q.dtype());
}

Expected Rope::k_cache(const ConstView& k, const ConstView& cache, const Dims& index) const {
  const auto found = tokens_.find({index[0], index[2]});
  if (found == tokens_.end()) return {read(cache, index)};
  return out(k, {found->second.first, index[1], found->second.second, index[3]});
}

Expected Rope::v_cache(const ConstView& v, const ConstView& cache, const Dims& index) const {
  const auto found = tokens_.find({index[0], index[2]});
  if (found == tokens_.end()) return {read(cache, index)};
  return {read(v, {found->second.first, index[1], found->second.second, index[3]})};
}

}  // namespace gemmet::reference
