// Graphs that replay at the same time, and after what they were made from has gone.

#include <gemmet/vendor/context_handles.hpp>
#include <thread>

#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using vendor::cuda::Graph;
using vendor::cuda::Stream;

constexpr int replays = 50;

class Replay : public CudaTest {
 protected:
  /// Calls that use workspace, a counter, and cuDNN's and cuBLAS's handles. Each adds to a total,
  /// so that one wrong replay shows at the end.
  struct Work {
    void operator()(Context& ctx) {
      conv(ctx, x, w, image);
      blas::axpy(ctx, 1, image.reshape({image.layout().element_count()}), images);
      blas::nrm2(ctx, vector, norm);
      blas::axpy(ctx, 1, norm, norms);
      blas::syrk(ctx, square, gram, {.alpha = norm, .beta = 1});
    }

    float value;
    Tensor x, w, image, images, vector, norm, norms, square, gram;
  };

  Work work_of(float value) {
    Work work{value,
              full(value, {8, 64, 34, 34}, DType::f16),
              full(1.0F / 64, {64, 64, 3, 3}, DType::f16),
              full(0, {8, 64, 32, 32}, DType::f16),
              full(0, {8 * 64 * 32 * 32}, DType::f16),
              full(value, {1 << 22}),
              full(0, {1}),
              full(0, {1}),
              full(1, {64, 64}),
              full(0, {64, 64})};
    ctx().synchronize();
    return work;
  }

  void expect_runs(const Work& work, int runs) {
    const float total = work.value * static_cast<float>(runs);
    const Floats images = values(work.images);
    EXPECT_EQ(std::ranges::count(images, 9 * total), std::ssize(images));
    EXPECT_THAT(values(work.norms), Each(2048 * total));
    EXPECT_EQ(values(work.gram).front(), 64 * 2048 * total);
  }

  static Graph capture(Context& own, Work& work) {
    return {vendor::cuda_stream(own), [&] { work(own); }};
  }
};

TEST_F(Replay, GraphsOfOneStreamRunBesideEachOtherAndItsCalls) {
  std::array works{work_of(1), work_of(2), work_of(4)};
  works[2](ctx());
  const std::array graphs{capture(ctx(), works[0]), capture(ctx(), works[1])};
  const std::array<Stream, 2> streams;
  for (int time = 0; time < replays; ++time) {
    graphs[0].launch(streams[0]);
    graphs[1].launch(streams[1]);
    works[2](ctx());
  }
  for (const Stream& stream : streams) stream.synchronize();
  expect_runs(works[0], replays);
  expect_runs(works[1], replays);
  expect_runs(works[2], replays + 1);
}

TEST_F(Replay, AGraphOutlivesItsContextItsPlansAndTheHandles) {
  Work work = work_of(1);
  const Graph graph = [&] {
    Context brief{Device::cuda()};
    work(brief);
    brief.synchronize();
    return capture(brief, work);
  }();
  release_memory();
  Work other = work_of(2);
  const Stream stream;
  for (int time = 0; time < replays; ++time) {
    graph.launch(stream);
    other(ctx());
  }
  stream.synchronize();
  expect_runs(work, replays + 1);
  expect_runs(other, replays);
}

TEST_F(Replay, BranchesOfOneGraphRunBesideEachOther) {
  std::array works{work_of(1), work_of(2), work_of(4)};
  works[0](ctx());
  ctx().synchronize();
  const Stream trunk = vendor::cuda_stream(ctx());
  const Stream branch;
  Context other{Device::cuda()};
  vendor::cuda::Event event;
  const Graph graph{trunk, [&] {
                      event.record(trunk);
                      branch.wait(event);
                      other.wait(ctx().record());
                      works[0](ctx());
                      works[1](other);
                      ctx().set_stream(branch.native());
                      works[2](ctx());
                      event.record(branch);
                      ctx().set_stream(trunk.native());
                      trunk.wait(event);
                      ctx().wait(other.record());
                    }};
  for (int time = 0; time < replays; ++time) graph.launch(trunk);
  expect_runs(works[0], replays + 1);
  expect_runs(works[1], replays);
  expect_runs(works[2], replays);
}

TEST_F(Replay, OneWarmUpServesEveryStreamAndThread) {
  Work work = work_of(1);
  release_memory();
  work(ctx());
  ctx().synchronize();
  // Each thread outlives the next, whose capture then finds no handle that it may take.
  const std::function<void(int)> capture_on_a_new_thread = [&](int more) {
    std::thread{[&] {
      const Stream stream =
          more == 0 ? Stream{vendor::Flags<vendor::cuda::StreamFlag>{}} : Stream{};
      Context own{Device::cuda(), {.stream = stream.native()}};
      EXPECT_NO_THROW(capture(own, work).launch(stream)) << more;
      stream.synchronize();
      if (more > 0) capture_on_a_new_thread(more - 1);
    }}.join();
  };
  capture_on_a_new_thread(2);
  expect_runs(work, 4);
}

}  // namespace
}  // namespace gemmet::test
