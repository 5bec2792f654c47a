// The stand-in for rocBLAS: its library and handle. It aborts where the real one does.

#include "handle.hpp"

#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>

#include "device.hpp"

namespace stand_in {
namespace {

thread_local std::size_t next_handles_bytes = 0;

std::string_view version() {
  if (stand_in_release == 5) return "2.47.0.stand-in";
  return stand_in_release == 6 ? "4.4.0.stand-in" : "5.0.0.stand-in";
}

Status allocate(Handle& handle, std::size_t bytes) {
  if (const Status status = handle.free_memory(); status != success) return status;
  if (hipMalloc(&handle.memory, bytes) != 0) return memory_error;
  handle.memory_bytes = bytes;
  return success;
}

int set_mode(int& mode, int value, int most) {
  if (value < 0 || value > most) return invalid_value;
  mode = value;
  return success;
}

template <class Value>
int give(Value value, Value* result) {
  *result = value;
  return success;
}

}  // namespace

Status Handle::free_memory() {
  if (owner != Owner::user_workspace && hipFree(memory) != 0) return internal_error;
  owner = Owner::rocblas;
  memory = nullptr;
  memory_bytes = 0;
  return success;
}

Status Handle::take_memory(std::size_t bytes) {
  if (bytes == 0) return success;
  if (bytes > memory_bytes && (owner != Owner::rocblas || allocate(*this, bytes) != success)) {
    return memory_error;
  }
  std::byte* const first = stand_in_reach(memory, 0, static_cast<std::ptrdiff_t>(bytes));
  if (first == nullptr) return invalid_pointer;
  std::memset(first, 0x5a, bytes);
  return success;
}

extern "C" {

int rocblas_get_version_string_size(std::size_t* size) { return give(version().size() + 1, size); }

int rocblas_get_version_string(char* text, std::size_t size) {
  if (size <= version().size()) return invalid_size;
  text[version().copy(text, size)] = '\0';
  return success;
}

const char* rocblas_status_to_string(int status) {
  switch (status) {
    case not_implemented: return "rocblas_status_not_implemented";
    case invalid_pointer: return "rocblas_status_invalid_pointer";
    case invalid_size: return "rocblas_status_invalid_size";
    case size_query_mismatch: return "rocblas_status_size_query_mismatch";
    case invalid_value: return "rocblas_status_invalid_value";
    default: return "<undefined rocblas_status value>";
  }
}

[[noreturn]] void rocblas_abort() { std::abort(); }

/// It has kernel files for gfx90a alone.
void rocblas_initialize() {
  int device = 0;
  hipGetDevice(&device);
  const char* const architecture = stand_in_architecture(device);
  if (architecture == nullptr || std::string_view{architecture} != "gfx90a") rocblas_abort();
}

void rocblas_device_malloc_set_default_memory_size(std::size_t bytes) {
  next_handles_bytes = bytes;
}

int rocblas_set_device_memory_size(Handle* handle, std::size_t bytes) {
  const Status status = allocate(*handle, bytes);
  if (status == success && bytes > 0) handle->owner = Owner::user_size;
  return status;
}

int rocblas_create_handle(Handle** result) {
  auto* const handle = *result = new Handle;
  hipGetDevice(&handle->device);
  handle->atomics_mode = stand_in_release < 7 ? 1 : 0;
  const std::size_t fixed = std::exchange(next_handles_bytes, 0);
  return fixed > 0 ? rocblas_set_device_memory_size(handle, fixed) : allocate(*handle, 1 << 16);
}

int rocblas_destroy_handle(Handle* handle) {
  if (handle->free_memory() != success) rocblas_abort();
  delete handle;
  return success;
}

int rocblas_get_stream(Handle* handle, void** stream) { return give(handle->stream, stream); }
int rocblas_set_stream(Handle* handle, void* stream) { return give(stream, &handle->stream); }
int rocblas_get_pointer_mode(Handle* handle, int* mode) { return give(handle->pointer_mode, mode); }
int rocblas_set_pointer_mode(Handle* handle, int mode) {
  return set_mode(handle->pointer_mode, mode, 1);
}
int rocblas_get_atomics_mode(Handle* handle, int* mode) { return give(handle->atomics_mode, mode); }
int rocblas_set_atomics_mode(Handle* handle, int mode) {
  return set_mode(handle->atomics_mode, mode, 1);
}
int rocblas_get_math_mode(Handle* handle, int* mode) { return give(handle->math_mode, mode); }
int rocblas_set_math_mode(Handle* handle, int mode) { return set_mode(handle->math_mode, mode, 1); }
int rocblas_get_performance_metric(Handle* handle, int* metric) {
  return give(handle->performance_metric, metric);
}
int rocblas_set_performance_metric(Handle* handle, int metric) {
  return set_mode(handle->performance_metric, metric, 2);
}

int rocblas_start_device_memory_size_query(Handle* handle) {
  if (std::exchange(handle->is_query, true)) return size_query_mismatch;
  return give(std::size_t{0}, &handle->queried_bytes);
}

int rocblas_stop_device_memory_size_query(Handle* handle, std::size_t* bytes) {
  if (!std::exchange(handle->is_query, false)) return size_query_mismatch;
  return give(handle->queried_bytes, bytes);
}

bool rocblas_is_device_memory_size_query(Handle* handle) { return handle->is_query; }
bool rocblas_is_managing_device_memory(Handle* handle) { return handle->owner == Owner::rocblas; }
bool rocblas_is_user_managing_device_memory(Handle* handle) {
  return handle->owner == Owner::user_size;
}
int rocblas_get_device_memory_size(Handle* handle, std::size_t* bytes) {
  return give(handle->memory_bytes, bytes);
}

int rocblas_set_workspace(Handle* handle, void* memory, std::size_t bytes) {
  if (const Status status = handle->free_memory(); status != success) return status;
  if (memory == nullptr || bytes == 0) return success;
  handle->owner = Owner::user_workspace;
  handle->memory = memory;
  handle->memory_bytes = bytes;
  return success;
}
}

}  // namespace stand_in
