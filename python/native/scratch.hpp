#pragma once

// Workspace from the allocator of the arrays' own framework.

#include <optional>
#include <utility>

#include "common.hpp"
#include "runtime/workspace.hpp"

namespace gemmet::python {

/// The `memory` of one of the classes of _frameworks.py. It lives as long as the process.
struct FrameworkMemory {
  explicit FrameworkMemory(const nb::object& adapter);

  nb::object allocate;
  nb::object out_of_memory;
  nb::object serves_capture;
  /// The last capture that it was asked about, and its answer, as asking is slow.
  mutable std::optional<std::pair<std::uint64_t, bool>> last_answer;
};

/// A framework's pool on one device's current stream. Each use takes the GIL, which calls that need
/// no workspace avoid.
class FrameworkPool final : public detail::StreamPool {
 public:
  FrameworkPool(const FrameworkMemory& memory, const detail::Backend& backend)
      : memory_(memory), backend_(backend) {}

  std::shared_ptr<std::byte> borrow(std::size_t bytes) override;
  bool serves_capture(std::uint64_t id) override;

 private:
  template <class Work>
  auto call_framework(const Work& work) const;

  const FrameworkMemory& memory_;
  const detail::Backend& backend_;
};

}  // namespace gemmet::python
