#include "tune/tuner.hpp"

#include <fmt/core.h>

#include <chrono>
#include <cmath>
#include <gemmet/error.hpp>
#include <map>
#include <set>

#include "plan/planner.hpp"
#include "plan/problem_text.hpp"

namespace gemmet::detail {
namespace {

/// The rest of the budget is for measuring the fastest plans again.
constexpr double search_share = 0.75;
/// Beside the baseline.
constexpr std::size_t most_remeasured = 3;
constexpr int most_rounds = 15;
/// Less than this is no gain, however steady the timings are.
constexpr double least_gain = 0.015;
/// What a single timing of each side must show, when there is no time for more.
constexpr double least_gain_unrepeated = 0.1;

struct Timing {
  double median = 0;
  /// The interquartile range, over the median.
  double noise = 0;
};

Timing timing_of(std::vector<double> seconds) {
  std::ranges::sort(seconds);
  const std::size_t last = seconds.size() - 1;
  const double median = (seconds[last / 2] + seconds[(last + 1) / 2]) / 2;
  return {median, (seconds[last - (last / 4)] - seconds[last / 4]) / median};
}

/// How many problems, counting parts, it does not leave to the rules.
std::size_t size_of(const Choice& choice) {
  std::size_t size = choice.is_rule() ? 0 : 1;
  for (const Choice& part : choice.parts) size += size_of(part);
  return size;
}

/// A choice that is still to be tried.
struct Pending {
  Choice choice;
  /// For one that varies a part of a rewrite, that rewrite's time.
  double parent_seconds = 0;
  /// The candidate's own estimate of how long a trial takes at least.
  double least_seconds = 0;
};

/// A plan that has passed its check.
struct Measured {
  PlanPtr plan;
  Choice choice;
  /// Its index among the reports.
  std::size_t report;
  std::size_t calls_per_timing;
  Timing timing;
};

double median_of(const Measured& measured) { return measured.timing.median; }

/// Tries the rules' plan, and then choices that differ in one place from one that was tried.
class Search {
 public:
  Search(const Problem& problem, const Oracle& oracle, const Testbed& testbed,
         double budget_seconds)
      : problem_(problem),
        backend_(testbed.backend),
        budget_(budget_seconds),
        harness_(problem, oracle, testbed) {}

  Tuned run() {
    run_trial({});
    const bool rule_is_right = !measured_.empty();
    while (!queue_.empty()) {
      const Pending next = std::move(queue_.extract(queue_.begin()).mapped());
      // A better part seldom saves a rewrite that is far behind.
      if (!measured_.empty() && next.parent_seconds > 1.5 * best_seconds()) continue;
      if (measured_.empty() || has_time_for(next)) {
        run_trial(next.choice);
      } else if (next.choice.parts.empty()) {
        reports_.push_back(
            {.name = to_text(next.choice), .refusal = "it did not fit the time budget"});
      }
    }
    if (measured_.empty()) {
      throw Unsupported(fmt::format("no plan for {} passed its check ({}: {})", to_text(problem_),
                                    reports_.front().name, reports_.front().refusal));
    }
    const Measured& best = select_best(rule_is_right);
    return {best.plan, best.choice, best.timing.median,
            rule_is_right ? std::optional{measured_.front().timing.median} : std::nullopt,
            std::move(reports_)};
  }

 private:
  double elapsed() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  double best_seconds() const {
    return median_of(*std::ranges::min_element(measured_, {}, median_of));
  }

  bool has_time_for(const Pending& pending) const {
    return elapsed() + std::max(pending.least_seconds, quickest_trial_) < search_share * budget_;
  }

  /// Plans, checks and times one choice, and queues its neighbours.
  void run_trial(const Choice& choice) {
    const double start = elapsed();
    std::vector<Decision> decisions;
    Explanation::Candidate report{to_text(choice)};
    try {
      const Offer offer = Planner{backend_, choice, &decisions}.plan(problem_);
      if (!offer && !choice.parts.empty()) return;
      if (offer) {
        report.name = offer.plan->name();
        harness_.make_ready(*offer.plan);
        report.refusal = harness_.fault_of(*offer.plan);
        report.is_faulty = !report.refusal.empty();
        if (!report.is_faulty) report.seconds = measure(offer.plan, choice);
        quickest_trial_ =
            choice.is_rule() ? elapsed() - start : std::min(quickest_trial_, elapsed() - start);
      } else {
        report.refusal = offer.refusal;
      }
    } catch (const OutOfMemory& shortage) {
      if (choice.is_rule()) throw;
      report.refusal = shortage.what();
    } catch (const Error& failure) {
      report.refusal = fmt::format("it failed: {}", failure.what());
      report.is_faulty = true;
    }
    if (!decisions.empty()) {
      Choice root = choice;
      queue_neighbours(root, root, decisions.front(), report.seconds);
    }
    reports_.push_back(std::move(report));
  }

  /// Times a plan that was just checked.
  double measure(const PlanPtr& plan, const Choice& choice) {
    constexpr double timing_seconds = 1e-3;
    const double once = std::max(harness_.last_run_seconds(), 1e-7);
    Measured measured{plan, choice, reports_.size(), 1, {once, least_gain_unrepeated / 2}};
    if (once < budget_ / 20) {
      // A first run may have had code to load.
      const std::function<double()> single = harness_.timer(*plan, 1);
      const double warm = std::max(single(), 1e-7);
      const auto sets = static_cast<double>(harness_.set_count());
      const double wanted = std::min(256.0, std::ceil(timing_seconds / warm));
      measured.calls_per_timing = static_cast<std::size_t>(
          sets * warm < 4 * timing_seconds ? sets * std::ceil(wanted / sets) : wanted);
      const std::function<double()> timer = harness_.timer(*plan, measured.calls_per_timing);
      measured.timing.median =
          warm > timing_seconds ? std::min(warm, timer()) : std::min({timer(), timer(), timer()});
    }
    measured_.push_back(std::move(measured));
    return measured_.back().timing.median;
  }

  /// Queues the alternatives wherever `node` left a decision to the rules. `node` lies within
  /// `root`, whose trial took `seconds`, and is changed only for the time of the call.
  void queue_neighbours(const Choice& root, Choice& node, const Decision& decision,
                        std::optional<double> seconds) {
    const Choice tried = node;
    if (tried.is_rule()) {
      queue_alternatives(root, node, decision, seconds.value_or(0));
      node = {decision.candidate, decision.variant};
    }
    // Several parts are tuned greedily, as all their combinations would be too many.
    const bool varies_siblings =
        tried.parts.empty() || measured_.empty() || (seconds && *seconds <= best_seconds());
    node.parts.resize(decision.parts.size());
    for (std::size_t part = 0; part < node.parts.size(); ++part) {
      if (node.parts[part].is_rule() && !varies_siblings) continue;
      queue_neighbours(root, node.parts[part], decision.parts[part], seconds);
    }
    node = tried;
  }

  /// Queues `root` with every other candidate and variant in the place of `node`.
  void queue_alternatives(const Choice& root, Choice& node, const Decision& decision,
                          double seconds) {
    const Problem& problem = *decision.problem;
    const bool is_root = &node == &root;
    const std::size_t first_rank = size_of(root);
    for (const Candidate& candidate : backend_.candidates(problem)) {
      const double least = candidate.least_seconds ? candidate.least_seconds(problem) : 0;
      const auto add = [&](std::size_t rank, const std::string& variant) {
        node = {std::string{candidate.name}, variant};
        if (!seen_.insert(to_text(root)).second) return;
        queue_.emplace(rank, Pending{root, is_root ? 0 : seconds, least});
      };
      if (candidate.name != decision.candidate && (is_root || least == 0)) add(first_rank, "");
      if (elapsed() + least > search_share * budget_ && !measured_.empty()) continue;
      std::size_t rank = first_rank;
      for (const std::string& variant : Planner{backend_}.variants(candidate, problem)) {
        add(++rank, variant);
      }
    }
  }

  /// Measures the fastest few again, as the minimum of many noisy timings is biased low. The
  /// baseline, which is the rules' plan if that is right, stays unless it loses by more than noise.
  const Measured& select_best(bool rule_is_right) {
    std::ranges::sort(measured_.begin() + (rule_is_right ? 1 : 0), measured_.end(), {}, median_of);
    std::size_t count = 1;
    while (count < std::min(measured_.size(), 1 + most_remeasured) &&
           measured_[count].timing.median < measured_.front().timing.median) {
      ++count;
    }
    const std::span shortlist{measured_.data(), count};
    if (count == 1) return shortlist.front();

    double round_seconds = 0;
    for (const Measured& one : shortlist) {
      round_seconds += one.timing.median * static_cast<double>(one.calls_per_timing);
    }
    const double rounds =
        std::min<double>(most_rounds, ((budget_ - elapsed()) / round_seconds) - 1);
    if (rounds >= 3) remeasure(shortlist, static_cast<int>(rounds));
    const Measured& baseline = shortlist.front();
    const Measured& best = *std::ranges::min_element(shortlist, {}, median_of);
    const double gain = (baseline.timing.median / best.timing.median) - 1;
    return gain > std::max(least_gain, baseline.timing.noise + best.timing.noise) ? best : baseline;
  }

  /// Interleaves the plans' timings, after one warm-up each.
  void remeasure(std::span<Measured> shortlist, int rounds) {
    std::vector<std::function<double()>> timers;
    for (const Measured& one : shortlist) {
      timers.emplace_back(harness_.timer(*one.plan, one.calls_per_timing))();
    }
    std::vector<std::vector<double>> times(timers.size());
    for (int round = 0; round < rounds; ++round) {
      for (std::size_t step = 0; step < timers.size(); ++step) {
        // Back and forth, so that a drifting clock favours no plan.
        const std::size_t i = round % 2 == 0 ? step : timers.size() - 1 - step;
        times[i].push_back(timers[i]());
      }
    }
    for (std::size_t i = 0; i < timers.size(); ++i) {
      shortlist[i].timing = timing_of(times[i]);
      reports_[shortlist[i].report].seconds = shortlist[i].timing.median;
    }
  }

  const Problem& problem_;
  const Backend& backend_;
  double budget_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  /// By rank, so that every candidate's first variants come before any candidate's later ones.
  std::multimap<std::size_t, Pending> queue_;
  /// The text of every choice that has been queued.
  std::set<std::string> seen_;
  std::vector<Measured> measured_;
  std::vector<Explanation::Candidate> reports_;
  double quickest_trial_ = 0;
  /// Last, so that its work is done before any plan is destroyed.
  Harness harness_;
};

}  // namespace

Tuned tune(const Problem& problem, const Oracle& oracle, const Testbed& testbed,
           double budget_seconds) {
  return Search{problem, oracle, testbed, budget_seconds}.run();
}

}  // namespace gemmet::detail
