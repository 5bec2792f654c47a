#include "runtime/captures.hpp"

#include <algorithm>
#include <gemmet/error.hpp>
#include <ranges>

namespace gemmet::detail {
namespace {

std::shared_ptr<std::byte> from_the_vendor(const Backend& backend, std::size_t bytes) {
  Allocator& allocator = *backend.default_allocator();
  return {static_cast<std::byte*>(allocator.allocate(bytes)),
          [&allocator, bytes](std::byte* block) { allocator.deallocate(block, bytes); }};
}

}  // namespace

std::byte* CaptureState::workspace(const Backend& backend, Queue& queue, Workspace& ordinary,
                                   std::size_t bytes, std::size_t limit) {
  if (ordinary.pool() != nullptr && ordinary.pool()->serves_capture(queue.capture_id())) {
    return ordinary.borrow(bytes);
  }
  if (bytes <= size_) return blocks_.back().get();

  // Doubling keeps all the blocks together under four times the largest need.
  std::size_t size = std::clamp(2 * size_, bytes, limit);
  queue.relaxed([&] {
    // The vendor's allocator comes first. A pool's block may still be in use by work queued before
    // the capture, and a user's allocator might enqueue on the captured stream.
    try {
      blocks_.push_back(from_the_vendor(backend, size));
    } catch (const OutOfMemory&) {
      size = bytes;
      blocks_.push_back(ordinary.allocate(bytes));
    }
  });
  size_ = size;
  return blocks_.back().get();
}

std::byte* CaptureState::counter(const Backend& backend) {
  if (counter_) return counter_.get();
  // Cleared on a stream of its own, as a memset node would slow every replay.
  const std::unique_ptr<Queue> side = backend.make_queue(std::nullopt);
  side->relaxed([&] {
    static constexpr std::uint32_t zero = 0;
    std::shared_ptr<std::byte> block = from_the_vendor(backend, sizeof zero);
    side->transfer(block.get(), &zero, sizeof zero);
    side->synchronize();
    counter_ = std::move(block);
  });
  return counter_.get();
}

void CaptureState::retain(const PlanPtr& plan, Queue& queue) {
  retained_.insert(plan);
  queue.retain_handles(retained_);
}

CaptureState& Captures::current(const Backend& backend, Queue& queue) {
  const std::uint64_t id = queue.capture_id();
  for (const Entry& entry : std::views::reverse(entries_)) {
    if (entry.id != id || entry.stream != queue.stream()) continue;
    if (const auto state = entry.state.lock()) return *state;
  }
  std::erase_if(entries_, [](const Entry& entry) { return entry.state.expired(); });
  const auto state = std::make_shared<CaptureState>();
  if (owner_ != nullptr) {
    owner_->push_back(state);
  } else {
    backend.deferred_frees().tie_to_graph(queue, state);
  }
  entries_.push_back({id, queue.stream(), state});
  return *state;
}

}  // namespace gemmet::detail
