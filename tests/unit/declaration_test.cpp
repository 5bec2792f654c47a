// Keys, text and the checks of aliasing follow from a family's declaration.

#include "ops/call.hpp"
#include "plan/problem_text.hpp"
#include "support/device_test.hpp"
#include "support/fake_backend.hpp"
#include "support/scratch_folder.hpp"
#include "support/toy_family.hpp"

namespace gemmet::test {
namespace {

ToyProblem toy() {
  ToyProblem problem;
  problem.x = problem.out = dense_operand(DType::f32, {2, 3});
  problem.rows = dense_operand(DType::i32, {2, 1});
  problem.axis = -1;
  problem.rounding = ToyProblem::Rounding::down;
  problem.tile = {8, 16};
  problem.workspace_limit = 1024;
  return problem;
}

/// The toy, and problems that each differ from it in one field.
std::vector<ToyProblem> toys() {
  std::vector<ToyProblem> all{toy()};
  const auto another = [&]() -> ToyProblem& { return all.emplace_back(toy()); };
  another().x.dtype = DType::f16;
  another().x.conjugate = true;
  another().x.alignment = 4;
  another().x.shape[0] = 4;
  another().out.strides[0] = 4;
  another().rows = {};
  another().negated = toy().out;
  another().axis = 1;
  another().is_causal = true;
  another().rounding = ToyProblem::Rounding::nearest;
  another().tile = {8, 16, 1};
  another().deterministic = false;
  another().workspace_limit = 0;
  return all;
}

TEST(Declaration, EveryOperandAndAttributeIsInTheKey) {
  detail::PlanCache cache;
  for (const ToyProblem& problem : toys()) {
    EXPECT_EQ(cache.find(problem), nullptr) << exact_text(problem);
    const detail::PlanPtr plan = cache.insert(problem, std::make_shared<FakePlan<ToyProblem>>(""));
    EXPECT_EQ(cache.find(*problem.clone()), plan);
  }
  EXPECT_EQ(cache.size(), toys().size());
}

TEST(Declaration, TextHasTheDeclaredNamesInOrder) {
  EXPECT_EQ(exact_text(toy()),
            "toy x=f32:2x3:3,1:16 i=i32:2x1:1,1:16 out=f32:2x3:3,1:16 axis=-1 causal=0 "
            "rounding=down tile=8,16 deterministic=1 workspace=1024");
  EXPECT_EQ(to_text(toy()), "toy x=f32(2, 3):(3, 1) rows=i32(2, 1):(1, 1) out=f32(2, 3):(3, 1)");
}

TEST(Declaration, TextParsesBackToTheSameProblem) {
  for (const ToyProblem& problem : toys()) {
    ToyProblem parsed;
    parse_into(parsed, exact_text(problem));
    EXPECT_TRUE(parsed == problem) << exact_text(problem);
    EXPECT_EQ(exact_text(parsed), exact_text(problem));
  }
}

TEST(Declaration, TheParserRefusesWhatIsMissingOrNotDeclared) {
  const auto parsing = [](const char* from, const char* to) {
    return [text = replaced(exact_text(toy()), from, to)] {
      ToyProblem parsed;
      parse_into(parsed, text);
    };
  };
  EXPECT_THAT(parsing(" out=", " negated="), refuses("out", "is missing"));
  EXPECT_THAT(parsing(" axis=-1", ""), refuses("axis", "is missing"));
  EXPECT_THAT(parsing("down", "up"), refuses("rounding", "is not known"));
  EXPECT_THAT(parsing(" tile=", " stages=2 tile="), refuses("stages", "is not known"));
}

class DeclaredCall : public testing::Test {
 protected:
  static void reduce(detail::Request<ToyProblem>& /*request*/,
                     const detail::NoOptions& /*options*/) {}

  detail::Call check(const detail::Views<ToyProblem>& views) const {
    return detail::invocation(reduce, views, {}, [] { return ToyValues{3}; })
        .check(detail::ContextState::of(ctx_));
  }
  auto checking(const detail::Views<ToyProblem>& views) const {
    return [this, views] { check(views); };
  }
  ConstView four_from(std::int64_t begin) const {
    return ConstView{memory_}.slice(0, begin, begin + 4);
  }

 private:
  Context ctx_{Device::cpu()};
  Floats memory_ = Floats(16);
};

TEST_F(DeclaredCall, BindsOperandsAndValuesByName) {
  const ConstView x = four_from(0);
  const ConstView out = four_from(4);
  const ToyArguments arguments{check({.x = &x, .out = &out}).arguments};
  EXPECT_EQ(arguments.data.x, x.data());
  EXPECT_EQ(arguments.data.out, out.data());
  EXPECT_EQ(arguments.data.negated, nullptr);
  EXPECT_EQ(arguments.gain, 3);

  const ConstView empty = out.slice(0, 0, 0);
  EXPECT_EQ(check({.x = &empty, .out = &empty}).problem, nullptr);
}

TEST_F(DeclaredCall, EveryOutputIsKeptApartFromEveryOtherOperand) {
  const ConstView x = four_from(0);
  const ConstView shifted = four_from(2);
  const ConstView out = four_from(8);
  const ConstView apart = four_from(12);
  EXPECT_NO_THROW(check({.x = &x, .out = &out, .negated = &apart}));
  EXPECT_NO_THROW(check({.x = &out, .out = &out})) << "x may be in place";
  EXPECT_THAT(checking({.x = &x, .out = &shifted}), refuses("out", "overlaps x"));
  EXPECT_THAT(checking({.x = &x, .out = &out, .negated = &x}), refuses("negated", "overlaps x"));
  EXPECT_THAT(checking({.x = &x, .out = &out, .negated = &out}),
              refuses("negated", "overlaps out"));

  const ConstView rows{Device::cpu(), out.data(), 16, Layout{DType::i32, {4}}};
  EXPECT_THAT(checking({.x = &x, .rows = &rows, .out = &out}), refuses("out", "overlaps rows"));
}

TEST_F(DeclaredCall, OutputsRepeatNoElementAndIndicesAreIntegers) {
  const ConstView x = four_from(0);
  const ConstView out = four_from(4);
  const ConstView repeating = four_from(8).slice(0, 0, 1).broadcast_to({4});
  EXPECT_NO_THROW(check({.x = &repeating, .out = &out}));
  EXPECT_THAT(checking({.x = &x, .out = &out, .negated = &repeating}),
              refuses("negated", "repeats"));
  EXPECT_THAT(checking({.x = &x, .rows = &x, .out = &out}), refuses("rows", "i32 or i64"));
}

}  // namespace
}  // namespace gemmet::test
