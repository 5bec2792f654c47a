// The public Plan: checks that a run's views are the planned ones, and prepares constant inputs.

#include "ops/plan_form.hpp"

#include <gemmet/elementwise.hpp>
#include <gemmet/plan.hpp>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/overlap.hpp"
#include "core/strides.hpp"
#include "ops/checks.hpp"
#include "ops/copy.hpp"
#include "ops/scalars.hpp"
#include "runtime/backends.hpp"

namespace gemmet {
namespace detail {
namespace {

constexpr std::size_t position_of(Input input) { return input == Input::first ? 0 : 1; }
using RunViews = PerRunOperand<const ConstView*>;

ContextState& state_for(const PlannedCall& call, Context& ctx) {
  if (ctx.device() != call.device) {
    refuse("ctx", "is on {}, but the plan is for {}", to_string(ctx.device()),
           to_string(call.device));
  }
  if (ctx.is_batch_invariant() && call.plan && !call.reduced.problem->batch_invariant) {
    throw Unsupported("ctx: is batch-invariant, but the plan was made by a Context that was not");
  }
  return ContextState::of(ctx);
}

void check_view(const PlannedCall& call, std::size_t operand, const ConstView* view,
                const DeviceTraits& device) {
  const std::string_view name = call.names[operand];
  const std::optional<Layout>& planned = call.layouts[operand];
  if (view == nullptr && planned) refuse(name, "is missing, but the plan was made with one");
  if (view == nullptr) return;
  if (!planned) refuse(name, "is given, but the plan was made without one");
  if (!same_placement(view->layout(), *planned)) {
    refuse(name, "is {} {} with strides {}, but the plan is for {} {} with strides {}",
           to_string(view->dtype()), to_string(view->shape()), to_string(view->strides()),
           to_string(planned->dtype()), to_string(planned->shape()), to_string(planned->strides()));
  }
  const Operand& given = call.given->operand(operand);
  if (view->is_conjugate() != given.conjugate) {
    refuse(name, "is {}conjugated, unlike the plan's", view->is_conjugate() ? "" : "not ");
  }
  if (device.needs_alignment && view->layout().alignment() < given.alignment &&
      count_of(view->shape()) > 0) {
    refuse(name, "is aligned to {} bytes, but the plan is for {}", view->layout().alignment(),
           given.alignment);
  }
}

void check_scalar(ScalarUse given, ScalarUse planned, std::string_view name) {
  if (given <= planned) return;
  refuse(name, "this value needs a plan made with .{} = ScalarUse::{}", name,
         given == ScalarUse::any ? "any" : "host");
}

std::size_t padded_workspace_bytes(const PlannedCall& call) {
  const std::size_t bytes = call.plan ? call.plan->workspace_bytes() : 0;
  return bytes == 0 ? 0 : bytes + Allocator::alignment - 1;
}

/// The aligned part of a caller's workspace.
std::byte* borrow_workspace(const PlannedCall& call, const View& workspace, const RunViews& views,
                            const RunOptions& options) {
  const std::size_t needed = padded_workspace_bytes(call);
  if (needed == 0) return nullptr;
  const Layout& layout = workspace.layout();
  if (layout.span_bytes() < needed) {
    refuse("workspace", "has {} bytes, but the plan needs {}", layout.span_bytes(), needed);
  }
  if (!is_dense(layout.shape(), layout.strides(), order_of(layout.shape(), layout.strides()))) {
    refuse("workspace", "must be dense, and has strides {}", to_string(layout.strides()));
  }
  check_device(workspace.device(), call.device, "workspace");
  for (std::size_t operand = 0; operand < views.size(); ++operand) {
    const ConstView* view = views[operand];
    if (view != nullptr) {
      check_apart(view->data(), view->layout(), call.names[operand], workspace, "workspace");
    }
  }
  for (const auto& [scalar, name] : {std::pair{&options.alpha, "alpha"}, {&options.beta, "beta"}}) {
    if (scalar->address() == nullptr) continue;
    check_apart(scalar->address(), Layout{scalar->dtype(), {}}, name, workspace, "workspace");
  }
  const auto address = reinterpret_cast<std::uintptr_t>(workspace.data());
  return bytes_at(workspace) + (round_up(address, Allocator::alignment) - address);
}

/// A Prepared's memory: what the plan makes of the operand, then the operand itself if still read.
struct PreparedLayout {
  Preparation preparation;
  std::size_t operand_offset = 0;
  std::size_t bytes = 0;
};

PreparedLayout prepared_layout(const PlannedCall& call, std::size_t operand) {
  const std::optional<Layout>& layout = call.layouts[operand];
  if (!call.plan || !layout || layout->element_count() == 0) return {{.reads_operand = false}};
  // With nothing to sum, the plan is of another family, and reads neither input.
  if (&call.plan->family() != &call.given->family()) return {{.reads_operand = false}};
  PreparedLayout prepared{call.plan->preparation(operand)};
  prepared.bytes = prepared.preparation.bytes;
  if (prepared.preparation.reads_operand) {
    const auto below = static_cast<std::size_t>(
        -reach_of(layout->shape(), layout->strides()).lowest * bytes_of(layout->dtype()));
    prepared.operand_offset = round_up(prepared.bytes + below, Allocator::alignment);
    prepared.bytes = prepared.operand_offset - below + layout->span_bytes();
  }
  return prepared;
}

bool may_have_gaps(const Layout& layout) {
  std::int64_t stored = bytes_of(layout.dtype());
  for (int dim = 0; dim < layout.rank(); ++dim) {
    if (layout.strides()[dim] != 0) stored *= layout.shape()[dim];
  }
  return std::cmp_not_equal(stored, layout.span_bytes());
}

struct PreparedInput {
  std::size_t operand;
  std::byte* memory;
};

void run(const PlannedCall& call, Context& ctx, const ConstView* first, const ConstView* second,
         std::optional<PreparedInput> prepared, const View& out, const RunOptions& options) {
  ContextState& state = state_for(call, ctx);
  const RunViews views{first,
                       second,
                       address_or_null(options.bias),
                       address_or_null(options.residual),
                       &out,
                       address_or_null(options.a_scale),
                       address_or_null(options.b_scale)};
  for (std::size_t operand = 0; operand < views.size(); ++operand) {
    if (!prepared || prepared->operand != operand) {
      check_view(call, operand, views[operand], state.backend().traits());
    }
  }
  check_scalar(alpha_use(options.alpha), call.epilogue.alpha, "alpha");
  check_scalar(beta_use(options.beta), call.epilogue.beta, "beta");
  AnyArguments arguments;
  bind_views(call.device, call.given->family(), views.data(), call.names.data(), arguments);
  arguments.values.set(scalars_of(options.alpha, options.beta, out, "out"));
  if (!call.plan) return;
  if (options.workspace) {
    arguments.workspace = borrow_workspace(call, *options.workspace, views, options);
  }
  if (prepared) {
    arguments.prepared_operand = prepared->operand;
    arguments.prepared = prepared->memory;
    arguments.data[prepared->operand] =
        prepared->memory + prepared_layout(call, prepared->operand).operand_offset;
  }
  if (call.reduced.rebind) call.reduced.rebind(arguments);
  Submission{state}.run(*call.reduced.problem, call.plan, arguments);
}

}  // namespace

std::shared_ptr<const PlannedCall> plan_reduced(ContextState& state, const Problem& given,
                                                std::span<const Layout* const> layouts,
                                                const Epilogue& epilogue, Reduced reduced) {
  for (const auto& [use, name] : {std::pair{epilogue.alpha, "alpha"}, {epilogue.beta, "beta"}}) {
    if (use > ScalarUse::any) refuse(name, "{} is no ScalarUse", static_cast<int>(use));
  }
  PlanPtr plan = reduced.problem
                     ? Submission{state}.plan_and_reserve(*reduced.problem, reduced.may_tune)
                     : nullptr;
  PlannedCall call{state.backend().device(), given.clone(),  {}, {}, epilogue,
                   std::move(reduced),       std::move(plan)};
  // A convolution has no scales, and refuses them by name.
  call.names = {"", "", "", "", "", "a_scale", "b_scale"};
  for (std::size_t operand = 0; operand < layouts.size(); ++operand) {
    call.names[operand] = given.family().roles[operand].name;
    if (layouts[operand] != nullptr) call.layouts[operand] = *layouts[operand];
  }
  return std::make_shared<const PlannedCall>(std::move(call));
}

}  // namespace detail

Plan::Plan(std::shared_ptr<const detail::PlannedCall> call) : call_(std::move(call)) {}

const std::string& Plan::name() const noexcept {
  static const std::string nothing = "nothing";
  return call_->plan ? call_->plan->name() : nothing;
}

Device Plan::device() const noexcept { return call_->device; }
std::size_t Plan::workspace_size() const noexcept { return detail::padded_workspace_bytes(*call_); }

Explanation Plan::explain() const {
  if (!call_->plan) return {.problem = "an empty out", .plan = name()};
  return detail::explain(detail::backend_for(call_->device), *call_->reduced.problem, *call_->plan);
}

void Plan::reserve(Context& ctx) const {
  const detail::Submission submission{detail::state_for(*call_, ctx)};
  if (!call_->plan) return;
  call_->plan->equip(submission.queue());
  submission.workspace(call_->plan->workspace_bytes());
}

Prepared Plan::prepare(Context& ctx, const ConstView& constant, Input input) const {
  detail::ContextState& state = detail::state_for(*call_, ctx);
  if (input > Input::second) detail::refuse("input", "{} is no Input", static_cast<int>(input));
  const std::size_t operand = detail::position_of(input);
  detail::check_view(*call_, operand, &constant, state.backend().traits());
  const detail::PreparedLayout layout = detail::prepared_layout(*call_, operand);
  Prepared prepared;
  prepared.call_ = call_;
  prepared.input_ = input;
  if (layout.bytes == 0) return prepared;

  detail::check_device(constant.device(), call_->device, call_->names[operand]);
  prepared.memory_ = ctx.empty(DType::u8, {layout.bytes});
  if (layout.preparation.reads_operand && state.backend().traits().reads_gaps &&
      detail::may_have_gaps(constant.layout())) {
    // Kernels drop what they read there, but a memory checker reports it unless it was written.
    fill(ctx, 0, prepared.memory_);
  }
  std::byte* const memory = detail::bytes_at(prepared.memory_);
  const detail::Submission submission{state};
  detail::AnyArguments arguments{{.prepared = memory, .prepared_operand = operand}, {}, {}};
  arguments.data[operand] = detail::bytes_at(constant);
  if (call_->reduced.rebind) call_->reduced.rebind(arguments);
  call_->plan->prepare_any(submission.queue(), arguments);
  if (layout.preparation.reads_operand) {
    detail::replicate(state, constant, memory + layout.operand_offset);
  }
  return prepared;
}

const Tensor& Plan::memory_of(const Prepared& prepared, Input input) const {
  const std::size_t operand = detail::position_of(input);
  if (prepared.call_ != call_ || prepared.input_ != input) {
    detail::refuse(call_->names[operand], "was not prepared as that input by this plan");
  }
  return prepared.memory_;
}

void Plan::run(Context& ctx, const ConstView& first, const ConstView& second, const View& out,
               const RunOptions& options) const {
  detail::run(*call_, ctx, &first, &second, std::nullopt, out, options);
}

void Plan::run(Context& ctx, const ConstView& first, const Prepared& second, const View& out,
               const RunOptions& options) const {
  std::byte* const memory = detail::bytes_at(memory_of(second, Input::second));
  detail::run(*call_, ctx, &first, nullptr, {{detail::position_of(Input::second), memory}}, out,
              options);
}

void Plan::run(Context& ctx, const Prepared& first, const ConstView& second, const View& out,
               const RunOptions& options) const {
  std::byte* const memory = detail::bytes_at(memory_of(first, Input::first));
  detail::run(*call_, ctx, nullptr, &second, {{detail::position_of(Input::first), memory}}, out,
              options);
}

}  // namespace gemmet
