#include "families/workload.hpp"

#include <algorithm>

#include "core/dtypes.hpp"
#include "core/errors.hpp"

namespace gemmet::tools {
namespace {

using detail::refuse;

std::string to_text(const Epilogue& epilogue) {
  std::string text =
      fmt::format("{}{}", epilogue.bias ? "+bias" : "", epilogue.residual ? "+residual" : "");
  if (epilogue.activation != ActivationKind::identity) {
    text += fmt::format("+{}", to_string(epilogue.activation));
  }
  return text.empty() ? "none" : text.substr(1);
}

}  // namespace

double Workload::reference_cost(std::int64_t outputs) const {
  return 1 + (flop_count().value_or(0) / std::max(1.0, static_cast<double>(outputs)));
}

void validate(const Workload& workload) {
  if (!workload.takes_epilogue() && workload.epilogue != Epilogue{}) {
    refuse("epilogue", "{} has none", workload.name());
  }
  if (detail::is_complex(workload.dtype) &&
      workload.epilogue.activation != ActivationKind::identity) {
    refuse("epilogue", "{} takes no activation", to_string(workload.dtype));
  }
  workload.operands();
}

std::string to_text(const Workload& workload) {
  return fmt::format("{} {} {}{}", workload.name(), to_string(workload.dtype), workload.summary(),
                     workload.epilogue == Epilogue{} ? "" : ' ' + to_text(workload.epilogue));
}

Fields all_fields(const Workload& workload) {
  Fields fields{{"op", std::string{workload.name()}},
                {"dtype", std::string{to_string(workload.dtype)}}};
  for (Field& own : workload.fields()) fields.push_back(std::move(own));
  fields.push_back({"epilogue", to_text(workload.epilogue)});
  return fields;
}

std::string identity_of(const Workload& workload) {
  std::string identity = to_text(workload);
  for (const Field& field : workload.fields()) {
    identity += std::visit(
        [&](const auto& value) { return fmt::format(" {}={}", field.key, value); }, field.value);
  }
  return identity;
}

DType parse_dtype(std::string_view name, std::span<const DType> among) {
  std::string known;
  for (const DType dtype : among) {
    if (to_string(dtype) == name) return dtype;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", to_string(dtype));
  }
  refuse("dtype", "'{}' is not one of {}", name, known);
}

}  // namespace gemmet::tools
