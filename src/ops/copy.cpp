// Copies: within a device, and between it and the host.

#include "ops/copy.hpp"

#include <gemmet/elementwise.hpp>

#include "core/overlap.hpp"
#include "core/strides.hpp"
#include "families/elementwise.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"

namespace gemmet {
namespace detail {
namespace {

using CopyNames = Names<CopyProblem>;

void reduce_copy(Request<CopyProblem>& request, const NoOptions& /*options*/) {
  const auto& [x, out] = request.problem.named();
  check_conversion(x.dtype, request.names.x, out.dtype, request.names.out);
}

/// Both views are on the Context's device, and have one shape.
void copy_within(Context& ctx, const ConstView& source, const View& destination,
                 const CopyNames& names = declared_names<CopyProblem>) {
  invocation(reduce_copy, {&source, &destination}, {}, no_values, names).run(ctx);
}

/// The layout with no gaps, repeats or reversals that is nearest to a view's.
Layout packed(const ConstView& view) {
  return {view.dtype(), view.shape(),
          dense_strides(view.shape(), order_of(view.shape(), view.strides()))};
}

bool is_packed(const ConstView& view) { return same_placement(view.layout(), packed(view)); }

/// Memory on the device that mirrors a packed host view, byte for byte.
class Mirror {
 public:
  Mirror(Context& ctx, const Submission& submission, const ConstView& host)
      : view_(place(ctx, submission, host.layout())) {
    if (host.is_conjugate()) view_ = view_.conj();
  }
  const View& view() const { return view_; }

 private:
  View place(Context& ctx, const Submission& submission, const Layout& layout) {
    const std::size_t bytes = layout.span_bytes();
    if (bytes <= ctx.workspace_limit()) {
      return {ctx.device(), submission.workspace(bytes), bytes, layout};
    }
    own_memory_ = ctx.empty(layout.dtype(), {layout.element_count()});
    return {ctx.device(), own_memory_.data(), bytes, layout};
  }

  Tensor own_memory_;
  View view_;
};

/// One view is on the Context's device, and the other is packed on the host.
void copy_across(Context& ctx, const ConstView& source, const View& destination) {
  ContextState& state = ContextState::of(ctx);
  const Submission submission{state};
  const auto transfer = [&](const ConstView& from, const View& to) {
    submission.queue().transfer(to.data(), from.data(), from.layout().span_bytes());
  };
  if (same_placement(source.layout(), destination.layout()) &&
      source.is_conjugate() == destination.is_conjugate()) {
    transfer(source, destination);
  } else if (source.device() == ctx.device()) {
    const Mirror mirror{ctx, submission, destination};
    copy_within(ctx, source, mirror.view());
    transfer(mirror.view(), destination);
  } else {
    const Mirror mirror{ctx, submission, source};
    const Call onward = invocation(reduce_copy, {&mirror.view(), &destination}).check(state);
    submission.plan(*onward.problem);  // So that a refusal comes before the transfer.
    transfer(source, mirror.view());
    copy_within(ctx, mirror.view(), destination);
  }
}

/// The two have one shape.
void copy_anywhere(Context& ctx, const ConstView& source, const View& destination,
                   const CopyNames& names) {
  const Device device = ctx.device();
  const bool from_device = source.device() == device;
  const bool to_device = destination.device() == device;
  if (from_device && to_device) return copy_within(ctx, source, destination, names);
  if (source.device() != Device::cpu()) check_device(source.device(), device, names.x);
  if (destination.device() != Device::cpu()) check_device(destination.device(), device, names.out);
  check_conversion(source.dtype(), names.x, destination.dtype(), names.out);
  check_writable(destination.layout(), names.out);
  const bool in_place =
      source.data() == destination.data() && same_placement(source.layout(), destination.layout());
  if (source.device() == destination.device() && !in_place) {
    check_apart(source.data(), source.layout(), names.x, destination, names.out);
  }
  if (source.layout().element_count() == 0) return;
  if (from_device != to_device && is_packed(from_device ? destination : source)) {
    return copy_across(ctx, source, destination);
  }

  // The host has work to do, in its turn among what is queued.
  ctx.synchronize();
  Context host{Device::cpu()};
  if (!from_device && !to_device) return copy_within(host, source, destination);
  Tensor staged = host.empty(packed(from_device ? destination : source));
  if (to_device) {
    copy_within(host, source, staged);
    copy_across(ctx, staged, destination);
    ctx.synchronize();
  } else {
    copy_across(ctx, source, staged);
    ctx.synchronize();
    copy_within(host, staged, destination);
  }
}

}  // namespace

void replicate(ContextState& state, const ConstView& source, std::byte* first) {
  auto problem = problem_of<CopyProblem>(Views<CopyProblem>{&source}, state.backend().traits());
  for (int dim = 0; dim < source.rank(); ++dim) {
    if (source.strides()[dim] == 0) problem.x.shape[dim] = 1;
  }
  problem.x.conjugate = false;
  problem.out = problem.x;
  problem.normalise();
  AnyArguments arguments{{}, {bytes_at(source), first}, {}};
  Submission{state}.run(problem, arguments);
}

}  // namespace detail

void copy(Context& ctx, const ConstView& x, const View& out) {
  detail::check_shape_of_out(x.shape(), out.shape());
  detail::copy_anywhere(ctx, x, out, {.x = "x", .out = "out"});
}

void Context::copy(const ConstView& source, const View& destination) {
  if (source.dtype() != destination.dtype() || source.shape() != destination.shape()) {
    detail::refuse("destination", "is {} {}, but source is {} {}", to_string(destination.dtype()),
                   to_string(destination.shape()), to_string(source.dtype()),
                   to_string(source.shape()));
  }
  detail::copy_anywhere(*this, source, destination, {.x = "source", .out = "destination"});
}

Tensor Context::upload(const ConstView& source) { return upload(source, detail::packed(source)); }

Tensor Context::upload(const ConstView& source, const Layout& layout) {
  if (layout.shape() != source.shape()) {
    detail::refuse("layout", "has shape {}, but source has {}", to_string(layout.shape()),
                   to_string(source.shape()));
  }
  detail::check_writable(layout, "layout");
  Tensor tensor = empty(layout);
  detail::Submission{state()}.forbid_capture("wait for a copy");
  detail::copy_anywhere(*this, source, tensor, {.x = "source", .out = "layout"});
  synchronize();
  return tensor;
}

void Context::download(const ConstView& source, const View& destination) {
  detail::Submission{state()}.forbid_capture("wait for a copy");
  copy(source, destination);
  synchronize();
}

}  // namespace gemmet
