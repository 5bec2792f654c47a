#include "backends/cuda/queue.hpp"

namespace gemmet::detail::cuda {
namespace {

namespace runtime = vendor::cuda;

class CudaMarker final : public Marker {
 public:
  explicit CudaMarker(cudaStream_t stream) { event_.record(stream); }
  const runtime::Event& event() const { return event_; }
  void synchronize() const override { event_.synchronize(); }

 private:
  runtime::Event event_;
};

}  // namespace

CudaQueue::CudaQueue(std::optional<NativeStream> borrowed)
    : stream_(borrowed ? static_cast<cudaStream_t>(*borrowed) : own_stream_.emplace().native()) {}

void CudaQueue::set_stream(NativeStream stream) {
  if (!begin_work()) {
    handover_.record(stream_);
    owes_wait_ = true;
  }
  stream_ = static_cast<cudaStream_t>(stream);
  begin_work();
}

bool CudaQueue::begin_work() {
  if (is_capturing()) return true;
  if (owes_wait_) handover_.make_wait(stream_);
  owes_wait_ = false;
  return false;
}

void CudaQueue::transfer(void* destination, const void* source, std::size_t bytes) {
  runtime::copy(destination, source, bytes, stream_);
}

std::shared_ptr<const Marker> CudaQueue::record() { return std::make_shared<CudaMarker>(stream_); }

void CudaQueue::wait(const Marker& marker) {
  if (const auto* own_kind = dynamic_cast<const CudaMarker*>(&marker)) {
    own_kind->event().make_wait(stream_);
    return;
  }
  if (is_capturing()) throw_under_capture("wait for another vendor's event");
  marker.synchronize();
}

bool CudaQueue::is_capturing() const { return runtime::is_capturing(stream_); }

void CudaQueue::synchronize() const {
  handover_.synchronize();
  runtime::synchronize(stream_);
}

}  // namespace gemmet::detail::cuda
