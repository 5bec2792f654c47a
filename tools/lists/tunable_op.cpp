#include <algorithm>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "families/gemm.hpp"
#include "lists/csv_record.hpp"
#include "lists/logs.hpp"
#include "lists/words.hpp"

namespace gemmet::tools {
namespace {

using detail::refuse;
using detail::take_until;

constexpr std::string_view marker = "TunableOp_";
constexpr std::string_view separators = ",;\t|";

DType dtype_in(std::string_view type) {
  for (const auto& [name, dtype] : {std::pair{"half", DType::f16},
                                    {"bfloat16", DType::bf16},
                                    {"float", DType::f32},
                                    {"tf32", DType::f32},
                                    {"double", DType::f64},
                                    {"c10::complex<float>", DType::c64},
                                    {"c10::complex<double>", DType::c128}}) {
    if (type == name) return dtype;
  }
  throw Unsupported(fmt::format("matrices of {}", type));
}

/// tn_M_N_K[_B_BATCH][_ld_LDA_LDB_LDC]
GemmShape shape_in(std::string_view rest) {
  const std::string_view transposes = take_until(rest, '_');
  if (transposes.size() != 2) refuse("params", "'{}' is not two of n, t and c", transposes);
  const auto next = [&](std::string_view name) {
    return whole_number(take_until(rest, '_'), name, 0);
  };
  GemmShape shape{.m = next("m"),
                  .n = next("n"),
                  .k = next("k"),
                  .trans_a = parse_transpose(transposes.substr(0, 1), "params"),
                  .trans_b = parse_transpose(transposes.substr(1), "params")};
  while (!rest.empty()) {
    const std::string_view part = take_until(rest, '_');
    if (part == "b") {
      shape.batch = next("batch");
    } else if (part == "ld") {
      shape.lda = next("lda");
      shape.ldb = next("ldb");
      shape.ldc = next("ldc");
    } else {
      refuse("params", "'{}' is not B or ld", part);
    }
  }
  return shape.canonical();
}

std::size_t call_start(std::string_view text, std::size_t at) {
  // The name starts with a capital, and other output may run into it.
  std::size_t start = at;
  for (std::size_t before = at;
       before-- > 0 && (is_upper(text[before]) || is_lower(text[before]));) {
    if (is_upper(text[before])) start = before;
  }
  const bool is_in_a_message = text.substr(0, start).ends_with(" for ");
  if (is_in_a_message || text.substr(start, at - start).find("Gemm") == nowhere) return nowhere;
  return text.substr(0, start).ends_with('"') ? start - 1 : start;
}

std::vector<std::string> cells_of(std::string_view text) {
  text = take_until(text, '\n');
  const std::size_t separator = text.find_first_of(separators);
  CsvRecord record = parse_csv_record(text, separator != nowhere ? text[separator] : ',');
  // The quote was round the whole row.
  if (record.cells.size() == 1 && text.starts_with('"')) return cells_of(text.substr(1));
  return std::move(record.cells);
}

/// Nothing after the second cell matters.
Ending call_ending(std::string_view text) {
  return cells_of(text).size() > 2 ? Ending::whole : Ending::unknown;
}

bool read_call(std::string_view text, WorkloadList::Entry& call) {
  const std::vector<std::string> cells = cells_of(text);
  const std::string_view op = cells.front();
  const std::size_t at = op.find(plain_text(marker));
  // PyTorch's messages go on from the name with words or brackets, and have no cell of sizes.
  const bool has_sizes = cells.size() > 1 && cells[1].find('_') == 2;
  if (at == nowhere || (op.find_first_of(" (") != nowhere && !has_sizes)) return false;
  const std::string_view kind = op.substr(0, at);
  if (kind != "gemm" && kind != "gemmandbias" && kind != "gemmstridedbatched") {
    throw Unsupported(fmt::format("TunableOp's {}", kind));
  }
  if (cells.size() < 2 || cells[1].empty()) refuse("params", "are missing");
  std::string_view type = op.substr(at + marker.size());
  type = type.substr(0, type.rfind('_'));
  const DType dtype = dtype_in(type);
  const std::string params{cells[1].begin(), std::ranges::find_if_not(cells[1], is_in_name)};
  GemmShape shape = shape_in(params);
  if (type == "tf32") shape.precision = Precision::tf32;
  call.workload = std::make_shared<Gemm>(shape, dtype, Epilogue{.bias = kind == "gemmandbias"});
  return true;
}

}  // namespace

const LogFormat tunable_op_file{marker, call_start, read_call, call_ending};

}  // namespace gemmet::tools
