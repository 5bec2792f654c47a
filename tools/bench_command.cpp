#include <fmt/core.h>
#include <unistd.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "bench/measure.hpp"
#include "commands.hpp"
#include "runtime/backends.hpp"

namespace gemmet::tools {
namespace {

using Json = nlohmann::ordered_json;

/// A line on standard error that says what is running, when that is a terminal.
class Progress {
 public:
  Progress(std::size_t number, std::size_t total, const Workload& workload) {
    if (is_shown_) fmt::print(stderr, "[{}/{}] {:.64}", number, total, to_text(workload));
  }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (is_shown_) static_cast<void>(std::fputs("\r\033[K", stderr));
  }

 private:
  bool is_shown_ = isatty(STDERR_FILENO) != 0;
};

std::optional<double> scaled(std::optional<double> value, double factor) {
  return value ? std::optional{*value * factor} : std::nullopt;
}

/// Billions a second.
std::optional<double> rate(std::optional<double> amount, const Measurement& measurement) {
  const double seconds = measurement.seconds.value_or(0);
  return seconds > 0 ? scaled(amount, 1e-9 / seconds) : std::nullopt;
}

std::optional<double> gigaflops(const Workload& workload, const Measurement& measurement) {
  if (std::holds_alternative<Layer>(workload.shape)) return std::nullopt;
  return rate(operation_count(workload), measurement);
}

std::optional<double> gigabytes(const Workload& workload, const Measurement& measurement) {
  return rate(bytes_moved(workload), measurement);
}

Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(nullptr); }

Json json_row(const WorkloadList::Entry& entry, const Measurement& measurement) {
  Json row{{"problem", to_json(entry.workload, entry.count)},
           {"plan", measurement.plan},
           {"source", "rule"},
           {"us", or_null(scaled(measurement.seconds, 1e6))},
           {"baseline", measurement.baseline},
           {"baseline_us", or_null(scaled(measurement.baseline_seconds, 1e6))},
           {"speedup", or_null(measurement.speedup())},
           {"gflops", or_null(gigaflops(entry.workload, measurement))},
           {"gbps", or_null(gigabytes(entry.workload, measurement))},
           {"error", measurement.failure.empty() ? Json(measurement.verdict.error) : Json(nullptr)},
           {"ok", measurement.verdict.ok}};
  if (!measurement.failure.empty()) row["failure"] = measurement.failure;
  return row;
}

class Table {
 public:
  Table(const WorkloadList& list, Device device) {
    for (const auto& entry : list.entries()) {
      width_ = std::max(width_, to_text(entry.workload).size());
    }
    fmt::print("{}: {}\n", to_string(device), detail::backend_for(device).traits().name);
    fmt::print(fmt::runtime(columns), "problem", width_, "gemmet us", "vendor us", "speedup",
               "GFLOP/s", "GB/s", "error", "plan");
  }

  void add(const Workload& workload, const Measurement& measurement) {
    if (!measurement.failure.empty()) {
      fmt::print("{:<{}} FAILED: {}\n", to_text(workload), width_, measurement.failure);
      return;
    }
    const auto cell = [](const char* format, std::optional<double> value) {
      return value ? fmt::format(fmt::runtime(format), *value) : "-";
    };
    fmt::print(
        fmt::runtime(columns), to_text(workload), width_,
        cell("{:.1f}", scaled(measurement.seconds, 1e6)),
        cell("{:.1f}", scaled(measurement.baseline_seconds, 1e6)),
        cell("{:.2f}x", measurement.speedup()), cell("{:.0f}", gigaflops(workload, measurement)),
        cell("{:.0f}", gigabytes(workload, measurement)), cell("{:.1e}", measurement.verdict.error),
        measurement.plan + (measurement.verdict.ok ? "" : "  WRONG"));
    static_cast<void>(std::fflush(stdout));
    notes_.insert((measurement.baseline_seconds ? "Baseline: " : "No baseline: ") +
                  measurement.baseline);
  }

  void finish(std::optional<double> copy_rate, std::optional<double> geomean, int compared,
              int wrong) const {
    fmt::print("\n");
    for (const std::string& note : notes_) fmt::print("{}\n", note);
    if (copy_rate) fmt::print("The device's copy rate: {:.0f} GB/s\n", *copy_rate);
    if (geomean) fmt::print("Geomean speedup: {:.2f}x over {} problems\n", *geomean, compared);
    if (wrong > 0) fmt::print("Wrong or failed: {}\n", wrong);
  }

 private:
  static constexpr const char* columns = "{:<{}} {:>10} {:>10} {:>8} {:>8} {:>6} {:>8}  {}\n";
  std::size_t width_ = 0;
  std::set<std::string> notes_;
};

}  // namespace

int bench_command(const WorkloadList& list, Device device, bool as_json) {
  Bench bench{device};
  std::optional<Table> table;
  if (!as_json) table.emplace(list, device);
  Json rows = Json::array();
  double log_sum = 0;
  int compared = 0;
  int wrong = 0;
  for (const WorkloadList::Entry& entry : list.entries()) {
    const Measurement measurement = [&] {
      const Progress progress{rows.size() + 1, list.entries().size(), entry.workload};
      return bench.measure(entry.workload);
    }();
    rows.push_back(json_row(entry, measurement));
    if (table) table->add(entry.workload, measurement);
    if (!measurement.verdict.ok) ++wrong;
    if (const auto speedup = measurement.speedup(); speedup && measurement.verdict.ok) {
      log_sum += std::log(*speedup);
      ++compared;
    }
  }
  const auto geomean = compared > 0 ? std::optional{std::exp(log_sum / compared)} : std::nullopt;
  std::optional<double> copy_rate;
  if (std::ranges::any_of(rows, [](const Json& row) { return !row["gbps"].is_null(); })) {
    copy_rate = bench.copy_rate() * 1e-9;
  }
  if (table) {
    table->finish(copy_rate, geomean, compared, wrong);
  } else {
    print_json({{"device", to_string(device)},
                {"device_name", detail::backend_for(device).traits().name},
                {"rows", rows},
                {"copy_gbps", or_null(copy_rate)},
                {"geomean_speedup", or_null(geomean)}});
  }
  return wrong > 0 ? status_failure : status_fine;
}

}  // namespace gemmet::tools
