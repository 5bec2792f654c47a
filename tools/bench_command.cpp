#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "bench/measure.hpp"
#include "commands.hpp"
#include "families/copy_baseline.hpp"
#include "report.hpp"
#include "runtime/backends.hpp"

namespace gemmet::tools {
namespace {

std::optional<double> scaled(std::optional<double> value, double factor) {
  return value ? std::optional{*value * factor} : std::nullopt;
}

/// Billions a second.
std::optional<double> rate(std::optional<double> amount, const Measurement& measurement) {
  const double seconds = measurement.seconds.value_or(0);
  return seconds > 0 ? scaled(amount, 1e-9 / seconds) : std::nullopt;
}

std::optional<double> gigaflops(const Workload& workload, const Measurement& measurement) {
  return rate(workload.flop_count(), measurement);
}

std::optional<double> gigabytes(const Workload& workload, const Measurement& measurement) {
  return rate(workload.bytes_moved(), measurement);
}

Json json_row(const WorkloadList::Entry& entry, const Measurement& measurement, bool explains) {
  Json row{{"problem", to_json(entry)},
           {"plan", measurement.plan},
           {"source", to_string(measurement.explanation.source)},
           {"us", or_null(measurement.seconds, 1e6)},
           {"baseline", measurement.baseline},
           {"baseline_us", or_null(measurement.baseline_seconds, 1e6)},
           {"speedup", or_null(measurement.speedup())},
           {"gflops", or_null(gigaflops(*entry.workload, measurement))},
           {"gbps", or_null(gigabytes(*entry.workload, measurement))},
           {"error", measurement.failure.empty() ? Json(measurement.verdict.error) : Json(nullptr)},
           {"ok", measurement.verdict.ok}};
  if (!measurement.failure.empty()) row["failure"] = measurement.failure;
  if (explains) row["candidates"] = candidates_json(measurement.explanation);
  return row;
}

/// The geomean of the rows' shares of the copy rate, over those that are right and have a rate.
std::optional<double> copy_share(const Json& rows, std::optional<double> copy_rate) {
  double log_sum = 0;
  int count = 0;
  for (const Json& row : rows) {
    if (!copy_rate || row["gbps"].is_null() || row["ok"] != true) continue;
    log_sum += std::log(row["gbps"].get<double>() / *copy_rate);
    ++count;
  }
  return count > 0 ? std::optional{std::exp(log_sum / count)} : std::nullopt;
}

/// Over the rows that are right and have a baseline.
struct Totals {
  void add(const Measurement& measurement, std::int64_t count) {
    const std::optional<double> speedup = measurement.speedup();
    if (!measurement.verdict.ok) ++wrong;
    if (!speedup || !measurement.verdict.ok) return;
    ++compared;
    log_sum += std::log(*speedup);
    calls += static_cast<double>(count);
    seconds += static_cast<double>(count) * measurement.seconds.value_or(0);
    baseline_seconds += static_cast<double>(count) * measurement.baseline_seconds.value_or(0);
  }
  std::optional<double> geomean() const {
    return compared > 0 ? std::optional{std::exp(log_sum / compared)} : std::nullopt;
  }
  std::optional<double> weighted() const {
    return compared > 0 ? std::optional{baseline_seconds / seconds} : std::nullopt;
  }

  int wrong = 0;
  int compared = 0;
  double log_sum = 0;
  /// Each row counts as often as its call was made.
  double calls = 0;
  double seconds = 0;
  double baseline_seconds = 0;
};

class Table {
 public:
  Table(const WorkloadList& list, Device device) {
    for (const auto& entry : list.entries()) {
      width_ = std::max(width_, to_text(*entry.workload).size());
    }
    fmt::print("{}: {}\n", to_string(device), detail::backend_for(device).traits().name);
    fmt::print(fmt::runtime(columns), "problem", width_, "gemmet us", "baseline us", "speedup",
               "GFLOP/s", "GB/s", "error", "plan");
  }

  void add(const WorkloadList::Entry& entry, const Measurement& measurement, bool explains) {
    const Workload& workload = *entry.workload;
    (measurement.baseline == copy_baseline_name ? copies_ : rivals_).add(measurement, entry.count);
    const PlanSource source = measurement.explanation.source;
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
        measurement.plan +
            (source == PlanSource::rule ? "" : fmt::format(" ({})", to_string(source))) +
            (measurement.verdict.ok ? "" : "  WRONG"));
    if (explains) fmt::print("{}\n", to_string(measurement.explanation));
    static_cast<void>(std::fflush(stdout));
    notes_.insert((measurement.baseline_seconds ? "Baseline: " : "No baseline: ") +
                  measurement.baseline);
  }

  void finish(std::optional<double> copy_rate, std::optional<double> share,
              const Totals& totals) const {
    fmt::print("\n");
    for (const std::string& note : notes_) fmt::print("{}\n", note);
    if (copy_rate) fmt::print("The device's copy rate: {:.0f} GB/s\n", *copy_rate);
    if (share) fmt::print("Geomean share of the copy rate: {:.0f}%\n", 100 * *share);
    if (rivals_.compared > 0) {
      fmt::print("Geomean speedup: {:.2f}x over {} problems\n", rivals_.geomean().value_or(0),
                 rivals_.compared);
      fmt::print("Their {:.0f} calls: {:.1f} us against the baselines' {:.1f} us, {:.2f}x\n",
                 rivals_.calls, rivals_.seconds * 1e6, rivals_.baseline_seconds * 1e6,
                 rivals_.weighted().value_or(0));
    }
    if (copies_.compared > 0) {
      fmt::print("Geomean of the {} problems whose baseline is a copy: {:.2f}x\n", copies_.compared,
                 copies_.geomean().value_or(0));
    }
    if (totals.wrong > 0) fmt::print("Wrong or failed: {}\n", totals.wrong);
  }

 private:
  static constexpr const char* columns = "{:<{}} {:>10} {:>11} {:>8} {:>8} {:>6} {:>8}  {}\n";
  std::size_t width_ = 0;
  std::set<std::string> notes_;
  /// A copy does none of the work, so a ratio to it is no speedup, and is summed apart.
  Totals rivals_;
  Totals copies_;
};

}  // namespace

int bench_command(const WorkloadList& list, const RunSettings& settings) {
  Bench bench{settings.device, settings.tuning, settings.explains};
  bench.ctx().set_batch_invariant(settings.is_batch_invariant);
  std::optional<Table> table;
  if (!settings.as_json) table.emplace(list, settings.device);
  Json rows = Json::array();
  Totals totals;
  for (const WorkloadList::Entry& entry : list.entries()) {
    const Measurement measurement = [&] {
      const Progress progress{rows.size() + 1, list.entries().size(), *entry.workload};
      return bench.measure(*entry.workload);
    }();
    warn_of_faults(*entry.workload, measurement.explanation);
    rows.push_back(json_row(entry, measurement, settings.explains));
    if (table) table->add(entry, measurement, settings.explains);
    totals.add(measurement, entry.count);
  }
  std::optional<double> copy_rate;
  if (std::ranges::any_of(rows, [](const Json& row) { return !row["gbps"].is_null(); })) {
    copy_rate = bench.copy_rate() * 1e-9;
  }
  if (table) {
    table->finish(copy_rate, copy_share(rows, copy_rate), totals);
    print_skipped(list);
  } else {
    print_json({{"device", to_string(settings.device)},
                {"device_name", detail::backend_for(settings.device).traits().name},
                {"rows", rows},
                {"skipped", skipped_json(list)},
                {"copy_gbps", or_null(copy_rate)},
                {"geomean_copy_share", or_null(copy_share(rows, copy_rate))},
                {"geomean_speedup", or_null(totals.geomean())},
                {"total_us", totals.seconds * 1e6},
                {"baseline_total_us", totals.baseline_seconds * 1e6},
                {"weighted_speedup", or_null(totals.weighted())}});
  }
  return totals.wrong > 0 ? status_failure : status_fine;
}

}  // namespace gemmet::tools
