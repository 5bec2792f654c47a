#pragma once

#include <cstddef>
#include <gemmet/allocator.hpp>
#include <gemmet/device.hpp>
#include <gemmet/export.hpp>
#include <gemmet/tensor.hpp>
#include <gemmet/tuning.hpp>
#include <gemmet/view.hpp>
#include <memory>
#include <optional>
#include <utility>

namespace gemmet {

namespace detail {
class ContextState;
class Marker;
}  // namespace detail

/// A cudaStream_t or a hipStream_t. Null is the default stream.
using NativeStream = void*;

/// What a Context is made with, beside its device.
struct ContextOptions {
  /// A stream to borrow, which must live as long as the Context uses it. By default the Context
  /// makes its own non-blocking stream, which does not synchronise with the default stream.
  std::optional<NativeStream> stream = std::nullopt;
  /// Null means cudaMalloc, hipMalloc or the heap.
  std::shared_ptr<Allocator> allocator = nullptr;
  /// The most workspace, in bytes, that one call may use. It is allocated only as needed.
  std::size_t workspace_limit = std::size_t{1} << 30U;
  TuningOptions tuning{};
  /// Whether a row's bits depend only on that row and the weights, and not on the batch around it.
  /// A call that cannot keep that promise throws Unsupported.
  bool batch_invariant = false;
};

/// A point in a Context's stream that another Context can wait for.
class Event {
 public:
  /// An event that has already completed.
  Event() = default;

 private:
  friend class Context;
  explicit Event(std::shared_ptr<const detail::Marker> marker) : marker_(std::move(marker)) {}
  std::shared_ptr<const detail::Marker> marker_;
};

/// One device, one stream and a workspace. It serves one thread at a time.
/// Calls enqueue their work and return, and leave the thread's current device as it was.
class GEMMET_API Context {
 public:
  /// On the best device: the first GPU, or else the CPU.
  Context();
  /// Throws Unavailable if the device or its driver is missing.
  explicit Context(Device device, const ContextOptions& options = {});
  /// A Context that was moved from refuses every call.
  Context(Context&& other) noexcept;
  Context& operator=(Context&& other) noexcept;
  ~Context();

  Device device() const;
  /// Its own, or the one that it has borrowed. Null on the CPU.
  NativeStream stream() const;
  /// Borrows `stream` from now on. Its work is ordered after what the Context has enqueued so far.
  void set_stream(NativeStream stream);

  /// Uninitialised memory, row-major.
  Tensor empty(DType dtype, const Dims& shape);
  /// Uninitialised memory in any layout.
  Tensor empty(const Layout& layout);
  /// A dense copy of `source` with its dimensions in the same order. It returns once `source`
  /// has been read.
  Tensor upload(const ConstView& source);
  /// The same into a layout of its shape, with any strides and dtype, converted as by `copy`.
  Tensor upload(const ConstView& source, const Layout& layout);
  /// Copies, and waits for the result.
  void download(const ConstView& source, const View& destination);
  /// Waits for the stream, and returns the value of a view of one element, of any rank and dtype.
  /// It is converted to T as by `gemmet::copy`, so `item<std::int64_t>` is exact for integers, and
  /// a complex element needs a complex T. Throws Unsupported during stream capture.
  template <detail::Element T = double>
  T item(const ConstView& element) {
    T value{};
    read_item(element, dtype_of<T>, &value);
    return value;
  }
  /// Copies between views of one dtype and shape, each on the host or on this device, with any
  /// strides. It waits only if a host view is not dense, or staging exceeds the workspace limit.
  void copy(const ConstView& source, const View& destination);

  /// Waits until all enqueued work has completed. If that work met an index out of range, this or
  /// any earlier call may be the one that throws InvalidArgument for it.
  void synchronize();
  /// Records an event after the work enqueued so far.
  Event record();
  /// Makes later work on this Context start after `event`.
  void wait(const Event& event);

  /// As in ContextOptions.
  std::size_t workspace_limit() const;
  /// Applies to later calls. Plans that exist keep the workspace size that they were made with.
  void set_workspace_limit(std::size_t bytes);
  /// The bytes of workspace held now. A captured graph has its own, which is not counted.
  std::size_t workspace_size() const;
  /// Returns the workspace to the allocator.
  void release_workspace();

  /// As in ContextOptions.
  bool is_batch_invariant() const;
  /// Applies to later calls.
  void set_batch_invariant(bool enabled);

  bool is_tuning() const;
  /// Whether to autotune new GEMMs, convolutions and attention. Earlier results stay in use.
  void set_tuning(bool enabled);

  /// How many plans the device's cache holds. All Contexts of a device share that cache.
  std::size_t cached_plan_count() const;
  /// Bounds the cache, at 4096 plans by default. The least recently used plan is evicted first.
  void set_plan_cache_capacity(std::size_t plans);
  /// Bounds the host memory that its plans hold, by an estimate: 128 MiB, or for NVIDIA 1 GiB.
  void set_plan_cache_bytes(std::size_t bytes);
  /// Empties that cache. A Plan that you hold stays valid.
  void clear_plan_cache();

 private:
  friend class detail::ContextState;
  detail::ContextState& state() const;
  void read_item(const ConstView& element, DType dtype, void* value);
  std::unique_ptr<detail::ContextState> state_;
};

/// The calling thread's own Context on `device`, made on first use.
GEMMET_API Context& default_context(Device device);
/// The same, on the best device.
GEMMET_API Context& default_context();

/// Frees what no Context owns, on every device: cached plans, the vendors' idle handles and their
/// caches, and the workspace of destroyed graphs. It may synchronise a GPU, so do not call it
/// during stream capture.
GEMMET_API void release_memory();

}  // namespace gemmet
