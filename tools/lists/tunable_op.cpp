#include "core/errors.hpp"
#include "core/text.hpp"
#include "lists/logs.hpp"
#include "lists/table_reader.hpp"

namespace gemmet::tools {
namespace {

using detail::refuse;
using detail::take_until;

constexpr std::string_view marker = "tunableop_";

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
Product product_in(std::string_view rest) {
  const std::string_view transposes = take_until(rest, '_');
  if (transposes.size() != 2) refuse("params", "'{}' is not two of n, t and c", transposes);
  const auto next = [&](std::string_view name) {
    return whole_number(take_until(rest, '_'), name, 0);
  };
  Product product{.m = next("m"),
                  .n = next("n"),
                  .k = next("k"),
                  .trans_a = parse_transpose(transposes.substr(0, 1), "params"),
                  .trans_b = parse_transpose(transposes.substr(1), "params")};
  while (!rest.empty()) {
    const std::string_view part = take_until(rest, '_');
    if (part == "b") {
      product.batch = next("batch");
    } else if (part == "ld") {
      product.lda = next("lda");
      product.ldb = next("ldb");
      product.ldc = next("ldc");
    } else {
      refuse("params", "'{}' is not B or ld", part);
    }
  }
  return product.checked();
}

}  // namespace

bool read_tunable_op(std::string_view line, WorkloadList::Entry& call) {
  const std::size_t separator = line.find_first_of(",;\t");
  const std::string text{line};
  const std::vector<std::string> cells =
      split_cells(text, separator < line.size() ? line[separator] : ',');
  const std::string_view op = cells.front();
  const std::size_t at = op.find(marker);
  // The name stands alone in its cell, unlike those in PyTorch's messages.
  if (at == std::string_view::npos || op.find("gemm") > at ||
      op.find(' ') != std::string_view::npos) {
    return false;
  }
  const std::string_view kind = op.substr(0, at);
  if (kind != "gemm" && kind != "gemmandbias" && kind != "gemmstridedbatched") {
    throw Unsupported(fmt::format("TunableOp's {}", kind));
  }
  if (cells.size() < 2 || cells[1].empty()) refuse("params", "are missing");
  std::string_view type = op.substr(at + marker.size());
  type = type.substr(0, type.rfind('_'));
  call.workload.dtype = dtype_in(type);
  call.workload.epilogue.bias = kind == "gemmandbias";
  Product product = product_in(cells[1]);
  if (type == "tf32") product.precision = Precision::tf32;
  call.workload.shape = product;
  return true;
}

}  // namespace gemmet::tools
