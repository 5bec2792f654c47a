// What threads share: plans, the cache, the store and a Context's memory.

#include <barrier>
#include <thread>

#include "support/device_test.hpp"
#include "support/operations.hpp"
#include "support/scratch_folder.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using Threads = DeviceTest;

void on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int number = 0; number < count; ++number) threads.emplace_back(work, number);
}

TEST_P(Threads, EightEachGetTheirOwnResults) {
  const Layout layout{DType::f32, {16, 16}};
  const MatmulPlan shared{ctx(), layout, layout, layout, {.bias = Layout{DType::f32, {16}}}};
  on_threads(8, [&](int number) {
    Context& own = default_context(GetParam());
    Floats host(256, static_cast<float>(number));
    const Tensor a = own.upload(ConstView{host, {16, 16}});
    const ConstView bias = a.reshape({256}).slice(0, 0, 16);
    Tensor out = own.empty(layout);
    for (int time = 1; time <= 1000; ++time) {
      if (time % 2 == 0) {
        matmul(own, a, a, out, {.alpha = time, .bias = bias});
      } else {
        shared.run(own, a, a, out, {.alpha = time, .bias = bias});
      }
      own.download(out, View{host, {16, 16}});
      ASSERT_THAT(host, Each((time * 16 * number * number) + number));
    }
  });
}

TEST_P(Threads, TheCacheStaysBoundedOverManyShapes) {
  GEMMET_SKIP_ON_AMD("conv");
  constexpr int widths = 2000;
  const Tensor x = full(1, {1, 8, widths + 2});
  const Tensor w = full(1, {8, 8, 3});
  ctx().synchronize();
  ctx().set_plan_cache_capacity(64);
  on_threads(4, [&](int number) {
    Context own{GetParam()};
    Tensor storage = own.empty(DType::f32, {8 * widths});
    for (std::int64_t width = 1 + number; width <= widths; width += 4) {
      const View out = storage.slice(0, 0, 8 * width);
      conv(own, x.slice(2, 0, width + 2), w, out.reshape({1, 8, width}));
      Floats host(8 * width);
      own.download(out, View{host});
      ASSERT_EQ(std::ranges::count(host, 24), std::ssize(host));
      ASSERT_LE(own.cached_plan_count(), 64);
    }
  });
  ctx().set_plan_cache_capacity(4096);
}

TEST_P(Threads, MeasureAProblemOnce) {
  const ScratchFolder folder;
  const Layout matrix{DType::f32, {48, 48}};
  std::vector<std::string> plans(4);
  on_threads(4, [&](int number) {
    Context own{GetParam(),
                {.tuning = {.enabled = true,
                            .store = folder / "store",
                            .budget = std::chrono::milliseconds{200}}}};
    plans[number] = MatmulPlan{own, matrix, matrix, matrix}.explain().plan;
  });
  EXPECT_THAT(plans, Each(plans[0]));
  EXPECT_EQ(std::ranges::count(contents_of(folder / "store"), '\n'), 3);
}

TEST_P(Threads, RunEveryOperationAlikeWhileOneClearsTheCache) {
  std::array<std::vector<std::complex<double>>, 4> results;
  on_threads(results.size(), [&](int number) {
    Context own{GetParam()};
    Draw draw{7};
    for (const Operation& operation : operations()) {
      const bool is_packed = operation.name.find("packed") != std::string::npos;
      const Sample sample = operation.sample(is_packed ? DType::bf16 : DType::f32, draw);
      SampleArrays arrays{own, sample, &draw};
      if (number == 0) own.clear_plan_cache();
      try {
        sample.run(own, arrays.views());
      } catch (const Unsupported&) {
        ASSERT_EQ(GetParam().kind(), DeviceKind::rocm);
      }
      std::ranges::copy(arrays.fetch(), std::back_inserter(results[number]));
    }
  });
  for (const auto& result : results) EXPECT_TRUE(result == results[0]);
}

TEST_P(Threads, DropTensorsOfAContextThatIsBusyAndThenEnds) {
  auto own = std::make_unique<Context>(GetParam());
  std::vector<Tensor> tensors(300);
  for (Tensor& tensor : tensors) tensor = own->empty(DType::f32, {100});
  Tensor sum = own->empty(DType::f32, {100});
  std::barrier start{2};
  on_threads(2, [&](int number) {
    start.arrive_and_wait();
    if (number == 0) return tensors.clear();
    fill(*own, 1, sum);
    for (int time = 0; time < 10; ++time) blas::axpy(*own, 1, sum, sum);
    own->synchronize();
    own.reset();
  });
  EXPECT_THAT(values(sum), Each(1024));
}

GEMMET_ON_EVERY_DEVICE(Threads);

}  // namespace
}  // namespace gemmet::test
