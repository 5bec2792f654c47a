#pragma once

// rocBLAS and hipBLASLt both log a call as a command of their benchmark or as an item of YAML, and
// name its arguments almost alike.

#include <map>
#include <optional>
#include <string>

#include "families/gemm.hpp"
#include "lists/logs.hpp"

namespace gemmet::tools {

/// Names and values are in lower case.
class AmdArguments {
 public:
  using Names = std::initializer_list<std::string_view>;

  /// From the program's name on. Empty for a command that states no call, such as --help.
  static std::optional<AmdArguments> of_command(std::string_view text);
  static AmdArguments of_item(std::string_view text);

  /// Under the first of the names that is there.
  std::string_view text(Names names, std::string_view fallback = "") const;
  std::int64_t number(Names names, std::int64_t least,
                      std::optional<std::int64_t> fallback = {}) const;
  /// Whether it is there, and neither 0 nor false.
  bool is_on(std::string_view name) const;

  /// The sizes, transposes, leading dimensions and beta, and the batch if `is_batched`.
  GemmShape gemm_shape(bool is_batched) const;

 private:
  std::map<std::string, std::string, std::less<>> values_;
};

/// "f32_r", "s" and so on. Throws Unsupported.
DType parse_amd_dtype(std::string_view type);

/// LogFormat::start for a program's name.
std::size_t command_start(std::string_view text, std::size_t at);
/// LogFormat::start for a key of an item.
std::size_t item_start(std::string_view text, std::size_t at);
Ending command_ending(std::string_view text);
Ending item_ending(std::string_view text);

}  // namespace gemmet::tools
