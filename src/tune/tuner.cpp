#include "tune/tuner.hpp"

#include <fmt/core.h>

#include <chrono>
#include <cmath>
#include <gemmet/error.hpp>
#include <map>

#include "plan/planner.hpp"

namespace gemmet::detail {
namespace {

/// The rest of the budget is for the final.
constexpr double share_for_heats = 0.75;
constexpr std::size_t most_challengers = 3;
constexpr int most_rounds = 15;
/// Less than this is no gain, however steady the timings are.
constexpr double least_gain = 0.015;
/// What a single timing of each side must show, when there is no time for more.
constexpr double least_gain_unrepeated = 0.1;

struct Timing {
  double median = 0;
  /// The distance between the quartiles, over the median.
  double noise = 0;
};

Timing timing_of(std::vector<double> seconds) {
  std::ranges::sort(seconds);
  const std::size_t last = seconds.size() - 1;
  const double median = (seconds[last / 2] + seconds[(last + 1) / 2]) / 2;
  return {median, (seconds[last - (last / 4)] - seconds[last / 4]) / median};
}

/// A choice that is still to be tried.
struct Lead {
  Choice choice;
  /// For one that varies a part of a rewrite, that rewrite's time.
  double parent_seconds = 0;
  /// What the row says that trying it takes at least.
  double least_seconds = 0;
};

/// A plan that has passed its check.
struct Entrant {
  PlanPtr plan;
  Choice choice;
  std::size_t report;
  std::size_t calls_a_lap;
  Timing timing;
};

class Search {
 public:
  Search(const Problem& problem, const Testbed& testbed, double budget_seconds)
      : problem_(problem),
        backend_(testbed.backend),
        budget_(budget_seconds),
        trial_(problem, testbed) {}

  Tuned run() {
    follow({});
    const bool rule_is_right = !entrants_.empty();
    while (!leads_.empty()) {
      const Lead lead = std::move(leads_.extract(leads_.begin()).mapped());
      // A better part seldom saves a rewrite that is far behind.
      if (!entrants_.empty() && lead.parent_seconds > 1.5 * best_seconds()) continue;
      if (entrants_.empty() || has_time_for(lead)) {
        follow(lead.choice);
      } else if (lead.choice.size() == 1) {
        reports_.push_back(
            {.name = to_text(lead.choice), .refusal = "it did not fit the time budget"});
      }
    }
    if (entrants_.empty()) {
      throw Unsupported(fmt::format("no plan for {} passed its check ({}: {})", to_text(problem_),
                                    reports_.front().name, reports_.front().refusal));
    }
    const Entrant& winner = hold_final(rule_is_right);
    return {winner.plan, winner.choice, winner.timing.median,
            rule_is_right ? std::optional{entrants_.front().timing.median} : std::nullopt,
            std::move(reports_)};
  }

 private:
  double elapsed() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  double best_seconds() const {
    return std::ranges::min(entrants_, {}, [](const Entrant& one) { return one.timing.median; })
        .timing.median;
  }

  bool has_time_for(const Lead& lead) const {
    return elapsed() + std::max(lead.least_seconds, quickest_heat_) < share_for_heats * budget_;
  }

  void follow(const Choice& choice) {
    const double start = elapsed();
    Trail trail;
    Explanation::Candidate report{to_text(choice)};
    try {
      const Offer offer = Planner{backend_, choice, &trail}.plan(problem_);
      if (!offer && choice.size() > 1) return;
      if (offer) {
        report.name = offer.plan->name();
        trial_.make_ready(*offer.plan);
        report.refusal = trial_.fault_of(*offer.plan);
        report.is_faulty = !report.refusal.empty();
        if (!report.is_faulty) report.seconds = enter(offer.plan, choice);
        quickest_heat_ =
            choice.empty() ? elapsed() - start : std::min(quickest_heat_, elapsed() - start);
      } else {
        report.refusal = offer.refusal;
        trail.clear();
      }
    } catch (const OutOfMemory& shortage) {
      if (choice.empty()) throw;
      report.refusal = shortage.what();
    } catch (const Error& failure) {
      report.refusal = fmt::format("it failed: {}", failure.what());
      report.is_faulty = true;
    }
    add_leads(trail, choice.size(), report.seconds.value_or(0));
    reports_.push_back(std::move(report));
  }

  /// Times a plan that was just checked.
  double enter(const PlanPtr& plan, const Choice& choice) {
    constexpr double lap_seconds = 1e-3;
    const double once = std::max(trial_.last_run_seconds(), 1e-7);
    Entrant entrant{plan, choice, reports_.size(), 1, {once, least_gain_unrepeated / 2}};
    if (once < budget_ / 20) {
      // A first run may have had code to load.
      const std::function<double()> single = trial_.lap(*plan, 1);
      const double warm = std::max(single(), 1e-7);
      const auto sets = static_cast<double>(trial_.set_count());
      const double wanted = std::min(256.0, std::ceil(lap_seconds / warm));
      entrant.calls_a_lap = static_cast<std::size_t>(
          sets * warm < 4 * lap_seconds ? sets * std::ceil(wanted / sets) : wanted);
      const std::function<double()> lap = trial_.lap(*plan, entrant.calls_a_lap);
      entrant.timing.median =
          warm > lap_seconds ? std::min(warm, lap()) : std::min({lap(), lap(), lap()});
    }
    entrants_.push_back(std::move(entrant));
    return entrants_.back().timing.median;
  }

  /// Adds every other pick at each step of the trail that the choice left to the rules.
  void add_leads(const Trail& trail, std::size_t first_step, double seconds) {
    Choice stem;
    for (const TrailStep& step : trail) {
      for (const Candidate& row : backend_.candidates()) {
        if (stem.size() < first_step || row.kind != step.problem.kind) continue;
        const double least = row.least_seconds != nullptr ? row.least_seconds(step.problem) : 0;
        const auto add = [&](std::size_t rank, const std::string& variant) {
          Lead lead{stem, stem.empty() ? 0 : seconds, least};
          lead.choice.push_back({std::string{row.name}, variant});
          leads_.emplace(rank, std::move(lead));
        };
        if (row.name != step.pick.row && (stem.empty() || least == 0)) add(stem.size(), "");
        if (elapsed() + least > share_for_heats * budget_ && !entrants_.empty()) continue;
        std::size_t rank = stem.size();
        for (const std::string& variant : Planner{backend_}.variants(row, step.problem)) {
          add(++rank, variant);
        }
      }
      stem.push_back(step.pick);
    }
  }

  /// Times the best afresh, in turns: the least of many noisy heats flatters it. The first entrant
  /// stays unless another beats it by more than the noise.
  const Entrant& hold_final(bool rule_is_right) {
    const auto by_time = [](const Entrant& one) { return one.timing.median; };
    std::ranges::sort(entrants_.begin() + (rule_is_right ? 1 : 0), entrants_.end(), {}, by_time);
    std::size_t count = 1;
    while (count < std::min(entrants_.size(), 1 + most_challengers) &&
           entrants_[count].timing.median < entrants_.front().timing.median) {
      ++count;
    }
    const std::span finalists{entrants_.data(), count};
    if (count == 1) return finalists.front();

    double round_seconds = 0;
    for (const Entrant& one : finalists) {
      round_seconds += one.timing.median * static_cast<double>(one.calls_a_lap);
    }
    const double rounds =
        std::min<double>(most_rounds, ((budget_ - elapsed()) / round_seconds) - 1);
    if (rounds >= 3) race(finalists, static_cast<int>(rounds));
    const Entrant& holder = finalists.front();
    const Entrant& best = *std::ranges::min_element(finalists, {}, by_time);
    const double gain = (holder.timing.median / best.timing.median) - 1;
    return gain > std::max(least_gain, holder.timing.noise + best.timing.noise) ? best : holder;
  }

  void race(std::span<Entrant> finalists, int rounds) {
    std::vector<std::function<double()>> laps;
    for (const Entrant& one : finalists) {
      laps.emplace_back(trial_.lap(*one.plan, one.calls_a_lap))();
    }
    std::vector<std::vector<double>> times(laps.size());
    for (int round = 0; round < rounds; ++round) {
      for (std::size_t turn = 0; turn < laps.size(); ++turn) {
        // Back and forth, so that a drifting clock favours no one.
        const std::size_t who = round % 2 == 0 ? turn : laps.size() - 1 - turn;
        times[who].push_back(laps[who]());
      }
    }
    for (std::size_t who = 0; who < laps.size(); ++who) {
      finalists[who].timing = timing_of(times[who]);
      reports_[finalists[who].report].seconds = finalists[who].timing.median;
    }
  }

  const Problem& problem_;
  const Backend& backend_;
  double budget_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  /// By rank, so that every row's first plans come before any row's later ones.
  std::multimap<std::size_t, Lead> leads_;
  std::vector<Entrant> entrants_;
  std::vector<Explanation::Candidate> reports_;
  double quickest_heat_ = 0;
  /// Last, so that its work is done before any plan goes.
  Trial trial_;
};

}  // namespace

Tuned tune(const Problem& problem, const Testbed& testbed, double budget_seconds) {
  return Search{problem, testbed, budget_seconds}.run();
}

}  // namespace gemmet::detail
