#pragma once

#include <optional>
#include <vector>

#include "lists/workload.hpp"
#include "ops/call.hpp"

namespace gemmet::tools {

/// The views of one call.
struct Operands {
  ConstView a;
  ConstView b;
  std::optional<ConstView> bias;
  std::optional<ConstView> residual;
  View out;
};

/// A workload with its data.
struct Trial {
  Workload workload;
  /// Copies at different addresses, enough to outgrow the device's cache when used in turn.
  std::vector<Operands> sets;
  /// The inputs of the first set, on the host. Its out is only a shape.
  Operands on_host;
};

/// Calls `product(options)` or `convolution(options)` with the options that a workload stands for.
template <class OnProduct, class OnConvolution>
auto with_options(const Workload& workload, const Operands& operands, const OnProduct& product,
                  const OnConvolution& convolution) {
  const Activation activation = with_default_parameter(workload.epilogue.activation);
  if (const auto* const conv = std::get_if<Convolution>(&workload.shape)) {
    ConvOptions options = conv->options();
    options.bias = operands.bias;
    options.residual = operands.residual;
    options.activation = activation;
    return convolution(options);
  }
  return product(MatmulOptions{
      .bias = operands.bias, .residual = operands.residual, .activation = activation});
}

/// The user's one-shot call.
void run(Context& ctx, const Workload& workload, const Operands& operands);
/// The same call, checked and reduced but not run. It is a product or a convolution.
detail::Call reduce(Context& ctx, const Workload& workload, const Operands& operands);

/// Random inputs and room for outputs, made once and shared by all the workloads of a list.
class OperandPool {
 public:
  OperandPool(Context& ctx, std::size_t cache_bytes) : ctx_(ctx), cache_bytes_(cache_bytes) {}

  /// The views last until the next call.
  Trial trial_for(const Workload& workload);

 private:
  void grow_inputs(DType dtype, std::size_t bytes);

  Context& ctx_;
  Context host_{Device::cpu()};
  std::size_t cache_bytes_;
  Tensor host_inputs_;
  Tensor device_inputs_;
  Tensor outputs_;
  /// An operand that random values would not do for.
  Tensor host_special_;
  Tensor device_special_;
};

}  // namespace gemmet::tools
