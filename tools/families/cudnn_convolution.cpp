#include "bench/cudnn_handle.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "families/convolution.hpp"

namespace gemmet::tools {
namespace {

namespace dnn = vendor::cudnn;

/// These are the calls that most programs make, though cuDNN 9 deprecates them.
struct LegacyApi {
  const vendor::Library& library = vendor::loaded<dnn::Api>().library;
  GEMMET_SYMBOL(cudnnCreateTensorDescriptor);
  GEMMET_SYMBOL(cudnnSetTensor4dDescriptor);
  GEMMET_SYMBOL(cudnnDestroyTensorDescriptor);
  GEMMET_SYMBOL(cudnnCreateFilterDescriptor);
  GEMMET_SYMBOL(cudnnSetFilter4dDescriptor);
  GEMMET_SYMBOL(cudnnDestroyFilterDescriptor);
  GEMMET_SYMBOL(cudnnCreateConvolutionDescriptor);
  GEMMET_SYMBOL(cudnnSetConvolution2dDescriptor);
  GEMMET_SYMBOL(cudnnSetConvolutionGroupCount);
  GEMMET_SYMBOL(cudnnSetConvolutionMathType);
  GEMMET_SYMBOL(cudnnDestroyConvolutionDescriptor);
  GEMMET_SYMBOL(cudnnCreateActivationDescriptor);
  GEMMET_SYMBOL(cudnnSetActivationDescriptor);
  GEMMET_SYMBOL(cudnnDestroyActivationDescriptor);
  GEMMET_SYMBOL(cudnnGetConvolutionForwardAlgorithm_v7);
  GEMMET_SYMBOL(cudnnGetConvolutionForwardWorkspaceSize);
  GEMMET_SYMBOL(cudnnConvolutionForward);
  GEMMET_SYMBOL(cudnnConvolutionBiasActivationForward);
};

template <class Handle>
vendor::Owned<Handle, cudnnStatus_t> make(cudnnStatus_t (*create)(Handle*),
                                          cudnnStatus_t (*destroy)(Handle)) {
  Handle handle = nullptr;
  dnn::check(create(&handle), "cudnnCreate...Descriptor");
  return {handle, {destroy}};
}

int narrow(std::int64_t value) {
  if (value > detail::int32_limit) throw Unsupported("cuDNN's descriptors count in 32 bits");
  return static_cast<int>(value);
}

class LegacyConvolution {
 public:
  LegacyConvolution(Context& ctx, dnn::Handle& handle, const Convolution& workload,
                    const Operands& operands)
      : handle_(handle), dtype_(workload.dtype) {
    const ConvShape& conv = workload.shape;
    const auto type = static_cast<cudnnDataType_t>(dnn::data_type(workload.dtype));
    const cudnnTensorFormat_t format = conv.channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW;
    const auto describe = [&](cudnnTensorDescriptor_t tensor, const Dims& shape) {
      dnn::check(
          api_.cudnnSetTensor4dDescriptor(tensor, format, type, narrow(shape[0]), narrow(shape[1]),
                                          narrow(shape[2]), narrow(shape[3])),
          "cudnnSetTensor4dDescriptor");
    };
    describe(x_.get(), operands[Convolution::x].shape());
    describe(y_.get(), operands.out.shape());
    describe(bias_.get(), {1, conv.k, 1, 1});
    dnn::check(api_.cudnnSetFilter4dDescriptor(w_.get(), type, format, narrow(conv.k),
                                               narrow(conv.c / conv.groups), narrow(conv.r),
                                               narrow(conv.s)),
               "cudnnSetFilter4dDescriptor");
    dnn::check(
        api_.cudnnSetConvolution2dDescriptor(
            window_.get(), narrow(conv.pad_h), narrow(conv.pad_w), narrow(conv.stride_h),
            narrow(conv.stride_w), narrow(conv.dilation_h), narrow(conv.dilation_w),
            CUDNN_CROSS_CORRELATION, dtype_ == DType::f64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT),
        "cudnnSetConvolution2dDescriptor");
    dnn::check(api_.cudnnSetConvolutionGroupCount(window_.get(), narrow(conv.groups)),
               "cudnnSetConvolutionGroupCount");
    // The default math type would round f32 inputs to TF32.
    const cudnnMathType_t wide_math =
        conv.precision == Precision::tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
    dnn::check(api_.cudnnSetConvolutionMathType(
                   window_.get(),
                   detail::is_16_bit_float(workload.dtype) ? CUDNN_TENSOR_OP_MATH : wide_math),
               "cudnnSetConvolutionMathType");

    const bool has_relu = workload.epilogue.activation == ActivationKind::relu;
    dnn::check(api_.cudnnSetActivationDescriptor(
                   activation_.get(), has_relu ? CUDNN_ACTIVATION_RELU : CUDNN_ACTIVATION_IDENTITY,
                   CUDNN_PROPAGATE_NAN, 0),
               "cudnnSetActivationDescriptor");
    // With the identity activation, the fused call takes only IMPLICIT_PRECOMP_GEMM.
    if (has_relu || !workload.epilogue.bias) algorithm_ = first_choice();
    std::size_t bytes = 0;
    dnn::check(
        api_.cudnnGetConvolutionForwardWorkspaceSize(handle_.native(), x_.get(), w_.get(),
                                                     window_.get(), y_.get(), algorithm_, &bytes),
        "cudnnGetConvolutionForwardWorkspaceSize");
    workspace_ = ctx.empty(DType::u8, {std::max(bytes, std::size_t{32} << 20U)});
  }

  void run(const Operands& operands) {
    const auto& [x, w, bias, residual, y] = std::tie(
        operands[Convolution::x], operands[Convolution::w], operands.inputs[Convolution::bias],
        operands.inputs[Convolution::residual], operands.out);
    const std::size_t bytes = workspace_.layout().span_bytes();
    if (!bias) {
      dnn::check(
          api_.cudnnConvolutionForward(handle_.native(), scalar(true), x_.get(), x.data(), w_.get(),
                                       w.data(), window_.get(), algorithm_, workspace_.data(),
                                       bytes, scalar(false), y_.get(), y.data()),
          "cudnnConvolutionForward");
      return;
    }
    dnn::check(api_.cudnnConvolutionBiasActivationForward(
                   handle_.native(), scalar(true), x_.get(), x.data(), w_.get(), w.data(),
                   window_.get(), algorithm_, workspace_.data(), bytes,
                   scalar(residual.has_value()), y_.get(), residual ? residual->data() : y.data(),
                   bias_.get(), bias->data(), activation_.get(), y_.get(), y.data()),
               "cudnnConvolutionBiasActivationForward");
  }

 private:
  const void* scalar(bool is_one) const { return cudnn_scalar(dtype_, is_one); }

  cudnnConvolutionFwdAlgo_t first_choice() const {
    std::array<cudnnConvolutionFwdAlgoPerf_t, CUDNN_CONVOLUTION_FWD_ALGO_COUNT> choices{};
    int count = 0;
    dnn::check(api_.cudnnGetConvolutionForwardAlgorithm_v7(
                   handle_.native(), x_.get(), w_.get(), window_.get(), y_.get(),
                   static_cast<int>(choices.size()), &count, choices.data()),
               "cudnnGetConvolutionForwardAlgorithm_v7");
    if (count == 0 || choices.front().status != CUDNN_STATUS_SUCCESS) {
      throw Unsupported("cuDNN has no algorithm");
    }
    return choices.front().algo;
  }

  template <class Handle>
  using Owned = vendor::Owned<Handle, cudnnStatus_t>;
  Owned<cudnnTensorDescriptor_t> tensor() const {
    return make(api_.cudnnCreateTensorDescriptor, api_.cudnnDestroyTensorDescriptor);
  }

  const LegacyApi& api_ = vendor::loaded<LegacyApi>();
  dnn::Handle& handle_;
  DType dtype_;
  Owned<cudnnTensorDescriptor_t> x_ = tensor();
  Owned<cudnnTensorDescriptor_t> y_ = tensor();
  Owned<cudnnTensorDescriptor_t> bias_ = tensor();
  Owned<cudnnFilterDescriptor_t> w_ =
      make(api_.cudnnCreateFilterDescriptor, api_.cudnnDestroyFilterDescriptor);
  Owned<cudnnConvolutionDescriptor_t> window_ =
      make(api_.cudnnCreateConvolutionDescriptor, api_.cudnnDestroyConvolutionDescriptor);
  Owned<cudnnActivationDescriptor_t> activation_ =
      make(api_.cudnnCreateActivationDescriptor, api_.cudnnDestroyActivationDescriptor);
  cudnnConvolutionFwdAlgo_t algorithm_ = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
  Tensor workspace_;
};

}  // namespace

Baseline cudnn_convolution(Rig& rig, const Convolution& conv, const Operands& first) {
  const auto legacy = std::make_shared<LegacyConvolution>(
      rig.context(), rig.get<CudnnHandle>().handle, conv, first);
  const Epilogue& epilogue = conv.epilogue;
  return {epilogue.bias ? "cudnnConvolutionBiasActivationForward" : "cudnnConvolutionForward",
          [legacy](const Operands& operands) { legacy->run(operands); },
          epilogue.bias ? epilogue.activation <= ActivationKind::relu : epilogue == Epilogue{}};
}

}  // namespace gemmet::tools
