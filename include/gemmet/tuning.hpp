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
  /// Whether to autotune each new GEMM and convolution, once. GEMMET_TUNE.
  std::optional<bool> enabled = std::nullopt;
  /// The tuning store: a file that keeps the results, which are used whether tuning is on or off.
  /// An empty name is none. GEMMET_STORE.
  std::optional<std::string> store = std::nullopt;
  /// Whether to leave that file as it is. GEMMET_STORE_READ_ONLY.
  std::optional<bool> read_only = std::nullopt;
  /// The tuning time for one problem. The heuristic's choice is always verified, however long that
  /// takes.
  std::chrono::duration<double> budget = std::chrono::seconds{1};
  /// Called when the store is corrupt, or cannot be read or written. By default it prints to
  /// standard error.
  std::function<void(std::string_view)> on_warning = nullptr;
};

/// What chose a plan.
enum class PlanSource : std::uint8_t {
  /// The built-in heuristic. Nothing was timed.
  rule = 0,
  /// Autotuning in this process. The heuristic's choice may have won.
  measured = 1,
  /// An earlier measurement, read from the file.
  store = 2,
};

/// The enumerator's name.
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

  /// For a GEMM or a convolution, in the syntax of GEMMET_RECORD.
  std::string problem;
  /// As Plan::name.
  std::string plan;
  PlanSource source = PlanSource::rule;
  /// Of the plan and of the heuristic's choice, when they were measured.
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

/// Runs `calls`, and explains each plan that it ran on `ctx`, once. Not during stream capture.
GEMMET_API std::vector<Explanation> explain(Context& ctx, const std::function<void()>& calls);

}  // namespace gemmet
