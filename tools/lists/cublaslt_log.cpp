#include "core/errors.hpp"
#include "core/text.hpp"
#include "families/gemm.hpp"
#include "lists/logs.hpp"
#include "lists/words.hpp"

namespace gemmet::tools {
namespace {

using detail::refuse;

constexpr std::string_view marker = "[Trace][cublasLt";

/// Words of the form name=value, where a value may be a [list] of the same.
class TraceFields {
 public:
  TraceFields(std::string_view text, std::string_view name) : text_(text), name_(name) {}

  /// Empty if it is left out.
  std::string_view text(std::string_view key) const {
    for (std::size_t at = text_.find(key); at != nowhere; at = text_.find(key, at + 1)) {
      std::string_view rest = text_.substr(at + key.size());
      if ((at > 0 && text_[at - 1] != ' ') || !rest.starts_with('=')) continue;
      rest.remove_prefix(1);
      return rest.starts_with('[') ? rest.substr(0, rest.find(']') + 1)
                                   : detail::take_until(rest, ' ');
    }
    return {};
  }

  TraceFields list(std::string_view key) const {
    const std::string_view value = text(key);
    if (!value.starts_with('[')) refuse(key, "is missing or cut short");
    return {value.substr(1, value.size() - 2), key};
  }

  std::int64_t number(std::string_view key, std::int64_t least,
                      std::optional<std::int64_t> fallback = {}) const {
    try {
      return whole_number(text(key), key, least, fallback);
    } catch (const InvalidArgument& error) {
      refuse(name_, "{}", error.what());
    }
  }

 private:
  std::string_view text_;
  std::string_view name_;
};

struct Matrix {
  explicit Matrix(const TraceFields& fields)
      : type(fields.text("type")),
        order(fields.text("order")),
        rows(fields.number("rows", 0)),
        columns(fields.number("cols", 0)),
        leading(fields.number("ld", 0)),
        batch(fields.number("batchCount", 0, 1)),
        stride(fields.number("stridedBatchOffset", INT64_MIN, 0)) {
    if (type.empty()) refuse("type", "is missing");
    if (!is_row_major() && !order.empty() && order != "ORDER_COL") {
      throw Unsupported(fmt::format("cuBLASLt's {}", order));
    }
    if (fields.text("batchMode").ends_with("POINTER_ARRAY") || fields.text("batchMode") == "1") {
      throw Unsupported("a batch of pointers");
    }
    if (fields.number("planeOffset", INT64_MIN, 0) != 0) {
      throw Unsupported("planar complex numbers");
    }
  }
  bool is_row_major() const { return order == "ORDER_ROW"; }

  std::string_view type;
  std::string_view order;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t leading;
  std::int64_t batch;
  std::int64_t stride;
};

DType dtype_of(const Matrix& matrix) {
  for (const auto& [name, dtype] : {std::pair{"R_16F", DType::f16},
                                    {"R_16BF", DType::bf16},
                                    {"R_32F", DType::f32},
                                    {"R_64F", DType::f64},
                                    {"C_32F", DType::c64},
                                    {"C_64F", DType::c128}}) {
    if (matrix.type == name) return dtype;
  }
  throw Unsupported(fmt::format("matrices of {}", matrix.type));
}

char operation_in(const TraceFields& compute, std::string_view key) {
  const std::string_view text = compute.text(key);
  if (text.empty()) return 'N';
  if (text != "OP_N" && text != "OP_T" && text != "OP_C") {
    refuse(key, "'{}' is not OP_N, OP_T or OP_C", text);
  }
  return text.back();
}

/// A row-major matrix is the transpose of a column-major one.
char stored_operation(char operation, const Matrix& matrix) {
  if (!matrix.is_row_major()) return operation;
  if (operation == 'C' && matrix.type.starts_with('C')) throw Unsupported("OP_C on ORDER_ROW");
  return operation == 'N' ? 'T' : 'N';
}

Epilogue epilogue_in(const TraceFields& compute) {
  const std::string_view name = compute.text("epilogue");
  using enum ActivationKind;
  if (name.empty() || name == "EPILOGUE_DEFAULT") return {};
  if (name == "EPILOGUE_BIAS") return {.bias = true};
  if (name == "EPILOGUE_RELU" || name == "EPILOGUE_RELU_BIAS") {
    return {name.ends_with("BIAS"), false, relu};
  }
  if (name == "EPILOGUE_GELU" || name == "EPILOGUE_GELU_BIAS") {
    return {name.ends_with("BIAS"), false, gelu_tanh};
  }
  throw Unsupported(fmt::format("cuBLASLt's {}", name));
}

std::size_t call_start(std::string_view text, std::size_t at) {
  std::string_view rest = text.substr(at + marker.size());
  return detail::take_until(rest, ']').ends_with("Matmul") ? at : nowhere;
}

/// Another thread's message may follow, with fields of the same names.
TraceFields fields_of(std::string_view text) {
  return {text.substr(0, std::min(text.find('\n'), text.find("[cublasLt]["))), "the call"};
}

Ending call_ending(std::string_view text) {
  // Nothing after it matters.
  return fields_of(text).text("outOfPlace").empty() ? Ending::cut : Ending::whole;
}

bool read_call(std::string_view text, WorkloadList::Entry& call) {
  const TraceFields fields = fields_of(text);
  const TraceFields compute = fields.list("computeDesc");
  const Matrix a{fields.list("Adesc")};
  const Matrix b{fields.list("Bdesc")};
  const Matrix d{fields.list("Ddesc")};
  const char op_a = operation_in(compute, "transa");
  const char op_b = operation_in(compute, "transb");
  const std::int64_t k = op_a == 'N' ? a.columns : a.rows;
  if ((op_a == 'N' ? a.rows : a.columns) != d.rows ||
      std::pair{b.rows, b.columns} !=
          (op_b == 'N' ? std::pair{k, d.columns} : std::pair{d.columns, k})) {
    refuse("Ddesc", "is not the size of the product of Adesc and Bdesc");
  }
  GemmShape shape{.m = d.rows,
                  .n = d.columns,
                  .k = k,
                  .trans_a = stored_operation(op_a, a),
                  .trans_b = stored_operation(op_b, b),
                  .batch = d.batch,
                  .lda = a.leading,
                  .ldb = b.leading,
                  .ldc = d.leading,
                  .stride_a = a.stride,
                  .stride_b = b.stride,
                  .stride_c = d.stride,
                  .trans_c = stored_operation('N', d)};
  const DType dtype = dtype_of(a);
  shape.set_dtypes(dtype, dtype_of(b), dtype_of(d));
  if (dtype == DType::f32 && compute.text("computeType").starts_with("COMPUTE_32F_FAST")) {
    shape.precision = Precision::tf32;
  }
  Epilogue epilogue = epilogue_in(compute);
  if (compute.text("pointerMode").find("VECTOR") != nowhere) {
    throw Unsupported("a vector of alphas");
  }

  // '?' is a beta on the device.
  const std::string_view beta = fields.text("beta");
  if (beta.empty() && !fields.text("A").empty() && fields.text("stream").empty()) {
    refuse("beta", "is missing, as is the rest of the call");
  }
  const bool adds_c = !beta.empty() && !is_zero(beta);
  if (adds_c && fields.text("outOfPlace") == "1") {
    if (beta != "?" && detail::number_in<double>(beta) != 1) {
      throw Unsupported("a scaled C that is not D");
    }
    epilogue.residual = true;
  } else {
    shape.has_beta = adds_c;
  }
  call.workload = std::make_shared<Gemm>(shape.canonical(), dtype, epilogue);
  return true;
}

}  // namespace

const LogFormat cublaslt_trace{marker, call_start, read_call, call_ending};

}  // namespace gemmet::tools
