#include "chat.hpp"

#include <ctime>
#include <fstream>
#include <iomanip>
#include <sstream>

#include "common/json_file.hpp"
#include "regex.hpp"

namespace fs = std::filesystem;

namespace {

std::string first_match(const std::string& pattern, const std::string& text) {
  std::string found;
  Regex{pattern}.split(text, [&](std::string_view piece, bool is_match) {
    if (is_match && found.empty()) found = piece;
  });
  return found;
}

std::string today() {
  const std::time_t now = std::time(nullptr);
  std::tm date{};
  return (std::ostringstream{} << std::put_time(localtime_r(&now, &date), "%d %b %Y")).str();
}

[[noreturn]] void refuse(const std::string& reason) {
  throw std::runtime_error("the chat template " + reason + ": write the turns out, and pass --raw");
}

ChatFormat format_of(std::string source) {
  std::erase(source, '\r');  // Jinja reads CRLF as LF.
  const auto has = [&](const char* text) { return source.find(text) != std::string::npos; };
  if (has("<|im_start|>")) {
    // The template may spell out a system message, for a chat that has none.
    const std::string start = R"((?<=<\|im_start\|>system\n|<\|im_start\|>system\\n)[^'"{])";
    const std::string system = first_match(start + R"([^{<+~\\]*(?=<\|im_end))", source);
    if (system.empty() && !first_match(start, source).empty()) {
      refuse("computes its system message");
    }
    return {(system.empty() ? "" : "<|im_start|>system\n" + system + "<|im_end|>\n") +
                "<|im_start|>user\n",
            "<|im_end|>\n<|im_start|>assistant\n"};
  }
  if (has("<|start_header_id|>")) {
    const auto header = [](const std::string& role) {
      return "<|start_header_id|>" + role + "<|end_header_id|>\n\n";
    };
    std::string before = "<|begin_of_text|>";
    if (has("Cutting Knowledge Date")) {
      before += header("system") + "Cutting Knowledge Date: December 2023\nToday Date: " +
                (has("strftime_now") ? today() : "26 Jul 2024") + "\n\n<|eot_id|>";
    }
    return {before + header("user"), "<|eot_id|>" + header("assistant"), true};
  }
  refuse("is neither ChatML nor Llama 3's");
}

}  // namespace

std::optional<ChatFormat> ChatFormat::read(const fs::path& folder) {
  if (const std::ifstream file{folder / "chat_template.jinja"}; file) {
    return format_of((std::ostringstream{} << file.rdbuf()).str());
  }
  std::optional<ChatFormat> format;
  if (const fs::path file = folder / "tokenizer_config.json"; exists(file)) {
    read_json(file, [&](const Json& json) {
      const auto source = get<std::string>(json, "chat_template", "");
      if (!source.empty()) format = format_of(source);
    });
  }
  return format;
}

std::string ChatFormat::ask(std::string question) const {
  if (trims) question = first_match(R"((?m)\S(.*\S)?)", question);
  return before + question + after;
}
