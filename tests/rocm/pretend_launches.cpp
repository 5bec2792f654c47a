// With the stand-in for HIP, this is all that AMD's real rocBLAS imports. It launches nothing.

#include <hip/hip_runtime_api.h>

#include <atomic>
#include <cstring>

extern "C" {
const char* stand_in_architecture(int device);
bool stand_in_is_device_address(const void* address);
long stand_in_waits();
}

namespace {

std::atomic<long> launches = 0;
std::atomic<long> waits_at_last_launch = -1;
std::atomic<long> early_copies = 0;
int anything = 0;

hipError_t launch() {
  ++launches;
  waits_at_last_launch = stand_in_waits();
  return hipSuccess;
}

template <class Handle>
hipError_t give(Handle* handle) {
  *handle = reinterpret_cast<Handle>(&anything);
  return hipSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

long stand_in_launches() { return launches; }
/// Those on the default stream, which on a real card would overtake a kernel on another.
long stand_in_early_copies() { return early_copies; }

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  *properties = {};
  std::strcpy(properties->name, "Pretend GPU");
  std::strcpy(properties->gcnArchName, stand_in_architecture(device));
  std::strcat(properties->gcnArchName, ":sramecc+:xnack-");
  properties->gcnArch = 910;
  properties->multiProcessorCount = 104;
  properties->warpSize = 64;
  properties->sharedMemPerBlock = 65536;
  return hipSuccess;
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* address) {
  *attributes = {};
  if (stand_in_is_device_address(address)) attributes->devicePointer = const_cast<void*>(address);
  return hipSuccess;
}

hipError_t hipMemcpy(void* destination, const void* source, size_t bytes, hipMemcpyKind kind) {
  if (stand_in_waits() == waits_at_last_launch) ++early_copies;
  const hipError_t waited = hipStreamSynchronize(nullptr);
  return waited != hipSuccess ? waited : hipMemcpyAsync(destination, source, bytes, kind, nullptr);
}
hipError_t hipMallocAsync(void** block, size_t bytes, hipStream_t) {
  return hipMalloc(block, bytes);
}
hipError_t hipFreeAsync(void* block, hipStream_t) { return hipFree(block); }
hipError_t hipDeviceGetDefaultMemPool(hipMemPool_t* pool, int) { return give(pool); }
hipError_t hipMemPoolTrimTo(hipMemPool_t, size_t) { return hipSuccess; }
hipError_t hipStreamQuery(hipStream_t) { return hipSuccess; }
const char* hipGetErrorName(hipError_t status) { return hipGetErrorString(status); }

hipError_t hipModuleLoadData(hipModule_t* module, const void*) { return give(module); }
hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t, const char*) {
  return give(function);
}
hipError_t hipModuleUnload(hipModule_t) { return hipSuccess; }
hipError_t hipLaunchKernel(const void*, dim3, dim3, void**, size_t, hipStream_t) {
  return launch();
}
hipError_t __hipPushCallConfiguration(dim3, dim3, size_t, hipStream_t) { return hipSuccess; }
hipError_t __hipPopCallConfiguration(dim3*, dim3*, size_t*, hipStream_t*) { return hipSuccess; }
void* __hipRegisterFatBinary(const void*) { return &anything; }
void __hipRegisterFunction() {}
void __hipUnregisterFatBinary(void*) {}
}

hipError_t hipExtModuleLaunchKernel(hipFunction_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t,
                                    uint32_t, size_t, hipStream_t, void**, void**, hipEvent_t,
                                    hipEvent_t, uint32_t) {
  return launch();
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
