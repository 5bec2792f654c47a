// The wrappers' owners, modes and memory. None needs a kernel to run, so AMD's real library passes
// these on a pretend device too.

#include "rocm/support.hpp"

namespace gemmet::test {
namespace {

using rocblas::MemoryManager;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;
using RocmHandle = WithHandle;

static_assert(!std::is_copy_constructible_v<rocblas::Handle> &&
              std::is_nothrow_move_constructible_v<rocblas::Handle>);
static_assert(!std::is_constructible_v<rocblas::Scalars, double, rocblas::OnDevice>);

TEST_F(RocmHandle, DevicesHaveProperties) {
  const hip::DeviceProperties card = hip::properties(0);
  EXPECT_THAT(card.architecture, testing::MatchesRegex("gfx[0-9a-f]{3,4}"));
  EXPECT_GT(card.compute_units, 0);
  EXPECT_GE(card.total_bytes, hip::free_bytes());
  EXPECT_THAT([] { hip::properties(hip::device_count()); }, refuses("device"));
  EXPECT_THROW(hip::DeviceScope{hip::device_count()}, VendorError);
  EXPECT_GE(hip::runtime_version(), (vendor::Version{5, 5}));
}

TEST_F(RocmHandle, MemoryIsCopiedAndFilled) {
  const hip::Stream& stream = handle().stream();
  const auto from = buffer<int>({1, 2, 3, 4, 5, 6});
  const hip::DeviceBuffer<int> to{6};
  hip::fill_words(to, 7, stream);
  hip::copy_lines(from, to, {2, 4, 12, 8}, stream);
  hip::fill_bytes(to.subspan(5, 1), 0xff, stream);
  hip::PinnedBuffer<int> pinned{6};
  hip::download(to, pinned, stream);
  stream.synchronize();
  EXPECT_THAT(std::vector(pinned.begin(), pinned.end()), ElementsAre(1, 7, 4, 7, 7, -1));
  EXPECT_THAT([&] { hip::copy(from, to.subspan(0, 5), stream); }, refuses("destination", "20"));
  EXPECT_THAT([&] { hip::copy_lines(from, to, {3, 4, 12, 8}, stream); },
              refuses("source", "needs"));
  EXPECT_THAT([&] { hip::copy_lines(from, from, {2, 8, 12, 8}, stream); },
              refuses("destination", "overlaps"));
  EXPECT_THAT([] { hip::DeviceBuffer<char>{std::size_t{1} << 50U}; },
              ThrowsMessage<OutOfMemory>(HasSubstr("free")));
}

TEST_F(RocmHandle, EventsOrderAndTimeStreams) {
  hip::Event start;
  hip::Event stop;
  const hip::Stream other;
  start.record(handle().stream());
  other.wait(start);
  stop.record(other);
  stop.synchronize();
  EXPECT_TRUE(start.has_passed());
  EXPECT_GE(stop.seconds_since(start), 0);
  const hip::Event taken = std::move(start);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  EXPECT_THAT([&] { start.synchronize(); }, refuses("event", "moved"));
}

TEST_F(RocmHandle, TheLibraryHasVersionsAndStatusStrings) {
  EXPECT_THAT(rocblas::version_string(), StartsWith(vendor::to_string(rocblas::version())));
  EXPECT_EQ(to_string(rocblas::Status::invalid_size), "rocblas_status_invalid_size");
  EXPECT_NO_THROW(rocblas::initialize());
}

TEST_F(RocmHandle, ModesAreReadAndSet) {
  EXPECT_EQ(handle().atomics_mode(), rocblas::AtomicsMode::not_allowed);
  handle().set_atomics_mode(rocblas::AtomicsMode::allowed);
  EXPECT_EQ(handle().atomics_mode(), rocblas::AtomicsMode::allowed);
  handle().set_performance_metric(rocblas::PerformanceMetric::cu_efficiency);
  EXPECT_EQ(handle().performance_metric(), rocblas::PerformanceMetric::cu_efficiency);
  {
    const rocblas::PointerModeScope scope{handle(), rocblas::PointerMode::device};
    rocblas::scal(handle(), 1, 2, buffer<float>({1}));
    EXPECT_EQ(handle().pointer_mode(), rocblas::PointerMode::device);
  }
  EXPECT_EQ(handle().pointer_mode(), rocblas::PointerMode::host);
  handle().set_math_mode(rocblas::MathMode::xf32);
  if (rocblas::version_string().ends_with("stand-in")) {
    EXPECT_EQ(handle().math_mode() == rocblas::MathMode::xf32, rocblas::version().major > 2);
  }
  handle().set_math_mode(rocblas::MathMode::standard);
  EXPECT_EQ(handle().math_mode(), rocblas::MathMode::standard);
}

// NOLINTBEGIN(concurrency-mt-unsafe): the test has one thread.
TEST_F(RocmHandle, TheLayerModeIsAMaskFromWhenItWasMade) {
  if (getenv("ROCBLAS_LAYER") != nullptr || !is_stand_in()) {
    GTEST_SKIP() << "it would turn logs on or off";
  }
  setenv("ROCBLAS_LAYER", "0x15", 1);
  const rocblas::Handle logging;
  unsetenv("ROCBLAS_LAYER");
  EXPECT_TRUE(logging.layer_mode().has({rocblas::LayerFlag::trace, rocblas::LayerFlag::profile}));
  EXPECT_EQ(logging.layer_mode().bits(), 0x15);
  EXPECT_EQ(handle().layer_mode().bits(), 0);
}
// NOLINTEND(concurrency-mt-unsafe)

TEST_F(RocmHandle, IsBorrowedMovedAndKeepsItsStream) {
  {
    const rocblas::Handle borrowed{vendor::borrow, handle().native()};
    EXPECT_EQ(borrowed.stream().native(), handle().stream().native());
    EXPECT_FALSE(borrowed.is_owner());
  }
  const rocblas::Handle taken = std::move(handle());
  EXPECT_NO_THROW(taken.stream().synchronize());
  EXPECT_THAT([&] { handle().atomics_mode(); }, refuses("handle", "moved"));
  EXPECT_THAT([] { rocblas::Handle(vendor::adopt, nullptr); }, refuses("handle", "null"));
}

TEST_F(RocmHandle, AWorkspaceOutlastsAChangeOfStream) {
  EXPECT_EQ(handle().memory_manager(), MemoryManager::rocblas);
  const hip::DeviceBuffer<char> workspace{4096};
  handle().set_workspace(workspace.subspan(1, 4095));
  handle().set_stream(hip::Stream{});
  EXPECT_EQ(handle().memory_manager(), MemoryManager::user_workspace);
  EXPECT_EQ(handle().device_memory_size(), 3840);
  EXPECT_THAT([&] { handle().set_workspace(workspace.subspan(1, 9)); }, refuses("workspace"));
  handle().set_device_memory_size(0);
  EXPECT_EQ(handle().memory_manager(), MemoryManager::rocblas);
}

TEST_F(RocmHandle, AFixedSizeIsKeptWhereTheReleaseHasThem) {
  if (rocblas::version().major >= 5) {
    EXPECT_THROW(handle().set_device_memory_size(8192), Unsupported);
    EXPECT_THROW(rocblas::set_default_device_memory_size(8192), Unsupported);
    return;
  }
  handle().set_device_memory_size(8192);
  EXPECT_EQ(handle().memory_manager(), MemoryManager::user_size);
  EXPECT_EQ(handle().device_memory_size(), 8192);
  rocblas::set_default_device_memory_size(65536 + 4096);
  EXPECT_EQ(rocblas::Handle{}.device_memory_size(), 65536 + 4096);
  EXPECT_EQ(rocblas::Handle{}.memory_manager(), MemoryManager::rocblas);
}

TEST_F(RocmHandle, ASizeQueryGivesTheBytesThatACallNeeds) {
  constexpr std::int64_t n = 1 << 20;
  const hip::DeviceBuffer<float> x{n};
  std::size_t bytes = 0;
  {
    rocblas::SizeQuery query{handle()};
    EXPECT_TRUE(handle().is_size_query());
    EXPECT_THAT([&] { rocblas::SizeQuery{handle()}; },
                ThrowsMessage<VendorError>(HasSubstr("mismatch")));
    EXPECT_EQ(rocblas::asum(handle(), n, x), 0);
    bytes = query.finish();
    EXPECT_THAT([&] { query.finish(); }, refuses("query"));
  }
  {
    const rocblas::SizeQuery unfinished{handle()};
  }
  EXPECT_FALSE(handle().is_size_query());
  ASSERT_GT(bytes, 256);
  const hip::DeviceBuffer<char> workspace{bytes};
  handle().set_workspace(workspace.subspan(0, 256));
  EXPECT_THROW(rocblas::asum(handle(), n, x), OutOfMemory);
  handle().set_workspace(workspace);
  EXPECT_NO_THROW(rocblas::asum(handle(), n, x));
}

TEST_F(RocmHandle, EndsQuietlyOnALostDevice) {
  if (!is_stand_in()) GTEST_SKIP() << "only a stand-in can be lost at will";
  const auto lose = hip_symbol<void(bool)>("stand_in_lose_device");
  _rocblas_handle* abandoned = nullptr;
  {
    const rocblas::Handle doomed;
    abandoned = doomed.native();
    lose(true);
    EXPECT_THROW(handle().stream().synchronize(), VendorError);
  }
  lose(false);
  // rocBLAS would have aborted on destroying it, so it is still there.
  EXPECT_TRUE((rocblas::Handle{vendor::adopt, abandoned}.is_owner()));
}

TEST_F(RocmHandle, WhatWouldWaitIsRefusedUnderCapture) {
  const auto x = buffer<float>({1, 2, 3});
  const rocblas::OnDevice one{x};
  EXPECT_TRUE(captures(handle().stream().native(), [&] {
    EXPECT_THROW(rocblas::asum(handle(), 3, x), Unsupported);
    EXPECT_THROW(rocblas::iamax(handle(), 3, x), Unsupported);
    EXPECT_THROW(handle().stream().synchronize(), Unsupported);
    EXPECT_THROW(rocblas::gemm(handle(), {1, 1, 1}, {one, one}, x, x, x.subspan(2, 1)),
                 Unsupported);
  }));
}

TEST_F(RocmHandle, NoResultOrScalarIsFetchedAheadOfItsStream) {
  const auto early_copies = hip_symbol<long()>("stand_in_early_copies");
  if (early_copies == nullptr) GTEST_SKIP() << "rocm.real_library runs this";
  const hip::DeviceBuffer<float> x{1 << 20};
  const auto one = buffer<float>({1});
  const rocblas::OnDevice scalar{one};
  const long before = early_copies();
  rocblas::asum(handle(), 1 << 20, x);
  rocblas::nrm2(handle(), 1 << 20, x);
  rocblas::iamax(handle(), 1 << 20, x);
  rocblas::dot(handle(), 1 << 20, x, x);
  rocblas::scal(handle(), 8, 2, x);
  rocblas::gemm(handle(), {1, 1, 1}, {scalar, scalar}, one, one, x);
  EXPECT_EQ(early_copies(), before);
}

TEST_F(RocmHandle, AbortEndsTheProcess) {
  if (hip_symbol<void()>("stand_in_launches") != nullptr) {
    GTEST_SKIP() << "it cannot start itself anew";
  }
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(rocblas::abort(), testing::KilledBySignal(SIGABRT), "");
}

}  // namespace
}  // namespace gemmet::test
