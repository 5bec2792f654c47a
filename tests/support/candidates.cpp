#include "support/candidates.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cstdlib>

#include "core/strides.hpp"
#include "plan/planner.hpp"
#include "support/draw.hpp"
#include "tune/samples.hpp"

namespace gemmet::test {
namespace {

constexpr std::int64_t guard = 1024;
constexpr std::byte poison{0xff};
constexpr const char* invariant_prefix = "invariant ";

/// GEMMET_TEST_CANDIDATES may list the only ones to run, between commas.
bool is_wanted(std::string_view candidate) {
  const char* const listed = secure_getenv("GEMMET_TEST_CANDIDATES");
  return listed == nullptr ||
         fmt::format(",{},", listed).find(fmt::format(",{},", candidate)) != std::string::npos;
}

bool compiles(std::string_view candidate, const detail::Problem& problem) {
  return candidate.ends_with("compiled") ||
         (candidate.starts_with("cudnn") &&
          std::string_view{problem.name()}.starts_with("attention"));
}

void add_ways(std::vector<Way>& ways, detail::ContextState& state, const detail::Call& call,
              const std::string& prefix, bool may_compile) {
  const detail::Planner planner{state.backend()};
  const detail::Problem& problem = *call.problem;
  for (const detail::Candidate& candidate : state.backend().candidates(problem)) {
    const std::string name = prefix + std::string{candidate.name};
    if (!is_wanted(name) || (compiles(candidate.name, problem) && !may_compile)) continue;
    std::vector<std::string> variants;
    // The vendors' own are too many for every run.
    if (!candidate.name.starts_with("cu") || checks_all_vendor_plans()) {
      variants = planner.variants(candidate, problem);
    }
    variants.emplace_back();
    for (const std::string& variant : variants) {
      const detail::PlanPtr plan = planner.ask(candidate, problem, variant).plan;
      if (!plan) continue;
      const auto run = [&state, call, plan](std::byte* workspace) {
        detail::AnyArguments arguments = call.arguments;
        arguments.workspace = workspace;
        detail::Submission{state}.run(*call.problem, plan, arguments);
      };
      ways.push_back({name, plan, run});
    }
  }
}

}  // namespace

GuardedWorkspace::GuardedWorkspace(Context& ctx, std::size_t bytes, std::int64_t offset)
    : ctx_(ctx), begin_(guard + offset), end_(begin_ + static_cast<std::int64_t>(bytes)) {
  const std::vector all(static_cast<std::size_t>(end_ + guard), poison);
  memory_ = ctx.upload(ConstView{all});
}

bool GuardedWorkspace::guards_are_intact() const {
  std::vector<std::byte> guards(2 * guard);
  ctx_.download(memory_.slice(0, begin_ - guard, begin_), View{guards}.slice(0, 0, guard));
  ctx_.download(memory_.slice(0, end_, end_ + guard), View{guards}.slice(0, guard, 2 * guard));
  return std::ranges::count(guards, poison) == 2 * guard;
}

Output expecting(Array& array, const std::function<reference::Expected(const Dims&)>& expect,
                 std::int64_t most) {
  Output output{&array, {}};
  const Dims shape = array.initial().shape();
  if (detail::count_of(shape) > most) {
    output.samples = detail::sample_indices(shape, most);
    for (const Dims& index : output.samples) output.expected.push_back(expect(index));
    return output;
  }
  Dims index = detail::filled(shape.size(), 0);
  for (std::int64_t left = detail::count_of(shape); left > 0; --left) {
    output.expected.push_back(expect(index));
    detail::advance(index, shape);
  }
  return output;
}

void expect_no_tolerance(const Output& output) {
  // An infinite addend leaves no finite tolerance, and its result is compared as it is.
  EXPECT_TRUE(std::ranges::none_of(output.expected, [](const reference::Expected& expected) {
    return expected.tolerance > 0 && std::isfinite(expected.tolerance);
  })) << "the inputs are too large for exact sums";
}

void verify(const std::vector<Output>& outputs, const std::string& way,
            const std::function<void()>& compute) {
  for (const Output& output : outputs) output.array->reset();
  std::vector<View> results;
  try {
    compute();
    // A kernel's fault shows only now.
    for (const Output& output : outputs) results.push_back(output.array->fetch());
  } catch (const Error& error) {
    FAIL() << way << " threw: " << error.what();
  }
  for (std::size_t at = 0; at < outputs.size(); ++at) {
    const auto& [array, all_expected, samples] = outputs[at];
    const View& result = results[at];
    EXPECT_TRUE(array->guards_are_intact()) << way << " wrote outside " << array->text();
    Dims index = detail::filled(result.rank(), 0);
    for (std::size_t number = 0; number < all_expected.size(); ++number) {
      const reference::Expected& expected = all_expected[number];
      if (!samples.empty()) index = samples[number];
      const reference::Value value = reference::read(result, index);
      ASSERT_TRUE(expected.accepts(value, result.dtype()))
          << way << " gave " << value << " at " << to_string(index) << " of " << array->text()
          << ", not " << expected.value << " within " << expected.tolerance;
      detail::advance(index, result.shape());
    }
  }
}

detail::Call watched(Context& ctx, const std::function<void()>& one_shot) {
  detail::Call call;
  const detail::CallWatch watch{
      detail::ContextState::of(ctx),
      [&](const detail::Problem& problem, const detail::PlanPtr&,
          const detail::AnyArguments& arguments) { call = {problem.clone(), arguments}; }};
  one_shot();
  return call;
}

std::vector<Way> ways_to_run(Context& ctx, const detail::Call& call, bool may_compile) {
  std::vector<Way> ways;
  if (!call.problem) return ways;
  detail::ContextState& state = detail::ContextState::of(ctx);
  const detail::DeviceScope scope{state.backend()};
  const std::shared_ptr<detail::Problem> problem = call.problem->clone();
  problem->workspace_limit = ctx.workspace_limit();
  problem->batch_invariant = ctx.is_batch_invariant();
  add_ways(ways, state, {problem, call.arguments}, "", may_compile);
  // Batch-invariant plans must be right for any call, so they join those of every other.
  const std::shared_ptr<detail::Problem> invariant = problem->clone();
  invariant->batch_invariant = true;
  if (state.backend().candidates(*invariant).data() !=
      state.backend().candidates(*problem).data()) {
    add_ways(ways, state, {invariant, call.arguments}, invariant_prefix, may_compile);
  }
  return ways;
}

std::set<std::string> verify_candidates(Context& ctx, const detail::Call& call,
                                        const std::vector<Output>& outputs, bool may_compile) {
  std::set<std::string> ran;
  for (const Way& way : ways_to_run(ctx, call, may_compile)) {
    GuardedWorkspace workspace{ctx, way.plan->workspace_bytes(), 0};
    verify(outputs, fmt::format("{} ({})", way.candidate, way.plan->name()),
           [&] { way.run(static_cast<std::byte*>(workspace.view().data())); });
    EXPECT_TRUE(workspace.guards_are_intact()) << way.plan->name() << " overran its workspace";
    if (!way.candidate.starts_with(invariant_prefix)) ran.insert(way.candidate);
  }
  return ran;
}

void verify_variants(Context& ctx, const detail::Call& call, std::string_view candidate,
                     const std::vector<std::string>& variants, const std::vector<Output>& outputs) {
  detail::ContextState& state = detail::ContextState::of(ctx);
  const detail::DeviceScope scope{state.backend()};
  const auto candidates = state.backend().candidates(*call.problem);
  const auto own = std::ranges::find(candidates, candidate, &detail::Candidate::name);
  ASSERT_NE(own, candidates.end());
  ASSERT_FALSE(variants.empty());
  for (const std::string& variant : variants) {
    const detail::Offer offer = detail::Planner{state.backend()}.ask(*own, *call.problem, variant);
    ASSERT_TRUE(offer) << offer.refusal;
    detail::AnyArguments arguments = call.arguments;
    arguments.workspace = nullptr;
    verify(outputs, offer.plan->name(),
           [&] { detail::Submission{state}.run(*call.problem, offer.plan, arguments); });
  }
}

std::set<std::string> verify_every_way(Context& ctx, const std::vector<Array*>& inputs,
                                       const std::vector<Output>& outputs,
                                       const std::function<void()>& one_shot) {
  std::string text;
  for (Array* const input : inputs) {
    if (input == nullptr) continue;
    input->reset();
    text += "\n  " + input->text();
  }
  SCOPED_TRACE(text);
  detail::Call call;
  verify(outputs, "one-shot", [&] { call = watched(ctx, one_shot); });
  std::set<std::string> ran = verify_candidates(ctx, call, outputs, false);
  std::vector<Array*> only_read = inputs;
  for (const Output& output : outputs) std::erase(only_read, output.array);
  expect_unchanged(only_read);
  return ran;
}

void expect_unchanged(const std::vector<Array*>& inputs) {
  for (Array* const input : inputs) {
    if (input == nullptr) continue;
    input->fetch();
    EXPECT_TRUE(input->is_unchanged()) << "an input was written: " << input->text();
  }
}

}  // namespace gemmet::test
