// What needs a second GPU, or one that misbehaves, on the pretend runtime.

#include <cuda_runtime_api.h>

#include <thread>

#include "backends/cuda/backend.hpp"
#include "backends/cuda/driver.hpp"
#include "faults/pretend_runtime.hpp"
#include "runtime/backends.hpp"
#include "support/device_test.hpp"

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif

namespace gemmet::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

void on_a_new_thread(const std::function<void()>& work) { std::thread{work}.join(); }

const detail::cuda::kernels::Target& target_of(const detail::Backend& backend) {
  return static_cast<const detail::cuda::CudaBackend&>(backend).kernel_target();
}

// It comes first, as the first use of a device is an event in the life of the process.
TEST(TwoGpus, APassingErrorAtTheFirstProbeIsGivenAndARetryWorks) {
  on_a_new_thread([] {
    pretend::probe_status = cudaErrorDevicesUnavailable;
    EXPECT_THAT([] { return Context{Device::cuda(1)}; },
                ThrowsMessage<VendorError>(HasSubstr("busy")));
    pretend::probe_status = cudaSuccess;
    EXPECT_TRUE(target_of(detail::backend_for(Device::cuda(1))).has_kernels);
  });
}

TEST(TwoGpus, OnlyAWantOfCodeMeansThatTheKernelsWereNotBuilt) {
  on_a_new_thread([] {
    pretend::probe_status = cudaErrorNoKernelImageForDevice;
    const auto backend = detail::cuda::make_backend(1);
    pretend::probe_status = cudaSuccess;
    EXPECT_THAT([&] { target_of(*backend); }, ThrowsMessage<Unsupported>(HasSubstr("not built")));
  });
}

TEST(TwoGpus, AContextOnTheSecondLeavesTheFirstUntouched) {
  pretend::has_context[0] = false;
  Tensor tensor;
  Event event;
  on_a_new_thread([&] {
    {
      Context ctx{Device::cuda(1)};
      tensor = ctx.empty(DType::f32, {4});
      event = ctx.record();
      ctx.synchronize();
      EXPECT_EQ(pretend::current_context(), -1);
    }
    EXPECT_EQ(pretend::current_context(), -1);
  });
  on_a_new_thread([&] {
    Context{Device::cpu()}.wait(event);
    tensor = {};
    event = {};
    release_memory();
    EXPECT_EQ(pretend::current_context(), -1);
  });
  EXPECT_FALSE(pretend::has_context[0]);
  EXPECT_TRUE(pretend::has_context[1]);
}

TEST(TwoGpus, AThreadKeepsTheDeviceThatItHad) {
  on_a_new_thread([] {
    cudaSetDevice(0);
    Context{Device::cuda(1)}.synchronize();
    EXPECT_EQ(pretend::current_context(), 0);
  });
}

TEST(TwoGpus, LastingErrorsSayThatTheDeviceIsLost) {
  Context ctx{Device::cuda(1)};
  const auto is_lost = HasSubstr("the device is lost");
  // An illegal address, a contained fault, leaked tensor memory, and a client that MPS has ended.
  for (const int status : {700, 226, 721, 810}) {
    pretend::synchronize_status = status;
    EXPECT_THAT([&] { ctx.synchronize(); }, ThrowsMessage<VendorError>(is_lost)) << status;
  }
  pretend::synchronize_status = cudaErrorInvalidValue;
  EXPECT_THAT([&] { ctx.synchronize(); }, ThrowsMessage<VendorError>(testing::Not(is_lost)));
  pretend::synchronize_status = cudaSuccess;
}

TEST(TwoGpus, ManagedMemoryIsOnTheDeviceThatItWasAllocatedOn) {
#ifdef DLPACK_VERSION
  std::int64_t size = 4;
  const DLTensor given{
      pretend::managed_memory.data(), {kDLCUDAManaged, 0}, 1, {kDLFloat, 32, 1}, &size, nullptr, 0};
  EXPECT_EQ(View::from_dlpack(given).device(), Device::cuda(1));
#else
  GTEST_SKIP() << "DLPack's header is not installed";
#endif
}

}  // namespace
}  // namespace gemmet::test
