// rocBLAS's bench log and its profile name a call's arguments almost alike.

#include <yaml-cpp/yaml.h>

#include <map>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "lists/logs.hpp"
#include "lists/table_reader.hpp"

namespace gemmet::tools {
namespace {

using detail::refuse;
using Names = std::initializer_list<std::string_view>;

/// Names and values are in lower case.
class Fields {
 public:
  void set(std::string_view name, std::string_view value) {
    values_[plain_text(name)] = plain_text(value);
  }

  /// Under the first of the names that is there.
  std::string_view text(Names names, std::string_view fallback = "") const {
    for (const std::string_view name : names) {
      if (const auto found = values_.find(name); found != values_.end()) return found->second;
    }
    return fallback;
  }

  std::int64_t number(Names names, std::int64_t least,
                      std::optional<std::int64_t> fallback = {}) const {
    return whole_number(text(names), *names.begin(), least, fallback);
  }

 private:
  std::map<std::string, std::string, std::less<>> values_;
};

DType dtype_in(std::string_view type) {
  for (const auto& [name, letter, dtype] : {std::tuple{"f16_r", "h", DType::f16},
                                            {"bf16_r", "b", DType::bf16},
                                            {"f32_r", "s", DType::f32},
                                            {"f64_r", "d", DType::f64},
                                            {"f32_c", "c", DType::c64},
                                            {"f64_c", "z", DType::c128}}) {
    if (type == name || type == letter) return dtype;
  }
  throw Unsupported(fmt::format("matrices of {}", type));
}

Workload workload_in(const Fields& fields) {
  const std::string_view function = fields.text({"rocblas_function", "f", "function"});
  if (function.empty()) refuse("function", "is missing");
  std::string_view form = function.substr(function.starts_with("rocblas_") ? 8 : 0);
  std::string_view precision = fields.text({"r", "precision"}, "f32_r");
  if (form.substr(std::min<std::size_t>(form.size(), 1)).starts_with("gemm")) {
    precision = form.substr(0, 1);
    form.remove_prefix(1);
  }
  for (const std::string_view suffix : {"_64", "_ex"}) {
    if (form.ends_with(suffix)) form.remove_suffix(suffix.size());
  }
  if (form != "gemm" && form != "gemm_strided_batched") {
    throw Unsupported(fmt::format("rocBLAS's {}, which is no strided product", function));
  }

  Product product{.m = fields.number({"m", "sizem"}, 0),
                  .n = fields.number({"n", "sizen"}, 0),
                  .k = fields.number({"k", "sizek"}, 0),
                  .trans_a = parse_transpose(fields.text({"transposea", "transa"}), "transposeA"),
                  .trans_b = parse_transpose(fields.text({"transposeb", "transb"}), "transposeB")};
  // rocblas-bench raises what is too small.
  product.lda = std::max(fields.number({"lda"}, 0, 0), product.a_rows());
  product.ldb = std::max(fields.number({"ldb"}, 0, 0), product.b_rows());
  product.ldc = std::max(fields.number({"ldd", "ldc"}, 0, 0), product.m);
  if (form != "gemm") {
    product.batch = fields.number({"batch_count", "batch"}, 0, 1);
    const auto stride = [&](Names names) {
      return fields.text(names).empty() ? std::nullopt : std::optional{fields.number(names, 0)};
    };
    product.stride_a = stride({"stride_a"});
    product.stride_b = stride({"stride_b"});
    product.stride_c = stride({"stride_d", "stride_c"});
    if (product.stride_c == 0) product.stride_c.reset();
  }
  const std::string_view a_type = fields.text({"a_type"}, precision);
  const DType dtype = dtype_in(a_type);
  product.set_dtypes(dtype, dtype_in(fields.text({"b_type"}, a_type)),
                     dtype_in(fields.text({"d_type", "c_type"}, a_type)));
  const std::string_view beta = fields.text({"beta"}, "0");
  if (!detail::number_in<double>(beta) && !beta.ends_with("nan")) {
    refuse("beta", "'{}' is not a number", beta);
  }
  product.adds_out = !is_zero(beta) || !is_zero(fields.text({"betai"}, "0"));
  return {product.checked(), dtype};
}

bool is_option(std::string_view word) {
  const std::size_t letter = word.find_first_not_of('-');
  return word.starts_with('-') && letter < word.size() && word[letter] >= 'a' && word != "-inf" &&
         word != "-nan";
}

}  // namespace

bool read_rocblas_command(std::string_view line, WorkloadList::Entry& call) {
  if (line.find("rocblas-bench") == std::string_view::npos) return false;
  std::string spaced{line};
  std::ranges::replace(spaced, '\t', ' ');
  std::vector<std::string> words = split_cells(spaced, ' ');
  std::erase(words, "");
  const auto program = std::ranges::find_if(words, [](const std::string& word) {
    return word.ends_with("rocblas-bench") || word.ends_with("rocblas-bench.exe");
  });
  if (words.end() - program < 2 || !is_option(program[1])) return false;
  // `uniq -c` pads its count, unlike a program whose own output starts with a number.
  const bool may_be_counted = spaced.starts_with(' ') || program == words.begin() + 1;
  if (may_be_counted && detail::number_in<double>(words.front())) {
    call.count = whole_number(words.front(), "count", 1);
  }

  Fields fields;
  for (auto word = program + 1; word != words.end(); ++word) {
    if (!is_option(*word)) continue;
    std::string_view value = std::string_view{*word}.substr(word->find_first_not_of('-'));
    const std::string_view name = detail::take_until(value, '=');
    if (value.empty() && word + 1 != words.end() && !is_option(word[1])) value = *++word;
    fields.set(name, value);
  }
  call.workload = workload_in(fields);
  return true;
}

bool may_be_rocblas_item(std::string_view text) {
  return text.find("rocblas_function") != std::string_view::npos;
}

bool read_rocblas_item(std::string_view item, WorkloadList::Entry& call) {
  if (!may_be_rocblas_item(item)) return false;
  Fields fields;
  try {
    for (const auto& field : YAML::Load(std::string{item})[0]) {
      const auto name = field.first.as<std::string>();
      if (field.second.IsSequence() || field.second.IsMap()) {
        throw Unsupported("a YAML item with lists of values");
      }
      fields.set(name, field.second.Scalar());
    }
  } catch (const YAML::Exception& error) {
    refuse("YAML", "{}", error.msg);
  }
  call.count = fields.number({"call_count", "iters"}, 1, 1);
  call.workload = workload_in(fields);
  return true;
}

}  // namespace gemmet::tools
