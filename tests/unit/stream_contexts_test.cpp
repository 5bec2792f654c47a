#include "runtime/stream_contexts.hpp"

#include <gtest/gtest.h>

#include <gemmet/error.hpp>

namespace gemmet::detail {
namespace {

using Lease = StreamContexts::Lease;

TEST(StreamContexts, LendsOneContextToEachConcurrentCallAndReusesThem) {
  StreamContexts pool;
  const Context* last_returned = nullptr;
  {
    Lease first{pool, Device::cpu(), nullptr};
    Lease second{pool, Device::cpu(), nullptr};
    last_returned = &first.open();
    EXPECT_NE(&second.open(), last_returned);
  }
  Lease again{pool, Device::cpu(), nullptr};
  EXPECT_EQ(&again.open(), last_returned);
  EXPECT_EQ(pool.take_idle().size(), 1);
  EXPECT_TRUE(pool.take_idle().empty());
}

TEST(StreamContexts, AnnouncesEachStreamOnce) {
  static int announced = 0;
  announced = 0;
  StreamContexts pool{[](Device /*device*/) { ++announced; }};
  for (const Device device : {Device::cpu(), Device::cuda(99), Device::cpu()}) {
    const Lease unopened{pool, device, nullptr};
  }
  EXPECT_EQ(announced, 2);
}

TEST(StreamContexts, KeepsNothingOfAContextThatCannotBeMade) {
  StreamContexts pool;
  EXPECT_THROW(Lease(pool, Device::cuda(99), nullptr).open(), Unavailable);
  EXPECT_TRUE(pool.take_idle().empty());
}

TEST(StreamContexts, SetsTuningForIdleAndNewContexts) {
  StreamContexts pool;
  for (const bool enabled : {true, false}) {
    pool.set_tuning(enabled);
    EXPECT_EQ(Lease(pool, Device::cpu(), nullptr).open().is_tuning(), enabled);
  }
}

}  // namespace
}  // namespace gemmet::detail
