#include "backends/cuda/index_cell.hpp"

#include <atomic>

namespace gemmet::detail::cuda {

void IndexCell::check() const {
  constexpr std::uint32_t kind_mask = kernels::IndexFault::kind_mask;
  const std::atomic_ref word{*word_.native()};
  if (word.load(std::memory_order_relaxed) == 0) return;
  const std::uint32_t report = word.exchange(0);
  if ((report & ~kind_mask) != ticket_) return;
  refuse_earlier_index(static_cast<BadIndex>(report & kind_mask));
}

}  // namespace gemmet::detail::cuda
