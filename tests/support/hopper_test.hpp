#pragma once

#include "backends/cuda/backend.hpp"
#include "runtime/context_state.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {

/// It is skipped on any other card.
class HopperTest : public CudaTest {
 protected:
  void SetUp() override {
    CudaTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    const detail::Planner planner{detail::ContextState::of(ctx()).backend()};
    if (!detail::cuda::CudaBackend::of(planner).kernel_target().has_wgmma) {
      GTEST_SKIP() << "the card is no Hopper";
    }
  }
};

}  // namespace gemmet::test
