#pragma once

#include <mutex>
#include <optional>

namespace gemmet::tools {

/// What a workload's reference works out once from a trial's indices, for all the threads that
/// check its outputs.
template <class T>
class TrialCache {
 public:
  /// For a new trial.
  void clear() const { value_.reset(); }

  template <class Make>
  const T& get(const Make& make) const {
    const std::lock_guard lock{mutex_};
    return value_ ? *value_ : value_.emplace(make());
  }

 private:
  mutable std::mutex mutex_;
  mutable std::optional<T> value_;
};

}  // namespace gemmet::tools
