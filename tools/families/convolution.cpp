#include "families/convolution.hpp"

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/strides.hpp"
#include "families/conv.hpp"
#include "families/family.hpp"
#include "families/recorded.hpp"
#include "lists/csv_record.hpp"
#include "ops/conv.hpp"
#include "vendor/onednn.hpp"

namespace gemmet::tools {
namespace {

using vendor::onednn::Format;
using vendor::onednn::Primitive;

constexpr TableKind convolution_table{
    .needed = "n,c,h,w,k,r,s",
    .optional =
        "pad,pad_h,pad_w,stride,stride_h,stride_w,dilation,dilation_h,dilation_w,groups,layout,"
        "precision",
    .unless = "routine"};

std::shared_ptr<Workload> read_convolution(const CsvRow& row) {
  const std::int64_t pad = row.number("pad", 0, 0);
  const std::int64_t stride = row.number("stride", 1, 1);
  const std::int64_t dilation = row.number("dilation", 1, 1);
  const std::string_view precision = row.text("precision");
  return std::make_shared<Convolution>(ConvShape{
      .n = row.number("n", 0),
      .c = row.number("c", 1),
      .h = row.number("h", 1),
      .w = row.number("w", 1),
      .k = row.number("k", 1),
      .r = row.number("r", 1),
      .s = row.number("s", 1),
      .pad_h = row.number("pad_h", 0, pad),
      .pad_w = row.number("pad_w", 0, pad),
      .stride_h = row.number("stride_h", 1, stride),
      .stride_w = row.number("stride_w", 1, stride),
      .dilation_h = row.number("dilation_h", 1, dilation),
      .dilation_w = row.number("dilation_w", 1, dilation),
      .groups = row.number("groups", 1, 1),
      .channels_last = row.is_channels_last(),
      .precision = precision.empty() ? Precision::strict : detail::parse_precision(precision)});
}

ConvOptions window_of(const ConvShape& shape) {
  return {.stride = {shape.stride_h, shape.stride_w},
          .padding = {shape.pad_h, shape.pad_w},
          .dilation = {shape.dilation_h, shape.dilation_w},
          .groups = shape.groups,
          .precision = shape.precision};
}

/// Throws Unsupported if no list could state it.
ConvShape shape_of(const detail::ConvProblem& problem) {
  const auto all_are_in = [&](const Dims& order) {
    return std::ranges::all_of(std::array{&problem.x, &problem.w, &problem.residual, &problem.out},
                               [&](const detail::Operand* operand) {
                                 return !*operand ||
                                        detail::is_dense(operand->shape, operand->strides, order);
                               });
  };
  const detail::WindowAxis& height = problem.window.at(2);
  const detail::WindowAxis& width = problem.window.at(3);
  if (problem.out.rank() != 4 || height.before != height.after || width.before != width.after ||
      problem.epilogue.beta != ScalarUse::none || problem.out.dtype != problem.x.dtype ||
      (problem.bias && problem.bias.size(1) > 1 && problem.bias.stride(1) != 1)) {
    throw_layouts_unsupported();
  }
  const bool channels_last = all_are_in(detail::channels_last_order(4));
  if (!channels_last && !all_are_in(detail::row_major_order(4))) throw_layouts_unsupported();
  const Dims& x = problem.x.shape;
  const Dims& w = problem.w.shape;
  return {x[0],           x[1],           x[2],          x[3],
          w[0],           w[2],           w[3],          height.before,
          width.before,   height.stride,  width.stride,  height.dilation,
          width.dilation, problem.groups, channels_last, problem.precision};
}

/// oneDNN as its manual has it: let it choose formats, and reorder what is not in them.
class OnednnConvolution {
 public:
  /// `reorders_images` lets it choose the images' formats too, and not only the filter's.
  OnednnConvolution(Context& ctx, const Operands& operands, const ConvShape& shape,
                    bool reorders_images)
      : x_(operands[Convolution::x]),
        w_(grouped(operands[Convolution::w], shape.groups)),
        y_(operands.out),
        primitive_(
            Primitive::convolution({reorders_images ? x_.any : x_.given,
                                    w_.any,
                                    operands.inputs[Convolution::bias]
                                        ? std::optional{Staged{operands[Convolution::bias]}.given}
                                        : std::nullopt,
                                    reorders_images ? y_.any : y_.given,
                                    {shape.stride_h, shape.stride_w},
                                    {shape.dilation_h, shape.dilation_w},
                                    {shape.pad_h, shape.pad_w},
                                    {shape.pad_h, shape.pad_w}})),
        scratch_(ctx.empty(DType::u8, {primitive_.scratch_bytes()})) {
    x_.stage(ctx, x_.given, primitive_.source());
    w_.stage(ctx, w_.given, primitive_.weights());
    y_.stage(ctx, primitive_.destination(), y_.given);
  }

  void run(const Operands& operands) {
    const std::optional<ConstView>& bias = operands.inputs[Convolution::bias];
    primitive_.execute({x_.read(operands[Convolution::x].data()),
                        w_.read(operands[Convolution::w].data()), bias ? bias->data() : nullptr,
                        y_.reorder ? y_.buffer.data() : operands.out.data(), scratch_.data()});
    if (y_.reorder) {
      y_.reorder->execute({.source = y_.buffer.data(), .destination = operands.out.data()});
    }
  }

 private:
  struct Staged {
    explicit Staged(const ConstView& view)
        : given(view.dtype(), view.shape(), view.strides()),
          any(view.dtype(), view.shape(), std::nullopt) {}

    void stage(Context& ctx, const Format& from, const Format& to) {
      if (from == to) return;
      reorder = Primitive::reorder(from, to);
      buffer = ctx.empty(DType::u8, {std::max(from.bytes(), to.bytes())});
    }

    const void* read(const void* data) {
      if (!reorder) return data;
      reorder->execute({.source = data, .destination = buffer.data()});
      return buffer.data();
    }

    Format given;
    /// oneDNN's format_tag::any.
    Format any;
    std::optional<Primitive> reorder;
    Tensor buffer;
  };

  static ConstView grouped(const ConstView& w, std::int64_t groups) {
    return groups == 1 ? w : w.reshape({groups, -1, w.shape()[1], w.shape()[2], w.shape()[3]});
  }

  Staged x_;
  Staged w_;
  Staged y_;
  Primitive primitive_;
  Tensor scratch_;
};

Baseline onednn_convolution(Rig& rig, const Convolution& conv, const Operands& first) {
  // Neither way of using oneDNN is always the faster.
  std::vector<Contender> ways;
  for (const bool reorders_images : {true, false}) {
    try {
      const auto way =
          std::make_shared<OnednnConvolution>(rig.context(), first, conv.shape, reorders_images);
      ways.emplace_back([way](const Operands& operands) { way->run(operands); });
    } catch (const Unsupported&) {
      if (!reorders_images && ways.empty()) throw;
    }
  }
  return {"oneDNN", ways.front(), conv.epilogue == Epilogue{.bias = conv.epilogue.bias},
          ways.size() > 1 ? ways.back() : nullptr};
}

}  // namespace

extern const Family convolution_family{convolution_table, read_convolution};

detail::Call ConvWorkload::reduce(Context& ctx, const Operands& operands) const {
  return check_conv(detail::ContextState::of(ctx), operands[x], operands[w], operands.out,
                    options(operands));
}

reference::Expected ConvWorkload::expected(const Operands& on_host, const Dims& index) const {
  return reference::conv(on_host[x], on_host[w], on_host.initial.value_or(on_host.out),
                         options(on_host), index);
}

Baseline ConvWorkload::baseline(Rig& rig, const Trial& trial) const {
  const detail::Call call = reduce(rig.context(), trial.sets.front());
  const auto* const problem = call.problem ? call.problem->as<detail::ConvProblem>() : nullptr;
  if (problem == nullptr) throw_layouts_unsupported();
  return Convolution{shape_of(*problem), dtype, epilogue}.baseline(rig, trial);
}

void Convolution::apply(const Overrides& overrides) {
  Workload::apply(overrides);
  shape.channels_last = overrides.channels_last.value_or(shape.channels_last);
  shape.precision = detail::precision_for(dtype, shape.precision);
}

std::string Convolution::summary() const {
  const auto pair = [](char letter, std::int64_t first, std::int64_t second,
                       std::int64_t plain) -> std::string {
    if (first == plain && second == plain) return "";
    return first == second ? fmt::format(" {}{}", letter, first)
                           : fmt::format(" {}{},{}", letter, first, second);
  };
  return fmt::format(
      "{}x{}x{}x{} k{} {}x{}{}{}{}{} {}{}", shape.n, shape.c, shape.h, shape.w, shape.k, shape.r,
      shape.s, pair('s', shape.stride_h, shape.stride_w, 1), pair('p', shape.pad_h, shape.pad_w, 0),
      pair('d', shape.dilation_h, shape.dilation_w, 1), pair('g', shape.groups, shape.groups, 1),
      shape.channels_last ? "nhwc" : "nchw",
      shape.precision == Precision::strict ? ""
                                           : fmt::format(" {}", detail::name_of(shape.precision)));
}

Fields Convolution::fields() const {
  return {{"n", shape.n},
          {"c", shape.c},
          {"h", shape.h},
          {"w", shape.w},
          {"k", shape.k},
          {"r", shape.r},
          {"s", shape.s},
          {"pad_h", shape.pad_h},
          {"pad_w", shape.pad_w},
          {"stride_h", shape.stride_h},
          {"stride_w", shape.stride_w},
          {"dilation_h", shape.dilation_h},
          {"dilation_w", shape.dilation_w},
          {"groups", shape.groups},
          {"layout", shape.channels_last ? "nhwc" : "nchw"},
          {"precision", std::string{detail::name_of(shape.precision)}}};
}

std::optional<double> Convolution::flop_count() const {
  const std::int64_t addends = shape.c / shape.groups * shape.r * shape.s;
  return 2 * static_cast<double>(addends) *
         static_cast<double>(operands().out.layout.element_count());
}

OperandSpecs Convolution::operands() const {
  if (detail::is_complex(dtype)) {
    detail::refuse("dtype", "a convolution cannot be {}", to_string(dtype));
  }
  const auto dense = [&](const Dims& sizes) {
    return shape.channels_last ? Layout::channels_last(dtype, sizes) : Layout{dtype, sizes};
  };
  const Layout image = dense({shape.n, shape.c, shape.h, shape.w});
  const Layout filter = dense({shape.k, shape.c / shape.groups, shape.r, shape.s});
  const Layout per_channel{dtype, {shape.k}};
  const Layout out = dense(conv_shape(image.shape(), filter.shape(), window_of(shape)));
  return {{OperandSpec{image}, OperandSpec{filter}, only_if(epilogue.bias, per_channel),
           only_if(epilogue.residual, out)},
          {out}};
}

ConvOptions Convolution::options(const Operands& operands) const {
  return with_epilogue<Input>(window_of(shape), operands,
                              with_default_parameter(epilogue.activation));
}

void Convolution::run(Context& ctx, const Operands& operands) const {
  conv(ctx, operands[x], operands[w], operands.out, options(operands));
}

Baseline Convolution::baseline(Rig& rig, const Trial& trial) const {
  if (rig.is(DeviceKind::cpu)) return onednn_convolution(rig, *this, trial.sets.front());
  if constexpr (has_cudnn) {
    if (rig.is(DeviceKind::cuda)) return cudnn_convolution(rig, *this, trial.sets.front());
  }
  rig.throw_no_baseline();
}

}  // namespace gemmet::tools
