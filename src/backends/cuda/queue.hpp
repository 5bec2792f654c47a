#pragma once

#include "plan/stream_queue.hpp"
#include "vendor/cuda_api.hpp"

namespace gemmet::detail::cuda {

class CudaQueue final
    : public StreamQueue<vendor::cuda::Stream, vendor::cuda::Event, vendor::cuda::EventFlag> {
 public:
  using StreamQueue::StreamQueue;

  /// Plans of this back end get no other kind of queue.
  static CudaQueue& of(Queue& queue) { return static_cast<CudaQueue&>(queue); }

  void transfer(void* destination, const void* source, std::size_t bytes) override;
  std::function<void()> capture(std::function<void()> work) override;
  std::function<double()> timed(std::function<void()> work) override;
  std::uint64_t capture_id() const override;
  void on_graph_end(void (*notify)(void*), void* data) override;
  void relaxed(const std::function<void()>& work) override;
};

}  // namespace gemmet::detail::cuda
