#include "core/errors.hpp"
#include "lists/amd_arguments.hpp"
#include "lists/words.hpp"

namespace gemmet::tools {
namespace {

Epilogue epilogue_in(const AmdArguments& arguments) {
  const std::string_view name = arguments.text({"activation_type"}, "none");
  using enum ActivationKind;
  for (const auto& [known, kind] : {std::pair{"none", identity},
                                    {"relu", relu},
                                    {"gelu", gelu_tanh},
                                    {"swish", swish},
                                    {"sigmoid", sigmoid}}) {
    if (name == known) return {.bias = arguments.is_on("bias_vector"), .activation = kind};
  }
  throw Unsupported(fmt::format("hipBLASLt's activation {}", name));
}

std::shared_ptr<Gemm> gemm_in(const AmdArguments& arguments) {
  if (const auto function = arguments.text({"f", "function"}, "matmul"); function != "matmul") {
    throw Unsupported(fmt::format("hipBLASLt's {}", function));
  }
  GemmShape shape = arguments.gemm_shape(true);
  const auto dtype_of = [&](std::string_view name) {
    return parse_amd_dtype(arguments.text({name, "r", "precision"}, "f16_r"));
  };
  const DType dtype = dtype_of("a_type");
  shape.set_dtypes(dtype, dtype_of("b_type"), dtype_of("d_type"));
  for (const std::string_view option :
       {"grouped_gemm", "batch_mode", "gradient", "use_e", "bias_stride", "scaleA", "scaleB",
        "scaleC", "scaleD", "scaleAlpha_vector", "amaxD", "swizzleA", "swizzleB"}) {
    // One matrix has one bias, whatever its stride.
    if (option == "bias_stride" && shape.batch == 1) continue;
    if (arguments.is_on(plain_text(option))) {
      throw Unsupported(fmt::format("hipBLASLt's {}", option));
    }
  }
  // xf32_r, and the names of f32 through 16 bits, such as f32_bf16_r.
  const std::string_view compute = arguments.text({"compute_type"});
  if (dtype == DType::f32 && (compute.find('x') != nowhere || compute.find("f16") != nowhere)) {
    shape.precision = Precision::tf32;
  }
  return std::make_shared<Gemm>(shape.canonical(), dtype, epilogue_in(arguments));
}

bool read_command(std::string_view text, WorkloadList::Entry& call) {
  const std::optional<AmdArguments> arguments = AmdArguments::of_command(text);
  if (arguments) call.workload = gemm_in(*arguments);
  return arguments.has_value();
}

std::size_t profile_start(std::string_view text, std::size_t at) {
  if (at > 0 && is_in_name(text[at - 1])) return nowhere;
  const std::size_t start = item_start(text, at);
  // TunableOp may state its call again in this form, as the last cell of its row.
  return start == nowhere || text.substr(0, start).ends_with(',') ? nowhere : start;
}

bool read_item(std::string_view text, WorkloadList::Entry& call) {
  const AmdArguments arguments = AmdArguments::of_item(text);
  call.count = arguments.number({"call_count"}, 1, 1);
  call.workload = gemm_in(arguments);
  return true;
}

}  // namespace

const LogFormat hipblaslt_command{"hipblaslt-bench", command_start, read_command, command_ending};
const LogFormat hipblaslt_profile{"function: matmul", profile_start, read_item, item_ending};

}  // namespace gemmet::tools
