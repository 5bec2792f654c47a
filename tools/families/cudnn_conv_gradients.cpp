#include <gemmet/vendor/cudnn_backward.hpp>

#include "bench/cudnn_handle.hpp"
#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "families/conv_gradients.hpp"

namespace gemmet::tools {
namespace {

namespace dnn = vendor::cudnn;

dnn::Format format_of(const detail::ConvProblem& forward) {
  const auto all_are_in = [&](const Dims& order) {
    return std::ranges::all_of(
        std::array{&forward.x, &forward.w, &forward.out}, [&](const detail::Operand* one) {
          return one->dtype == forward.x.dtype && detail::is_dense(one->shape, one->strides, order);
        });
  };
  if (all_are_in(detail::channels_last_order(forward.x.rank()))) return dnn::Format::nhwc;
  if (!all_are_in(detail::row_major_order(forward.x.rank()))) throw_layouts_unsupported();
  return dnn::Format::nchw;
}

dnn::ConvolutionDescriptor::Settings settings_of(const detail::ConvProblem& forward) {
  const auto [stride, dilation, before, after] = lists_of(forward);
  if (before != after) throw_layouts_unsupported();
  // The default math type would round f32 inputs to TF32.
  const dnn::MathType wide_math =
      forward.precision == Precision::tf32 ? dnn::MathType::standard : dnn::MathType::fma;
  return {
      .spatial_rank = stride.size(),
      .padding = before,
      .stride = stride,
      .dilation = dilation,
      .groups = forward.groups,
      .compute = dnn::data_type(detail::accumulator_of(forward.x.dtype)),
      .math_type = detail::is_16_bit_float(forward.x.dtype) ? dnn::MathType::tensor_op : wide_math};
}

struct LegacyGradient {
  LegacyGradient(const detail::ConvProblem& forward, dnn::DataType type, dnn::Format format)
      : convolution(settings_of(forward)),
        x(type, format, forward.x.shape),
        w(type, format, forward.w.shape),
        y(type, format, forward.out.shape) {}

  dnn::ConvolutionDescriptor convolution;
  dnn::TensorDescriptor x;
  dnn::FilterDescriptor w;
  dnn::TensorDescriptor y;
  Tensor workspace;
};

}  // namespace

Baseline cudnn_conv_gradient(Rig& rig, const detail::ConvProblem& forward, bool is_of_filter) {
  dnn::Handle& handle = rig.get<CudnnHandle>().handle;
  const auto own = std::make_shared<LegacyGradient>(forward, dnn::data_type(forward.x.dtype),
                                                    format_of(forward));
  const dnn::ConvolutionProblem problem{own->convolution, own->x, own->w, own->y};
  const auto first_of = [&](const auto& choices, const auto& workspace_size) {
    if (choices.empty()) throw Unsupported("cuDNN has no algorithm");
    own->workspace =
        rig.context().empty(DType::u8, {workspace_size(handle, problem, choices.front())});
    return choices.front();
  };
  if (is_of_filter) {
    const auto choice =
        first_of(suggest_filter_algorithms(handle, problem), dnn::filter_workspace_size);
    return {"cudnnConvolutionBackwardFilter", [&handle, own, choice](const Operands& operands) {
              convolve_backward_filter(handle, own->convolution, {own->x, operands[0]},
                                       {own->y, operands[1]}, {own->w, operands.out},
                                       {choice, own->workspace});
            }};
  }
  const auto choice = first_of(suggest_data_algorithms(handle, problem), dnn::data_workspace_size);
  return {"cudnnConvolutionBackwardData", [&handle, own, choice](const Operands& operands) {
            convolve_backward_data(handle, own->convolution, {own->w, operands[1]},
                                   {own->y, operands[0]}, {own->x, operands.out},
                                   {choice, own->workspace});
          }};
}

}  // namespace gemmet::tools
