#pragma once

#include "backends/cuda/common/indices.hpp"
#include "plan/stream_queue.hpp"
#include "vendor/cuda_api.hpp"

namespace gemmet::detail::cuda {

class CudaQueue final
    : public StreamQueue<vendor::cuda::Stream, vendor::cuda::Event, vendor::cuda::EventFlag> {
 public:
  using StreamQueue::StreamQueue;
  ~CudaQueue() override;

  /// Plans of this back end get no other kind of queue.
  static CudaQueue& of(Queue& queue) { return static_cast<CudaQueue&>(queue); }

  void transfer(void* destination, const void* source, std::size_t bytes) override;
  std::function<void()> capture(std::function<void()> work) override;
  std::function<double()> timed(std::function<void()> work) override;
  std::uint64_t capture_id() const override;
  void on_graph_end(void (*notify)(void*), void* data) override;
  void relaxed(const std::function<void()>& work) override;
  void retain_handles(Retained& retained) override;
  void check_indices() override;
  IndexReporters index_reporters() const override;

  /// Where kernels report an index out of range. The first call may allocate, so `equip` makes it.
  kernels::IndexFault index_fault();

 private:
  /// An IndexCell, once a plan has asked for one.
  HandlePool::Entries cell_;
};

}  // namespace gemmet::detail::cuda
