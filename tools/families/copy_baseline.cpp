#include "families/copy_baseline.hpp"

#include <gemmet/elementwise.hpp>

#include "core/integers.hpp"
#include "runtime/context_state.hpp"

namespace gemmet::tools {

Baseline copy_baseline(Rig& rig, const Trial& trial, double bytes_moved) {
  Context& ctx = rig.context();
  // A copy both reads and writes each of its bytes.
  const auto bytes = static_cast<std::size_t>(bytes_moved / 2);
  const std::size_t words = detail::round_up(bytes, std::size_t{16}) / sizeof(float);
  const auto buffers = std::make_shared<std::vector<Tensor>>();
  while (buffers->size() < 2 * trial.sets.size()) {
    buffers->push_back(ctx.empty(DType::f32, {words}));
    // The CPU would read untouched memory from one shared page of zeros.
    fill(ctx, 1, buffers->back());
  }
  const auto in_turn = [&](auto transfer) -> Contender {
    return [buffers, transfer, next = std::size_t{0}](const Operands& /*unused*/) mutable {
      transfer((*buffers)[next], (*buffers)[next + 1]);
      next = (next + 2) % buffers->size();
    };
  };
  // As for the device's copy rate, the faster of its memcpy and gemmet's copy counts.
  Baseline baseline{.name = copy_baseline_name, .run = nullptr, .is_checked = false};
  baseline.run = in_turn([&ctx](const Tensor& from, Tensor& to) {
    detail::ContextState::of(ctx).queue().transfer(to.data(), from.data(),
                                                   from.layout().span_bytes());
  });
  baseline.alternative = in_turn([&ctx](const Tensor& from, Tensor& to) { copy(ctx, from, to); });
  return baseline;
}

}  // namespace gemmet::tools
