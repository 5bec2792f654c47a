#include "lists/csv_list.hpp"

#include <algorithm>
#include <cctype>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "lists/table_reader.hpp"
#include "plan/problem_text.hpp"

namespace gemmet::tools {
namespace {

using detail::refuse;
using Cells = std::vector<std::string>;
using Names = std::initializer_list<std::string_view>;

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
};

namespace {

using Header = CsvHeader;

std::optional<Header> header_in(const std::string& line) {
  for (const char separator : {',', ';', '\t', '|'}) {
    Header header{separator, split_cells(line, separator)};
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
    const auto is_key = [&](std::string_view name) { return key_of(name) == key; };
    if (std::ranges::none_of(shared_columns, is_key) &&
        std::ranges::none_of(header.own_columns(), is_key)) {
      unknown.push_back(key);
    }
  }
  return unknown;
}

class Row {
 public:
  Row(const Header& header, const Cells& cells) : header_(header), cells_(cells) {
    const auto used = [](const Cells& all) {
      return std::ranges::find_if(all.rbegin(), all.rend(),
                                  [](const auto& cell) { return !cell.empty(); })
                 .base() -
             all.begin();
    };
    if (used(cells) > std::ssize(header.keys) || std::ssize(cells) < used(header.keys)) {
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
  product.lda = row.number("lda", product.a_leading(), 0);
  product.ldb = row.number("ldb", product.b_leading(), 0);
  product.ldc = row.number("ldc", product.c_leading(), 0);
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

bool CsvTable::is_header(const std::string& line) {
  // Every header has a column n, which rules out most lines of a log without splitting them.
  const auto is_in_word = [&](std::size_t at) {
    return at < line.size() && std::isalnum(static_cast<unsigned char>(line[at])) != 0;
  };
  for (std::size_t at = 0; at < line.size(); ++at) {
    if ((line[at] == 'n' || line[at] == 'N') && !is_in_word(at - 1) && !is_in_word(at + 1)) {
      return header_in(line).has_value();
    }
  }
  return false;
}

std::optional<std::vector<std::string>> CsvTable::read_header(const std::string& line) {
  std::optional<Header> found = header_in(line);
  if (!found) return std::nullopt;
  header_ = std::make_shared<const Header>(std::move(*found));
  return unknown_columns(*header_);
}

bool CsvTable::read_row(const std::string& line, WorkloadList::Entry& row) const {
  if (!header_) return false;
  const Cells cells = split_cells(line, header_->separator);
  if (std::ranges::all_of(cells, &std::string::empty)) return false;
  const Row fields{*header_, cells};
  row = {workload_in(*header_, fields), fields.number("count", 1, 1)};
  return true;
}

}  // namespace gemmet::tools
