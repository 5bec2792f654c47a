#include "plan/handle_pool.hpp"

#include <algorithm>

#include "core/fork_guard.hpp"

namespace gemmet::detail {

bool HandlePool::lend(std::type_index type, Entries& loans) {
  const std::lock_guard lock{mutex_};
  const auto found = std::ranges::find_if(idle_, [&](const Entry& entry) {
    return entry.type == type &&
           (entry.capturer == std::thread::id{} || entry.capturer == std::this_thread::get_id());
  });
  if (found == idle_.end()) return false;
  found->capturer = {};
  loans.splice(loans.begin(), idle_, found);
  return true;
}

void HandlePool::take_back(Entries& loans) noexcept {
  const std::lock_guard lock{mutex_};
  idle_.splice(idle_.begin(), loans);
}

void HandlePool::clear() {
  Entries unused;  // Destroyed outside the lock, as that waits for the device.
  const ForkGuard guard;
  const std::lock_guard lock{mutex_};
  for (auto entry = idle_.begin(); entry != idle_.end();) {
    const auto current = entry++;
    if (current->handle.use_count() == 1) unused.splice(unused.end(), idle_, current);
  }
}

}  // namespace gemmet::detail
