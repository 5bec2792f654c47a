#include "faults/pretend_runtime.hpp"

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <map>
#include <string_view>
#include <vector>

namespace gemmet::test::pretend {
namespace {

/// The thread's stack of contexts, as their GPUs.
thread_local std::vector<int> contexts;
/// Its address stands for every stream, event and block.
alignas(256) char object;

CUcontext context_of(int gpu) { return reinterpret_cast<CUcontext>(&has_context.at(gpu)); }

cudaError_t set_device(int gpu) {
  has_context.at(gpu) = true;
  if (!contexts.empty()) contexts.pop_back();
  contexts.push_back(gpu);
  return cudaSuccess;
}

/// Most of the runtime's calls start GPU 0 on a thread that has no context.
cudaError_t need_context() { return contexts.empty() ? set_device(0) : cudaSuccess; }

template <class Handle>
cudaError_t make(Handle* handle) {
  *handle = reinterpret_cast<Handle>(&object);
  return need_context();
}

CUresult get_current(CUcontext* context) {
  *context = contexts.empty() ? nullptr : context_of(contexts.back());
  return CUDA_SUCCESS;
}

CUresult push(CUcontext context) {
  contexts.push_back(context == context_of(0) ? 0 : 1);
  return CUDA_SUCCESS;
}

CUresult pop(CUcontext* context) {
  get_current(context);
  contexts.pop_back();
  return CUDA_SUCCESS;
}

CUresult get_device(CUdevice* device, int gpu) {
  *device = gpu;
  return CUDA_SUCCESS;
}

CUresult retain(CUcontext* context, CUdevice gpu) {
  has_context.at(gpu) = true;
  *context = context_of(gpu);
  return CUDA_SUCCESS;
}

CUresult pointer_attribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL ||
      address != reinterpret_cast<CUdeviceptr>(managed_memory.data())) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  *static_cast<int*>(value) = 1;
  return CUDA_SUCCESS;
}

cudaError_t entry_point(const char* name, void** address, cudaDriverEntryPointQueryResult* found) {
  const std::map<std::string_view, void*> functions{
      {"cuCtxGetCurrent", reinterpret_cast<void*>(get_current)},
      {"cuCtxPushCurrent", reinterpret_cast<void*>(push)},
      {"cuCtxPopCurrent", reinterpret_cast<void*>(pop)},
      {"cuDeviceGet", reinterpret_cast<void*>(get_device)},
      {"cuDevicePrimaryCtxRetain", reinterpret_cast<void*>(retain)},
      {"cuPointerGetAttribute", reinterpret_cast<void*>(pointer_attribute)}};
  *address = functions.at(name);
  *found = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

}  // namespace

int current_context() { return contexts.empty() ? -1 : contexts.back(); }

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.
extern "C" {

cudaError_t __wrap_cudaGetDeviceCount(int* count) {
  *count = gpu_count;
  return cudaSuccess;
}

cudaError_t __wrap_cudaGetDevice(int* gpu) {
  *gpu = contexts.empty() ? 0 : contexts.back();
  return cudaSuccess;
}

cudaError_t __wrap_cudaGetDeviceProperties(cudaDeviceProp* properties, int /*gpu*/) {
  *properties = {};
  properties->major = 8;
  return cudaSuccess;
}

cudaError_t __wrap_cudaGetDeviceProperties_v2(cudaDeviceProp* properties, int gpu) {
  return __wrap_cudaGetDeviceProperties(properties, gpu);
}

cudaError_t __wrap_cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*gpu*/) {
  *value = attribute == cudaDevAttrClusterLaunch ? 0 : 8;
  return cudaSuccess;
}

cudaError_t __wrap_cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  need_context();
  if (probe_status == cudaSuccess) attributes->ptxVersion = 80;
  return static_cast<cudaError_t>(probe_status.load());
}

cudaError_t __wrap_cudaStreamSynchronize(cudaStream_t /*stream*/) {
  need_context();
  return static_cast<cudaError_t>(synchronize_status.load());
}

cudaError_t __wrap_cudaStreamIsCapturing(cudaStream_t /*stream*/, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return need_context();
}

cudaError_t __wrap_cudaGetDriverEntryPoint(const char* name, void** address,
                                           unsigned long long /*flags*/,
                                           cudaDriverEntryPointQueryResult* found) {
  return entry_point(name, address, found);
}

cudaError_t __wrap_cudaGetDriverEntryPointByVersion(const char* name, void** address,
                                                    unsigned /*version*/,
                                                    unsigned long long /*flags*/,
                                                    cudaDriverEntryPointQueryResult* found) {
  return entry_point(name, address, found);
}

cudaError_t __wrap_cudaSetDevice(int gpu) { return set_device(gpu); }
cudaError_t __wrap_cudaMalloc(void** block, std::size_t /*bytes*/) { return make(block); }
cudaError_t __wrap_cudaFree(void* /*block*/) { return need_context(); }
cudaError_t __wrap_cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/,
                                                int /*priority*/) {
  return make(stream);
}
cudaError_t __wrap_cudaStreamDestroy(cudaStream_t /*stream*/) { return need_context(); }
cudaError_t __wrap_cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return make(event);
}
cudaError_t __wrap_cudaEventRecord(cudaEvent_t /*event*/, cudaStream_t /*stream*/) {
  return need_context();
}
cudaError_t __wrap_cudaEventSynchronize(cudaEvent_t /*event*/) { return need_context(); }
cudaError_t __wrap_cudaEventDestroy(cudaEvent_t /*event*/) { return need_context(); }
cudaError_t __wrap_cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* /*mode*/) {
  return need_context();
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

}  // namespace gemmet::test::pretend
