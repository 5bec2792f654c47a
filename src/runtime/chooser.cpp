#include "runtime/chooser.hpp"

#include <cstdio>
#include <filesystem>

#include "core/errors.hpp"
#include "core/journal.hpp"
#include "plan/planner.hpp"
#include "plan/problem_text.hpp"
#include "tune/tuner.hpp"
#include "vendor/trace_range.hpp"

namespace gemmet::detail {
namespace {

/// A plan, with the explanation of how it was chosen.
class ChosenPlan final : public Plan {
 public:
  ChosenPlan(PlanPtr plan, Explanation explanation)
      : Plan(plan->family(), plan->name(), plan->workspace_bytes(), plan->uses_counter()),
        plan_(std::move(plan)),
        explanation_(std::move(explanation)) {
    explanation_.plan = name();
  }

  const Explanation* explanation() const override { return &explanation_; }
  std::size_t held_bytes() const override { return Plan::held_bytes() + plan_->held_bytes(); }
  void equip(Queue& queue) const override { plan_->equip(queue); }
  void run_any(Queue& queue, const AnyArguments& arguments) const override {
    plan_->run_any(queue, arguments);
  }
  Preparation preparation(std::size_t operand) const override {
    return plan_->preparation(operand);
  }
  void prepare_any(Queue& queue, const AnyArguments& arguments) const override {
    plan_->prepare_any(queue, arguments);
  }

 private:
  PlanPtr plan_;
  Explanation explanation_;
};

std::string text_of(const Problem& problem) {
  return (problem.batch_invariant ? "batch-invariant " : "") +
         (problem.is_tunable() ? exact_text(problem) : to_text(problem));
}

Explanation explanation_of(const Problem& problem, PlanSource source, const StoredChoice& entry) {
  return {exact_text(problem), "", source, entry.seconds, entry.rule_seconds, entry.is_in_file};
}

/// A later change of working directory must not move the store.
std::string path_of(const TuningOptions& options) {
  const std::string path =
      options.store ? *options.store : environment_text("GEMMET_STORE").value_or("");
  std::error_code error;
  const std::string absolute = std::filesystem::absolute(path, error);
  return error ? path : absolute;
}

bool flag_of(std::optional<bool> option, const char* variable) {
  return option ? *option : environment_flag(variable).value_or(false);
}

void log(const Backend& backend, const Explanation& explanation) {
  planning_log().write(
      fmt::format("gemmet: {} {}", to_string(backend.device()), to_string(explanation)));
}

}  // namespace

Chooser::Chooser(const Backend& backend, Queue& queue, std::shared_ptr<MemorySource> memory,
                 const TuningOptions& options)
    : backend_(backend),
      queue_(queue),
      memory_(std::move(memory)),
      path_(path_of(options)),
      is_read_only_(flag_of(options.read_only, "GEMMET_STORE_READ_ONLY")),
      budget_seconds_(options.budget.count()),
      on_warning_(options.on_warning),
      wants_store_(!path_.empty()) {
  if (!(budget_seconds_ > 0)) refuse("budget", "must be positive, not {} s", budget_seconds_);
  set_tuning(flag_of(options.enabled, "GEMMET_TUNE"));
  planning_log();  // So that a file that cannot be opened is refused now.
}

void Chooser::set_tuning(bool enabled) {
  is_tuning_ = enabled;
  wants_store_ = wants_store_ || enabled;
}

std::uint32_t Chooser::open_store() {
  store_ = Store::shared(path_, is_read_only_);
  store_id_ = store_->id();
  Warnings warnings;
  store_->refresh(warnings, is_read_only_);
  report(warnings);
  return store_id_;
}

void Chooser::report(Warnings& warnings) const {
  for (const std::string& warning : std::exchange(warnings, {})) {
    if (on_warning_) {
      on_warning_(warning);
    } else {
      static_cast<void>(std::fputs(("gemmet: warning: " + warning + '\n').c_str(), stderr));
    }
  }
}

PlanPtr Chooser::from_store(const Problem& problem, const std::optional<StoredChoice>& entry,
                            std::string& note) const {
  if (!entry) return nullptr;
  const std::optional<Choice> choice = parse_choice(entry->choice);
  // Planning it asks the vendor whether it still offers that algorithm for this problem.
  Offer offer = choice ? Planner{backend_, *choice}.plan(problem) : refusal("it cannot be read");
  if (!offer) {
    note = fmt::format("the stored choice {} was ignored: {}", entry->choice, offer.refusal);
    return nullptr;
  }
  const PlanSource source = entry->is_in_file ? PlanSource::store : PlanSource::measured;
  return std::make_shared<ChosenPlan>(std::move(offer.plan),
                                      explanation_of(problem, source, *entry));
}

PlanPtr Chooser::measure(const Problem& problem, const StoreKey& key, const PlanPtr& by_rule,
                         std::string& note) {
  const std::unique_lock lock = backend_.lock_for_timing();
  Warnings warnings;
  store_->refresh(warnings);
  report(warnings);
  if (PlanPtr stored = from_store(problem, store_->find(key), note)) return stored;

  const vendor::TraceRange range{"tune"};
  Tuned tuned;
  try {
    if (!tuning_queue_) tuning_queue_ = backend_.make_queue(std::nullopt);
    const auto allocate = [this](std::size_t bytes) {
      if (bytes > backend_.spare_bytes()) {
        throw OutOfMemory(fmt::format("there are no {} bytes to spare", bytes));
      }
      const auto block = std::make_shared<Block>(memory_, bytes);
      // Earlier work would disturb the timings, and may still be using a pooled block.
      queue_.synchronize();
      return std::shared_ptr<std::byte>{block, block->data()};
    };
    tuned = tune(problem, *oracle_for(problem, backend_.device()),
                 {backend_, *tuning_queue_, allocate}, budget_seconds_);
    tuning_queue_->end_work();
  } catch (const OutOfMemory& shortage) {
    return std::make_shared<ChosenPlan>(
        by_rule, Explanation{.problem = key.problem,
                             .plan = "",
                             .note = fmt::format("it could not be measured: {}", shortage.what())});
  }

  const StoredChoice own{to_text(tuned.choice), tuned.seconds, tuned.rule_seconds};
  const StoredChoice in_store = store_->add(key, own, warnings);
  report(warnings);
  // Processes that share a store all take the first choice to reach it, and so give the same bits.
  if (in_store.choice != own.choice) {
    if (PlanPtr stored = from_store(problem, in_store, note)) return stored;
  }
  Explanation explanation = explanation_of(problem, PlanSource::measured, own);
  explanation.is_stored = in_store.is_in_file && in_store.choice == own.choice;
  explanation.note = note;
  explanation.candidates = std::move(tuned.candidates);
  return std::make_shared<ChosenPlan>(std::move(tuned.plan), std::move(explanation));
}

PlanPtr Chooser::choose(const Problem& problem, bool tunes) {
  PlanPtr plan;
  std::string note;
  StoreKey key;
  if (problem.store != 0) {
    key = {backend_.model(), backend_.libraries_for(problem), exact_text(problem)};
    plan = from_store(problem, store_->find(key), note);
  }
  if (!plan) {
    const Offer offer = Planner{backend_}.plan(problem);
    if (!offer) throw_no_plan(backend_, problem, offer);
    plan = tunes ? measure(problem, key, offer.plan, note) : offer.plan;
    if (!offer.refusal.empty() && planning_log().is_on()) {
      note += fmt::format("{}the rules passed over {}", note.empty() ? "" : "; ", offer.refusal);
    }
  }
  if (planning_log().is_on()) {
    log(backend_,
        plan->explanation() != nullptr
            ? *plan->explanation()
            : Explanation{.problem = text_of(problem), .plan = plan->name(), .note = note});
  }
  return plan;
}

Explanation explain(const Backend& backend, const Problem& problem, const Plan& plan) {
  Explanation explanation = plan.explanation() != nullptr
                                ? *plan.explanation()
                                : Explanation{text_of(problem), plan.name()};
  if (!explanation.candidates.empty()) return explanation;
  const DeviceScope scope{backend};
  for (const Candidate& candidate : backend.candidates(problem)) {
    const bool is_slow =
        candidate.least_seconds != nullptr && candidate.least_seconds(problem) >= 1;
    const Offer offer = is_slow ? refusal("it is a slow last resort, and was not asked")
                                : Planner{backend}.ask(candidate, problem);
    explanation.candidates.push_back(
        offer ? Explanation::Candidate{offer.plan->name()}
              : Explanation::Candidate{std::string{candidate.name}, std::nullopt, offer.refusal});
  }
  return explanation;
}

}  // namespace gemmet::detail
