#pragma once

#include <optional>

#include "backends/cuda/handles.hpp"
#include "plan/queue.hpp"
#include "vendor/cuda_api.hpp"

namespace gemmet::detail::cuda {

class CudaQueue final : public Queue {
 public:
  explicit CudaQueue(std::optional<NativeStream> borrowed);

  /// Plans of this back end get no other kind of queue.
  static CudaQueue& of(Queue& queue) { return static_cast<CudaQueue&>(queue); }

  cudaStream_t native() const { return stream_.native(); }
  const vendor::cuda::Stream& current() const { return stream_; }

  /// This queue's own handle of a library. Under capture it throws rather than make one.
  template <class Handle>
  Handle& handle() {
    if (auto* const known = handles_.find<Handle>()) return *known;
    if (is_capturing()) throw_under_capture("make a vendor's handle");
    return handles_.get<Handle>();
  }

  /// The same, on this queue's stream.
  template <class Handle>
  Handle& handle_on_stream() {
    auto& own = handle<Handle>();
    if (own.stream().native() != native()) own.set_stream(stream_);
    return own;
  }

  NativeStream stream() const override { return native(); }
  void set_stream(NativeStream stream) override;
  bool begin_work() override;
  void transfer(void* destination, const void* source, std::size_t bytes) override;
  std::shared_ptr<const Marker> record() override;
  void wait(const Marker& marker) override;
  std::function<double()> timed(std::function<void()> work) override;
  bool is_capturing() const override;
  void synchronize() const override;

 private:
  vendor::cuda::Stream first_stream_;
  vendor::cuda::Stream stream_ = first_stream_.share();
  /// The end of the work on earlier streams, which used the same workspace. A capture cannot wait
  /// for it, so the wait is owed until there is work outside one.
  vendor::cuda::Event handover_{vendor::cuda::EventFlag::disable_timing};
  bool owes_wait_ = false;
  Handles handles_;
};

}  // namespace gemmet::detail::cuda
