// A stand-in for the HIP runtime. Work is done at once, on the host, under capture too.

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>
#include <utility>
#include <vector>

#include "device.hpp"

namespace {

enum Status : int {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  invalid_pitch = 12,
  no_device = 100,
  invalid_device = 101,
  invalid_handle = 400,
  illegal_address = 700,
  capture_unsupported = 900,
  capture_invalidated = 901,
};

constexpr std::uintptr_t device_bit = std::uintptr_t{1} << 58U;
constexpr std::size_t total_bytes = std::size_t{6} << 30U;
constexpr int relaxed = 2;

struct Block {
  std::size_t bytes;
  int device;
};

/// Its destructor's callback runs when the last copy ends.
using UserObject = std::shared_ptr<void>;

/// It has no nodes, as their work was done at once.
struct Graph {
  unsigned long long id;
  std::vector<UserObject> user_objects{};
};

struct Stream {
  Graph* capture = nullptr;
};

struct Event {
  bool is_timed;
  std::chrono::steady_clock::time_point time{};
};

struct Machine {
  Machine() {
    const char* const given = secure_getenv("GEMMET_TEST_AMD_DEVICES");
    std::istringstream list{given != nullptr ? given : "gfx90a"};
    for (std::string name; std::getline(list, name, ',');) devices.push_back(name);
  }
  std::vector<std::string> devices;
  std::mutex mutex;
  std::map<std::uintptr_t, Block> blocks;
  std::size_t used_bytes = 0;
  std::atomic<int> captures = 0;
  std::atomic<unsigned long long> last_capture_id = 0;
  std::atomic<bool> is_capture_spoiled = false;
  std::atomic<bool> is_lost = false;
  std::atomic<long> waits = 0;
};

Machine& machine() {
  static auto* const one = new Machine;
  return *one;
}

thread_local int current_device = 0;
thread_local int capture_mode = 0;

std::uintptr_t bits_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

bool spoils_a_capture(bool is_about_its_stream = false) {
  if (!is_about_its_stream && (machine().captures == 0 || capture_mode == relaxed)) return false;
  machine().is_capture_spoiled = true;
  return true;
}

bool is_capturing(const void* stream) {
  return stream != nullptr && static_cast<const Stream*>(stream)->capture != nullptr;
}

/// The host's own memory as it is.
std::byte* on_either_side(const void* address, std::size_t bytes) {
  return stand_in_is_device_address(address)
             ? stand_in_reach(address, 0, static_cast<std::ptrdiff_t>(bytes))
             : static_cast<std::byte*>(const_cast<void*>(address));
}

template <class Word>
int fill(void* destination, Word value, std::size_t count) {
  std::byte* const first =
      stand_in_reach(destination, 0, static_cast<std::ptrdiff_t>(count * sizeof value));
  if (first == nullptr || bits_of(first) % sizeof value != 0) return invalid_value;
  std::fill_n(reinterpret_cast<Word*>(first), count, value);
  return success;
}

}  // namespace

extern "C" {

bool stand_in_is_device_address(const void* address) {
  return (bits_of(address) & device_bit) != 0;
}

std::byte* stand_in_reach(const void* address, std::ptrdiff_t begin, std::ptrdiff_t end) {
  const std::lock_guard lock{machine().mutex};
  const auto after = machine().blocks.upper_bound(bits_of(address) + begin);
  if (after == machine().blocks.begin()) return nullptr;
  const auto& [start, block] = *std::prev(after);
  if (bits_of(address) + end > start + block.bytes || block.device != current_device) {
    return nullptr;
  }
  return reinterpret_cast<std::byte*>(bits_of(address) & ~device_bit);
}

const char* stand_in_architecture(int device) {
  return device >= 0 && device < std::ssize(machine().devices) ? machine().devices[device].c_str()
                                                               : nullptr;
}

/// How often the host has waited for a stream other than the default one.
long stand_in_waits() { return machine().waits; }

/// While it is lost, nothing can be freed.
void stand_in_lose_device(bool is_lost) { machine().is_lost = is_lost; }

int hipRuntimeGetVersion(int* version) {
  *version = (stand_in_release * 10'000'000) + 500'000;
  return success;
}

const char* hipGetErrorString(int status) {
  return status == illegal_address ? "an illegal memory access was encountered"
                                   : "invalid argument";
}
int hipGetLastError() { return success; }

int hipGetDeviceCount(int* count) {
  *count = static_cast<int>(machine().devices.size());
  return *count > 0 ? success : no_device;
}

int hipGetDevice(int* device) {
  *device = current_device;
  return success;
}

int hipSetDevice(int device) {
  if (stand_in_architecture(device) == nullptr) return invalid_device;
  current_device = device;
  return success;
}

int hipDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  *value = attribute == 19 ? 8 << 20 : (attribute == 63 ? 104 : 0);
  return success;
}

int hipDeviceTotalMem(std::size_t* bytes, int /*device*/) {
  *bytes = total_bytes;
  return success;
}

int hipMemGetInfo(std::size_t* free, std::size_t* total) {
  const std::lock_guard lock{machine().mutex};
  *free = total_bytes - machine().used_bytes;
  *total = total_bytes;
  return success;
}

int hipMalloc(void** block, std::size_t bytes) {
  if (spoils_a_capture()) return capture_unsupported;
  const std::lock_guard lock{machine().mutex};
  *block = nullptr;
  if (bytes == 0) return success;
  if (bytes > total_bytes - machine().used_bytes) return out_of_memory;
  void* const host =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (host == MAP_FAILED) return out_of_memory;
  // NaN, so that reading what was never written shows.
  std::memset(host, 0xff, std::min<std::size_t>(bytes, 1 << 20));
  *block = reinterpret_cast<void*>(bits_of(host) | device_bit);
  machine().blocks[bits_of(*block)] = {bytes, current_device};
  machine().used_bytes += bytes;
  return success;
}

int hipFree(void* block) {
  if (machine().is_lost) return illegal_address;
  if (spoils_a_capture()) return capture_unsupported;
  if (block == nullptr) return success;
  const std::lock_guard lock{machine().mutex};
  const auto freed = machine().blocks.extract(bits_of(block));
  if (!freed) return invalid_value;
  machine().used_bytes -= freed.mapped().bytes;
  munmap(reinterpret_cast<void*>(bits_of(block) & ~device_bit), freed.mapped().bytes);
  return success;
}

int hipHostMalloc(void** block, std::size_t bytes, unsigned /*flags*/) {
  *block = std::malloc(bytes);
  return *block != nullptr ? success : out_of_memory;
}

int hipHostFree(void* block) {
  std::free(block);
  return success;
}

int hipMemcpy2DAsync(void* destination, std::size_t to_pitch, const void* source,
                     std::size_t from_pitch, std::size_t width, std::size_t height, int /*kind*/,
                     void* /*stream*/) {
  if (width > to_pitch || width > from_pitch) return invalid_pitch;
  if (width == 0 || height == 0) return success;
  std::byte* const to = on_either_side(destination, ((height - 1) * to_pitch) + width);
  const std::byte* const from = on_either_side(source, ((height - 1) * from_pitch) + width);
  if (to == nullptr || from == nullptr) return invalid_value;
  for (std::size_t line = 0; line < height; ++line) {
    std::memcpy(to + (line * to_pitch), from + (line * from_pitch), width);
  }
  return success;
}

int hipMemcpyAsync(void* destination, const void* source, std::size_t bytes, int kind,
                   void* stream) {
  return hipMemcpy2DAsync(destination, bytes, source, bytes, bytes, 1, kind, stream);
}

int hipMemsetAsync(void* destination, int value, std::size_t bytes, void* /*stream*/) {
  return fill(destination, static_cast<std::uint8_t>(value), bytes);
}

int hipMemsetD32Async(void* destination, int value, std::size_t count, void* /*stream*/) {
  return fill(destination, value, count);
}

int hipStreamCreateWithPriority(void** stream, unsigned /*flags*/, int /*priority*/) {
  *stream = new Stream;
  return success;
}

int hipStreamDestroy(void* stream) {
  delete static_cast<Stream*>(stream);
  return success;
}

int hipStreamSynchronize(void* stream) {
  if (machine().is_lost) return illegal_address;
  if (stream != nullptr) ++machine().waits;
  return spoils_a_capture(is_capturing(stream)) ? capture_unsupported : success;
}

int hipStreamWaitEvent(void* /*stream*/, void* event, unsigned /*flags*/) {
  return event != nullptr ? success : invalid_handle;
}

int hipStreamIsCapturing(void* stream, int* status) {
  *status = is_capturing(stream) ? 1 : 0;
  return success;
}

int hipStreamBeginCapture(void* stream, int /*mode*/) {
  static_cast<Stream*>(stream)->capture = new Graph{++machine().last_capture_id};
  ++machine().captures;
  return success;
}

int hipStreamEndCapture(void* stream, void** graph) {
  *graph = std::exchange(static_cast<Stream*>(stream)->capture, nullptr);
  --machine().captures;
  return machine().is_capture_spoiled.exchange(false) ? capture_invalidated : success;
}

// NOLINTNEXTLINE(readability-identifier-naming): AMD's name.
int hipStreamGetCaptureInfo_v2(void* stream, int* status, unsigned long long* id, void** graph,
                               const void** /*dependencies*/, std::size_t* /*count*/) {
  hipStreamIsCapturing(stream, status);
  if (*status == 0) return success;
  Graph* const capture = static_cast<Stream*>(stream)->capture;
  *id = capture->id;
  *graph = capture;
  return success;
}

int hipGraphDestroy(void* graph) {
  delete static_cast<Graph*>(graph);
  return success;
}

int hipUserObjectCreate(void** object, void* data, void (*destroy)(void*), unsigned count,
                        unsigned flags) {
  if (count != 1 || flags != 1) return invalid_value;
  *object = new UserObject{data, destroy};
  return success;
}

int hipUserObjectRelease(void* object, unsigned /*count*/) {
  delete static_cast<UserObject*>(object);
  return success;
}

int hipGraphRetainUserObject(void* graph, void* object, unsigned count, unsigned flags) {
  if (count != 1 || flags != 0) return invalid_value;
  static_cast<Graph*>(graph)->user_objects.push_back(*static_cast<UserObject*>(object));
  return success;
}

int hipThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return success;
}

int hipEventCreateWithFlags(void** event, unsigned flags) {
  *event = new Event{(flags & 2U) == 0};
  return success;
}

int hipEventDestroy(void* event) {
  delete static_cast<Event*>(event);
  return success;
}

int hipEventRecord(void* event, void* /*stream*/) {
  static_cast<Event*>(event)->time = std::chrono::steady_clock::now();
  return success;
}

int hipEventQuery(void* /*event*/) { return success; }
int hipEventSynchronize(void* /*event*/) {
  return spoils_a_capture() ? capture_unsupported : success;
}

int hipEventElapsedTime(float* milliseconds, void* start, void* stop) {
  const Event& first = *static_cast<Event*>(start);
  const Event& last = *static_cast<Event*>(stop);
  if (!first.is_timed || !last.is_timed) return invalid_handle;
  *milliseconds = std::chrono::duration<float, std::milli>(last.time - first.time).count();
  return success;
}
}
