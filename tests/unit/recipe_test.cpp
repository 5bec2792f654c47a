// Any operation can be a step of a recipe.

#include "rewrites/recipe.hpp"

#include "core/strides.hpp"
#include "families/norm.hpp"
#include "families/softmax.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "support/fake_backend.hpp"
#include "support/toy_family.hpp"

namespace gemmet::detail {
namespace {

using test::ToyProblem;
using testing::ElementsAre;
using testing::FloatNear;

class Recipes : public test::WithContext {
 protected:
  void SetUp() override {
    open(Device::cpu());
    toy.x = toy.out = test::dense_operand(DType::f32, {1, 2});
    toy.workspace_limit = ctx().workspace_limit();
  }

  void run(const Problem& problem, const Offer& offer, AnyArguments arguments) {
    ASSERT_TRUE(offer) << offer.refusal;
    Submission{ContextState::of(ctx())}.run(problem, offer.plan, arguments);
  }

  AnyArguments toy_arguments(float gain) {
    test::ToyArguments arguments;
    arguments.data = {.x = bytes_at(ConstView{x}), .out = bytes_at(ConstView{out})};
    arguments.gain = gain;
    return arguments.erased();
  }

  Planner planner{backend_for(Device::cpu())};
  ToyProblem toy;
  test::Floats x{3, 4};
  test::Floats out{0, 0};
};

TEST_F(Recipes, ANormStepGetsTheCallersEpsilonAtEachRun) {
  const auto call_with = [&](double epsilon) {
    return test::watched(ctx(),
                         [&] { rms_norm(ctx(), ConstView{x}, View{out}, {.epsilon = epsilon}); });
  };
  const Call call = call_with(0);
  const RowNormProblem& norm = *call.problem->as<RowNormProblem>();
  Recipe recipe{norm, planner};
  Refs<RowNormProblem> operands = recipe.operands();
  operands.x = recipe.stage(operands.x, norm.x.shape, row_major_order(norm.x.rank()));
  recipe.part(norm, operands);
  const Offer staged = recipe.finish("stage");

  // The mean square is 12.5.
  for (const auto& [epsilon, divisor] : {std::pair{12.5, 5.0F}, {87.5, 10.0F}}) {
    const AnyArguments arguments = call_with(epsilon).arguments;
    std::ranges::fill(out, 0);
    run(norm, staged, arguments);
    EXPECT_THAT(out, ElementsAre(FloatNear(3 / divisor, 1e-6F), FloatNear(4 / divisor, 1e-6F)));
  }
}

TEST_F(Recipes, ASoftmaxStepGetsValuesMadeFromAnotherFamilys) {
  Recipe recipe{toy, planner};
  const Refs<ToyProblem> given = recipe.operands();
  recipe.part(SoftmaxProblem{}, {.x = given.x, .out = given.out}, [](const AnyValues& outer) {
    return AnyValues{SoftmaxValues{.scale = {outer.as<test::ToyValues>().gain}}};
  });
  run(toy, recipe.finish("softmax"), toy_arguments(std::log(3.0F)));
  EXPECT_THAT(out, ElementsAre(FloatNear(0.25F, 1e-6F), FloatNear(0.75F, 1e-6F)));
}

TEST_F(Recipes, ANestedStepGetsTheCounterItsWorkspaceAndItsValues) {
  std::optional<test::ToyArguments> seen;
  Offer offered = offer<test::FakePlan<ToyProblem>>(
      "spy", [&](const test::ToyArguments& arguments) { seen = arguments; }, 64, true);
  for (int depth = 0; depth < 2; ++depth) {
    Recipe recipe{toy, planner};
    recipe.step<ToyProblem>(offered.plan, recipe.operands(), [](const AnyValues& outer) {
      return AnyValues{test::ToyValues{2 * outer.as<test::ToyValues>().gain}};
    });
    offered = recipe.finish("doubled");
    EXPECT_TRUE(offered.plan->uses_counter());
  }
  run(toy, offered, toy_arguments(3));
  ASSERT_TRUE(seen);
  ASSERT_NE(seen->counter, nullptr);
  EXPECT_EQ(*reinterpret_cast<const std::uint32_t*>(seen->counter), 0);
  EXPECT_NE(seen->workspace, nullptr);
  EXPECT_EQ(seen->gain, 12);
}

}  // namespace
}  // namespace gemmet::detail
