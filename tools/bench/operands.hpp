#pragma once

#include <map>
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
  /// What out holds beforehand, for a call that reads it.
  std::optional<ConstView> initial = std::nullopt;
  std::optional<ConstView> a_scale = std::nullopt;
  std::optional<ConstView> b_scale = std::nullopt;
};

/// The beta of every call that has one. It is the usual value, and cuBLASLt has a faster way for
/// it.
inline constexpr double listed_beta = 1;

/// A workload with its data.
struct Trial {
  Workload workload;
  /// Copies at different addresses, enough to outgrow the device's cache when used in turn.
  std::vector<Operands> sets;
  /// The inputs of the first set, on the host. Its out is only a shape.
  Operands on_host;
};

/// The options that a product or a convolution stands for.
std::variant<MatmulOptions, ConvOptions> options_of(const Workload& workload,
                                                    const Operands& operands);

/// The user's one-shot call.
void run(Context& ctx, const Workload& workload, const Operands& operands);
/// The same call, checked and reduced but not run. It is a product or a convolution.
detail::Call reduce(Context& ctx, const Workload& workload, const Operands& operands);

/// The same on operands that have no memory, so that it can be planned but not run.
detail::Call reduce_without_data(Context& ctx, const Workload& workload);

/// Random inputs and room for outputs, made once and shared by all the workloads of a list.
class OperandPool {
 public:
  explicit OperandPool(Context& ctx) : ctx_(ctx) {}

  /// The views last until the next call.
  Trial trial_for(const Workload& workload);

 private:
  void grow_inputs(DType dtype, std::size_t bytes);

  Context& ctx_;
  Context host_{Device::cpu()};
  std::map<DType, Tensor> host_inputs_;
  std::map<DType, Tensor> device_inputs_;
  Tensor outputs_;
  /// An operand that random values would not do for.
  Tensor host_special_;
  Tensor device_special_;
};

}  // namespace gemmet::tools
