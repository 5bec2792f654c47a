#include "faults/vendor_calls.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <mutex>
#include <string_view>
#include <utility>

#include "support/heap_count.hpp"

#ifdef GEMMET_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

namespace gemmet::test {
namespace {

struct Vendor {
  std::string_view prefix;
  /// Its status for each Failure.
  std::array<int, 3> statuses;
};

constexpr std::array<Vendor, 6> vendors{{{"cuda", {999, 2, 700}},
                                         {"cublas", {14, 3, 13}},
                                         {"cudnn", {4000, 4004, 5003}},
                                         {"hip", {999, 2, 700}},
                                         {"rocblas_", {6, 5, 6}},
                                         {"dnnl_", {5, 1, 5}}}};

bool has_any(std::string_view name, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](auto part) { return name.find(part) != name.npos; });
}

/// Null for a function that returns no status, or that is part of loading its library.
const Vendor* vendor_of(std::string_view name) {
  if (has_any(name, {"String", "_string", "ersion", "GetProperty", "GetLastError", "_get_size",
                     "_equal", "_query_md", "rocblas_is_", "_to_mode", "engine_create",
                     "rocblas_initialize", "rocblas_abort", "_set_default_"})) {
    return nullptr;
  }
  const auto* const found = std::ranges::find_if(
      vendors, [&](const Vendor& vendor) { return name.starts_with(vendor.prefix); });
  return found != vendors.end() ? found : nullptr;
}

thread_local Failure failure = Failure::internal;
/// Counts down to the call that fails. 0 is off.
thread_local std::size_t fuse = 0;
thread_local std::string first_victim;
std::atomic<std::int64_t> live_objects = 0;

/// Calls `real`, or fails in its place. What undoes something is always done, and then said to
/// fail.
template <class Real>
int pass(std::string_view name, const Vendor& vendor, const Real& real) {
  const HeapFault::Pause pause;
  const bool fails = fuse == 1;
  if (fails && first_victim.empty()) first_victim = name;
  if (fuse > 1 || (fails && failure != Failure::device_lost)) --fuse;

  const bool destroys = has_any(name, {"Destroy", "_destroy", "Free", "UserObjectRelease"});
  const bool restores = has_any(name, {"ExchangeStreamCaptureMode", "stop_device_memory"});
  const int status = !fails || destroys || restores ? real() : 0;
  if (destroys) --live_objects;
  if (fails) return vendor.statuses[static_cast<std::size_t>(failure)];
  if (status == 0 &&
      has_any(name, {"Create", "_create", "Malloc", "Instantiate", "hipStreamEndCapture"})) {
    ++live_objects;
  }
  return status;
}

// A loaded function's type is not known here. On Linux, integers and reals each fill registers of
// their own in turn, and the rest goes on the stack, so one long signature forwards any call.
template <std::size_t>
using Word = std::uintptr_t;
template <std::size_t>
using Real = double;

struct Loaded {
  std::string name;
  void* address;
};

constexpr std::size_t most_loaded = 640;
std::array<const Loaded*, most_loaded> loaded;

template <class Words, class Reals>
struct Forwarders;

template <std::size_t... W, std::size_t... R>
struct Forwarders<std::index_sequence<W...>, std::index_sequence<R...>> {
  using Function = int(Real<R>..., Word<W>...);

  static int forward(const Loaded& function, Real<R>... reals, Word<W>... words) {
    return pass(function.name, *vendor_of(function.name),
                [&] { return reinterpret_cast<Function*>(function.address)(reals..., words...); });
  }

  template <std::size_t Slot>
  static int from_slot(Real<R>... reals, Word<W>... words) {
    return forward(*loaded[Slot], reals..., words...);
  }

  template <std::size_t... Slots>
  static constexpr std::array<Function*, most_loaded> all(std::index_sequence<Slots...> /*slots*/) {
    return {from_slot<Slots>...};
  }
};

/// This one returns a new handle instead of a status.
void* (*real_fetch)(const void*) = nullptr;
void* counted_fetch(const void* iterator) {
  const HeapFault::Pause pause;
  ++live_objects;
  return real_fetch(iterator);
}

void* forwarder_to(const char* name, void* address) {
  if (std::string_view{name} == "dnnl_primitive_desc_iterator_fetch") {
    real_fetch = reinterpret_cast<decltype(real_fetch)>(address);
    return reinterpret_cast<void*>(counted_fetch);
  }
  // The CUDA runtime is not loaded, but looks into the driver for itself.
  if (vendor_of(name) == nullptr || vendor_of(name) == vendors.data()) return address;
  // The longest, rocblas_gemm_strided_batched_ex, has 29 arguments.
  using Each = Forwarders<std::make_index_sequence<30>, std::make_index_sequence<4>>;
  static constexpr std::array forwarders = Each::all(std::make_index_sequence<most_loaded>{});
  static std::mutex mutex;
  static auto& known = *new std::deque<Loaded>;
  const std::lock_guard lock{mutex};
  const auto slot =
      static_cast<std::size_t>(std::ranges::find(known, address, &Loaded::address) - known.begin());
  if (slot == known.size()) loaded.at(slot) = &known.emplace_back(Loaded{name, address});
  return reinterpret_cast<void*>(forwarders[slot]);
}

}  // namespace

VendorFault::VendorFault(Failure kind, std::size_t calls_to_spare) {
  failure = kind;
  fuse = calls_to_spare + 1;
  first_victim.clear();
}

VendorFault::~VendorFault() { fuse = 0; }

const std::string& VendorFault::victim() { return first_victim; }

std::int64_t live_vendor_objects() { return live_objects; }

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.
extern "C" {

/// Its handles are counted here instead, since those of a lost device cannot be destroyed.
const char* __lsan_default_suppressions() { return "leak:librocblas"; }

void* __real_dlsym(void* library, const char* name);
[[gnu::no_sanitize("address", "undefined")]] void* __wrap_dlsym(void* library, const char* name) {
  void* const address = __real_dlsym(library, name);
  // A sanitizer looks up its own functions in these, before it is ready for instrumented code.
  if (library == RTLD_NEXT || library == RTLD_DEFAULT || address == nullptr) return address;
  return forwarder_to(name, address);
}

#ifdef GEMMET_HAS_CUDA
#define GEMMET_WRAP(name)                                                                          \
  int __real_##name(Word<0>, Word<1>, Word<2>, Word<3>, Word<4>);                                  \
  int __wrap_##name(Word<0> first, Word<1> second, Word<2> third, Word<3> fourth, Word<4> fifth) { \
    return pass(#name, vendors[0],                                                                 \
                [&] { return __real_##name(first, second, third, fourth, fifth); });               \
  }
#include "wrapped_runtime_calls.inc"

/// A capture ends also when that fails, and there is then no graph.
cudaError_t __real_cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t __wrap_cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const cudaError_t real = __real_cudaStreamEndCapture(stream, graph);
  const int status = pass("cudaStreamEndCapture", vendors[0], [&] { return real; });
  if (real == cudaSuccess) ++live_objects;
  if (real == cudaSuccess && status != cudaSuccess) {
    cudaGraphDestroy(std::exchange(*graph, nullptr));
  }
  return static_cast<cudaError_t>(status);
}
#endif
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

}  // namespace gemmet::test
