// The tuner checks a family that it has never heard of, given only an Oracle.

#include <gmock/gmock.h>

#include "support/fake_backend.hpp"
#include "support/toy_family.hpp"
#include "tune/tuner.hpp"

namespace gemmet::detail {
namespace {

using test::ToyProblem;

constexpr std::int64_t size = 40;
/// Of `negated`, which has gaps between its rows.
constexpr std::int64_t leading = 42;

class ToyOracle final : public Oracle {
 public:
  AnyValues values() const override { return AnyValues{test::ToyValues{2}}; }
  double cost() const override { return 1; }
  double input(std::size_t /*position*/, Distribution /*distribution*/,
               double uniform) const override {
    return uniform;
  }
  reference::Expected expected(const HostOperands& operands, std::size_t position,
                               const Dims& index) const override {
    const reference::Value x =
        reference::read(*operands.view_at(ToyProblem::position_of("x"), index), {0, 0});
    return {position == ToyProblem::position_of("out") ? 2.0 * x : -x};
  }
};

/// Runs after the right results are written.
std::function<void(float* negated)> spoil;

template <bool Spoils>
Offer kernel(const ToyProblem& /*problem*/, const Planner& /*planner*/) {
  const auto body = [](const test::ToyArguments& arguments) {
    ASSERT_NE(arguments.counter, nullptr);
    EXPECT_EQ(*reinterpret_cast<const std::uint32_t*>(arguments.counter), 0);
    const auto* const x = reinterpret_cast<const float*>(arguments.data.x);
    auto* const negated = reinterpret_cast<float*>(arguments.data.negated);
    for (std::int64_t i = 0; i < size * size; ++i) {
      reinterpret_cast<float*>(arguments.data.out)[i] = arguments.gain * x[i];
      negated[(i / size * leading) + (i % size)] = -x[i];
    }
    if (Spoils) spoil(negated);
  };
  return offer<test::FakePlan<ToyProblem>>(Spoils ? "faulty" : "right", body, 0, true);
}

TEST(Oracle, EveryWrittenOperandIsChecked) {
  ToyProblem problem;
  problem.x = problem.out = problem.negated = test::dense_operand(DType::f32, {size, size});
  problem.negated.strides[0] = leading;
  const test::FakeBackend backend{test::table_of<ToyProblem>(
      {{"faulty", always, kernel<true>}, {"right", always, kernel<false>}})};
  const std::unique_ptr<Queue> queue = backend.make_queue(std::nullopt);
  const auto allocate = [](std::size_t bytes) {
    const auto block = std::make_shared<std::vector<std::byte>>(bytes);
    return std::shared_ptr<std::byte>{block, block->data()};
  };

  using Fault = std::pair<std::function<void(float*)>, const char*>;
  for (const auto& [fault, saying] : std::vector<Fault>{
           {[](float* negated) { negated[0] += 1; }, "its negated is wrong"},
           {[](float* negated) { negated[size] = 0; }, "between the elements of negated"},
           {[](float* negated) { negated[-1] = 0; }, "outside its operands"},
           {[](float* negated) { std::memset(&negated[(20 * leading) + 20], 0xff, sizeof(float)); },
            "some of negated unwritten"}}) {
    spoil = fault;
    const Tuned tuned = tune(problem, ToyOracle{}, {backend, *queue, allocate}, 1);
    EXPECT_EQ(to_text(tuned.choice), "right");
    ASSERT_EQ(tuned.candidates.size(), 2);
    EXPECT_THAT(tuned.candidates[0].refusal, testing::HasSubstr(saying));
  }
}

}  // namespace
}  // namespace gemmet::detail
