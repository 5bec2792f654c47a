#pragma once

#include <gemmet/vendor/hip_memory.hpp>

#include "plan/stream_queue.hpp"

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
};

}  // namespace gemmet::detail::rocm
