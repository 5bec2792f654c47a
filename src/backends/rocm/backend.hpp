#pragma once

#include <gemmet/vendor/rocblas.hpp>
#include <mutex>

#include "plan/planner.hpp"

namespace gemmet::detail::rocm {

class RocmBackend final : public Backend {
 public:
  explicit RocmBackend(int index);

  static const RocmBackend& of(const Planner& planner) {
    return static_cast<const RocmBackend&>(planner.backend());
  }

  /// Lends the device's one handle for size and solution queries, on which nothing runs.
  void with_planning_handle(const std::function<void(vendor::rocblas::Handle&)>& ask) const;

  std::unique_ptr<Queue> make_queue(std::optional<NativeStream> borrowed) const override;
  std::shared_ptr<Allocator> default_allocator() const override { return allocator_; }
  std::string lacks(const Problem& problem) const override;
  std::string libraries_for(const Problem& problem) const override;
  int enter() const override;
  void leave(int previous) const noexcept override;

 private:
  std::shared_ptr<Allocator> allocator_;
  mutable std::mutex mutex_;
  mutable std::optional<vendor::rocblas::Handle> planning_handle_;
};

}  // namespace gemmet::detail::rocm
