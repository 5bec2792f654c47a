#pragma once

namespace gemmet::detail {

/// While one lives, `fork` on another thread waits. A child then never inherits a lock that is held
/// by a thread that it lacks: gemmet's, a vendor's, or that of a static's initialisation.
///
/// A waiting `fork` blocks new guards. So make one before the lock that it covers, and under it
/// neither run the user's code nor wait for a thread that will make one. Guards nest.
class ForkGuard {
 public:
  ForkGuard() noexcept;
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();
};

}  // namespace gemmet::detail
