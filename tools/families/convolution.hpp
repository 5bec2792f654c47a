#pragma once

#include <cstdint>

#include "families/workload.hpp"

namespace gemmet::tools {

/// A 2-D convolution in DeepBench's letters: k filters of r by s, over n images of c by h by w.
struct ConvShape {
  std::int64_t n = 1;
  std::int64_t c = 1;
  std::int64_t h = 1;
  std::int64_t w = 1;
  std::int64_t k = 1;
  std::int64_t r = 1;
  std::int64_t s = 1;
  std::int64_t pad_h = 0;
  std::int64_t pad_w = 0;
  std::int64_t stride_h = 1;
  std::int64_t stride_w = 1;
  std::int64_t dilation_h = 1;
  std::int64_t dilation_w = 1;
  std::int64_t groups = 1;
  bool channels_last = true;
  Precision precision = Precision::strict;
};

/// A call of conv, whether listed or recorded.
class ConvWorkload : public TunableWorkload {
 public:
  enum Input : std::uint8_t { x, w, bias, residual, initial };

  std::string_view name() const final { return "conv"; }
  bool takes_epilogue() const final { return true; }
  detail::Call reduce(Context& ctx, const Operands& operands) const override;
  reference::Expected expected(const Operands& on_host, const Dims& index) const final;
  /// That of the dense 2-D convolution that the call amounts to, if its layouts allow one.
  Baseline baseline(Rig& rig, const Trial& trial) const override;

 protected:
  using TunableWorkload::TunableWorkload;
  virtual ConvOptions options(const Operands& operands) const = 0;
};

class Convolution final : public ConvWorkload {
 public:
  explicit Convolution(const ConvShape& own_shape, DType own_dtype = DType::f32,
                       const Epilogue& own_epilogue = {})
      : ConvWorkload(own_dtype, own_epilogue), shape(own_shape) {}

  void apply(const Overrides& overrides) override;
  std::string summary() const override;
  Fields fields() const override;
  std::optional<double> flop_count() const override;
  OperandSpecs operands() const override;
  void run(Context& ctx, const Operands& operands) const override;
  Baseline baseline(Rig& rig, const Trial& trial) const override;

  ConvShape shape;

 private:
  ConvOptions options(const Operands& operands) const override;
};

/// cudnnConvolutionForward on its heuristic's first algorithm, or with a bias its fused form.
Baseline cudnn_convolution(Rig& rig, const Convolution& conv, const Operands& first);

}  // namespace gemmet::tools
