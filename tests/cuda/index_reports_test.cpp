// How a GPU's report of an index out of range reaches the caller.

#include <gemmet/vendor/cuda.hpp>

#include "runtime/stream_contexts.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using testing::ElementsAre;

class CudaBadIndices : public CudaTest {
 protected:
  void SetUp() override {
    CudaTest::SetUp();
    if (IsSkipped()) return;
    x_ = full(1, {3});
    chosen_ = full(3, {1 << 22}, DType::i32);
    out_ = full(7, {1 << 22});
    ctx().synchronize();
  }

  void gather_badly(Context& context) { gather(context, x_, chosen_, out_); }
  /// Waits without the Context's knowledge.
  static void wait_aside(Context& context, const std::function<void()>& work) {
    work();
    vendor::cuda::Stream{vendor::borrow, static_cast<CUstream_st*>(context.stream())}.synchronize();
  }

  Tensor x_;
  Tensor chosen_;
  Tensor out_;
};

TEST_F(CudaBadIndices, ThrowOnceAtTheNextCallWaitOrDownload) {
  Tensor other = full(5, {1});
  for (const std::function<void()>& next : std::initializer_list<std::function<void()>>{
           [&] { fill(ctx(), 6, other); }, [&] { ctx().synchronize(); }, [&] { values(other); },
           [&] { ctx().item<float>(other); }}) {
    wait_aside(ctx(), [&] { gather_badly(ctx()); });
    EXPECT_THAT(next, refuses("indices", "earlier gather"));
    EXPECT_THAT(values(other), ElementsAre(5));
  }
  gather_badly(ctx());
  EXPECT_THAT([&] { values(other); }, refuses("indices"));
}

TEST_F(CudaBadIndices, ThrowOnceThoughTheKernelStillRuns) {
  gather_badly(ctx());
  const auto poll = [&] {
    for (int tries = 0; tries < 1000; ++tries) ctx().record();
    ctx().synchronize();
  };
  EXPECT_THAT(poll, refuses("indices"));
  EXPECT_NO_THROW(ctx().synchronize());
}

TEST_F(CudaBadIndices, ALaterContextInheritsNoReport) {
  for (const bool waits : {true, false}) {
    {
      Context earlier{Device::cuda(), {.stream = ctx().stream()}};
      gather_badly(earlier);
      if (waits) ctx().synchronize();
    }
    Context later{Device::cuda(), {.stream = ctx().stream()}};
    Tensor one = full(0, {1});
    const Tensor first = full(0, {1}, DType::i32);
    gather(later, x_, first, one);
    EXPECT_NO_THROW(later.synchronize());
    gather_badly(later);
    EXPECT_THAT([&] { later.synchronize(); }, refuses("indices"));
  }
}

TEST_F(CudaBadIndices, AGraphReportsToAnyStreamOfAPoolOfContexts) {
  using Lease = detail::StreamContexts::Lease;
  detail::StreamContexts pool;
  const Context side{Device::cuda()};
  wait_aside(ctx(), [&] { gather_badly(ctx()); });
  EXPECT_THROW(ctx().synchronize(), InvalidArgument);
  // That was the warm-up, so this Context first reads indices under capture.
  const vendor::cuda::Stream captured{vendor::borrow, static_cast<CUstream_st*>(side.stream())};
  const vendor::cuda::Stream replayed{vendor::borrow, static_cast<CUstream_st*>(ctx().stream())};
  const vendor::cuda::Graph graph(captured, [&] {
    Lease lease{pool, Device::cuda(), side.stream()};
    gather_badly(lease.open());
  });
  const auto call = [&] { Lease{pool, Device::cuda(), ctx().stream()}.open().synchronize(); };
  for (int replay = 0; replay < 2; ++replay) {
    wait_aside(ctx(), [&] { graph.launch(replayed); });
    EXPECT_THAT(call, refuses("indices"));
    EXPECT_NO_THROW(call());
    EXPECT_EQ(pool.take_idle().size(), 1);
  }
}

}  // namespace
}  // namespace gemmet::test
