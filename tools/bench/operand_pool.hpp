#pragma once

#include <map>
#include <utility>

#include "families/workload.hpp"

namespace gemmet::tools {

/// The workload's call on operands that have no memory, so that it can be planned but not run.
detail::Call reduce_without_data(Context& ctx, const TunableWorkload& workload);
/// Throws what the operation's own checks throw for that call.
void dry_run(const TunableWorkload& workload);

/// Inputs of one dtype and distribution are parts of one buffer.
using BufferKey = std::pair<DType, Values>;

/// Random inputs and room for outputs, made once and shared by all the workloads of a list.
class OperandPool {
 public:
  explicit OperandPool(Context& ctx) : ctx_(ctx) {}

  /// The views last until the next call.
  Trial trial_for(const Workload& workload);

 private:
  /// Makes room for as many sets of these operands as a trial needs, and returns that number.
  std::size_t reserve(const OperandSpecs& specs);
  void grow_inputs(BufferKey key, std::size_t bytes);

  Context& ctx_;
  Context host_{Device::cpu()};
  std::map<BufferKey, Tensor> host_inputs_;
  std::map<BufferKey, Tensor> device_inputs_;
  Tensor outputs_;
  /// The workload's ConditionedInput.
  Tensor host_conditioned_;
  Tensor device_conditioned_;
};

}  // namespace gemmet::tools
