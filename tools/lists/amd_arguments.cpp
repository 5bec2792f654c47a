#include "lists/amd_arguments.hpp"

#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "lists/words.hpp"

namespace gemmet::tools {
namespace {

using detail::refuse;

/// Where a shell would end the command.
constexpr std::string_view command_ends = ";|&>#`";

bool is_in_braces(std::string_view item) {
  return item.starts_with('{') || item.starts_with("- {");
}

bool is_option(std::string_view word) {
  const std::size_t letter = word.find_first_not_of('-');
  return word.starts_with('-') && letter < word.size() && is_lower(word[letter]) &&
         word != "-inf" && word != "-nan";
}

std::vector<std::string> words_of(std::string_view command) {
  // The next call's tag or path may follow the last value with no space between.
  constexpr std::string_view gaps = " \t\n\\\"',[]()/";
  std::vector<std::string> words;
  for (std::size_t at = 0; (at = command.find_first_not_of(gaps, at)) != nowhere;) {
    std::string_view word = command.substr(at, command.find_first_of(gaps, at) - at);
    at += word.size();
    if (command.substr(at).starts_with('/')) word = word.substr(0, word.find_last_not_of('.') + 1);
    words.push_back(plain_text(word));
  }
  return words;
}

}  // namespace

std::optional<AmdArguments> AmdArguments::of_command(std::string_view text) {
  const std::vector<std::string> words = words_of(text.substr(0, text.find_first_of(command_ends)));
  AmdArguments arguments;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (!is_option(*word)) continue;
    std::string_view value = std::string_view{*word}.substr(word->find_first_not_of('-'));
    const std::string name{detail::take_until(value, '=')};
    if (value.empty() && word + 1 != words.end() && !is_option(word[1])) value = *++word;
    arguments.values_[name] = value;
  }
  const auto has_any = [&](Names names) {
    return std::ranges::any_of(names, [&](auto name) { return arguments.values_.contains(name); });
  };
  if (has_any({"h", "help", "version"}) ||
      !has_any({"f", "function", "api_method", "m", "n", "k", "sizem", "sizen", "sizek", "r",
                "precision", "a_type", "transa", "transb"})) {
    return std::nullopt;
  }
  return arguments;
}

AmdArguments AmdArguments::of_item(std::string_view text) {
  if (const std::size_t end = text.find('}'); is_in_braces(text) && end != nowhere) {
    text = text.substr(0, end + 1);
  }
  AmdArguments arguments;
  try {
    const YAML::Node root = YAML::Load(std::string{text});
    for (const auto& field : root.IsSequence() ? root[0] : root) {
      const auto name = field.first.as<std::string>();
      if (field.second.IsSequence() || field.second.IsMap()) {
        throw Unsupported("a YAML item with lists of values");
      }
      arguments.values_[plain_text(name)] = plain_text(field.second.Scalar());
    }
  } catch (const YAML::Exception& error) {
    refuse("YAML", "{}", error.msg);
  }
  return arguments;
}

std::string_view AmdArguments::text(Names names, std::string_view fallback) const {
  for (const std::string_view name : names) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
  }
  return fallback;
}

std::int64_t AmdArguments::number(Names names, std::int64_t least,
                                  std::optional<std::int64_t> fallback) const {
  return whole_number(text(names), *names.begin(), least, fallback);
}

bool AmdArguments::is_on(std::string_view name) const {
  const std::string_view value = text({name}, "0");
  return value != "0" && value != "false";
}

GemmShape AmdArguments::gemm_shape(bool is_batched) const {
  GemmShape shape{.m = number({"m", "sizem"}, 0),
                  .n = number({"n", "sizen"}, 0),
                  .k = number({"k", "sizek"}, 0),
                  .trans_a = parse_transpose(text({"transposea", "transa"}), "transposeA"),
                  .trans_b = parse_transpose(text({"transposeb", "transb"}), "transposeB")};
  // rocblas-bench and hipblaslt-bench raise a leading dimension that is too small.
  shape.lda = std::max(number({"lda"}, 0, 0), shape.a_rows());
  shape.ldb = std::max(number({"ldb"}, 0, 0), shape.b_rows());
  shape.ldc = std::max(number({"ldd", "ldc"}, 0, 0), shape.m);
  if (is_batched) {
    shape.batch = number({"batch_count", "batch"}, 0, 1);
    const auto stride = [&](Names names) {
      return text(names).empty() ? std::nullopt : std::optional{number(names, 0)};
    };
    shape.stride_a = stride({"stride_a"});
    shape.stride_b = stride({"stride_b"});
    shape.stride_c = stride({"stride_d", "stride_c"});
    if (shape.stride_c == 0) shape.stride_c.reset();
  }
  const std::string_view beta = text({"beta"}, "0");
  if (!detail::number_in<double>(beta) && !beta.ends_with("nan")) {
    refuse("beta", "'{}' is not a number", beta);
  }
  shape.has_beta = !is_zero(beta) || !is_zero(text({"betai"}, "0"));
  return shape;
}

DType parse_amd_dtype(std::string_view type) {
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

std::size_t command_start(std::string_view text, std::size_t at) {
  constexpr std::string_view name_end = "-bench";
  std::string_view rest = text.substr(text.find(name_end, at) + name_end.size());
  if (rest.starts_with(".exe")) rest.remove_prefix(4);
  const std::size_t option = rest.find_first_not_of(" \t\n\\\"',");
  return option != 0 && option != nowhere && rest[option] == '-' ? at : nowhere;
}

std::size_t item_start(std::string_view text, std::size_t at) {
  const std::size_t brace = text.find_last_of("{}", at);
  if (brace != nowhere && text[brace] == '{') {
    return text.substr(0, brace).ends_with("- ") ? brace - 2 : brace;
  }
  // In block style the indent counts.
  return unindented(text).starts_with("- ") ? 0 : nowhere;
}

Ending command_ending(std::string_view text) {
  return text.find_first_of(command_ends) != nowhere ? Ending::whole : Ending::unknown;
}

Ending item_ending(std::string_view text) {
  if (!is_in_braces(text)) return Ending::unknown;
  return text.find('}') != nowhere ? Ending::whole : Ending::cut;
}

}  // namespace gemmet::tools
