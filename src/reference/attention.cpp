#include "reference/attention.hpp"

#include <algorithm>
#include <bit>
#include <tuple>

#include "reference/attention_terms.hpp"
#include "reference/sums.hpp"

namespace gemmet::reference {
namespace {

constexpr double left_out = -std::numeric_limits<double>::infinity();
/// A score so far below the largest has no weight, even in f64.
constexpr double weightless = 750;

using Line = std::vector<double>;

Source source_of(const ConstView& view) {
  return {view.layout(), [dtype = view.dtype(), data = view.data()](
                             std::int64_t offset, std::int64_t stride, std::span<double> line) {
            for (double& value : line) {
              value = element(dtype, data, offset, false).real();
              offset += stride;
            }
          }};
}

/// Reads along the last dimension, from `index` on. It broadcasts.
void read_line(const Source& source, std::initializer_list<std::int64_t> index,
               std::span<double> line) {
  const Layout& layout = source.layout;
  std::int64_t offset = 0;
  std::int64_t stride = 0;
  const std::int64_t* at = index.end() - layout.rank();
  for (int dim = 0; dim < layout.rank(); ++dim) {
    stride = layout.shape()[dim] == 1 ? 0 : layout.strides()[dim];
    offset += at[dim] * stride;
  }
  source.read(offset, stride, line);
}

double value_at(const Source& source, std::initializer_list<std::int64_t> index) {
  double value = 0;
  read_line(source, index, {&value, 1});
  return value;
}

std::int64_t index_in(const Source& source, std::initializer_list<std::int64_t> index) {
  return static_cast<std::int64_t>(std::clamp(value_at(source, index), -0x1p62, 0x1p62));
}

/// A query's sequence, and its place among that sequence's queries.
struct Query {
  std::int64_t sequence;
  std::int64_t place;
  std::int64_t queries;
};

std::optional<Query> find_query(const AttentionInputs& inputs, const Dims& index) {
  if (!inputs.query_starts) return Query{index[0], index[2], inputs.q.layout.shape()[2]};
  const Source& starts = *inputs.query_starts;
  for (std::int64_t sequence = 0; sequence + 1 < starts.layout.shape()[0]; ++sequence) {
    const std::int64_t begin = index_in(starts, {sequence});
    const std::int64_t end = index_in(starts, {sequence + 1});
    if (begin <= index[2] && index[2] < end) return Query{sequence, index[2] - begin, end - begin};
  }
  return std::nullopt;
}

bool is_in_band(const AttentionOptions& options, const Query& query, std::int64_t key,
                std::int64_t keys) {
  const std::int64_t ahead =
      key - query.place - (options.causal == Causal::top_left ? 0 : keys - query.queries);
  const SlidingWindow window = options.window.value_or(SlidingWindow{});
  return (options.causal == Causal::none || ahead <= 0) && ahead <= window.after.value_or(ahead) &&
         -ahead <= window.before.value_or(-ahead);
}

std::vector<Term> kept_keys(const AttentionInputs& inputs, const AttentionOptions& options,
                            const Query& query, const Dims& index) {
  const std::int64_t rows = inputs.k.layout.shape()[2];
  std::int64_t first = 0;
  std::int64_t keys = inputs.page_table ? rows * inputs.page_table->layout.shape()[1] : rows;
  if (inputs.key_starts) {
    first = index_in(*inputs.key_starts, {query.sequence});
    keys = index_in(*inputs.key_starts, {query.sequence + 1}) - first;
  }
  if (inputs.lengths) {
    keys = std::clamp<std::int64_t>(index_in(*inputs.lengths, {query.sequence}), 0, keys);
  }
  Line mask(static_cast<std::size_t>(keys));
  if (inputs.mask) read_line(*inputs.mask, {index[0], index[1], index[2], first}, mask);
  const bool is_boolean = inputs.mask && inputs.mask->layout.dtype() == DType::u8;

  std::vector<Term> terms;
  for (std::int64_t key = 0; key < keys; ++key) {
    const double entry = mask[static_cast<std::size_t>(key)];
    if (!is_in_band(options, query, key, keys) || entry == (is_boolean ? 0 : left_out)) continue;
    Term term{query.sequence, first + key, first + key, is_boolean ? 0 : entry};
    if (inputs.page_table) {
      term.batch = index_in(*inputs.page_table, {query.sequence, key / rows});
      term.row = key % rows;
    }
    terms.push_back(term);
  }
  return terms;
}

bool are_small_integers(const Line& line) { return std::ranges::all_of(line, is_small_integer); }

/// The dot product, and the sum of its addends' magnitudes.
template <class Real>
std::pair<Long, Long> dot_of(const Line& q, const Line& k) {
  Real dot = 0;
  Real size = 0;
  for (std::size_t d = 0; d < q.size(); ++d) {
    dot += Real{q[d]} * k[d];
    size += std::abs(Real{q[d]} * k[d]);
  }
  return {dot, size};
}

void set_score(Term& term, const Line& q, const Line& k, const AttentionOptions& options,
               double roundoff) {
  auto [dot, size] = dot_of<double>(q, k);
  if (!std::isfinite(size)) std::tie(dot, size) = dot_of<Long>(q, k);
  const auto head_size = static_cast<double>(q.size());
  const double scale = options.scale.value_or(1 / std::sqrt(head_size));
  term.is_repeatable =
      size * scale == 0 || (size * roundoff < 1 && are_small_integers(q) && are_small_integers(k));
  Long score = scale * dot;
  // An infinite product is the same in any order, and a softcap makes it finite.
  Long error = term.is_repeatable || !std::isfinite(dot)
                   ? 0
                   : roundoff * (8 + (2 * std::sqrt(head_size))) * std::abs(scale) * size;
  if (options.softcap) {
    const Long tangent = std::tanh(score / *options.softcap);
    // Far out, the slope is 0 whatever the error.
    const Long least = std::max<Long>(std::abs(score) - error, 0) / *options.softcap;
    const Long slope_drift = std::min(2 * error / *options.softcap, 4 * std::exp(-2 * least));
    score = *options.softcap * tangent;
    term.slope = static_cast<double>(1 - (tangent * tangent));
    term.slope_error = static_cast<double>(slope_drift) + (24 * roundoff);
    if (score != 0) error += 8 * roundoff * std::min<Long>(*options.softcap, 32 * std::abs(score));
  }
  // A mask of the least finite number absorbs the score.
  if (std::abs(score) + error < roundoff * std::abs(term.added) / 8) {
    score = 0;
    term.is_repeatable = true;
  }
  term.score = score + term.added;
  if (!std::isfinite(term.score)) return;
  term.error = error + (4 * roundoff * std::abs(score)) + (4 * roundoff * std::abs(term.added));
}

/// Sums over the terms for one output, with weights that are 1 at the largest score.
struct Column {
  Long total = 0;
  Long size = 0;
  Long squares = 0;
  /// How far the weights' errors can move the total.
  Long drift = 0;
  double largest = 0;
};

/// The softmax of one query, its weighted sums of values, and their error bounds.
class WeightedSums {
 public:
  WeightedSums(DType dtype, const Term& top, std::size_t columns)
      : dtype_(dtype), roundoff_(1 / exact_limit(dtype)), top_(top), columns_(columns) {}

  void add(const Term& term, const Line& v) {
    const Long gap = term.score == left_out ? left_out : term.score - top_.score;
    const bool is_tie = &term == &top_ || (gap == 0 && term.added == top_.added &&
                                           term.is_repeatable && top_.is_repeatable);
    const double weight = std::exp(static_cast<double>(gap));
    double least = weight;
    double drift = 0;
    if (!is_tie && gap != left_out) {
      // Softmax ignores a shift, so only the error of the gap counts.
      const Long error = term.error + top_.error + (8 * roundoff_) - (4 * roundoff_ * gap);
      least = std::exp(static_cast<double>(gap - error));
      drift = std::exp(std::min(static_cast<double>(gap + error), 50.0)) - weight +
              std::min(weight, least_weight());
      has_only_ties_ = has_only_ties_ && gap + error < -weightless;
    }
    has_small_integers_ = has_small_integers_ && are_small_integers(v);
    count_ += 1;
    sum_ += weight;
    least_sum_ += least;
    drift_ += drift;
    for (std::size_t at = 0; at < v.size(); ++at) {
      Column& column = columns_[at];
      const Long addend = weight * v[at];
      column.total += addend;
      column.size += std::abs(addend);
      column.squares += addend * addend;
      column.drift += drift * std::abs(v[at]);
      column.largest = std::max(column.largest, std::abs(v[at]));
    }
  }

  AttentionRow row() const {
    AttentionRow row{{}, {left_out}};
    for (const Column& column : columns_) row.out.push_back(expected(column));
    if (sum_ == 0) return row;
    const double logarithm = std::log(sum_);
    row.logsumexp = {
        static_cast<double>(top_.score + logarithm),
        static_cast<double>(top_.error + std::log1p(drift_ / least_sum_) + summing() +
                            weight_rounding() + (8 * roundoff_ * std::abs(top_.score)) +
                            (8 * roundoff_ * logarithm))};
    return row;
  }

 private:
  /// Smaller weights may be flushed.
  double least_weight() const {
    return dtype_ == DType::f16 ? 0x1p-25 : 2 * format_of(dtype_).least_normal;
  }
  double summing() const { return roundoff_ * (16 + (4 * std::sqrt(count_))); }
  /// Weights are rounded to v's dtype, as tensor cores need. That of a tie is 1, but for the
  /// rounding of the largest score, which an FMA may leave in the exponent.
  double weight_rounding() const {
    const double roundoff = format_of(dtype_).roundoff;
    return has_only_ties_
               ? std::min(roundoff, static_cast<double>(4 * roundoff_ * std::abs(top_.score)))
               : roundoff;
  }

  Expected expected(const Column& column) const {
    const auto value = static_cast<double>(column.total / (sum_ == 0 ? 1 : sum_));
    if (sum_ == 0 || !std::isfinite(value)) return {value};
    if (has_only_ties_ && top_.score == 0 && has_small_integers_ && column.size * roundoff_ < 1 &&
        std::has_single_bit(static_cast<std::uint64_t>(sum_))) {
      return exactly(value, dtype_);
    }
    // The weights' roundings are independent, so they grow like a random walk.
    const Long rounding = std::min(column.size, 4 * std::sqrt(column.squares));
    const auto error = static_cast<double>(
        std::min<Long>(((column.drift + (drift_ * std::abs(value))) / least_sum_) +
                           (((summing() * column.size) + (weight_rounding() * rounding)) / sum_) +
                           (weight_rounding() * std::abs(value)),
                       column.largest + std::abs(value)));
    const Format format = format_of(dtype_);
    return {value, error + (format.roundoff * std::abs(value)) +
                       (format.roundoff * (error + format.least_normal))};
  }

  DType dtype_;
  double roundoff_;
  const Term& top_;
  std::vector<Column> columns_;
  double count_ = 0;
  double sum_ = 0;
  double least_sum_ = 0;
  double drift_ = 0;
  bool has_only_ties_ = true;
  bool has_small_integers_ = true;
};

}  // namespace

AttentionInputs attention_inputs(const ConstView& q, const ConstView& k, const ConstView& v,
                                 const AttentionOptions& options) {
  const auto optional = [](const std::optional<ConstView>& view) {
    return view ? std::optional{source_of(*view)} : std::nullopt;
  };
  return {source_of(q),
          source_of(k),
          source_of(v),
          optional(options.mask),
          optional(options.sinks),
          optional(options.lengths),
          optional(options.page_table),
          optional(options.query_starts),
          optional(options.key_starts)};
}

std::vector<Term> terms_of(const AttentionInputs& inputs, const AttentionOptions& options,
                           const Dims& index) {
  const std::optional<Query> query = find_query(inputs, index);
  if (!query) return {};
  const double roundoff = 1 / exact_limit(inputs.q.layout.dtype());
  const std::int64_t key_head = key_head_of(inputs, index[1]);
  Line q(static_cast<std::size_t>(inputs.q.layout.shape()[3]));
  Line k(q.size());
  read_line(inputs.q, {index[0], index[1], index[2], 0}, q);
  std::vector<Term> terms = kept_keys(inputs, options, *query, index);
  for (Term& term : terms) {
    read_line(inputs.k, {term.batch, key_head, term.row, 0}, k);
    set_score(term, q, k, options, roundoff);
  }
  const double sink = inputs.sinks ? value_at(*inputs.sinks, {index[1]}) : left_out;
  if (sink != left_out) {
    terms.push_back({.added = sink, .score = sink, .error = 4 * roundoff * std::abs(sink)});
  }
  return terms;
}

AttentionRow attention(const AttentionInputs& inputs, const AttentionOptions& options,
                       const Dims& index) {
  const DType dtype = inputs.q.layout.dtype();
  const std::int64_t key_head = key_head_of(inputs, index[1]);
  Line v(static_cast<std::size_t>(inputs.v.layout.shape()[3]));
  const std::vector<Term> terms = terms_of(inputs, options, index);
  if (terms.empty()) return {std::vector<Expected>(v.size()), {left_out}};

  WeightedSums sums{dtype, *std::ranges::max_element(terms, {}, &Term::score), v.size()};
  for (const Term& term : terms) {
    if (term.row < 0) {
      std::ranges::fill(v, 0);
    } else {
      read_line(inputs.v, {term.batch, key_head, term.row, 0}, v);
    }
    sums.add(term, v);
  }
  return sums.row();
}

}  // namespace gemmet::reference
