// Each allocation of a program's first calls fails in turn.

#include "faults/programs.hpp"
#include "faults/vendor_calls.hpp"
#include "support/heap_count.hpp"
#include "support/test_allocator.hpp"

namespace gemmet::test {
namespace {

using Shortage = DeviceTest;

/// Returns whether the program asked for that block.
bool survives_refusal(Device device, Program& program, int refused) {
  const auto allocator = std::make_shared<TestAllocator>(device);
  allocator->refused_request = refused;
  bool has_struck = false;
  {
    Context own{device, {.allocator = allocator}};
    program.reset();
    try {
      program.run(own);
      EXPECT_TRUE(program.result_is_right());
    } catch (const OutOfMemory& shortage) {
      EXPECT_THAT(shortage.what(), testing::HasSubstr("bytes"));
      EXPECT_TRUE(program.wrote_only_its_outputs());
    }
    has_struck = allocator->requests > refused;
    allocator->refused_request = -1;
    program.reset();
    program.run(own);
    EXPECT_TRUE(program.result_is_right()) << "afterwards";
  }
  EXPECT_EQ(allocator->live_blocks(), 0);
  return has_struck;
}

TEST_P(Shortage, OfDeviceMemoryIsAnErrorOrAnotherPlan) {
  int refusals = 0;
  for_each_program(ctx(), [&](Program& program) {
    for (int refused = 0; !HasFailure(); ++refused, ++refusals) {
      SCOPED_TRACE(refused);
      if (!survives_refusal(GetParam(), program, refused)) return;
    }
  });
  EXPECT_GT(refusals, 5);
}

/// Returns whether the program made that allocation.
bool survives_heap_fault(Device device, Program& program, std::size_t spared) {
  program.reset();
  std::optional<Context> own;
  bool has_struck = true;
  try {
    {
      const HeapFault fault{spared};
      program.run(own.emplace(device));
      has_struck = HeapFault::has_struck();
    }
    EXPECT_TRUE(program.result_is_right());
  } catch (const std::bad_alloc&) {
    if (!own) return true;
    own->synchronize();
    program.reset();
    program.run(*own);
    EXPECT_TRUE(program.result_is_right()) << "afterwards";
  }
  return has_struck;
}

TEST_P(Shortage, OfHostMemoryIsAnErrorAndTheContextGoesOn) {
  int faults = 0;
  for_each_program(ctx(), [&](Program& program) {
    program.reset();
    const std::int64_t live = live_vendor_objects();
    for (std::size_t spared = 0; !HasFailure(); ++spared, ++faults) {
      SCOPED_TRACE(spared);
      const bool has_struck = survives_heap_fault(GetParam(), program, spared);
      program.reset();
      EXPECT_EQ(live_vendor_objects(), live);
      if (!has_struck) return;
    }
  });
  EXPECT_GT(faults, 500);
}

GEMMET_ON_EVERY_DEVICE(Shortage);

}  // namespace
}  // namespace gemmet::test
