#include "families/conv_gradients.hpp"

#include "core/strides.hpp"
#include "families/conv_transpose.hpp"
#include "families/convolution.hpp"
#include "families/filter_gradient.hpp"
#include "families/recorded_workload.hpp"
#include "ops/conv_gradients.hpp"
#include "ops/windows.hpp"
#include "reference/conv_gradients.hpp"

namespace gemmet::tools {
namespace {

using detail::ConvTransposeProblem;
using detail::FilterGradientProblem;

Baseline vendors_gradient(Rig& rig, const detail::ConvProblem& forward, bool is_of_filter,
                          bool is_bare) {
  if constexpr (has_cudnn) {
    if (rig.is(DeviceKind::cuda)) {
      Baseline baseline = cudnn_conv_gradient(rig, forward, is_of_filter);
      baseline.is_complete = is_bare;
      return baseline;
    }
  }
  if (rig.is(DeviceKind::cpu)) throw Unsupported("the gradients' baseline is cuDNN's alone");
  rig.throw_no_baseline();
}

class TransposeWorkload : public TunableWorkload {
 public:
  using Input = ConvWorkload::Input;
  using enum ConvWorkload::Input;

  std::string_view name() const final { return "conv_transpose"; }
  bool takes_epilogue() const final { return true; }
  detail::Call reduce(Context& ctx, const Operands& operands) const override {
    return check_conv_transpose(detail::ContextState::of(ctx), operands[x], operands[w],
                                operands.out, options(operands));
  }
  reference::Expected expected(const Operands& on_host, const Dims& index) const final {
    return reference::conv_transpose(on_host[x], on_host[w], on_host.initial.value_or(on_host.out),
                                     options(on_host), index);
  }

 protected:
  using TunableWorkload::TunableWorkload;
  virtual ConvTransposeOptions options(const Operands& operands) const = 0;
};

class RecordedTranspose final : public RecordedImages<TransposeWorkload, ConvTransposeProblem> {
 public:
  using RecordedImages::RecordedImages;

  Baseline baseline(Rig& rig, const Trial& /*trial*/) const override {
    return vendors_gradient(rig, forward_of(problem_), false, !has_epilogue(problem_));
  }

 private:
  /// What out lacks of the whole result is cut from its end, and what it has beyond is output
  /// padding.
  ConvTransposeOptions options(const Operands& operands) const override {
    auto [stride, dilation, before, after] = lists_of(forward_of(problem_));
    ConvTransposeOptions own{
        .stride = stride, .output_padding = after, .dilation = dilation, .groups = problem_.groups};
    const Dims whole =
        conv_transpose_shape(problem_.x.shape, problem_.w.shape,
                             {.stride = stride, .dilation = dilation, .groups = problem_.groups});
    for (int axis = 0; axis < stride.size(); ++axis) {
      const std::int64_t cut = whole[axis + 2] - problem_.out.size(axis + 2) -
                               detail::per_dimension(before, whole, axis + 2, 0, "padding");
      after[axis] = std::max<std::int64_t>(cut, 0);
      own.output_padding[axis] = after[axis] - cut;
      // A single tap's dilation is not recorded, and may be what allowed the output padding.
      if (problem_.w.size(axis + 2) == 1) own.dilation[axis] = own.output_padding[axis] + 1;
    }
    own.padding = Padding::before_after(before, after);
    return with_recorded_options(own, operands);
  }
};

class RecordedFilterGradient final : public TunableWorkload {
 public:
  enum Input : std::uint8_t { x, dout, initial };

  explicit RecordedFilterGradient(FilterGradientProblem problem)
      : TunableWorkload(problem.x.dtype), problem_(std::move(problem)) {}

  void apply(const Overrides& overrides) override {
    const DType from = std::exchange(dtype, overrides.dtype.value_or(dtype));
    if (from == dtype) return;
    for_each_operand(problem_, [&](detail::Operand& operand) { retype(operand, from, dtype); });
  }
  void check_call() const override { dry_run(*this); }

  std::string_view name() const override { return problem_.name(); }
  std::string summary() const override {
    return fmt::format("{} of {} recorded", to_string(problem_.dw.shape),
                       to_string(problem_.x.shape));
  }
  Fields fields() const override { return {{"call", exact_text(problem_)}}; }
  std::optional<double> flop_count() const override { return operation_count(problem_); }

  OperandSpecs operands() const override {
    const Layout dw = layout_of(problem_.dw);
    return {{spec_of(problem_.x), spec_of(problem_.dout), only_if(problem_.accumulate, dw)},
            {dw},
            initial};
  }
  std::size_t workspace_limit() const override { return problem_.workspace_limit; }

  detail::Call reduce(Context& ctx, const Operands& operands) const override {
    detail::Call call =
        check_filter_gradient(detail::ContextState::of(ctx), operands[x], unread_filter(operands),
                              operands[dout], operands.out, problem_.accumulate, options());
    // The record may ask for a plan that takes any alpha, which takes 1 too.
    if (call.problem && call.problem->is<FilterGradientProblem>()) {
      static_cast<FilterGradientProblem&>(*call.problem).alpha = problem_.alpha;
    }
    return call;
  }
  void run(Context& ctx, const Operands& operands) const override {
    submit(detail::ContextState::of(ctx), reduce(ctx, operands));
  }

  reference::Expected expected(const Operands& on_host, const Dims& index) const override {
    const reference::ConvBackward gradients{on_host[x],    unread_filter(on_host),
                                            on_host[dout], reference::as_transposed(options()),
                                            false,         problem_.accumulate};
    return gradients.dw(on_host.initial.value_or(on_host.out), index);
  }
  Baseline baseline(Rig& rig, const Trial& /*trial*/) const override {
    return vendors_gradient(rig, forward_of(problem_), true, !problem_.has_epilogue());
  }

 private:
  /// Only its shape and dtype count.
  static ConstView unread_filter(const Operands& operands) {
    const ConstView& image = operands[x];
    const Layout one{image.dtype(), {}, {}, 1};
    return ConstView{image.device(), image.data(), one.span_bytes(), one}.broadcast_to(
        operands.out.shape());
  }

  ConvOptions options() const {
    const auto [stride, dilation, before, after] = lists_of(forward_of(problem_));
    return {.stride = stride,
            .padding = Padding::before_after(before, after),
            .dilation = dilation,
            .groups = problem_.groups,
            .precision = problem_.precision,
            .deterministic = problem_.deterministic};
  }

  FilterGradientProblem problem_;
};

}  // namespace

std::shared_ptr<TunableWorkload> recorded_conv_gradient(const detail::Problem& problem) {
  if (const auto* const own = problem.as<ConvTransposeProblem>()) {
    return std::make_shared<RecordedTranspose>(*own);
  }
  const auto* const own = problem.as<FilterGradientProblem>();
  return own != nullptr ? std::make_shared<RecordedFilterGradient>(*own) : nullptr;
}

}  // namespace gemmet::tools
