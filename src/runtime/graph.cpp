#include <gemmet/graph.hpp>

#include "core/errors.hpp"
#include "runtime/context_state.hpp"

namespace gemmet {

using detail::ContextState;
using detail::Submission;

Graph::Graph(Context& ctx, std::function<void()> calls) : owner_(ContextState::of(ctx).memory()) {
  if (!calls) detail::refuse("calls", "is empty");
  if (ctx.device() != Device::cpu() && ctx.stream() == nullptr) {
    detail::refuse("ctx", "is on the default stream, which cannot be captured");
  }
  Submission{ContextState::of(ctx)}.forbid_capture("make a Graph");
  calls();
  detail::Captures::Owned owned;
  const detail::Captures::Adoption adoption{ContextState::of(ctx).captures(), owned};
  auto replay = Submission{ContextState::of(ctx)}.queue().capture(std::move(calls));
  replay_ = [owned = std::move(owned), replay = std::move(replay)] { replay(); };
}

void Graph::launch(Context& ctx) const {
  if (!replay_) detail::refuse("graph", "has been moved from");
  ContextState& state = ContextState::of(ctx);
  // The replay goes to that Context's queue, and on most devices calls the function that names it.
  if (owner_.lock() != state.memory()) detail::refuse("ctx", "is not the one that made the Graph");
  const Submission submission{state};
  submission.forbid_capture("launch a Graph");
  replay_();
}

}  // namespace gemmet
