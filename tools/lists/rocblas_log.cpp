#include "core/errors.hpp"
#include "lists/amd_arguments.hpp"
#include "lists/words.hpp"

namespace gemmet::tools {
namespace {

constexpr std::string_view function_key = "rocblas_function";

std::shared_ptr<Gemm> gemm_in(const AmdArguments& arguments) {
  const std::string_view function = arguments.text({function_key, "f", "function"});
  if (function.empty()) detail::refuse("function", "is missing");
  std::string_view form = function.substr(function.starts_with("rocblas_") ? 8 : 0);
  std::string_view precision = arguments.text({"r", "precision"}, "f32_r");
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

  GemmShape shape = arguments.gemm_shape(form != "gemm");
  const std::string_view a_type = arguments.text({"a_type"}, precision);
  const DType dtype = parse_amd_dtype(a_type);
  shape.set_dtypes(dtype, parse_amd_dtype(arguments.text({"b_type"}, a_type)),
                   parse_amd_dtype(arguments.text({"d_type", "c_type"}, a_type)));
  return std::make_shared<Gemm>(shape.canonical(), dtype);
}

bool read_command(std::string_view text, WorkloadList::Entry& call) {
  const std::optional<AmdArguments> arguments = AmdArguments::of_command(text);
  if (arguments) call.workload = gemm_in(*arguments);
  return arguments.has_value();
}

std::size_t profile_start(std::string_view text, std::size_t at) {
  const std::size_t colon = text.find_first_not_of("\"' ", at + function_key.size());
  if (colon == nowhere || text[colon] != ':') return nowhere;
  // The key belongs to a call even where its item cannot be made out, and that must be told.
  return std::min(item_start(text, at), at);
}

bool read_item(std::string_view text, WorkloadList::Entry& call) {
  const AmdArguments arguments = AmdArguments::of_item(text);
  call.count = arguments.number({"call_count", "iters"}, 1, 1);
  call.workload = gemm_in(arguments);
  return true;
}

}  // namespace

const LogFormat rocblas_command{"rocblas-bench", command_start, read_command, command_ending};
const LogFormat rocblas_profile{function_key, profile_start, read_item, item_ending};

}  // namespace gemmet::tools
