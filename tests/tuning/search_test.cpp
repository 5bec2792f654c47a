// The tuner, on a back end whose plans have set times and set faults.

#include <cstring>

#include "ops/matmul.hpp"
#include "rewrites/recipe.hpp"
#include "support/device_test.hpp"
#include "support/fake_backend.hpp"
#include "support/scratch_folder.hpp"
#include "support/test_allocator.hpp"

namespace gemmet::detail {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::Not;

/// What plans have claimed to take so far.
double pretend_microseconds = 0;

enum class Fault : std::uint8_t {
  none,
  wrong,
  wrong_corner,
  lazy,
  past_out,
  between_rows,
  past_workspace,
  spoils_input,
  reads_out,
  loses_nan,
  spreads_nan,
  inexact,
  throws
};

class PretendPlan final : public PlanFor<MatmulProblem> {
 public:
  PretendPlan(const std::string& name, const MatmulProblem& problem, double microseconds,
              Fault fault)
      : PlanFor(name, 1 << 16),
        real_(Planner{backend_for(Device::cpu())}.plan(problem).plan),
        last_(((problem.out.size(0) - 1) * problem.out.stride(0)) + problem.out.size(1) - 1),
        columns_(problem.out.size(1)),
        row_stride_(problem.out.stride(0)),
        microseconds_(microseconds),
        fault_(fault) {}

  void run(Queue& queue, const Arguments& arguments) const override {
    pretend_microseconds += microseconds_;
    auto* const out = reinterpret_cast<float*>(arguments.data.out);
    const float before = out[0];
    const float skipped = out[last_ - 20];
    if (fault_ == Fault::throws) throw VendorError("pretendGemm", 13, "it failed");
    real_->run_any(queue, arguments.erased());
    if (fault_ == Fault::wrong) std::fill_n(out, columns_, 0.5F);
    if (fault_ == Fault::wrong_corner) out[last_] += 1e-3F;
    if (fault_ == Fault::lazy) out[last_ - 20] = skipped;
    if (fault_ == Fault::past_out) out[last_ + 9] = 0;
    if (fault_ == Fault::between_rows) out[columns_] = 0;
    if (fault_ == Fault::past_workspace) arguments.workspace[workspace_bytes()] = {};
    if (fault_ == Fault::spoils_input) std::memset(arguments.data.b, 0, 8);
    if (fault_ == Fault::reads_out) out[0] += 0 * before;
    if (fault_ == Fault::spreads_nan) out[row_stride_] += 0 * out[0];
    // By the least step, which is within any bound.
    if (fault_ == Fault::inexact) {
      std::for_each_n(out, columns_, [](float& sum) { sum = std::nextafter(sum, 2 * sum); });
    }
    if (fault_ == Fault::loses_nan && std::isnan(out[0])) out[0] = 0;
  }

 private:
  PlanPtr real_;
  std::int64_t last_;
  std::int64_t columns_;
  std::int64_t row_stride_;
  double microseconds_;
  Fault fault_;
};

template <int Microseconds, Fault Which = Fault::none>
Offer taking(const MatmulProblem& problem, const Planner& /*planner*/) {
  return offer<PretendPlan>(std::to_string(Microseconds), problem, Microseconds, Which);
}

Offer by_variant(const MatmulProblem& problem, const Planner& planner) {
  const std::string name{planner.variant().empty() ? "900" : planner.variant()};
  return offer<PretendPlan>(name, problem, std::stod(name), Fault::none);
}

/// A rewrite that changes nothing.
Offer wrapping(const MatmulProblem& problem, const Planner& planner) {
  if (!problem.deterministic) return refusal("it is wrapped already");
  MatmulProblem part = problem;
  part.deterministic = false;
  return planner.plan(part);
}

/// A rewrite with two parts, of 24 and 16 rows.
Offer halving(const MatmulProblem& problem, const Planner& planner) {
  if (problem.out.size(0) < 40) return refusal("it is halved already");
  Recipe recipe{problem, planner};
  for (const auto& [begin, count] : {std::pair{0, 24}, {24, 16}}) {
    Refs<MatmulProblem> half = recipe.operands();
    half.a = half.a.slice(0, begin, count);
    half.out = half.out.slice(0, begin, count);
    recipe.part(problem, half);
  }
  return recipe.finish("halves");
}

class PretendQueue final : public Queue {
 public:
  NativeStream stream() const override { return nullptr; }
  void set_stream(NativeStream /*stream*/) override {}
  bool begin_work() override { return false; }
  void transfer(void* to, const void* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }
  std::shared_ptr<const Marker> record() override { return nullptr; }
  void wait(const Marker& /*marker*/) override {}
  bool is_capturing() const override { return false; }
  void synchronize() const override {}
  std::function<double()> timed(std::function<void()> work) override {
    return [work] {
      const double start = pretend_microseconds;
      work();
      return (pretend_microseconds - start) * 1e-6;
    };
  }
};

class PretendBackend final : public test::FakeBackend {
 public:
  using FakeBackend::FakeBackend;
  std::unique_ptr<Queue> make_queue(std::optional<NativeStream> /*borrowed*/) const override {
    return std::make_unique<PretendQueue>();
  }
};

using MatmulCandidate = CandidateFor<MatmulProblem>;

class Search : public testing::Test {
 protected:
  static MatmulCandidate candidate(std::string_view name, decltype(MatmulCandidate::make) make) {
    return {name, always, make};
  }

  /// Multiplies ones with ReLU, into rows that have gaps between them.
  Explanation multiply(std::initializer_list<MatmulCandidate> table) {
    const PretendBackend backend{test::table_of(table)};
    ContextState state{backend, options};
    const std::vector<float> ones(std::size_t{40} * 30, 1);
    std::vector<float> out(std::size_t{40} * 42, 30);
    Explanation explanation;
    const CallWatch watch{state,
                          [&](const Problem& problem, const PlanPtr& plan, const AnyArguments&) {
                            explanation = explain(backend, problem, *plan);
                          }};
    submit(state, check_matmul(state, ConstView{ones, {40, 30}}, ConstView{ones, {30, 40}},
                               View{out, {40, 40}, {42, 1}}, {.activation = Activation::relu()}));
    EXPECT_THAT(out, Each(30));
    return explanation;
  }

  test::ScratchFolder folder;
  std::string store = folder / "store";
  ContextOptions options{
      .tuning = {.enabled = true, .store = store, .budget = std::chrono::minutes{1}}};
};

TEST_F(Search, AFaultyCandidateIsDroppedHoweverFastItIs) {
  for (const auto& [make, saying] : {std::pair{&taking<1, Fault::wrong>, "wrong"},
                                     {taking<1, Fault::wrong_corner>, "wrong"},
                                     {taking<1, Fault::lazy>, "unwritten"},
                                     {taking<1, Fault::past_out>, "outside its operands"},
                                     {taking<1, Fault::between_rows>, "between"},
                                     {taking<1, Fault::past_workspace>, "outside its workspace"},
                                     {taking<1, Fault::spoils_input>, "an input"},
                                     {taking<1, Fault::reads_out>, "wrong"},
                                     {taking<1, Fault::loses_nan>, "not nan"},
                                     {taking<1, Fault::spreads_nan>, "nan at (1, 0)"},
                                     {taking<1, Fault::inexact>, "within 0.0e+00"},
                                     {taking<1, Fault::throws>, "pretendGemm"}}) {
    std::filesystem::remove(store);
    const Explanation chosen = multiply({candidate("slow", taking<900>), candidate("faulty", make),
                                         candidate("quick", taking<500>)});
    EXPECT_EQ(chosen.plan, "500") << saying;
    ASSERT_EQ(chosen.candidates.size(), 3);
    EXPECT_TRUE(chosen.candidates[1].is_faulty) << saying;
    EXPECT_THAT(chosen.candidates[1].refusal, HasSubstr(saying));
    EXPECT_THAT(test::contents_of(store),
                testing::AllOf(HasSubstr("\tquick\t500.00\t900.00"), Not(HasSubstr("faulty"))));
  }
}

TEST_F(Search, EvenTheRulesChoiceMustBeRight) {
  EXPECT_THAT([&] { multiply({candidate("faulty", taking<1, Fault::wrong>)}); },
              testing::ThrowsMessage<Unsupported>(HasSubstr("passed its check")));
  EXPECT_FALSE(std::filesystem::exists(store));
  const Explanation chosen =
      multiply({candidate("faulty", taking<1, Fault::wrong>), candidate("slow", taking<900>)});
  EXPECT_EQ(chosen.plan, "900");
  EXPECT_FALSE(chosen.rule_seconds);
}

TEST_F(Search, TheRulesChoiceStaysUnlessClearlyBeatenAndIsStoredEitherWay) {
  const auto with_rival = {candidate("first", taking<900>), candidate("close", taking<895>)};
  const auto alone = {candidate("first", taking<900>)};
  for (const auto& table : {with_rival, alone}) {
    std::filesystem::remove(store);
    EXPECT_EQ(multiply(table).source, PlanSource::measured);
    const double before = pretend_microseconds;
    const Explanation again = multiply(table);
    EXPECT_EQ(again.plan, "900");
    EXPECT_EQ(again.source, PlanSource::store);
    EXPECT_EQ(pretend_microseconds - before, 900) << "only the call itself runs";
  }
}

TEST_F(Search, ReachesTheVariantsOfARewritesPart) {
  MatmulCandidate vendor = candidate("vendor", by_variant);
  vendor.variants = [](const MatmulProblem& problem, const Planner&) {
    return problem.deterministic ? std::vector<std::string>{"800"}
                                 : std::vector<std::string>{"950", "400"};
  };
  const std::initializer_list<MatmulCandidate> table{vendor, candidate("wrap", wrapping)};
  EXPECT_EQ(multiply(table).plan, "400");
  EXPECT_THAT(test::contents_of(store), HasSubstr("\twrap>vendor:400\t"));
  options.tuning.enabled = false;
  EXPECT_EQ(multiply(table).plan, "400");
}

TEST_F(Search, TunesEachPartOfARewriteOnItsOwn) {
  // The whole takes 1300, and each of its parts 900 by default.
  const auto whole = [](const MatmulProblem& problem, const Planner& planner) {
    return problem.out.size(0) == 40 ? taking<1300>(problem, planner) : refusal("it is a part");
  };
  MatmulCandidate vendor =
      candidate("vendor", [](const MatmulProblem& problem, const Planner& planner) {
        return problem.out.size(0) == 40 ? refusal("it is whole") : by_variant(problem, planner);
      });
  vendor.variants = [](const MatmulProblem& problem, const Planner&) {
    return std::vector{std::to_string(problem.out.size(0) * 10)};
  };
  const auto table = {candidate("whole", whole), vendor, candidate("halves", halving)};
  multiply(table);
  EXPECT_THAT(test::contents_of(store), HasSubstr("\thalves>(vendor:240,vendor:160)\t400.00\t"));
  options.tuning.enabled = false;
  const double before = pretend_microseconds;
  EXPECT_EQ(multiply(table).source, PlanSource::store);
  EXPECT_EQ(pretend_microseconds - before, 400);
}

TEST_F(Search, WhatDoesNotFitTheBudgetOrTheLimitIsNamed) {
  MatmulCandidate slow_to_try = candidate("compiled", taking<1>);
  slow_to_try.least_seconds = [](const MatmulProblem&) { return 1e3; };
  const auto vast = [](const MatmulProblem&, const Planner&) {
    return over_limit(std::size_t{48} << 30U);
  };
  const Explanation chosen =
      multiply({candidate("first", taking<900>), slow_to_try, candidate("vast", vast)});
  EXPECT_EQ(chosen.plan, "900");
  EXPECT_THAT(to_string(chosen),
              testing::AllOf(HasSubstr("compiled: it did not fit the time budget"),
                             HasSubstr("vast: needs 51539607552 bytes")));

  std::filesystem::remove(store);
  options.tuning.budget = std::chrono::nanoseconds{1};
  EXPECT_EQ(multiply({candidate("first", taking<900>), candidate("quick", taking<1>)}).plan, "900");
}

TEST_F(Search, WithNoRoomToMeasureTheRuleServesAndNothingIsStored) {
  const auto allocator = std::make_shared<test::TestAllocator>(Device::cpu());
  allocator->most_bytes = 1 << 16;
  options.allocator = allocator;
  const Explanation chosen =
      multiply({candidate("first", taking<900>), candidate("quick", taking<1>)});
  EXPECT_EQ(chosen.source, PlanSource::rule);
  EXPECT_THAT(chosen.note, HasSubstr("could not be measured"));
  EXPECT_FALSE(std::filesystem::exists(store));
  EXPECT_EQ(allocator->live_blocks(), 0);
}

}  // namespace
}  // namespace gemmet::detail
