#pragma once

// OpenMP's barriers spin. So while other processes hold the cores, each parallel region waits a
// time slice for a thread that is not running, however little work it has. A language model's step
// then takes a hundred times as long as on one thread.

#include <chrono>
#include <cstdint>

namespace gemmet::detail::cpu {

/// Whether some work would take one thread no more than about a time slice.
enum class Length : std::uint8_t { unknown, brief };

/// For a rough count of one thread's cycles.
constexpr Length length_of(double cycles) { return cycles < 1e7 ? Length::brief : Length::unknown; }

/// Compares one brief parallel region with what its caller would have taken alone. The caller
/// holds the TeamLock.
class StallWatch {
 public:
  /// Whether brief work has of late been slower on the team, and is to be left to its caller.
  static bool team_is_stalling();

  StallWatch(Length length, std::int64_t chunks) : chunks_(length == Length::brief ? chunks : 0) {
    if (chunks_ != 0) start_ = Clock::now();
  }
  StallWatch(const StallWatch&) = delete;
  StallWatch& operator=(const StallWatch&) = delete;
  ~StallWatch();

  /// The caller's own chunk stands for the others.
  void begin_own_chunk() {
    if (chunks_ != 0) own_chunk_ = start_ - Clock::now();
  }
  void end_own_chunk() {
    if (chunks_ != 0) own_chunk_ += Clock::now() - start_;
  }

 private:
  using Clock = std::chrono::steady_clock;

  /// 0 if the region is not watched.
  std::int64_t chunks_;
  Clock::time_point start_;
  Clock::duration own_chunk_{};
};

/// The policy, apart from any clock.
class StallAccount {
 public:
  using Duration = std::chrono::nanoseconds;

  /// Returns how long to do without the team, which is mostly 0.
  Duration add(Duration with_team, Duration alone);

 private:
  /// What stalls have lost, less what the team has gained since.
  Duration lost_{};
};

}  // namespace gemmet::detail::cpu
