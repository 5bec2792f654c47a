#include "support/attention_case.hpp"

#include <fmt/core.h>

#include <numeric>
#include <random>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "ops/attention.hpp"
#include "reference/attention.hpp"
#include "reference/sums.hpp"
#include "tune/samples.hpp"

namespace gemmet::test {
namespace {

double quarter_of_range(DType dtype) { return dtype == DType::f64 ? 0x1p1022 : 0x1p126; }

using Mask = AttentionCase::Mask;
using Indices = AttentionCase::Indices;

constexpr double largest_v = 64;

std::int64_t pages_of(const AttentionCase& call) {
  return detail::divide_up(call.keys, call.page_size);
}

std::int64_t key_count(const AttentionCase& call) {
  return call.page_size > 0 ? pages_of(call) * call.page_size : call.keys;
}

Dims query_shape(const AttentionCase& call) {
  return {call.query_starts.empty() ? call.sequences : 1, call.key_heads * call.group,
          call.queries};
}

Dims cache_shape(const AttentionCase& call, std::int64_t size) {
  // Two pages belong to no sequence.
  if (call.page_size > 0) {
    return {(call.sequences * pages_of(call)) + 2, call.key_heads, call.page_size, size};
  }
  const bool is_one = call.shares_keys || !call.key_starts.empty();
  return {is_one ? 1 : call.sequences, call.key_heads, call.keys, size};
}

/// A mask that leaves keys out leaves these out for every query, unless it repeats its columns.
bool is_dead_column(const AttentionCase& call, std::int64_t column) {
  return (column + call.seed) % 7 == 0 || (call.seed % 3 == 0 && column < key_count(call) / 2);
}

void fill_rows(const View& array, std::int64_t batch, std::int64_t row, double value) {
  for (std::int64_t head = 0; head < array.shape()[1]; ++head) {
    for (std::int64_t d = 0; d < array.shape()[3]; ++d) write(array, {batch, head, row, d}, value);
  }
}

std::string list_text(const char* name, const Indices& values) {
  std::string text = values.empty() ? "" : fmt::format("\n  {} =", name);
  for (const std::int64_t value : values) text += fmt::format(" {}", value);
  return text;
}

template <class Number>
std::string or_none(const std::optional<Number>& number) {
  return number ? fmt::format("{}", *number) : "none";
}

}  // namespace

AttentionArrays::AttentionArrays(Context& ctx, const AttentionCase& call)
    : q(ctx, call.dtype, detail::joined(query_shape(call), {call.head_size}), call.q, call.seed),
      k(ctx, call.dtype, cache_shape(call, call.head_size), call.k, call.seed + 1),
      v(ctx, call.dtype, cache_shape(call, call.value_size), call.v, call.seed + 2),
      out(ctx, call.dtype, detail::joined(query_shape(call), {call.value_size}), call.out, 0),
      ctx_(ctx),
      call_(call) {
  const auto make = [&](bool is_present, DType dtype, const Dims& shape, const Placement& place) {
    return is_present ? std::make_unique<Array>(ctx, dtype, shape, place, call.seed + 3) : nullptr;
  };
  const DType wide = detail::accumulator_of(call.dtype);
  const DType logits = call.has_wide_logits ? wide : call.dtype;
  Dims mask_shape = detail::joined(query_shape(call), {key_count(call)});
  for (unsigned dim = 0; dim < 4; ++dim) {
    if ((call.mask_broadcasts & (1U << dim)) != 0) mask_shape[dim] = 1;
  }
  const Placement spaced{.step = call.index_step};
  const auto indices = [&](const Indices& values) {
    return make(!values.empty(), call.index_dtype, {values.size()}, spaced);
  };
  mask = make(call.mask != Mask::none, call.mask == Mask::boolean ? DType::u8 : logits, mask_shape,
              call.mask_placement);
  sinks = make(call.has_sinks, logits, {call.key_heads * call.group}, spaced);
  lengths = indices(call.lengths);
  if (call.page_size > 0) {
    page_table = make(true, call.index_dtype, {call.sequences, pages_of(call)}, spaced);
  }
  query_starts = indices(call.query_starts);
  key_starts = indices(call.key_starts);
  logsumexp = make(call.has_logsumexp, wide, query_shape(call), call.logsumexp);
  fill_values();
  spoil();
  change_to(call);
}

void AttentionArrays::fill_values() {
  using Data = AttentionCase::Data;
  const auto multiply = [](Array* array, double factor) {
    if (array != nullptr) array->edit([factor](auto value) { return factor * value; });
  };
  for (Array* const output : {&out, logsumexp.get()}) multiply(output, std::nan(""));
  multiply(sinks.get(), call_.data == Data::fractions ? 6 : 0);
  if (call_.has_huge_values) {
    v.edit([&](auto value) { return (2.0 + value) * quarter_of_range(call_.dtype); });
  }
  if (call_.data == Data::fractions) {
    multiply(&k, call_.magnitude);
    return multiply(&q, 6 * call_.magnitude);
  }
  q.make_integers(1);
  multiply(&q, call_.data == Data::equal_scores ? 0 : 32);
  if (call_.data == Data::tied_scores) {
    k.make_integers(1);
    multiply(&k, 32);
  }
  v.make_integers(largest_v);
}

void AttentionArrays::change_to(const AttentionCase& call) {
  call_ = call;
  for (const auto& [array, values] : {std::pair{lengths.get(), &call.lengths},
                                      {query_starts.get(), &call.query_starts},
                                      {key_starts.get(), &call.key_starts}}) {
    for (std::size_t at = 0; at < values->size(); ++at) {
      write(array->initial(), {at}, static_cast<double>((*values)[at]));
    }
  }
  if (page_table) fill_page_table();
  if (mask) fill_mask();
  if (call.unused) fill_unused(*call.unused);
  for (Array* const input : inputs()) {
    if (input != nullptr) input->reset();
  }
}

AttentionArrays::Range AttentionArrays::keys_of(std::int64_t sequence) const {
  const auto at = static_cast<std::size_t>(sequence);
  Range range{0, key_count(call_)};
  if (key_starts) range = {call_.key_starts[at], call_.key_starts[at + 1]};
  if (lengths) range.end = std::clamp(range.begin + call_.lengths[at], range.begin, range.end);
  return range;
}

void AttentionArrays::fill_page_table() {
  std::vector<double> pages(static_cast<std::size_t>(k.initial().shape()[0]));
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, std::mt19937{call_.seed});
  const View table = page_table->initial();
  auto next = pages.begin();
  for (const Dims& index : detail::every_index(table.shape())) {
    const bool is_used = index[1] * call_.page_size < keys_of(index[0]).end;
    const double garbage = index[1] % 2 == 0 ? -7 : 2e9;
    write(table, index, is_used ? *next++ : garbage);
  }
}

void AttentionArrays::fill_mask() {
  const View view = mask->initial();
  const bool is_boolean = call_.mask == Mask::boolean;
  double hidden = is_boolean ? 0 : -std::numeric_limits<double>::infinity();
  if (call_.mask == Mask::least) hidden = -reference::format_of(view.dtype()).most;
  const double spread = call_.data == AttentionCase::Data::fractions ? 1.0 / 64 : 0;
  std::minstd_rand generator{call_.seed + 1};
  Dims index = detail::filled(4, 0);
  for (std::int64_t left = view.layout().element_count(); left > 0; --left) {
    const auto byte = static_cast<double>(1 + (generator() % 255));
    const bool is_hidden = generator() % 4 == 0 || index[2] % 11 == 5 ||
                           (view.shape()[3] > 1 && is_dead_column(call_, index[3]));
    const double kept = is_boolean ? byte : (byte - 128) * spread;
    write(view, index, is_hidden && call_.mask != Mask::bias ? hidden : kept);
    detail::advance(index, view.shape());
  }
}

/// By k's batch and row.
std::vector<bool> AttentionArrays::used_key_rows() {
  const Dims shape = k.initial().shape();
  std::vector<bool> is_used(static_cast<std::size_t>(shape[0] * shape[2]));
  const bool hides_columns = (call_.mask == Mask::boolean || call_.mask == Mask::added) &&
                             mask->initial().shape()[3] > 1 && call_.mask_placement.repeated == 0;
  const AttentionOptions& given = call_.options;
  const SlidingWindow window = given.window.value_or(SlidingWindow{});
  for (std::int64_t sequence = 0; sequence < call_.sequences; ++sequence) {
    const auto at = static_cast<std::size_t>(sequence);
    const std::int64_t queries =
        query_starts ? call_.query_starts[at + 1] - call_.query_starts[at] : call_.queries;
    const auto [begin, end] = keys_of(sequence);
    const std::int64_t first_place = given.causal == Causal::top_left ? begin : end - queries;
    for (std::int64_t key = begin; key < end && queries > 0; ++key) {
      if (window.before && first_place - key > *window.before) continue;
      if (given.causal != Causal::none && key >= first_place + queries) continue;
      if (hides_columns && is_dead_column(call_, key)) continue;
      std::int64_t batch = shape[0] == 1 ? 0 : sequence;
      if (page_table) {
        batch =
            std::lround(reference::read(page_table->initial(), {sequence, key / shape[2]}).real());
      }
      is_used[static_cast<std::size_t>((batch * shape[2]) + (key % shape[2]))] = true;
    }
  }
  return is_used;
}

void AttentionArrays::fill_unused(double value) {
  // An element that is repeated is used somewhere.
  if ((call_.q.repeated | call_.k.repeated | call_.v.repeated) != 0) return;
  const std::vector<bool> is_used = used_key_rows();
  const std::int64_t rows = k.initial().shape()[2];
  for (std::int64_t at = 0; at < std::ssize(is_used); ++at) {
    if (is_used[static_cast<std::size_t>(at)]) continue;
    for (Array* const array : {&k, &v}) fill_rows(array->initial(), at / rows, at % rows, value);
  }
  for (std::int64_t row = 0; row < call_.queries && query_starts; ++row) {
    if (row >= call_.query_starts.front() && row < call_.query_starts.back()) continue;
    fill_rows(q.initial(), 0, row, value);
  }
}

void AttentionArrays::spoil() {
  if (call_.spoilt == AttentionCase::Spoilt::none) return;
  const View view = std::array{&q, &k, &v}[static_cast<std::size_t>(call_.spoilt) - 1]->initial();
  const std::int64_t count = view.layout().element_count();
  std::mt19937 generator{call_.seed};
  for (std::int64_t done = 0; done < std::min<std::int64_t>(count, 3); ++done) {
    const std::int64_t position = static_cast<std::int64_t>(generator()) % count;
    write(view, detail::index_at(position, view.shape()), call_.spoilt_value);
  }
}

AttentionOptions AttentionArrays::options(View (Array::*side)()) {
  const auto view = [side](const std::unique_ptr<Array>& array) {
    return array ? std::optional{((*array).*side)()} : std::nullopt;
  };
  AttentionOptions result = call_.options;
  result.mask = view(mask);
  result.sinks = view(sinks);
  result.lengths = view(lengths);
  result.page_table = view(page_table);
  result.query_starts = view(query_starts);
  result.key_starts = view(key_starts);
  result.logsumexp = view(logsumexp);
  return result;
}

std::vector<Output> AttentionArrays::outputs(double most_work) {
  const AttentionOptions on_host = options(&Array::initial);
  const reference::AttentionInputs sources =
      reference::attention_inputs(q.initial(), k.initial(), v.initial(), on_host);
  const Dims rows = query_shape(call_);
  const auto row_work =
      static_cast<double>((key_count(call_) + 8) * (call_.head_size + call_.value_size + 16));
  const auto count = static_cast<std::int64_t>(std::max(most_work / row_work, 12.0));

  std::vector<Output> all{{&out, {}}};
  if (logsumexp) all.push_back({logsumexp.get(), {}});
  const auto expect = [](Output& output, const Dims& index, const reference::Expected& expected) {
    output.samples.push_back(index);
    output.expected.push_back(expected);
  };
  for (const Dims& index : detail::sample_indices(rows, count)) {
    const reference::AttentionRow row = reference::attention(sources, on_host, index);
    std::int64_t column = 0;
    for (const reference::Expected& expected : row.out) {
      expect(all[0], detail::joined(index, {column++}), expected);
    }
    if (logsumexp) expect(all[1], index, row.logsumexp);
  }
  if (detail::count_of(rows) <= count || call_.spoilt != AttentionCase::Spoilt::none) return all;
  // Any row is a weighted mean of values, so a NaN shows that it was not written.
  const double ordinary = call_.data == AttentionCase::Data::fractions ? 1 : largest_v;
  const double hull = 1.01 * (call_.has_huge_values ? 3 * quarter_of_range(call_.dtype) : ordinary);
  std::int64_t column = 0;
  for (const Dims& index : detail::every_index(rows)) {
    expect(all[0], detail::joined(index, {column++ % call_.value_size}), {0, hull});
  }
  return all;
}

void AttentionArrays::run() {
  attention(ctx_, q.on_device(), k.on_device(), v.on_device(), out.on_device(),
            options(&Array::on_device));
}

detail::Call AttentionArrays::checked() {
  return detail::check_attention(detail::ContextState::of(ctx_), q.on_device(), k.on_device(),
                                 v.on_device(), out.on_device(), options(&Array::on_device));
}

std::vector<Array*> AttentionArrays::inputs() {
  return {&q,
          &k,
          &v,
          mask.get(),
          sinks.get(),
          lengths.get(),
          page_table.get(),
          query_starts.get(),
          key_starts.get()};
}

std::string AttentionArrays::text() const {
  const auto name_of = [](auto value, std::initializer_list<const char*> names) {
    return names.begin()[static_cast<std::size_t>(value)];
  };
  const AttentionOptions& given = call_.options;
  const SlidingWindow window = given.window.value_or(SlidingWindow{});
  std::string text = fmt::format(
      "causal {}, window {} {}, scale {}, softcap {}, mask {}; {} of {}, unused {}, {} in {}, seed "
      "{}",
      name_of(given.causal, {"none", "top_left", "bottom_right"}), or_none(window.before),
      or_none(window.after), or_none(given.scale), or_none(given.softcap),
      name_of(call_.mask, {"none", "boolean", "bias", "added", "least"}),
      name_of(call_.data, {"fractions", "equal scores", "tied scores"}), call_.magnitude,
      or_none(call_.unused), call_.spoilt_value, name_of(call_.spoilt, {"nothing", "q", "k", "v"}),
      call_.seed);
  for (const auto& [name, array] : {std::pair<const char*, const Array*>{"q", &q},
                                    {"k", &k},
                                    {"v", &v},
                                    {"out", &out},
                                    {"mask", mask.get()},
                                    {"sinks", sinks.get()},
                                    {"page_table", page_table.get()},
                                    {"logsumexp", logsumexp.get()}}) {
    if (array != nullptr) text += fmt::format("\n  {} {}", name, array->text());
  }
  return text + list_text("lengths", call_.lengths) +
         list_text("query_starts", call_.query_starts) + list_text("key_starts", call_.key_starts);
}

}  // namespace gemmet::test
