#pragma once

#include <mutex>

#include "backends/cuda/common/target.hpp"
#include "plan/handles.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

class CudaBackend final : public Backend {
 public:
  /// `target` is what kernels::probe says of the device.
  CudaBackend(int index, const kernels::Target& target);

  static const CudaBackend& of(const Planner& planner) {
    return static_cast<const CudaBackend&>(planner.backend());
  }

  bool has_kernels() const { return target_.has_kernels; }
  /// Throws Unsupported on a card that none of gemmet's kernels was built for.
  const kernels::Target& kernel_target() const;

  /// The device's one handle of a type. It outlives every plan.
  template <class Handle>
  Handle& shared() const {
    const std::lock_guard lock{mutex_};
    return shared_.get<Handle>();
  }

  std::unique_ptr<Queue> make_queue(std::optional<NativeStream> borrowed) const override;
  std::shared_ptr<Allocator> default_allocator() const override { return allocator_; }
  std::string model() const override;
  std::string libraries_for(const Problem& problem) const override;
  int enter() const override;
  void leave(int previous) const noexcept override;

 private:
  kernels::Target target_;
  std::shared_ptr<Allocator> allocator_;
  mutable std::mutex mutex_;
  mutable Handles shared_;
};

}  // namespace gemmet::detail::cuda
