// What a captured graph owns, and when that is freed, counted in calls to the vendor.

#include <chrono>
#include <set>
#include <thread>

#include "families/elementwise.hpp"
#include "faults/vendor_calls.hpp"
#include "rocm/support.hpp"
#include "runtime/context_state.hpp"
#include "support/test_allocator.hpp"

#ifdef GEMMET_HAS_CUDA
#include <gemmet/vendor/context_handles.hpp>
#endif

namespace gemmet::test {
namespace {

/// Enqueues nothing, and notes what it was given to write to.
class Spy final : public detail::PlanFor<detail::CopyProblem> {
 public:
  explicit Spy(std::size_t bytes) : PlanFor("spy", bytes, true) {}
  void run(detail::Queue& /*queue*/, const Arguments& arguments) const override {
    workspaces.insert(arguments.workspace);
    counters.insert(arguments.counter);
  }
  mutable std::set<const std::byte*> workspaces;
  mutable std::set<const std::byte*> counters;
};

void run(Context& ctx, const std::shared_ptr<Spy>& plan) {
  detail::AnyArguments arguments;
  detail::Submission{detail::ContextState::of(ctx)}.run(detail::CopyProblem{}, plan, arguments);
}

class GraphMemory : public DeviceTest {
 protected:
  /// By the vendor's own calls, as a user would. The result owns the graph.
  std::shared_ptr<void> capture(const std::function<void()>& enqueue) {
#ifdef GEMMET_HAS_CUDA
    if (GetParam() == Device::cuda()) {
      return std::make_shared<vendor::cuda::Graph>(vendor::cuda_stream(ctx()), enqueue);
    }
#endif
    void* graph = nullptr;
    EXPECT_EQ(hip_symbol<int(void*, int)>("hipStreamBeginCapture")(ctx().stream(), 0), 0);
    EXPECT_NO_THROW(enqueue());
    EXPECT_EQ(hip_symbol<int(void*, void**)>("hipStreamEndCapture")(ctx().stream(), &graph), 0);
    return {graph, hip_symbol<int(void*)>("hipGraphDestroy")};
  }

  /// The driver reports a graph's end from a thread of its own, and the next call then frees.
  bool soon(const std::function<bool()>& holds) {
    for (int time = 0; time < 10'000; ++time) {
      ctx().synchronize();
      if (holds()) return true;
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
    return false;
  }

  std::shared_ptr<Spy> spy = std::make_shared<Spy>(1 << 20);
};

TEST_P(GraphMemory, IsSharedByItsOwnCallsAlone) {
  run(ctx(), spy);
  const auto calls = [&] {
    for (int call = 0; call < 20; ++call) run(ctx(), spy);
  };
  const auto first = capture(calls);
  const auto second = capture(calls);
  run(ctx(), spy);
  EXPECT_EQ(spy->workspaces.size(), 3);
  EXPECT_EQ(spy->counters.size(), 3);
}

TEST_P(GraphMemory, GrowsByDoubling) {
  std::set<const std::byte*> blocks;
  const auto graph = capture([&] {
    for (std::size_t kibibytes = 1; kibibytes <= 256; ++kibibytes) {
      const auto larger = std::make_shared<Spy>(kibibytes << 10U);
      run(ctx(), larger);
      blocks.merge(larger->workspaces);
    }
  });
  EXPECT_EQ(blocks.size(), 9);
}

TEST_P(GraphMemory, LastsAsLongAsTheGraphAndNotItsContext) {
  release_memory();
  const std::int64_t live = live_vendor_objects();
  const std::weak_ptr<Spy> watch = spy;
  auto graph = capture([&] {
    Context brief{GetParam(), {.stream = ctx().stream()}};
    run(brief, std::exchange(spy, nullptr));
  });
  release_memory();
  EXPECT_FALSE(watch.expired());
  EXPECT_EQ(live_vendor_objects(), live + 3) << "the graph, its workspace and its counter";
  graph.reset();
  EXPECT_TRUE(soon([&] { return watch.expired(); }));
  EXPECT_EQ(live_vendor_objects(), live);
}

TEST_P(GraphMemory, ComesFromTheUsersAllocatorOnlyWhenTheVendorHasNoRoom) {
  const auto allocator = std::make_shared<TestAllocator>(GetParam());
  Context own{GetParam(), {.stream = ctx().stream(), .allocator = allocator}};
  std::size_t served = 0;
  bool has_struck = true;
  for (std::size_t spared = 0; has_struck; ++spared) {
    auto graph = capture([&] {
      const VendorFault fault{Failure::no_memory, spared};
      try {
        detail::Submission{detail::ContextState::of(own)}.workspace(1000);
      } catch (const OutOfMemory&) {
        EXPECT_THAT(VendorFault::victim(), testing::Not(testing::EndsWith("Malloc")));
      }
    });
    has_struck = !VendorFault::victim().empty();
    if (!has_struck) {
      EXPECT_EQ(allocator->live_blocks(), 0);
    }
    if (VendorFault::victim().ends_with("Malloc")) served += allocator->live_blocks();
    graph.reset();
    ASSERT_TRUE(soon([&] { return allocator->live_blocks() == 0; }));
  }
  EXPECT_EQ(served, 1);
}

TEST_P(GraphMemory, IsNotLostWhenAVendorsCallFails) {
  const std::int64_t live = live_vendor_objects();
  std::size_t spared = 0;
  for (bool has_struck = true; has_struck; ++spared) {
    capture([&] {
      try {
        const VendorFault fault{Failure::internal, spared};
        run(ctx(), spy);
      } catch (const VendorError&) {
        run(ctx(), spy);
      }
    });
    has_struck = !VendorFault::victim().empty();
    ASSERT_TRUE(soon([&] { return spy.use_count() == 1 && live_vendor_objects() == live; }))
        << VendorFault::victim() << " failed";
  }
  EXPECT_GT(spared, 8);
}

TEST_P(GraphMemory, NewContextsShareTheDevicesHandles) {
  const Tensor a = full(1, {8, 8});
  Tensor gram = full(0, {8, 8});
  ctx().synchronize();
  const auto use = [&](Context& own) {
    blas::syrk(own, a, gram);
    own.synchronize();
    own.release_workspace();
  };
  use(ctx());
  Context other{GetParam()};
  const std::int64_t live = live_vendor_objects();
  use(other);
  EXPECT_EQ(live_vendor_objects(), live);
  release_memory();
  EXPECT_LT(live_vendor_objects(), live);
}

GEMMET_ON_DEVICES(GraphMemory, Device::cuda(), Device::rocm());

}  // namespace
}  // namespace gemmet::test
