#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "plan/queue.hpp"

namespace gemmet::detail {

/// What one device's destroyed graphs retained. A user object's destructor may not call the driver,
/// so it only pushes onto this list, and the device's next call frees.
class DeferredFrees {
 public:
  /// Keeps `object` until the graph that `queue` is capturing has ended, and `collect` has run.
  void tie_to_graph(Queue& queue, std::shared_ptr<const void> object) {
    queue.on_graph_end(push, new Node{std::move(object), this});
  }

  bool has_any() const { return head_.load(std::memory_order_relaxed) != nullptr; }

  void collect() noexcept {
    for (Node* node = head_.exchange(nullptr); node != nullptr;) {
      const std::unique_ptr<Node> freed{std::exchange(node, node->next)};
    }
  }

 private:
  struct Node {
    std::shared_ptr<const void> object;
    DeferredFrees* list;
    Node* next = nullptr;
  };

  static void push(void* data) noexcept {
    auto* const node = static_cast<Node*>(data);
    std::atomic<Node*>& head = node->list->head_;
    Node* first = head.load();
    node->next = first;
    while (!head.compare_exchange_weak(first, node)) node->next = first;
  }

  std::atomic<Node*> head_ = nullptr;
};

}  // namespace gemmet::detail
