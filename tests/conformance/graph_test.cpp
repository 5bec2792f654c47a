#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using testing::Each;

class Graphs : public DeviceTest {};

TEST_P(Graphs, RunOnceWhenMadeAndOnceALaunch) {
  Tensor a = full(1, {3, 5});
  Tensor sum = full(0, {3, 3});
  const Graph graph{ctx(), [&] { matmul(ctx(), a, a.t(), sum, {.beta = 1}); }};
  EXPECT_THAT(values(sum), Each(5));
  graph.launch(ctx());
  EXPECT_THAT(values(sum), Each(10));
  fill(ctx(), 2, a);
  graph.launch(ctx());
  EXPECT_THAT(values(sum), Each(30));
}

TEST_P(Graphs, RefuseAnotherContextAndNoCalls) {
  Tensor out = full(0, {4});
  Graph graph{ctx(), [&] { fill(ctx(), 1, out); }};
  Context other{GetParam()};
  EXPECT_THAT([&] { graph.launch(other); }, refuses("ctx"));
  EXPECT_THAT([&] { return Graph(ctx(), nullptr); }, refuses("calls"));
  const Graph moved = std::move(graph);
  // NOLINTNEXTLINE(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
  EXPECT_THAT([&] { graph.launch(ctx()); }, refuses("graph"));
}

TEST_P(Graphs, KeepWhatTheirFunctionOwns) {
  auto out = std::make_shared<Tensor>(full(0, {4}));
  const std::weak_ptr<Tensor> watch = out;
  const Graph graph{ctx(), [this, out = std::move(out)] { fill(ctx(), 1, *out); }};
  EXPECT_FALSE(watch.expired());
}

TEST_P(Graphs, RefuseAGpusDefaultStreamBeforeAnyWork) {
  if (GetParam() == Device::cpu()) GTEST_SKIP() << "the CPU has no streams";
  Context borrower{GetParam(), {.stream = nullptr}};
  EXPECT_THAT([&] { return Graph(borrower, [] { ADD_FAILURE(); }); }, refuses("ctx", "default"));
}

TEST_P(Graphs, PassOnARefusalAndLeaveTheContextUsable) {
  Tensor a = full(1, {2, 2});
  EXPECT_THAT([&] { return Graph(ctx(), [&] { matmul(ctx(), a, a, a); }); }, refuses("out"));
  EXPECT_THAT(values(a), Each(1));
}

GEMMET_ON_EVERY_DEVICE(Graphs);

}  // namespace
}  // namespace gemmet::test
