// Any bytes are a list or a log, or are refused as bad input.

#include <sstream>

#include "fuzz/checks.hpp"
#include "lists/list_reader.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace gemmet;
  std::istringstream input{std::string{data, size}};
  std::ostringstream warnings;
  tools::Overrides overrides;
  if (size % 4 == 0) overrides.dtype = DType::bf16;
  if (size % 3 == 0) overrides.channels_last = false;
  std::optional<tools::WorkloadList> list;
  try {
    list = tools::read_list(input, "input", overrides, warnings);
  } catch (const InvalidArgument& refusal) {
    test::require(std::string_view{refusal.what()}.starts_with("input:"), "it names the file");
    test::require_text(refusal.what());
  }
  test::require_text(warnings.str());
  if (!list) return 0;
  for (const auto& [workload, count] : list->entries()) {
    test::require(count > 0, "a count does not wrap");
    test::require_text(to_text(*workload));
    for (const tools::Field& field : all_fields(*workload)) {
      if (const auto* const text = std::get_if<std::string>(&field.value)) {
        test::require_text(*text);
      }
    }
  }
  for (const auto& [reason, count] : list->skipped()) {
    test::require(count > 0, "a count does not wrap");
    test::require_text(reason);
  }
  return 0;
}
