// A Choice is a tree: its text, and how the planner follows it.

#include <gmock/gmock.h>

#include "rewrites/recipe.hpp"
#include "support/fake_backend.hpp"
#include "support/toy_family.hpp"

namespace gemmet::detail {
namespace {

using test::ToyProblem;
using testing::HasSubstr;

TEST(ChoiceText, SinglePartsAreSpeltAsInFormatOne) {
  for (const auto& [choice, text] :
       {std::pair{Choice{}, "rule"},
        {{"hopper", "b64s4"}, "hopper:b64s4"},
        {{"pad", "", {{"cublaslt", "66.23"}}}, "pad>cublaslt:66.23"},
        {{"as_matmul", "", {{"pad", "", {{"loops"}}}}}, "as_matmul>pad>loops"}}) {
    EXPECT_EQ(to_text(choice), text);
    EXPECT_EQ(parse_choice(text), choice) << text;
  }
  EXPECT_EQ(to_text(Choice{"pad", "", {Choice{}}}), "pad");
}

TEST(ChoiceText, SeveralPartsAreBracketed) {
  const Choice inner{"split", "", {{"a", "1.2"}, {"pad", "", {{"b"}}}}};
  const Choice tree{"split", "v", {inner, Choice{}, {"c"}}};
  EXPECT_EQ(to_text(tree), "split:v>(split>(a:1.2,pad>b),rule,c)");
  EXPECT_EQ(parse_choice(to_text(tree)), tree);
}

TEST(ChoiceText, WhatIsMalformedIsRefused) {
  for (const char* text : {"", ">a", "a>", "a>(", "a>()", "a>(b)", "a>(b,", "a>(b,c", "a>(b,c))",
                           "a>(b,c)>d", "a,b", "(a,b)", "rule>a", "rule:1"}) {
    EXPECT_EQ(parse_choice(text), std::nullopt) << text;
  }
  std::string deep;
  for (int depth = 0; depth < 30000; ++depth) deep += "a>";
  EXPECT_EQ(parse_choice(deep + 'a'), std::nullopt);
}

class ChoiceTree : public testing::Test {
 protected:
  /// The kernels that run under a choice, in order, or else the refusal.
  std::string kernels_under(std::string_view text) {
    ToyProblem problem;
    problem.x = problem.out = test::dense_operand(DType::f32, {5, 4});
    decisions.clear();
    const Offer offer = Planner{backend_, parse_choice(text).value(), &decisions}.plan(problem);
    if (!offer) return offer.refusal;
    std::array<float, 20> memory{};
    test::ToyArguments arguments;
    arguments.data.x = arguments.data.out = reinterpret_cast<std::byte*>(memory.data());
    offer.plan->run_any(*backend_.make_queue(std::nullopt), arguments.erased());
    return std::exchange(ran, "");
  }

  std::vector<Decision> decisions;

 private:
  static inline std::string ran;

  /// Says its variant and its number of rows.
  static Offer kernel(const ToyProblem& problem, const Planner& planner) {
    const std::string name = (planner.variant().empty() ? "d" : std::string{planner.variant()}) +
                             std::to_string(problem.out.size(0));
    return offer<test::FakePlan<ToyProblem>>(name, [name](const auto&) { ran += name + ' '; });
  }

  static std::vector<std::string> variants(const ToyProblem& /*problem*/,
                                           const Planner& /*planner*/) {
    return {"a", "b"};
  }

  /// Two tunable parts, each after a fill, which is not tunable.
  static Offer halves(const ToyProblem& problem, const Planner& planner) {
    Recipe recipe{problem, planner};
    const std::int64_t rows = problem.out.size(0);
    for (const auto& [begin, count] :
         {Half{0, rows - (rows / 2)}, Half{rows - (rows / 2), rows / 2}}) {
      const Refs<ToyProblem> half = map_operands(
          recipe.operands(), [&](const Ref& ref) { return ref.slice(0, begin, count); });
      recipe.zero(half.out);
      recipe.part(problem, half);
    }
    return recipe.finish("halves");
  }
  using Half = std::pair<std::int64_t, std::int64_t>;

  static CandidateTable table() {
    CandidateTable table;
    table.add<ToyProblem>({{"kernel", always, kernel, variants}, {"halves", fallback, halves}});
    table.add<FillProblem>({{"fill", always, [](const FillProblem&, const Planner&) {
                               return offer<test::FakePlan<FillProblem>>("fill");
                             }}});
    return table;
  }

  test::FakeBackend backend_{table()};
};

TEST_F(ChoiceTree, EachPartFollowsItsOwnChoice) {
  EXPECT_EQ(kernels_under("rule"), "d5 ");
  EXPECT_EQ(kernels_under("halves"), "d3 d2 ");
  EXPECT_EQ(kernels_under("halves>(kernel:a,kernel:b)"), "a3 b2 ");
  EXPECT_EQ(kernels_under("halves>(rule,kernel:b)"), "d3 b2 ");
  EXPECT_EQ(kernels_under("halves>(halves>(kernel:b,rule),kernel:a)"), "b2 d1 a2 ");
}

TEST_F(ChoiceTree, ASingleChildAppliesToAllTheParts) {
  EXPECT_EQ(kernels_under("halves>kernel:a"), "a3 a2 ");
  EXPECT_EQ(kernels_under("halves>halves>kernel:b"), "b2 b1 b1 b1 ");
}

TEST_F(ChoiceTree, AnUnknownPartRefusesTheWhole) {
  EXPECT_THAT(kernels_under("halves>(kernel,gone)"), HasSubstr("there is no gone"));
  EXPECT_TRUE(decisions.empty());
}

TEST_F(ChoiceTree, DecisionsSayWhatTheRulesChoseToo) {
  kernels_under("halves>(rule,kernel:b)");
  ASSERT_EQ(decisions.size(), 1);
  EXPECT_EQ(decisions[0].candidate, "halves");
  const std::vector<Decision>& parts = decisions[0].parts;
  ASSERT_EQ(parts.size(), 2);
  EXPECT_EQ(parts[0].candidate, "kernel");
  EXPECT_EQ(parts[0].problem->as<ToyProblem>()->out.size(0), 3);
  EXPECT_EQ(parts[1].variant, "b");
}

}  // namespace
}  // namespace gemmet::detail
