#include "backends/cuda/queue.hpp"

#include <gemmet/vendor/cuda_memory.hpp>

namespace gemmet::detail::cuda {
namespace {

namespace runtime = vendor::cuda;

class CudaMarker final : public Marker {
 public:
  explicit CudaMarker(const runtime::Stream& stream) { event_.record(stream); }
  const runtime::Event& event() const { return event_; }
  void synchronize() const override { event_.synchronize(); }

 private:
  runtime::Event event_{runtime::EventFlag::disable_timing};
};

}  // namespace

CudaQueue::CudaQueue(std::optional<NativeStream> borrowed)
    : first_stream_(borrowed ? runtime::Stream{vendor::borrow, static_cast<cudaStream_t>(*borrowed)}
                             : runtime::Stream{}) {}

void CudaQueue::set_stream(NativeStream stream) {
  if (!begin_work()) {
    handover_.record(stream_);
    owes_wait_ = true;
  }
  stream_ = {vendor::borrow, static_cast<cudaStream_t>(stream)};
  begin_work();
}

bool CudaQueue::begin_work() {
  if (is_capturing()) return true;
  if (owes_wait_) stream_.wait(handover_);
  owes_wait_ = false;
  return false;
}

void CudaQueue::transfer(void* destination, const void* source, std::size_t bytes) {
  runtime::copy({source, bytes}, {destination, bytes}, stream_);
}

std::shared_ptr<const Marker> CudaQueue::record() { return std::make_shared<CudaMarker>(stream_); }

void CudaQueue::wait(const Marker& marker) {
  if (const auto* own_kind = dynamic_cast<const CudaMarker*>(&marker)) {
    stream_.wait(own_kind->event());
    return;
  }
  if (is_capturing()) throw_under_capture("wait for another vendor's event");
  marker.synchronize();
}

std::function<double()> CudaQueue::timed(std::function<void()> work) {
  // A graph's replay leaves out the host's time, which would hide a short kernel's.
  struct Replay {
    runtime::Graph graph;
    runtime::Event start{};
    runtime::Event stop{};
  };
  return [this, replay = std::make_shared<Replay>(runtime::Graph{stream_, work})] {
    replay->start.record(stream_);
    replay->graph.launch(stream_);
    replay->stop.record(stream_);
    replay->stop.synchronize();
    return replay->stop.seconds_since(replay->start);
  };
}

bool CudaQueue::is_capturing() const { return stream_.is_capturing(); }

void CudaQueue::synchronize() const {
  handover_.synchronize();
  stream_.synchronize();
}

}  // namespace gemmet::detail::cuda
