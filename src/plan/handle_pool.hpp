#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <typeindex>

namespace gemmet::detail {

/// One device's idle vendor handles. A plan gives a handle its stream and workspace at each run, so
/// a queue needs one only while it enqueues. A new stream then costs no handle, each of which holds
/// megabytes, and a capture finds the one that its warm-up made.
class HandlePool {
 public:
  struct Entry {
    std::type_index type;
    std::shared_ptr<void> handle;
    /// Set if its last use was captured. The vendor may have forked its own streams into that
    /// capture, where another thread's work must not land.
    std::thread::id capturer{};
  };
  /// A list, so that a loan allocates nothing.
  using Entries = std::list<Entry>;

  /// Moves an idle handle to the front of `loans`. Returns false if this thread may have none.
  bool lend(std::type_index type, Entries& loans);
  void take_back(Entries& loans) noexcept;
  /// Destroys the idle handles that no graph retains.
  void clear();

 private:
  std::mutex mutex_;
  Entries idle_;
};

}  // namespace gemmet::detail
