#include <algorithm>
#include <gemmet/context.hpp>
#include <list>

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/fork_guard.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "runtime/backends.hpp"
#include "runtime/context_state.hpp"

namespace gemmet {

using detail::Submission;

Context::Context() : Context(devices().front()) {}

Context::Context(Device device, const ContextOptions& options)
    : state_(std::make_unique<detail::ContextState>(detail::backend_for(device), options)) {}

Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;
Context::~Context() = default;

detail::ContextState& Context::state() const {
  if (!state_) detail::refuse("ctx", "has been moved from");
  return *state_;
}

Device Context::device() const { return state().backend().device(); }
NativeStream Context::stream() const { return state().queue().stream(); }

void Context::set_stream(NativeStream stream) {
  if (stream == this->stream()) return;
  const detail::DeviceScope scope{state().backend()};
  state().memory()->set_stream(stream);
}

Tensor Context::empty(DType dtype, const Dims& shape) { return empty(Layout{dtype, shape}); }

Tensor Context::empty(const Layout& layout) {
  if (layout.alignment() > Allocator::alignment) {
    detail::refuse("layout", "asks for an alignment of {} bytes, and a Tensor has {}",
                   layout.alignment(), Allocator::alignment);
  }
  if (layout.element_count() == 0) return {nullptr, View{device(), nullptr, 0, layout}};
  const Submission submission{state()};
  submission.forbid_capture("allocate a Tensor");
  // Under negative strides the first element is not the lowest, and it is the one to align.
  const std::int64_t size = detail::bytes_of(layout.dtype());
  const detail::Reach reach = detail::reach_of(layout.shape(), layout.strides());
  const std::int64_t first =
      detail::round_up(-reach.lowest, static_cast<std::int64_t>(Allocator::alignment) / size);
  const auto bytes = static_cast<std::size_t>((first + reach.highest + 1) * size);
  auto block = std::make_unique<detail::Block>(state().memory(), bytes);
  const View view{device(), block->data(), bytes, layout, first};
  return {std::move(block), view};
}

void Context::synchronize() {
  const Submission submission{state()};
  submission.forbid_capture("wait for the stream");
  submission.synchronize();
}

Event Context::record() { return Event{Submission{state()}.queue().record()}; }

void Context::wait(const Event& event) {
  if (event.marker_) Submission{state()}.queue().wait(*event.marker_);
}

std::size_t Context::workspace_limit() const { return state().workspace_limit(); }

void Context::set_workspace_limit(std::size_t bytes) {
  if (state().workspace().size_in_use() > bytes) release_workspace();
  state().set_workspace_limit(bytes);
}

bool Context::is_batch_invariant() const { return state().is_batch_invariant(); }

void Context::set_batch_invariant(bool enabled) { state().set_batch_invariant(enabled); }

std::size_t Context::workspace_size() const { return state().workspace().size_in_use(); }

void Context::release_workspace() {
  Submission{state()}.forbid_capture("release workspace");
  state().workspace().release();
}

bool Context::is_tuning() const { return state().chooser().is_tuning(); }

void Context::set_tuning(bool enabled) {
  state().recent_plans().clear();
  state().chooser().set_tuning(enabled);
}

std::size_t Context::cached_plan_count() const { return state().backend().cache().size(); }

void Context::set_plan_cache_capacity(std::size_t plans) {
  state().backend().cache().set_capacity(plans);
}

void Context::set_plan_cache_bytes(std::size_t bytes) {
  state().backend().cache().set_most_bytes(bytes);
}

void Context::clear_plan_cache() {
  state().recent_plans().clear();
  state().backend().cache().clear();
}

Context& default_context(Device device) {
  thread_local std::list<std::pair<Device, Context>> contexts;
  for (auto& [known, context] : contexts) {
    if (known == device) return context;
  }
  return contexts.emplace_back(device, Context{device}).second;
}

Context& default_context() {
  const detail::ForkGuard guard;
  static const Device best = devices().front();
  return default_context(best);
}

}  // namespace gemmet
