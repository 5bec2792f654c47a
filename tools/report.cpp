#include "report.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

namespace gemmet::tools {

void print_json(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

Json or_null(std::optional<double> value, double factor) {
  return value ? Json(*value * factor) : Json(nullptr);
}

Json to_json(const WorkloadList::Entry& entry) {
  Json json;
  for (const Field& field : all_fields(*entry.workload)) {
    std::visit([&](const auto& value) { json[std::string{field.key}] = value; }, field.value);
  }
  json["count"] = entry.count;
  return json;
}

Json skipped_json(const WorkloadList& list) {
  Json skipped = Json::array();
  for (const auto& [reason, count] : list.skipped()) {
    skipped.push_back({{"reason", reason}, {"count", count}});
  }
  return skipped;
}

void print_skipped(const WorkloadList& list) {
  for (const auto& [reason, count] : list.skipped()) {
    fmt::print("Skipped {} call{}: {}\n", count, count == 1 ? "" : "s", reason);
  }
}

Json candidates_json(const Explanation& explanation) {
  Json candidates = Json::array();
  for (const Explanation::Candidate& candidate : explanation.candidates) {
    candidates.push_back(
        {{"name", candidate.name},
         {"us", or_null(candidate.seconds, 1e6)},
         {"refusal", candidate.refusal.empty() ? Json(nullptr) : Json(candidate.refusal)}});
  }
  return candidates;
}

void warn_of_faults(const Workload& workload, const Explanation& explanation) {
  const auto warn = [&](const std::string& message) {
    fmt::print(stderr, "gemmet: warning: {}: {}\n", to_text(workload), message);
  };
  if (!explanation.note.empty()) warn(explanation.note);
  for (const Explanation::Candidate& candidate : explanation.candidates) {
    if (candidate.is_faulty) {
      warn(fmt::format("{} was dropped: {}", candidate.name, candidate.refusal));
    }
  }
}

Progress::Progress(std::size_t number, std::size_t total, const Workload& workload)
    : is_shown_(isatty(STDERR_FILENO) != 0) {
  if (is_shown_) fmt::print(stderr, "[{}/{}] {:.64}", number, total, to_text(workload));
}

Progress::~Progress() {
  if (is_shown_) static_cast<void>(std::fputs("\r\033[K", stderr));
}

}  // namespace gemmet::tools
