#include "lists/csv_list.hpp"

#include <algorithm>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "lists/csv_record.hpp"
#include "lists/words.hpp"
#include "plan/problem_text.hpp"

namespace gemmet::tools {
namespace {

using detail::refuse;
using Cells = std::vector<std::string>;
using Names = std::initializer_list<std::string_view>;

constexpr std::string_view separators = ",;\t|";

const Names shared_columns{"set", "name", "dtype", "epilogue", "count"};
const Names product_columns{"m",   "n",   "k",        "trans_a",  "trans_b",  "batch", "lda",
                            "ldb", "ldc", "stride_a", "stride_b", "stride_c", "beta",  "precision"};
const Names routine_columns{"routine", "n", "m", "inc", "offset"};
const Names layer_columns{"op", "n", "c", "h", "w", "window", "stride", "pad", "to", "layout"};
const Names conv_columns{"n",        "c",        "h",          "w",          "k",      "r",
                         "s",        "pad",      "pad_h",      "pad_w",      "stride", "stride_h",
                         "stride_w", "dilation", "dilation_h", "dilation_w", "groups", "layout"};

/// "Trans A", "transa" and "trans_a" are one column.
std::string key_of(std::string_view name) {
  std::string key{name};
  std::erase_if(key, [](char letter) { return letter == '_' || letter == ' ' || letter == '-'; });
  return key;
}

}  // namespace

struct CsvHeader {
  char separator;
  Cells keys;

  bool has(std::string_view name) const {
    return std::ranges::find(keys, key_of(name)) != keys.end();
  }
  bool has_all(Names names) const {
    return std::ranges::all_of(names, [this](std::string_view name) { return has(name); });
  }
  bool is_of_routines() const { return has_all({"routine", "n"}); }
  bool is_of_products() const { return has_all({"m", "n", "k"}); }
  bool is_of_convolutions() const { return has_all({"n", "c", "h", "w", "k", "r", "s"}); }
  bool is_of_layers() const { return has_all({"op", "n", "c"}) && !has("k"); }
  Names own_columns() const {
    if (is_of_layers()) return layer_columns;
    if (is_of_routines()) return routine_columns;
    return is_of_products() ? product_columns : conv_columns;
  }
  bool knows(std::string_view key) const {
    const auto is_key = [&](std::string_view name) { return key_of(name) == key; };
    return std::ranges::any_of(shared_columns, is_key) ||
           std::ranges::any_of(own_columns(), is_key);
  }
  bool starts_with_free_text() const {
    return keys.front() == "name" || keys.front() == "set" || !knows(keys.front());
  }
  /// Empty cells at the end of either do not count.
  bool fits(const Cells& cells) const {
    const auto used = [](const Cells& all) {
      return std::ranges::find_if_not(all.rbegin(), all.rend(), &std::string::empty).base() -
             all.begin();
    };
    return used(cells) <= std::ssize(keys) && std::ssize(cells) >= used(keys);
  }
};

namespace {

using Header = CsvHeader;

/// Every header has a column n, which rules out most lines of a log without splitting them.
bool has_word_n(std::string_view text) {
  const auto is_in_word = [&](std::size_t at) {
    return at < text.size() && text[at] != '_' && is_in_name(text[at]);
  };
  for (const char letter : {'n', 'N'}) {
    for (std::size_t at = 0; (at = text.find(letter, at)) != nowhere; ++at) {
      if (!is_in_word(at - 1) && !is_in_word(at + 1)) return true;
    }
  }
  return false;
}

std::optional<Header> header_in(std::string_view text) {
  if (!has_word_n(text)) return std::nullopt;
  for (const char separator : separators) {
    if (text.find(separator) == nowhere) continue;
    Header header{separator, parse_csv_record(text, separator).cells};
    for (std::string& key : header.keys) key = key_of(key);
    if (header.is_of_routines() || header.is_of_products() || header.is_of_convolutions() ||
        header.is_of_layers()) {
      return header;
    }
  }
  return std::nullopt;
}

/// Refuses a repeated column, and returns those that mean nothing here.
Cells unknown_columns(const Header& header) {
  Cells unknown;
  for (const std::string& key : header.keys) {
    if (key.empty()) continue;
    if (std::ranges::count(header.keys, key) > 1) refuse(key, "the header has this column twice");
    if (!header.knows(key)) unknown.push_back(key);
  }
  return unknown;
}

Cells cells_in(std::string_view text, char separator) {
  CsvRecord record = parse_csv_record(text, separator);
  if (record.is_open || record.is_misquoted) refuse("row", "a quote is not closed");
  return std::move(record.cells);
}

/// #N/A, #SPILL!, #### and their like, in any language: no spaces, and no small letters.
bool is_spreadsheet_error(std::string_view cell, bool is_beside_sizes) {
  cell = cell.substr(0, cell.find_last_not_of(' ') + 1);
  if (cell.size() < 2 || is_digit(cell[1]) || cell.find(' ') != nowhere ||
      std::ranges::any_of(cell, is_lower)) {
    return false;
  }
  return is_beside_sizes || cell.ends_with('!') || cell.ends_with('?') || cell == "#N/A";
}

class Row {
 public:
  Row(const Header& header, const Cells& cells) : header_(header), cells_(cells) {
    if (!header.fits(cells)) {
      refuse("row", "has {} cells, and the header has {}", cells.size(), header.keys.size());
    }
  }

  /// Empty if the column is absent.
  std::string_view text(std::string_view name) const {
    const auto column = static_cast<std::size_t>(std::ranges::find(header_.keys, key_of(name)) -
                                                 header_.keys.begin());
    return column < std::min(cells_.size(), header_.keys.size()) ? std::string_view{cells_[column]}
                                                                 : "";
  }

  std::int64_t number(std::string_view name, std::int64_t least,
                      std::optional<std::int64_t> fallback = {}) const {
    return whole_number(text(name), name, least, fallback);
  }

 private:
  const Header& header_;
  const Cells& cells_;
};

Product product_in(const Row& row) {
  Product product{.m = row.number("m", 0),
                  .n = row.number("n", 0),
                  .k = row.number("k", 0),
                  .trans_a = parse_transpose(row.text("trans_a"), "trans_a"),
                  .trans_b = parse_transpose(row.text("trans_b"), "trans_b"),
                  .batch = row.number("batch", 0, 1)};
  product.lda = row.number("lda", product.a_columns() > 1 ? product.a_leading() : 0, 0);
  product.ldb = row.number("ldb", product.b_columns() > 1 ? product.b_leading() : 0, 0);
  product.ldc = row.number("ldc", product.c_columns() > 1 ? product.c_leading() : 0, 0);
  for (const auto& [name, stride] : {std::pair{"stride_a", &product.stride_a},
                                     {"stride_b", &product.stride_b},
                                     {"stride_c", &product.stride_c}}) {
    if (!row.text(name).empty()) *stride = row.number(name, 0);
  }
  const std::string_view beta = row.text("beta");
  if (!beta.empty() && !detail::number_in<double>(beta)) {
    refuse("beta", "'{}' is not a number", beta);
  }
  product.adds_out = !beta.empty() && !is_zero(beta);
  if (const std::string_view name = row.text("precision"); !name.empty()) {
    product.precision = detail::parse_precision(name);
  }
  return product.checked();
}

bool has_channels_last(const Row& row) {
  const std::string_view layout = row.text("layout");
  if (!layout.empty() && layout != "nchw" && layout != "nhwc") {
    refuse("layout", "'{}' is not nchw or nhwc", layout);
  }
  return layout != "nchw";
}

Layer layer_in(const Row& row) {
  Layer layer = parse_layer(row.text("op"));
  layer.n = row.number("n", 0);
  layer.c = row.number("c", 1);
  layer.h = row.number("h", 1, 1);
  layer.w = row.number("w", 1, 1);
  layer.channels_last = has_channels_last(row);
  if (layer.has_window()) {
    layer.window = row.number("window", 1);
    layer.stride = row.number("stride", 1, layer.window);
    layer.pad = row.number("pad", 0, 0);
  }
  if (row.text("to").empty()) return layer;
  if (!layer.is_copy()) refuse("to", "only copy and transpose convert");
  layer.to = parse_dtype(row.text("to"));
  return layer;
}

Convolution convolution_in(const Row& row) {
  const std::int64_t pad = row.number("pad", 0, 0);
  const std::int64_t stride = row.number("stride", 1, 1);
  const std::int64_t dilation = row.number("dilation", 1, 1);
  return {.n = row.number("n", 0),
          .c = row.number("c", 1),
          .h = row.number("h", 1),
          .w = row.number("w", 1),
          .k = row.number("k", 1),
          .r = row.number("r", 1),
          .s = row.number("s", 1),
          .pad_h = row.number("pad_h", 0, pad),
          .pad_w = row.number("pad_w", 0, pad),
          .stride_h = row.number("stride_h", 1, stride),
          .stride_w = row.number("stride_w", 1, stride),
          .dilation_h = row.number("dilation_h", 1, dilation),
          .dilation_w = row.number("dilation_w", 1, dilation),
          .groups = row.number("groups", 1, 1),
          .channels_last = has_channels_last(row)};
}

Routine routine_in(const Row& row) {
  Routine routine{.name = parse_routine(row.text("routine")), .n = row.number("n", 1)};
  if (!routine.is_level_1()) routine.m = row.number("m", 1, routine.n);
  routine.increment = row.number("inc", 1, 1);
  routine.offset = row.number("offset", 0, 0);
  if (routine.offset > 15) refuse("offset", "must be 15 or less, not {}", routine.offset);
  return routine;
}

/// "bias+relu", "bias_relu", "relu bias" and so on.
Epilogue epilogue_in(const Row& row) {
  std::string rest{row.text("epilogue")};
  const auto take = [&](std::string_view word) {
    const std::size_t at = rest.find(word);
    if (at != std::string::npos) rest.erase(at, word.size());
    return at != std::string::npos;
  };
  Epilogue epilogue{.bias = take("bias"), .residual = take("residual")};
  constexpr const char* joiners = "+_ ";
  rest.erase(0, rest.find_first_not_of(joiners));
  rest.erase(rest.find_last_not_of(joiners) + 1);
  if (!rest.empty() && rest != "none") epilogue.activation = Activation::parse(rest).kind();
  return epilogue;
}

Workload workload_in(const Header& header, const Row& row) {
  Workload workload;
  if (header.is_of_layers()) {
    workload.shape = layer_in(row);
  } else if (header.is_of_routines()) {
    workload.shape = routine_in(row);
  } else if (header.is_of_products()) {
    workload.shape = product_in(row);
  } else {
    workload.shape = convolution_in(row);
  }
  if (!row.text("dtype").empty()) workload.dtype = parse_dtype(row.text("dtype"));
  workload.epilogue = epilogue_in(row);
  return workload;
}

}  // namespace

bool CsvTable::is_header(std::string_view text) { return header_in(text).has_value(); }

bool CsvTable::has_numbers(std::string_view text) {
  return std::ranges::any_of(separators, [&](char separator) {
    return text.find(separator) != nowhere &&
           std::ranges::count_if(parse_csv_record(text, separator).cells, [](const auto& cell) {
             return detail::number_in<double>(cell).has_value();
           }) >= 3;
  });
}

bool CsvTable::is_comment(std::string_view line) const {
  const std::string_view text = unindented(line);
  if (!text.starts_with('#')) return false;
  if (const std::optional<Header> header = header_in(line)) return header->keys.front() != "#";
  if (!header_) return true;
  const CsvRecord record = parse_csv_record(line, header_->separator);
  const Cells& cells = record.cells;
  const bool has_sizes = std::any_of(cells.begin() + 1, cells.end(), [](const std::string& cell) {
    return detail::number_in<double>(cell) || cell.starts_with('#');
  });
  // The indent was a tab that ends an empty cell.
  if (cells.front().empty()) return !has_sizes;
  if (!header_->starts_with_free_text()) {
    return !is_spreadsheet_error(text.substr(0, text.find(header_->separator)), has_sizes);
  }
  if (text.starts_with("# ")) return !has_sizes || !header_->fits(cells);
  return !has_sizes && !record.is_open;
}

bool CsvTable::is_open(std::string_view text) const {
  if (text.find('"') == nowhere) return false;
  const std::optional<Header> found = header_in(text);
  const Header* const header = found ? &*found : header_.get();
  return header != nullptr && parse_csv_record(text, header->separator).is_open;
}

bool CsvTable::is_row(std::string_view text) const {
  try {
    WorkloadList::Entry row{{}, 1};
    return read_row(text, row);
  } catch (const Error&) {
    return false;
  }
}

std::optional<std::vector<std::string>> CsvTable::read_header(std::string_view text) {
  std::optional<Header> found = header_in(text);
  if (!found) return std::nullopt;
  cells_in(text, found->separator);  // An open quote would have swallowed the rows.
  header_ = std::make_shared<const Header>(std::move(*found));
  return unknown_columns(*header_);
}

bool CsvTable::read_row(std::string_view text, WorkloadList::Entry& row) const {
  if (!header_) return false;
  const Cells cells = cells_in(text, header_->separator);
  if (std::ranges::all_of(cells, &std::string::empty)) return false;
  const Row fields{*header_, cells};
  row = {workload_in(*header_, fields), fields.number("count", 1, 1)};
  return true;
}

}  // namespace gemmet::tools
