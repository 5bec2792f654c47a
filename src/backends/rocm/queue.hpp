#pragma once

#include <gemmet/vendor/hip_memory.hpp>

#include "plan/stream_queue.hpp"
#include "vendor/hip_api.hpp"

namespace gemmet::detail::rocm {

namespace hip = vendor::hip;

class RocmQueue final : public StreamQueue<hip::Stream, hip::Event, hip::EventFlag> {
 public:
  using StreamQueue::StreamQueue;

  /// Plans of this back end get no other kind of queue.
  static RocmQueue& of(Queue& queue) { return static_cast<RocmQueue&>(queue); }

  void transfer(void* destination, const void* source, std::size_t bytes) override {
    hip::copy({source, bytes}, {destination, bytes}, current());
  }
  /// With no graph, since some plans wait for the device.
  std::function<double()> timed(std::function<void()> work) override {
    return between_events(std::move(work));
  }
  std::uint64_t capture_id() const override { return hip::capture_id(current()); }
  void on_graph_end(void (*notify)(void*), void* data) override {
    hip::on_graph_end(current(), notify, data);
  }
  void relaxed(const std::function<void()>& work) override {
    const hip::RelaxedCapture mode;
    work();
  }
};

}  // namespace gemmet::detail::rocm
