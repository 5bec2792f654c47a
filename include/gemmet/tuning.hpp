#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <gemmet/export.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gemmet {

class Context;

/// Where a field is not set, its environment variable decides.
struct TuningOptions {
  /// Whether to measure each new product and convolution, once. GEMMET_TUNE.
  std::optional<bool> enabled = std::nullopt;
  /// The file that keeps what was measured, and serves it whether tuning is on or off. An empty
  /// name is none. GEMMET_STORE.
  std::optional<std::string> store = std::nullopt;
  /// Whether to leave that file as it is. GEMMET_STORE_READ_ONLY.
  std::optional<bool> read_only = std::nullopt;
  /// The time for one problem. The rule's choice is always checked, however long that takes.
  std::chrono::duration<double> budget = std::chrono::seconds{1};
  /// Told when the store is damaged, or cannot be read or written. By default, standard error is.
  std::function<void(std::string_view)> on_warning = nullptr;
};

/// What chose a plan.
enum class PlanSource : std::uint8_t {
  /// Nothing was timed.
  rule = 0,
  /// In this process. The rule's choice may have won.
  measured = 1,
  /// An earlier measurement, read from the file.
  store = 2,
};

/// The enumerator's own spelling.
GEMMET_API std::string_view to_string(PlanSource source) noexcept;

/// How a plan was chosen. The wording of its texts may change between releases.
struct Explanation {
  /// One way to run the problem.
  struct Candidate {
    std::string name;
    /// For one call, if it was timed.
    std::optional<double> seconds = std::nullopt;
    /// Why it had no plan, was not tried, or was dropped. Empty if it could have been chosen.
    std::string refusal{};
    /// Whether it ran, and failed, gave a wrong result or wrote outside its buffers.
    bool is_faulty = false;
  };

  /// As a record spells it, for a product or a convolution.
  std::string problem;
  /// As Plan::name.
  std::string plan;
  PlanSource source = PlanSource::rule;
  /// Of the plan and of the rule's choice, when they were measured.
  std::optional<double> seconds = std::nullopt;
  std::optional<double> rule_seconds = std::nullopt;
  /// Whether the store's file has the choice.
  bool is_stored = false;
  /// Why a stored choice was ignored, or the problem could not be measured, if either is so.
  std::string note{};
  std::vector<Candidate> candidates{};
};

/// A line for the plan, and one for each candidate.
GEMMET_API std::string to_string(const Explanation& explanation);

/// Runs `calls`, and explains each plan that it ran on `ctx`, once. Not under capture.
GEMMET_API std::vector<Explanation> explain(Context& ctx, const std::function<void()>& calls);

}  // namespace gemmet
