#include "backends/cpu/common/stall_watch.hpp"

#include <algorithm>
#include <atomic>

namespace gemmet::detail::cpu {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

/// The TeamLock guards it.
StallAccount account;
std::atomic<steady_clock::time_point> alone_until;

}  // namespace

StallAccount::Duration StallAccount::add(Duration with_team, Duration alone) {
  // Waking a sleeping thread takes less than the least stall. One long hiccup counts as little, so
  // that it takes several in a row.
  constexpr Duration least_stall = milliseconds{1};
  constexpr Duration most_stall = milliseconds{8};
  constexpr Duration most_lost = 3 * most_stall;
  const Duration loss = with_team - alone;
  if (loss < least_stall) {
    lost_ = std::clamp(lost_ + loss, Duration{}, lost_);
    return {};
  }
  lost_ = std::min(lost_ + std::min(loss, most_stall), most_lost);
  return lost_ == most_lost ? 16 * std::min(loss, most_stall) : Duration{};
}

bool StallWatch::team_is_stalling() {
  return Clock::now() < alone_until.load(std::memory_order_relaxed);
}

StallWatch::~StallWatch() {
  if (chunks_ == 0) return;
  const Clock::time_point now = Clock::now();
  const StallAccount::Duration pause = account.add(now - start_, own_chunk_ * chunks_);
  if (pause.count() != 0) alone_until.store(now + pause, std::memory_order_relaxed);
}

}  // namespace gemmet::detail::cpu
